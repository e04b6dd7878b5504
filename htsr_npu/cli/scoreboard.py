"""Print an evaluation's results as tables."""

from collections.abc import Mapping

from htsr_npu.cli.tables import print_table
from htsr_npu.evaluation.baselines import BLIND
from htsr_npu.evaluation.exact import METRICS
from htsr_npu.evaluation.storage import BLANK
from htsr_npu.evaluation.types import Estimate, Evaluation, HesScores, Metrics, ModelResult, Scores

# With fewer, all of them lean the same way by chance more often than one time in twenty.
FEWEST_GROUPS_TO_TELL = 6


def print_scoreboard(evaluation: Evaluation) -> None:
    """Print the exact metrics, HES, the paired differences and the notes, as far as there are any."""
    results = evaluation.models
    if scores := {name: each.exact for name, each in results.items() if each.exact}:
        _print_exact(scores | _baselines([results[name] for name in scores]))
    if judged := {name: each.hes for name, each in results.items() if each.hes}:
        _print_hes(judged)
    leads = [(name, other, lead.overall) for name, each in results.items() for other, lead in each.lead.items()]
    if pairs := [*leads, *((each.model, each.minus, each.metrics) for each in evaluation.differences)]:
        _print_differences(pairs)
    for caveat in dict.fromkeys(caveat for each in results.values() for caveat in each.caveats):
        print(f"note: {caveat}")
    for name, each in results.items():
        for note in each.notes:
            print(f"note: {name}: {note}")
        if each.cut_off:
            print(f"note: {name}: {each.cut_off} answers were cut off; see --max-tokens.")


def _baselines(results: list[ModelResult]) -> dict[str, Scores]:
    """Each model with blank images, then the best blind policy and the detector, which are the same for all."""
    blanks = {f"{each.model}, {BLANK}": each.baselines[BLANK] for each in results if BLANK in each.baselines}
    return blanks | {
        name: each
        for name, each in results[0].baselines.items()
        if name != BLANK and (name in results[0].lead or not name.startswith(BLIND))
    }


def _print_exact(rows: Mapping[str, Scores]) -> None:
    first = next(iter(rows.values()))
    metrics = [name for name in METRICS[1:] if any(getattr(each.overall, name) for each in rows.values())]
    whole = first.overall
    groups = f", from {whole.groups} recordings or machines" if whole.groups != whole.series else ""
    print(f"{whole.questions} questions about {whole.series} series{groups}")
    print_table(
        ["", "reward [95%]", *metrics],
        (
            [name, _interval(each.overall.reward), *(_value(getattr(each.overall, metric)) for metric in metrics)]
            for name, each in rows.items()
        ),
    )
    if len(levels := list(first.by_level)) > 1:
        print("\nReward by level")
        print_table(
            ["", *levels],
            (
                [name, *(_value(each.by_level[level].reward) if level in each.by_level else "" for level in levels)]
                for name, each in rows.items()
            ),
        )


def _print_hes(rows: Mapping[str, HesScores]) -> None:
    judge = next(iter(rows.values())).judge
    print(f"\nHES, judged by {judge.model} at {judge.at}, with embeddings of {judge.embeddings}")
    print_table(
        ["", "HES [95%]", "SS", "DA", "AQ"],
        (
            [name, _interval(each.estimate), *(f"{x:.3f}" for x in (each.overall.ss, each.overall.da, each.overall.aq))]
            for name, each in rows.items()
        ),
    )


def _print_differences(pairs: list[tuple[str, str, Metrics]]) -> None:
    shown = ("reward", "balanced_accuracy", "iou", "hes")
    metrics = [name for name in shown if any(getattr(pair[2], name) for pair in pairs)]
    print("\nDifferences on the same questions [95%]")
    print_table(
        ["", *metrics],
        (
            [f"{a} - {b}", *(_difference(getattr(each, name), each.groups or each.series) for name in metrics)]
            for a, b, each in pairs
        ),
    )


def _difference(figure: Estimate | None, groups: int) -> str:
    """With words for whether it is more than noise. Higher is better for every metric that is compared."""
    if figure is None:
        return ""
    if figure.low is None or groups < FEWEST_GROUPS_TO_TELL:
        words = "too few recordings to tell"
    elif figure.excludes_zero:
        words = f"{'better' if figure.value > 0 else 'worse'}, more than noise"
    else:
        words = "within noise"
    return f"{_interval(figure, '+')} {words}"


def _value(figure: Estimate | None) -> str:
    return f"{figure.value:.3f}" if figure else ""


def _interval(figure: Estimate | None, sign: str = "") -> str:
    if not figure:
        return ""
    spread = "" if figure.low is None else f" [{figure.low:{sign}.2f}, {figure.high:{sign}.2f}]"
    return f"{figure.value:{sign}.3f}{spread}"
