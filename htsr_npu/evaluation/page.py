"""An evaluation as a page: its tables, its chart and each model's worst answers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from htsr_npu._base.pages import for_page, write_page
from htsr_npu._base.pages.scatter import scatter
from htsr_npu.evaluation.answers import ModelAnswers
from htsr_npu.evaluation.bootstrap import PART
from htsr_npu.evaluation.question_sets import QuestionSet
from htsr_npu.evaluation.tables import exact_rows, notes_of, tables_of
from htsr_npu.evaluation.types import Evaluation

PAGE, PARTIAL_PAGE = "report.html", "report.partial.html"
MISTAKES = 6


def write_evaluation_page(evaluation: Evaluation, evaluated: Sequence[ModelAnswers]) -> list[Path]:
    """Write the page if any model has scores, and return it. A smaller or failed evaluation gets one of its own."""
    if not (tables := list(tables_of(evaluation))):
        return []
    is_partial = any(each.set_aside or each.failures for each in evaluated)
    scored = [(each, each.question_set) for each in evaluated if each.question_set and not each.failures]
    analyses = {answers.model: questions.error_analysis(answers.rows, answers.tallies) for answers, questions in scored}
    points = {
        name: (each.overall.false_alarms.value, each.overall.faults_found.value)
        for name, each in exact_rows(evaluation).items()
        if each.overall.false_alarms and each.overall.faults_found
    }
    write_page(
        "evaluation",
        out := evaluation.results_dir / (PARTIAL_PAGE if is_partial else PAGE),
        title="Evaluation",
        about=f"The questions of {scored[0][1].source}" if scored else "Stored answers",
        caveats=list(dict.fromkeys(caveat for each in evaluation.models.values() for caveat in each.caveats)),
        tables=tables,
        notes=list(notes_of(evaluation)),
        chart=scatter(points, "false alarms, of the normal series", in_percent=True) if points else None,
        models=[{"name": model, **analysis} for model, analysis in analyses.items() if analysis],
        worst={
            answers.model: _worst(answers, questions) for answers, questions in scored if not analyses[answers.model]
        },
    )
    return [out]


def _worst(answers: ModelAnswers, question_set: QuestionSet) -> list[dict[str, Any]]:
    """Any task's answers with the lowest rewards. A reward has no set top, so only the model's best are left out."""
    rewards = [each["reward"][0] for each in answers.tallies]
    best = max(rewards)
    poor = [index for index, reward in enumerate(rewards) if reward < best] or range(len(rewards))
    chosen = sorted(sorted(poor, key=rewards.__getitem__)[:MISTAKES])
    rows, pictures = question_set.verl_rows, question_set.pictures([question_set.cases[index] for index in chosen])
    shown = [
        {
            "row": rows[index],
            "messages": question_set.cases[index].messages,
            "pictures": list(map(for_page, files)),
            "answer": answers.rows[index]["response"],
            "reward": rewards[index],
            "parts": {
                name.removeprefix(PART): value
                for name, (value, _) in answers.tallies[index].items()
                if name != "reward"
            },
        }
        for index, files in zip(chosen, pictures, strict=False)
    ]
    return sorted(shown, key=lambda each: each["reward"])
