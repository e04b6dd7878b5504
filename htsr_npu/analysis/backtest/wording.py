"""A backtest's figures as the cells of a table, for the terminal and for the page."""

from collections.abc import Callable, Mapping
from typing import Any

from htsr_npu._base.wording import counted
from htsr_npu.analysis.backtest.outcomes import MISSED, NORMAL, NOT_NAMED
from htsr_npu.analysis.backtest.types import Backtest
from htsr_npu.analysis.coverage import percent

HEADER = ("", "faults found", "false alarms a day", "normal time judged", "under alarm", "median delay")


def named_figures(document: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """The figures of what raised the alarms, which is the screen if there is one, and of each baseline."""
    return {document["screen"] or document["model"]: document, **document["baselines"]}


def rows_of(document: Mapping[str, Any]) -> list[list[str]]:
    """The model's row with its intervals, and then each baseline's."""
    rows = named_figures(document)
    return [[name, *(_cell(figures, *column) for column in _COLUMNS.items())] for name, figures in rows.items()]


def causes_and_calls(result: Backtest) -> list[str]:
    """Sentences on how often the cause was right, and on what the model was asked."""
    sentences = []
    if result.causes_labelled:
        own = "" if result.screen is None else f" The detector's own is right for {result.screen_causes_right}."
        sentences.append(
            f"The model's cause is right for {result.causes_right} of the {result.causes_labelled} faults that were "
            f"found and have one in the labels.{own}"
        )
    if result.screen or result.model_calls or result.reused_answers:
        judged = f"{result.screen} screened {counted(result.windows, 'window')}. " if result.screen else ""
        reused = f", and {counted(result.reused_answers, 'answer')} from the cache" if result.reused_answers else ""
        sentences.append(f"{judged}It took {counted(result.model_calls, 'model call')}{reused}.")
    return sentences


def names_a_cause(confusion: Mapping[str, Mapping[str, int]]) -> bool:
    """Without one, the table of causes only repeats the counts."""
    return any({true, *claimed} - {MISSED, NORMAL, NOT_NAMED} for true, claimed in confusion.items())


def _duration(seconds: float) -> str:
    size, unit = next(
        ((size, unit) for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")) if seconds >= 2 * size), (1, "s")
    )
    return f"{seconds / size:.3g} {unit}"


_COLUMNS: dict[str, Callable[[float], str]] = {
    "detected_share": "{:.0%}".format,
    "false_alarms_per_day": "{:.2f}".format,
    "normal_share_judged": percent,
    "normal_share_under_alarm": "{:.1%}".format,
    "median_delay_seconds": _duration,
}


def _cell(figures: Mapping[str, Any], name: str, written: Callable[[float], str]) -> str:
    if figures[name] is None:
        return ""
    interval = figures.get("intervals", {}).get(name)
    return written(figures[name]) + (f" [{written(interval[0])}, {written(interval[1])}]" if interval else "")
