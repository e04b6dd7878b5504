"""Read questions in plain text from JSONL files."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.json_lines import read_json_lines
from htsr_npu.data.sources.paths import SUFFIXES
from htsr_npu.series.reader.source import Source

QUESTION_KEYS = ("prompt", "question", "problem")
REFERENCE_KEYS = ("golden_answers", "reference", "answer", "ground_truth")
ROLES = ("system", "user", "assistant")


@dataclass(frozen=True)
class TextQuestion:
    """One question in text, as chat messages, with its right answers.

    `references` has several where the row lists accepted answers. `bare` means that it had no chat messages.
    """

    where: str
    messages: list[dict[str, str]]
    references: list[str]
    listed: bool
    bare: bool

    @property
    def key(self) -> str:
        """A key that is the same for a question that is repeated."""
        return json.dumps([" ".join(message["content"].split()) for message in self.messages])


def text_files(paths: Sequence[Source]) -> list[Path]:
    """The JSONL files of questions among the sources, or none if these are sources of series.

    A folder counts as one of text if it holds no table.
    """
    found = {path: _texts_in(path) if isinstance(path, Path) else [] for path in paths}
    if any(found.values()) and (others := [path for path, files in found.items() if not files]):
        raise HtsrError(f"{others[0]} is not a JSONL file of questions. Text and series go into separate datasets.")
    return list(dict.fromkeys(file for files in found.values() for file in files))


def _texts_in(path: Path) -> list[Path]:
    files = sorted(path.rglob("[!.]*")) if path.is_dir() else [path]
    return [] if any(file.suffix.lower() in SUFFIXES for file in files) else list(filter(_is_text, files))


def _is_text(path: Path) -> bool:
    """Any JSONL file but the index of a benchmark of series."""
    if path.suffix.lower() != ".jsonl" or not path.is_file():
        return False
    _, first = next(read_json_lines(path), ("", {}))
    return not first.keys() & {"timeseries_path", "qa_pairs"} and first.get("source") != "enginemt_qa"


def read_text(path: Path) -> Iterator[TextQuestion]:
    """Read and check each question of a JSONL file."""
    for where, row in read_json_lines(path):
        row |= row["reward_model"] if isinstance(row.get("reward_model"), dict) else {}
        question, reference = (_first(row, keys, where) for keys in (QUESTION_KEYS, REFERENCE_KEYS))
        messages = [{"role": "user", "content": question}] if isinstance(question, str) else question
        if not isinstance(messages, list) or not all(map(_is_message, messages)) or messages[-1]["role"] != "user":
            raise HtsrError(f"{where}: the question is neither text nor chat messages that end with the user's.")
        references = reference if isinstance(reference, list) else [reference]
        if not all(isinstance(each, str | int | float) for each in references):
            raise HtsrError(f"{where}: the reference is neither text, a number nor a list of them.")
        messages = [{"role": each["role"], "content": each["content"].strip()} for each in messages]
        texts = [f"{each:.15f}".rstrip("0").rstrip(".") if type(each) is float else str(each) for each in references]
        yield TextQuestion(where, messages, texts, isinstance(reference, list), isinstance(question, str))


def _first(row: dict[str, Any], keys: tuple[str, ...], where: str) -> Any:
    for value in (row.get(key) for key in keys):
        if value not in (None, []) and str(value).strip():
            return value
    raise HtsrError(f"{where}: there is nothing under {', '.join(keys)}. The row has {', '.join(list(row)[:10])}.")


def _is_message(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") in ROLES and isinstance(message.get("content"), str)
