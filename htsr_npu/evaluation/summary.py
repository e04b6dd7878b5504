"""From the scores of single answers to a model's results."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from htsr_npu.evaluation.bootstrap import estimate
from htsr_npu.evaluation.exact import Tally
from htsr_npu.evaluation.hes import DIRECTION_SCORES
from htsr_npu.evaluation.predictions import Row
from htsr_npu.evaluation.question_sets import Case, QuestionSet

HES_PARTS = ("hes", "ss", "da", "aq")
LENGTH_EDGES = (1500, 4000, 7500)


def _length(case: Case) -> str:
    index = int(np.searchsorted(LENGTH_EDGES, case.labelled.truth.length))
    return f"over {LENGTH_EDGES[-1]}" if index == len(LENGTH_EDGES) else f"up to {LENGTH_EDGES[index]}"


GROUPINGS: dict[str, Callable[[Case], str]] = {
    "by_level": lambda case: case.labelled.truth.level,
    "by_machine": lambda case: case.row["domain"],
    "by_length": _length,
    "by_severity": lambda case: (
        case.labelled.about.get("severity") or ("normal" if case.labelled.truth.verdict == "normal" else "unknown")
    ),
}


def exact_summary(
    cases: Sequence[Case],
    tallies: Sequence[Tally],
    minus: Sequence[Tally] | None = None,
    groupings: Sequence[str] = tuple(GROUPINGS),
) -> dict[str, Any]:
    """The exact metrics, overall and by group. With `minus`, their paired differences."""

    def of(rows: Sequence[int]) -> dict[str, Any]:
        series, machines = ([getattr(cases[row].labelled, name) for row in rows] for name in ("series_id", "group"))
        return estimate([tallies[row] for row in rows], series, minus and [minus[row] for row in rows], machines)

    groups = {name: _groups(list(map(GROUPINGS[name], cases))) for name in groupings}
    return {"overall": of(range(len(cases)))} | {
        name: {key: of(rows) for key, rows in each.items()} for name, each in groups.items()
    }


def reward_summary(
    question_set: QuestionSet, tallies: Sequence[Tally], minus: Sequence[Tally] | None = None
) -> dict[str, Any]:
    """Any task's reward and its parts, overall and by `data_source`. With `minus`, their paired differences."""

    def of(rows: Sequence[int]) -> dict[str, Any]:
        groups = [question_set.groups[row] for row in rows]
        return estimate([tallies[row] for row in rows], [], minus and [minus[row] for row in rows], groups)

    sources = _groups([each.data_source for each in question_set.verl_rows])
    return {"overall": of(range(len(tallies))), "by_source": {name: of(rows) for name, rows in sources.items()}}


def hes_summary(rows: Sequence[Row]) -> dict[str, Any]:
    """The means of HES, in the reference evaluator's shape. They are null if the rows were not judged."""

    def of(group: Sequence[Row]) -> dict[str, Any]:
        return {"n": len(group)} | {
            part: float(np.mean([row["eval"][part] for row in group])) if "eval" in group[0] else None
            for part in HES_PARTS
        }

    directions = Counter(row["eval"]["direction"] for row in rows if "eval" in row)
    by = {
        f"by_{field}": {
            key: of([rows[index] for index in group]) for key, group in _groups([row[field] for row in rows]).items()
        }
        for field in ("level", "domain", "difficulty")
    }
    return {"overall": of(rows), **by, "direction_dist": {name: directions[name] for name in DIRECTION_SCORES}}


def hes_tallies(rows: Sequence[Row]) -> list[Tally]:
    return [{"hes": (row["eval"]["hes"], 1)} if "eval" in row else {} for row in rows]


def _groups(keys: Sequence[str]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return dict(sorted(groups.items()))
