"""Read EasyR1's parquet files, which have a question, its pictures and its answer in each row."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu.data.files import columns_of, read_rows
from htsr_npu.data.questions import Question
from htsr_npu.task.claim import CLOSE, OPEN, format_claim, parse_claim, parse_truth
from htsr_npu.task.entries import Language, without_tags
from htsr_npu.task.prompt import IMAGE_PLACEHOLDER

PICTURE_COLUMNS = ("images", "image_paths", "image")
QUESTION_COLUMNS = ("problem", "prompt", "question")
SPLIT_WORDS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "dev": "val", "test": "test"}


@dataclass(frozen=True)
class ImageQuestions:
    """The questions about one set of pictures. `split` is the one that its file is named after."""

    key: str
    source: str
    split: str | None
    pictures: list[bytes | Path]
    questions: list[Question] = field(default_factory=list)


def is_easyr1(path: Path) -> bool:
    """Whether a file holds questions with pictures, and not readings."""
    return path.suffix.lower() == ".parquet" and bool(set(PICTURE_COLUMNS) & set(columns_of(path)))


def read_easyr1(files: list[Path], image_folder: Path | None, notes: list[str]) -> list[ImageQuestions]:
    """Read the files' questions, grouped by their pictures so that no picture is in two splits."""
    found: dict[str, ImageQuestions] = {}
    strays = 0
    for path in files:
        split = next(
            (SPLIT_WORDS[word] for word in re.findall("[a-z]+", path.stem.lower()) if word in SPLIT_WORDS), None
        )
        folders = [image_folder] if image_folder else [path.parent, path.parent / "images", path.parent.parent]
        for number, row in enumerate(
            read_rows(path, ["answer"], [*PICTURE_COLUMNS, *QUESTION_COLUMNS, "level", "length"]), 1
        ):
            try:
                pictures, question = list(_pictures(row, folders)), _question(row)
            except HtsrError as problem:
                raise HtsrError(f"{path}, row {number}: {problem}.") from None
            content = (each if isinstance(each, bytes) else each.read_bytes() for each in pictures)
            key = hashlib.sha256(b"".join(content)).hexdigest()[:16]
            pictured = found.setdefault(key, ImageQuestions(key, f"{path.name}, row {number}", split, pictures))
            pictured.questions.append(question)
            strays += pictured.split != split
    if strays:
        notes.append(f"{strays} questions were about a picture of another split, and were moved to that split")
    return list(found.values())


def _pictures(row: dict[str, Any], folders: list[Path]) -> Iterator[bytes | Path]:
    cell = next((row[name] for name in PICTURE_COLUMNS if row.get(name)), None)
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        try:
            cell = json.loads(cell)
        except ValueError:
            raise HtsrError(f"{cell[:80]} is not a JSON list of paths") from None
    if not cell:
        raise HtsrError("it has no picture")
    for each in cell if isinstance(cell, list) else [cell]:
        picture = (each.get("bytes") or each.get("path")) if isinstance(each, dict) else each
        if isinstance(picture, bytes):
            yield picture
            continue
        paths = (folder / str(picture).replace("\\", "/") for folder in folders)
        if (path := next(filter(Path.is_file, paths), None)) is None:
            raise HtsrError(f"the picture {picture} is not in {folders[0]}; name its folder with --image-dir")
        yield path


def _question(row: dict[str, Any]) -> Question:
    text = next((row[name] for name in QUESTION_COLUMNS if isinstance(row.get(name), str)), None)
    if text is None:
        raise HtsrError(f"it has no text in a column {' or '.join(QUESTION_COLUMNS)}")
    answer = row["answer"]
    claim = parse_claim(answer) if isinstance(answer, str) else None
    try:
        fields = (
            answer
            if isinstance(answer, dict)
            else json.loads(answer.partition(OPEN)[2].partition("</")[0] if claim else answer)
        )
        fields = {name: row.get(name) for name in ("level", "length")} | fields
    except (ValueError, TypeError, RecursionError):
        raise HtsrError("its answer is no ground truth in JSON, so it cannot be scored; see docs/data.md") from None
    if "events" in fields:
        fields.setdefault("verdict", "fault" if fields["events"] else "normal")
    truth = parse_truth(json.dumps(fields)).model_dump(exclude_none=True)
    for event in truth.get("events", []):
        event.update(start=_whole(event["start"]), end=_whole(event["end"]))
    stated = {name: value for name, value in truth.items() if name not in ("level", "length")}
    language: Language = "zh" if re.search("[\u4e00-\u9fff]", text) else "en"
    worked = format_claim(stated)
    if claim:
        before, body, after = re.split(f"{OPEN}|{CLOSE}", answer)
        worked = without_tags(before) + OPEN + body.replace("<", "\\u003c") + CLOSE + without_tags(after)
    return Question(truth["level"], text.replace(IMAGE_PLACEHOLDER, "").strip(), truth, worked, language)


def _whole(step: float) -> float:
    return int(step) if step == int(step) else step
