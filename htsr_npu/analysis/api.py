"""The public function that diagnoses a plant's exports."""

from collections.abc import Mapping
from pathlib import Path
from typing import overload

import pandas as pd
from typing_extensions import Unpack

from htsr_npu._base.keywords import PathLike, optional_path, path_of
from htsr_npu._base.options import checks_keywords
from htsr_npu._base.progress import ProgressCallback, api_call
from htsr_npu.analysis.fleet.job import FleetJob
from htsr_npu.analysis.fleet.types import Fleet
from htsr_npu.analysis.job import AnalysisJob
from htsr_npu.analysis.keywords import AnalyzeKeywords
from htsr_npu.analysis.options import align_options, export_of, page_path, window_options
from htsr_npu.analysis.screen import find_analyzer
from htsr_npu.analysis.sources import fleet_in, is_several
from htsr_npu.analysis.types import Analysis, AnalysisInterrupted, IncompleteAnalysis
from htsr_npu.inference.options import model_options
from htsr_npu.labels.presets import load_preset
from htsr_npu.series.reader import Export
from htsr_npu.series.reader.options import read_options
from htsr_npu.series.reader.source import SourceLike, as_source

__all__ = ["Analysis", "AnalysisInterrupted", "Fleet", "IncompleteAnalysis", "analyze"]

Several = list[SourceLike] | tuple[SourceLike, ...] | Mapping[str, pd.DataFrame]


@overload
def analyze(
    source: Several,
    model: PathLike,
    *,
    out: PathLike | None = None,
    progress: ProgressCallback | None = None,
    **options: Unpack[AnalyzeKeywords],
) -> Fleet: ...
@overload
def analyze(
    source: SourceLike | Export,
    model: PathLike,
    *,
    out: PathLike | None = None,
    progress: ProgressCallback | None = None,
    **options: Unpack[AnalyzeKeywords],
) -> Analysis: ...
@checks_keywords
def analyze(
    source: SourceLike | Export | Several,
    model: PathLike,
    *,
    out: PathLike | None = None,
    progress: ProgressCallback | None = None,
    **options: Unpack[AnalyzeKeywords],
) -> Analysis | Fleet:
    """Ask a model about each window of an export, and return its verdict with the faults in the export's own times.

    The keywords are the flags of `htsr-npu analyze`, whose `--help` describes each. A repeatable flag takes one value
    or a sequence, and `rename`, `column` and `extra_body` also take a mapping.

    Args:
        source: A CSV, TSV, Excel or parquet file, a pandas DataFrame, or what `read_export` returned. A folder, a
            sequence of files, folders and DataFrames, or a mapping from names to DataFrames is a fleet.
        model: A folder, a run or a hub name, which is served for the call's duration. A run is first merged into its
            own `merged` folder. With an endpoint, it is a name at that endpoint.
        screen: A detector's folder. It finds the events, and the model is asked once about each, to explain it.
        out: The HTML page to write. Without it, there is none. For a fleet it is a folder, by default `analysis`.
        base_url: The model's endpoint, in place of VLM_BASE_URL. An empty string serves it here regardless.
        api_key: In place of VLM_API_KEY, and like it means DashScope if there is no address. A key from the
            environment is not sent to another address than its own.
        progress: Called with each `Progress` report.

    Raises:
        IncompleteAnalysis: A window got no usable answer, no fault was found and some time is not judged, the model
            could not be asked about a screen's event, or a file could not be written. Its `result` has what was found.
            A fleet raises it only after its last export.
        AnalysisInterrupted: The `KeyboardInterrupt` of a Ctrl-C after some answers, which its `result` has.
        HtsrError: The source or the model cannot be used. A wrong keyword raises its subclass `UsageError`.
    """
    with api_call(progress) as warnings:
        access = model_options(options)
        reading = read_options(options)
        alignment = align_options(options, reading)
        windows = window_options(options, options["min_coverage"])
        screen, label_column = optional_path(options["screen"]), load_preset(options["preset"]).column
        if is_several(source):
            folder = path_of("--out", "analysis" if out is None else out)
            sources = fleet_in(source)
            analyzer = find_analyzer(model, screen, access, alignment, windows)
            return FleetJob(sources, reading, analyzer, folder, label_column).run(warnings)
        table = source if isinstance(source, Export) else as_source(source)
        file = table if isinstance(table, Path) else None
        page = page_path(out, table)
        export = export_of(table, reading, label_column)
        analyzer = find_analyzer(model, screen, access, alignment, windows)
        return AnalysisJob(export, file, analyzer, page).run(warnings)
