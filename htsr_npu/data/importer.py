"""A dataset from files of labelled readings."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from htsr_npu.data.labels import Labelling, matches, read_labelled
from htsr_npu.data.windows import cut_windows
from htsr_npu.data.writer import HELD_OUT_SHARE, SPLITS, Asking, write_dataset
from htsr_npu.errors import HtsrError
from htsr_npu.series.series import LabelledSeries
from htsr_npu.staging import require_unused
from htsr_npu.task.card import PlotSettings
from htsr_npu.task.claim import Level
from htsr_npu.task.prompt import Prompt

SUFFIXES = (".csv", ".tsv")
Windows = list[LabelledSeries]


def import_dataset(
    paths: Sequence[Path],
    out: Path,
    labelling: Labelling,
    *,
    window: int = 500,
    windows_per_file: int = 12,
    seed: int = 0,
    prompt: Prompt | None = None,
    plot: PlotSettings | None = None,
    on_series: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Write the dataset and return its manifest, whose `origin.notes` says what was left out or assumed."""
    require_unused(out)
    files = _find_files(paths)
    root = os.path.commonpath([file.parent for file in files])
    rng = np.random.default_rng(seed)
    notes: list[str] = []
    sources: list[Windows] = []
    for number, file in enumerate(files):
        source = file.relative_to(root).as_posix()
        if (whole := read_labelled(file, source, labelling, notes)) is None:
            continue
        safe_stem = re.sub(r"\W+", "_", file.stem)[:40]
        if windows := cut_windows(replace(whole, id=f"{number:03d}-{safe_stem}"), window, windows_per_file, rng):
            sources.append(windows)
        else:
            notes.append(f"{source}: left out, for its {len(whole.series)} rows give no usable --window of {window}")
    if len(sources) < len(SPLITS):
        problem = f"Train, val and test never share a file, so 3 usable files are needed. Found {len(sources)}."
        raise HtsrError("\n".join([problem, *notes[:10]]))
    causes = sorted({span.cause for windows in sources for each in windows for span in each.spans if span.cause})
    if labelling.causes and not any(matches(file, pattern) for file in files for pattern in labelling.causes):
        raise HtsrError(f"No file matches a cause's pattern. Patterns match the end of a path, such as {files[0]}.")
    if not causes:
        notes.append("no causes were given (--cause or --preset), so only L1 and L2 are asked")
    levels: tuple[Level, ...] = ("L1", "L2", "L3") if causes else ("L1", "L2")

    def members(group: list[Windows]) -> Iterator[LabelledSeries]:
        for windows in group:
            for each in windows:
                yield each
                on_series()

    groups = _split(sources, rng)
    origin = {"files": {split: [windows[0].source for windows in group] for split, group in groups.items()}}
    asking = Asking(prompt or Prompt.load(), plot or PlotSettings(), levels, causes)
    splits = {split: members(group) for split, group in groups.items()}
    return write_dataset(out, splits, asking, seed, origin | {"window": window, "notes": notes})


def _find_files(paths: Sequence[Path]) -> list[Path]:
    files: list[Path] = []
    for path in paths:
        if path.is_dir():
            files += [file for file in path.rglob("[!.]*") if file.suffix.lower() in SUFFIXES and file.is_file()]
        elif path.is_file():
            files.append(path)
        else:
            raise HtsrError(f"{path} does not exist.")
    if not files:
        raise HtsrError(f"There is no {' or '.join(SUFFIXES)} file under {', '.join(map(str, paths))}.")
    return sorted({Path(os.path.normpath(file.absolute())) for file in files})


def _split(sources: list[Windows], rng: np.random.Generator) -> dict[str, list[Windows]]:
    """Hold out whole files, across causes. A cause's first file goes last, so that training sees every cause."""
    by_cause: dict[tuple[str | None, ...], list[Windows]] = defaultdict(list)
    for index in rng.permutation(len(sources)):
        first = next((span for each in sources[index] for span in each.spans), None)
        by_cause[(first.cause,) if first else ()].append(sources[index])
    normal_only = by_cause.pop((), [])
    spares = [
        windows for turn in zip_longest(*(group[1:] for group in by_cause.values())) for windows in turn if windows
    ]
    queue = spares + normal_only + [group[0] for group in by_cause.values()]
    held_out = 2 * max(1, round(len(sources) * HELD_OUT_SHARE))
    return {"train": queue[held_out:], "val": queue[0:held_out:2], "test": queue[1:held_out:2]}
