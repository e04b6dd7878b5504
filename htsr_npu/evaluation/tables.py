"""An evaluation's results as tables of text, for the terminal and for the page."""

from collections.abc import Iterator, Mapping

from htsr_npu.evaluation.controls import CONTROLS
from htsr_npu.evaluation.exact import BLIND, METRICS
from htsr_npu.evaluation.types import Estimate, Evaluation, HesScores, Metrics, ModelResult, Scores

# With fewer, all of them lean the same way by chance more often than one time in twenty.
FEWEST_GROUPS_TO_TELL = 6
# The sensor task's tables of differences. One would be too wide for a terminal.
DIFFERENCES = {
    "Differences on the same questions [95%]": ("reward", "balanced_accuracy", "iou", "hes"),
    "Differences in naming the cause [95%]": ("cause",),
}
# A heading, a header and rows.
Table = tuple[str, list[str], list[list[str]]]


def tables_of(evaluation: Evaluation) -> Iterator[Table]:
    """The exact metrics, HES and the paired differences, as far as there are any."""
    results = evaluation.models
    if scores := exact_rows(evaluation):
        if reward := next(each.reward for each in results.values() if each.exact):
            yield from _any_task(evaluation, scores, reward)
            return
        yield from _exact(scores)
    if judged := {name: each.hes for name, each in results.items() if each.hes}:
        yield _hes(judged)
    pairs = [*_leads(evaluation), *((each.model, each.minus, each.metrics) for each in evaluation.differences)]
    for heading, compared in DIFFERENCES.items():
        if metrics := [name for name in compared if any(getattr(pair[2], name) for pair in pairs)]:
            rows = [[f"{a} - {b}", *(_difference(each, name) for name in metrics)] for a, b, each in pairs]
            yield heading, ["", *metrics], rows


def notes_of(evaluation: Evaluation) -> Iterator[str]:
    """Each model's notes and, if its answers were cut off, a sentence that says how many, and where."""
    for name, each in evaluation.models.items():
        yield from (f"{name}: {note}" for note in each.notes)
        if each.cut_off:
            limit = f" at a length of {each.max_tokens}" if each.max_tokens else ""
            yield f"{name}: {each.cut_off} answers were cut off{limit}; see --max-tokens."


def exact_rows(evaluation: Evaluation) -> dict[str, Scores]:
    """Each model, then the controls of each, then the best blind policy and the other baselines."""
    scores = {name: each.exact for name, each in evaluation.models.items() if each.exact}
    return scores | _baselines([evaluation.models[name] for name in scores]) if scores else {}


def _baselines(results: list[ModelResult]) -> dict[str, Scores]:
    controls = {
        f"{each.model}, {_title(name, each)}": scores
        for each in results
        for name, scores in each.baselines.items()
        if name in CONTROLS
    }
    return controls | {
        name: each
        for name, each in results[0].baselines.items()
        if name not in CONTROLS and (name in results[0].lead or not name.startswith(BLIND))
    }


def _leads(evaluation: Evaluation) -> list[tuple[str, str, Metrics]]:
    results = evaluation.models.items()
    return [(name, _title(other, each), lead.overall) for name, each in results for other, lead in each.lead.items()]


def _title(baseline: str, result: ModelResult) -> str:
    return CONTROLS[baseline].title(result.shown) if baseline in CONTROLS else baseline


def _any_task(evaluation: Evaluation, scores: Mapping[str, Scores], reward: str) -> Iterator[Table]:
    first = next(iter(scores.values()))
    whole = first.overall
    parts = list(dict.fromkeys(part for each in scores.values() for part in each.overall.parts))
    groups = f" in {whole.groups} groups" if whole.groups != whole.questions else ""
    rows = [
        [name, _interval(each.overall.reward), *(_interval(each.overall.parts.get(part)) for part in parts)]
        for name, each in scores.items()
    ]
    yield f"{whole.questions} questions{groups}, scored by {reward}", ["", "reward [95%]", *parts], rows
    if len(sources := list(first.by_source)) > 1:
        rows = [
            [name, *(_interval(each.by_source[key].reward) if key in each.by_source else "" for key in sources)]
            for name, each in scores.items()
        ]
        yield "Reward by data source [95%]", ["", *sources], rows
    pairs = [(each.model, each.minus, each.metrics) for each in evaluation.differences] + _leads(evaluation)
    # More of a part need not be better, so only the reward gets words.
    rows = [
        [f"{a} - {b}", _difference(each, "reward"), *(_interval(each.parts.get(part), "+") for part in parts)]
        for a, b, each in pairs
    ]
    if rows:
        yield "Differences on the same questions [95%]", ["", "reward", *parts], rows


def _exact(scores: Mapping[str, Scores]) -> Iterator[Table]:
    first = next(iter(scores.values()))
    whole = first.overall
    metrics = [name for name in METRICS[1:] if any(getattr(each.overall, name) for each in scores.values())]
    groups = f", from {whole.groups} recordings or machines" if whole.groups != whole.series else ""
    rows = [
        [name, _interval(each.overall.reward), *(_value(getattr(each.overall, metric)) for metric in metrics)]
        for name, each in scores.items()
    ]
    yield f"{whole.questions} questions about {whole.series} series{groups}", ["", "reward [95%]", *metrics], rows
    if len(levels := list(first.by_level)) > 1:
        rows = [
            [name, *(_value(each.by_level[level].reward) if level in each.by_level else "" for level in levels)]
            for name, each in scores.items()
        ]
        yield "Reward by level", ["", *levels], rows


def _hes(scores: Mapping[str, HesScores]) -> Table:
    judge = next(iter(scores.values())).judge
    rows = [
        [name, _interval(each.estimate), *(f"{x:.3f}" for x in (each.overall.ss, each.overall.da, each.overall.aq))]
        for name, each in scores.items()
    ]
    heading = f"HES, judged by {judge.model} at {judge.at}, with embeddings of {judge.embeddings}"
    return heading, ["", "HES [95%]", "SS", "DA", "AQ"], rows


def _difference(metrics: Metrics, name: str) -> str:
    """With words for whether it is more than noise. Higher is better for every metric that is compared."""
    if (figure := getattr(metrics, name)) is None:
        return ""
    if figure.low is None or (metrics.groups or metrics.series) < FEWEST_GROUPS_TO_TELL:
        words = f"too few {'recordings' if metrics.series else 'questions'} to tell"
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
