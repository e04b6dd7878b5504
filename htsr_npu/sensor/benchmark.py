"""The questions of a benchmark in LongTS-Industrial's layout."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.question_kinds import Level
from htsr_npu.data.examples import Example
from htsr_npu.data.sources.longts import Record, picture_path, readings_path, records_in, series_of
from htsr_npu.evaluation.question_sets import Case
from htsr_npu.prompts.markup import IMAGE_PLACEHOLDER
from htsr_npu.sensor.cases import case_of, example_of, pictures_of
from htsr_npu.sensor.questions import SensorQuestions
from htsr_npu.sensor.readings import SeriesReadings
from htsr_npu.task.catalogue import worst
from htsr_npu.task.claim import Truth, parse_truth
from htsr_npu.task.prompt import Prompt

# As the benchmark's own evaluator asks: with no format, and the bare question.
PLAIN_SYSTEM = (
    "你是工业设备诊断工程师。图中每个子图对应一个传感器，横轴是时间步。"
    "回答时请给出具体的时间区间和数值，并说明各通道之间的联系。"
)


def benchmark_questions(index: Path, data: Path, template: str | None, plain: bool) -> SensorQuestions:
    """The questions of a benchmark's JSONL file.

    They are put with their images in the model's prompt `template`, or in ours if that has no place for one. If
    `plain`, they are asked bare, and get no claim.
    """
    prompt = own if template and (own := Prompt(template)).shows_plot else Prompt.load()
    records = list(records_in(index))
    causes: dict[str, set[str]] = defaultdict(set)
    for _, record in records:
        causes[record.domain].update(event.type for event in record.ground_truth_events)
    cases: list[Case] = []
    for where, record in records:
        path = readings_path(record, data, where)
        readings = SeriesReadings(partial(series_of, path, record, True)) if path.is_file() else None
        severity = worst({event.severity for event in record.ground_truth_events})
        offered = sorted(causes[record.domain])
        for pair in record.qa_pairs:
            truth = _truth(record, pair.level, where)
            if plain:
                messages = [
                    {"role": "system", "content": PLAIN_SYSTEM},
                    {"role": "user", "content": IMAGE_PLACEHOLDER + pair.question},
                ]
            else:
                messages = prompt.messages(
                    question=pair.question,
                    level=pair.level,
                    length=truth.length,
                    channels=[],
                    causes=offered,
                    language="zh",
                )
            info = {
                "series_id": record.id,
                "equipment": record.domain,
                "severity": severity,
                "question": pair.question,
                "answer": pair.answer,
                "causes": offered,
                "language": "zh",
            }
            example = Example(index.stem, len(cases), messages, truth, info, [picture_path(path)])
            cases.append(case_of(example, record.metadata.difficulty, readings))
    return SensorQuestions(cases, _benchmark_pictures, index, is_benchmark=True)


def _benchmark_pictures(cases: Sequence[Case]) -> Iterator[list[bytes]]:
    paths = dict.fromkeys(path for case in cases for path in case.example.pictures)
    if missing := [path for path in paths if isinstance(path, Path) and not path.is_file()]:
        raise HtsrError(f"{len(missing)} of {len(paths)} images are missing, such as {missing[0]}. Check --data-dir.")
    return (pictures_of(example_of(case)) for case in cases)


def _truth(record: Record, level: Level, where: str) -> Truth:
    events = [
        {"start": each.range[0], "end": each.range[1]}
        | ({} if level == "L2" else {"cause": each.type, "channels": each.affected_channels or None})
        for each in record.ground_truth_events
    ]
    fields: dict[str, Any] = {
        "level": level,
        "length": record.metadata.total_length,
        "verdict": "fault" if events else "normal",
    }
    try:
        return parse_truth(json.dumps(fields if level == "L1" else fields | {"events": events}))
    except HtsrError as problem:
        raise HtsrError(f"{where}: {problem}.") from None
