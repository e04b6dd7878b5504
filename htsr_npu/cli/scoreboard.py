"""An evaluation's results on the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from htsr_npu.cli.tables import print_table
from htsr_npu.evaluation.baselines import BLIND
from htsr_npu.evaluation.exact import METRICS
from htsr_npu.evaluation.scoring import BLANK
from htsr_npu.evaluation.summary import HES_PARTS


def print_scoreboard(results: Mapping[str, dict[str, Any]], differences: Sequence[dict[str, Any]]) -> None:
    complete = {name: each for name, each in results.items() if each["complete"]}
    if scored := {name: each for name, each in complete.items() if "exact" in each}:
        _print_exact(scored)
    if judged := {name: each for name, each in complete.items() if each["judge"]}:
        label = next(iter(judged.values()))["judge"]
        print(f"\nHES, judged by {label['model']} at {label['at']}, with embeddings of {label['embeddings']}")
        rows = (
            [name, _interval(each["hes_interval"]), *(f"{each['overall'][part]:.3f}" for part in HES_PARTS[1:])]
            for name, each in judged.items()
        )
        print_table(["", "HES [95%]", "SS", "DA", "AQ"], rows)
    leads = [
        (name, other, lead["overall"])
        for name, each in complete.items()
        for other, lead in each.get("lead", {}).items()
    ]
    if pairs := [*leads, *((each["model"], each["minus"], each) for each in differences)]:
        metrics = [name for name in ("reward", "iou", "hes") if any(name in pair[2] for pair in pairs)]
        print("\nDifferences on the same questions [95%]")
        print_table(
            ["", *metrics],
            ([f"{a} - {b}", *(_interval(got.get(name), "+") for name in metrics)] for a, b, got in pairs),
        )
    for name, each in results.items():
        for note in each["notes"] + [f"{each['cut_off']} answers were cut off; see --max-tokens."] * bool(
            each["cut_off"]
        ):
            print(f"note: {name}: {note}")


def _print_exact(scored: Mapping[str, dict[str, Any]]) -> None:
    rows = {name: each["exact"] for name, each in scored.items()}
    rows |= {
        f"{name}, {BLANK}": each["yardsticks"][BLANK] for name, each in scored.items() if BLANK in each["yardsticks"]
    }
    first = next(iter(scored.values()))
    rows |= {
        name: each
        for name, each in first["yardsticks"].items()
        if name != BLANK and (name in first["lead"] or not name.startswith(BLIND))
    }
    overall, levels = first["exact"]["overall"], list(first["exact"]["by_level"])
    metrics = [name for name in METRICS[1:] if any(name in each["overall"] for each in rows.values())]
    print(f"{overall['n']} questions about {overall['series']} series")
    print_table(
        ["", "reward [95%]", *metrics],
        (
            [name, _interval(each["overall"]["reward"]), *(_value(each["overall"].get(metric)) for metric in metrics)]
            for name, each in rows.items()
        ),
    )
    if len(levels) > 1:
        print("\nReward by level")
        print_table(
            ["", *levels],
            (
                [name, *(_value(each["by_level"].get(level, {}).get("reward")) for level in levels)]
                for name, each in rows.items()
            ),
        )


def _value(figure: Mapping[str, Any] | None) -> str:
    return f"{figure['value']:.3f}" if figure else ""


def _interval(figure: Mapping[str, Any] | None, sign: str = "") -> str:
    if not figure:
        return ""
    spread = "" if figure["low"] is None else f" [{figure['low']:{sign}.2f}, {figure['high']:{sign}.2f}]"
    return f"{figure['value']:{sign}.3f}{spread}"
