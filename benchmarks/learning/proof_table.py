"""The results of proof.py as Markdown, and the targets that they have to meet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.learning.recordings import BOTH, MEASUREMENTS, PUMP, SIMULATOR, WELLS
from htsr_npu.evaluation.exact import BLIND
from htsr_npu.evaluation.storage import BLANK
from htsr_npu.sensor.baselines import CLASSICAL, COMMONEST_CAUSE

TREES, GRPO, MORE_SFT, SCREENED = "trees", "grpo", "more-sft", "screened"
LEAST_REWARD = {WELLS: 0.70, PUMP: 0.60}
LEAST_FOUND, MOST_FALSE_ALARMS_A_DAY, MOST_SHARE_OF_CALLS = 11 / 12, 1, 0.1
COLUMNS = ("reward", "balanced_accuracy", "false_alarms", "iou", "start_error")
ALARM_COLUMNS = (
    "faults",
    "detected",
    "false_alarms",
    "false_alarms_per_day",
    "normal_hours",
    "normal_share_judged",
    "normal_share_under_alarm",
    "median_delay_seconds",
    "causes_right",
    "screen_causes_right",
    "model_calls",
    "reused_answers",
)
Document = Mapping[str, Any]


@dataclass(frozen=True)
class Results:
    """For each dataset: the evaluations at L2 and at L3, and the backtests with a screen and without."""

    timing: Mapping[str, Document]
    causes: Mapping[str, Document]
    alarms: Mapping[str, Mapping[str, Document]]


def _cell(estimate: Mapping[str, float] | None, sign: str = "", interval: bool = True) -> str:
    if estimate is None:
        return ""
    has_interval = interval and estimate["low"] is not None
    spread = f" [{estimate['low']:{sign}.2f}, {estimate['high']:{sign}.2f}]" if has_interval else ""
    return f"{estimate['value']:{sign}.3f}{spread}"


def _rows(scored: Document) -> dict[str, Any]:
    """Each model's and baseline's metrics. The best blind policy is chosen on these very questions."""
    models = scored["models"]
    baselines = {name: each["overall"] for name, each in models[MEASUREMENTS]["yardsticks"].items()}
    blind = [each for name, each in baselines.items() if name.startswith(BLIND)]
    rows = {"blind": max(blind, key=lambda each: each["reward"]["value"])}
    rows |= {name: baselines[name] for name in (CLASSICAL, COMMONEST_CAUSE) if name in baselines}
    for name, each in models.items():
        rows[name] = each["exact"]["overall"]
        if BLANK in each["yardsticks"]:
            rows[f"{name}, blanked"] = each["yardsticks"][BLANK]["overall"]
    return rows


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def _scores(title: str, scored: Document, columns: Sequence[str]) -> list[str]:
    rows = [
        [name, *(_cell(each.get(column), interval=column in columns[:2]) for column in columns)]
        for name, each in _rows(scored).items()
    ]
    gains = [
        [f"{each['model']} minus {each['minus']}", *(_cell(each.get(column), "+") for column in columns[:2])]
        for each in scored["differences"]
    ]
    return [markdown([title, *columns], rows), markdown(["Paired difference", *columns[:2]], gains)]


def tables(results: Results, seconds: Mapping[str, float]) -> str:
    """Each model's metrics with the paired differences between models, then the alarms, and each stage's time."""
    text = []
    for dataset, scored in results.timing.items():
        text += _scores(f"{dataset}, L2", scored, COLUMNS)
    for dataset, scored in results.causes.items():
        text += _scores(f"{dataset}, L3", scored, ("cause", "reward"))
    alarms = [
        [f"{dataset}, {name}", *("" if each[column] is None else f"{each[column]:.4g}" for column in ALARM_COLUMNS)]
        for dataset, backtests in results.alarms.items()
        for name, each in backtests.items()
    ]
    times = ", ".join(f"{name} {value / 60:.1f}" for name, value in sorted(seconds.items()))
    total = f"All stages took {sum(seconds.values()) / 60:.0f} minutes: {times}.\n"
    return "\n".join([*text, markdown(["Alarms", *ALARM_COLUMNS], alarms), total])


def claims(results: Results) -> dict[str, bool]:
    """Say for each target whether it is met. No model is picked by its result: each that measures is held to it."""

    def value(scored: Document, name: str, metric: str) -> float:
        return _rows(scored)[name][metric]["value"]

    verdicts = {
        f"{name} has a reward of at least {least} on {dataset}": value(results.timing[dataset], name, "reward") >= least
        for dataset, least in LEAST_REWARD.items()
        for name in (MEASUREMENTS, BOTH)
    }
    for scored, metric, rival in ((results.timing, "reward", CLASSICAL), (results.causes, "cause", TREES)):
        own, rivals = (value(scored[SIMULATOR], name, metric) for name in (MEASUREMENTS, rival))
        verdicts[f"on the simulator, the model's {metric} is at least that of the {rival}"] = own >= rivals
    screened, unscreened = results.alarms[WELLS][SCREENED], results.alarms[WELLS][MEASUREMENTS]
    calls = [each["model_calls"] + each["reused_answers"] for each in (screened, unscreened)]
    return verdicts | {
        "the screen finds 11 faults in 12": screened["detected"] / screened["faults"] >= LEAST_FOUND,
        "the screen raises at most one false alarm a day": screened["false_alarms_per_day"] <= MOST_FALSE_ALARMS_A_DAY,
        "the screen needs at most a tenth of the model calls": calls[0] <= MOST_SHARE_OF_CALLS * calls[1],
    }
