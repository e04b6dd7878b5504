"""Gather the keywords of `analyze` and `backtest` into the options that their jobs take."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu._base.keywords import PathLike, listed, pairs_of, path_of
from htsr_npu._base.question_kinds import Language
from htsr_npu._base.staging import PAGE, require_replaceable
from htsr_npu.analysis.alignment import AlignOptions
from htsr_npu.analysis.keywords import MIN_COVERAGE, WindowKeywords
from htsr_npu.labels.logs import read_normal_period
from htsr_npu.series import reader
from htsr_npu.series.keywords import normal_period_of
from htsr_npu.series.reader import Export, ReadOptions
from htsr_npu.series.reader.source import Source
from htsr_npu.series.resample import parse_step


@dataclass(frozen=True)
class WindowOptions:
    """How each window is asked about, and how much of it must be there. What is None is the model's own."""

    size: int | None
    language: Language | None
    max_tokens: int
    min_coverage: float
    samples: int = 0


def window_options(keywords: WindowKeywords, min_coverage: float = MIN_COVERAGE) -> WindowOptions:
    """How the keywords say that each window is asked about."""
    samples = keywords["samples"] or 0
    return WindowOptions(keywords["window"], keywords["language"], keywords["max_tokens"], min_coverage, samples)


def align_options(keywords: WindowKeywords, read: ReadOptions) -> AlignOptions:
    """How the keywords map an export onto the model's channels and step."""
    renames = {old: new for old, _, new in (entry.rpartition("=") for entry in pairs_of(keywords["rename"]))}
    if not all([*renames, *renames.values()]):
        raise UsageError("--rename takes COLUMN=CHANNEL, such as 'PT-101=pressure'.")
    return AlignOptions(
        keywords["machine"],
        renames,
        parse_step(keywords["resample"]) if keywords["resample"] else None,
        read_normal_period(normal_period_of(keywords), read),
        listed(keywords["without"]),
    )


def page_path(out: PathLike | None, *sources: Source | Export) -> Path | None:
    """Check that the page can be written, and would replace nothing but an earlier page."""
    if out is None:
        return None
    page = path_of("--out", out)
    files = (each for each in sources if isinstance(each, Path) and each.exists())
    if page.is_dir() or (page.exists() and any(map(page.samefile, files))):
        raise UsageError(f"--out is {page}. Name the page to write.")
    with despite_a_full_disk():
        require_replaceable(page, PAGE)
    return page


@contextmanager
def despite_a_full_disk() -> Iterator[None]:
    """A wrong path is refused before the work. A disk that has filled up must not keep a fault from being found."""
    try:
        yield
    except HtsrError as error:
        if getattr(error.__context__, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
            raise


def export_of(source: Source | Export, read: ReadOptions, label_column: str | None) -> Export:
    """Read the source, unless it has been read."""
    if not isinstance(source, Export):
        return reader.read_export(source, read, label_column)
    # The order of dates also applies to the normal period.
    if replace(read, date_order=None) != ReadOptions() or label_column:
        raise UsageError("An Export has been read already. Give channel, label_column and the like to read_export.")
    return source
