"""The results of proof.py as Markdown, and the claims that they have to bear out."""

from collections.abc import Mapping, Sequence
from typing import Any

from htsr_npu.evaluation.baselines import BLIND, CLASSICAL
from htsr_npu.evaluation.scoring import BLANK
from htsr_npu.task.claim import LEVELS

BASE, WARM, CONTINUED = "base", "warm", "warm-continued"
# The question sets.
TRAINED, UNTRAINED, SKAB = "trained-level", "other-levels", "skab"
LEAST_IOU, LEAST_LEAD = 0.5, 0.15


def grpo_name(seed: int) -> str:
    return f"grpo-seed{seed}"


def _cell(estimate: Mapping[str, float], sign: str = "") -> str:
    return f"{estimate['value']:{sign}.3f} [{estimate['low']:{sign}.3f}, {estimate['high']:{sign}.3f}]"


def _at(results: Mapping[str, Any], name: str, level: str) -> dict[str, Any]:
    """A model's or a baseline's metrics. The best blind policy is chosen for each level, on these questions."""
    if name in results["models"]:
        return results["models"][name]["exact"]["by_level"][level]
    model, _, baseline = name.rpartition(", ")
    found = results["models"][model or WARM]["yardsticks"]
    matching = [each["by_level"][level] for key, each in found.items() if key.startswith(baseline)]
    return max(matching, key=lambda each: each["reward"]["value"])


def tables(scored: Mapping[str, Any], seconds: Mapping[str, float]) -> str:
    """Lay out each model's rewards, and the paired differences between models, as two Markdown tables."""
    simulated = scored[TRAINED]
    # Each column's title, results, level and metric.
    columns: list[tuple[str, Any, str, str]] = [
        (level, simulated if level == "L2" else scored[UNTRAINED], level, "reward") for level in LEVELS
    ]
    columns += [("SKAB", scored[SKAB], "L2", "reward")] if SKAB in scored else []
    columns += [("IoU at L2", simulated, "L2", "iou")]
    blanked = [f"{name}, {BLANK}" for name in simulated["models"] if name.startswith("grpo")]
    rows = [["", *(title for title, *_ in columns), "Minutes"], ["---"] * (len(columns) + 2)]
    for name in [*simulated["models"], *blanked, BLIND, CLASSICAL]:
        cells = [f"{_at(results, name, level)[metric]['value']:.3f}" for _, results, level, metric in columns]
        rows.append([name.rstrip(": "), *cells, f"{seconds[name] / 60:.0f}" if name in seconds else ""])
    gains = [["Paired difference at L2", "Reward", "IoU"], ["---"] * 3] + [
        [f"{each['model']} minus {each['minus']}", _cell(each["reward"], "+"), _cell(each["iou"], "+")]
        for each in simulated["differences"]
        if each["minus"] != BASE
    ]
    text = ["".join(f"| {' | '.join(row)} |\n" for row in table) for table in (rows, gains)]
    return "\n".join([*text, f"All stages took {sum(seconds.values()) / 60:.0f} minutes.\n"])


def claims(simulated: Mapping[str, Any], seeds: Sequence[int]) -> dict[str, bool]:
    """Say for each claim about GRPO whether the results bear it out."""

    def value(name: str, metric: str = "reward") -> float:
        return _at(simulated, name, "L2")[metric]["value"]

    verdicts: dict[str, bool] = {}
    for name in map(grpo_name, seeds):
        gain = next(each for each in simulated["differences"] if (each["model"], each["minus"]) == (name, WARM))
        verdicts |= {
            f"{name} has an IoU of at least {LEAST_IOU}": value(name, "iou") >= LEAST_IOU,
            f"{name} leads the best blind policy by {LEAST_LEAD}": value(name) - value(BLIND) >= LEAST_LEAD,
            f"{name} has no lead with blank images": value(f"{name}, {BLANK}") <= value(BLIND),
            f"{name} beats its warm start, with an interval above 0": gain["reward"]["low"] > 0,
        }
    return verdicts
