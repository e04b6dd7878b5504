"""The public function that tries a model on labelled recordings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
from typing_extensions import Unpack

from htsr_npu._base.errors import UsageError
from htsr_npu._base.keywords import PathLike, optional_path
from htsr_npu._base.options import checks_keywords
from htsr_npu._base.progress import ProgressCallback, api_call
from htsr_npu.analysis.backtest.job import BacktestJob
from htsr_npu.analysis.backtest.splits import in_split
from htsr_npu.analysis.backtest.types import Backtest
from htsr_npu.analysis.keywords import BacktestKeywords
from htsr_npu.analysis.options import align_options, page_path, window_options
from htsr_npu.analysis.screen import find_analyzer
from htsr_npu.analysis.sources import exports_in
from htsr_npu.data.options import label_options, sources_of
from htsr_npu.data.training_content import trained_content
from htsr_npu.inference.options import model_options
from htsr_npu.inference.trained import training_files
from htsr_npu.series.reader.options import read_options
from htsr_npu.series.reader.source import SourceLike


@checks_keywords
def backtest(
    sources: SourceLike | Sequence[SourceLike] | Mapping[str, pd.DataFrame],
    model: PathLike,
    *,
    out: PathLike | None = None,
    progress: ProgressCallback | None = None,
    **options: Unpack[BacktestKeywords],
) -> Backtest:
    """Run a model over whole labelled recordings as `analyze` would, and count the faults found and the false alarms.

    The keywords are the flags of `htsr-npu backtest`, whose `--help` describes each: its own, those of `analyze`, and
    those of `data import` for the labels. `out` is the HTML page to write. Without it, there is none.

    Raises:
        IncompleteAnalysis: Some calls to the model failed. Its `result` has the figures without them.
        HtsrError: A recording or the model cannot be used, or no rule keeps to the rate.
    """
    with api_call(progress) as warnings:
        access = model_options(options)
        reading = read_options(options)
        alignment = align_options(options, reading)
        windows = window_options(options)
        labelling = label_options(options).with_nab_labels(sources_of(sources))
        rate = options["false_alarms_per_day"]
        if options["save"] and rate is None:
            raise UsageError("--save keeps the rule that --false-alarms-per-day chooses. Give that too.")
        dataset, screen = optional_path(options["data_dir"]), optional_path(options["screen"])
        if options["split"] and not dataset:
            raise UsageError("--split takes the recordings of a dataset's split. Name the dataset with --data-dir.")
        found = exports_in(sources, labelling.logs)
        page = page_path(out, *(each.source for each in found))
        if dataset:
            found = in_split(found, dataset, options["split"] or "test")
        # A rule that is chosen anew owes nothing to the saved one, which may no longer fit.
        analyzer = find_analyzer(model, screen, access, alignment, windows, follows_saved_rule=rate is None)
        asked = analyzer.named_model
        fetched = [asked.location] if isinstance(asked.location, Path) else []
        trained = trained_content(training_files([asked.name, *fetched, *filter(None, [screen])], access.card))
        answers = optional_path(options["cache"])
        labelling = replace(labelling, empty_is_unknown=True)
        job = BacktestJob(
            found,
            reading,
            labelling,
            analyzer,
            rate,
            options["save"],
            page,
            answers,
            trained,
            options["include_trained"],
        )
        return job.run(warnings)
