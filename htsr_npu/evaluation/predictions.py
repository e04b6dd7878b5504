"""A model's folder of results, in the layout of LongTS-Industrial's evaluator."""

import itertools
import json
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError, field_validator

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.json_lines import read_json_lines
from htsr_npu._base.staging import replace_text
from htsr_npu.evaluation.controls import Evidence
from htsr_npu.inference.replies import CUT_OFF, FINISHED, without_thinking

Row = dict[str, Any]


class _Prediction(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, str_strip_whitespace=True)

    id: str
    level: str
    question: str
    answer_gt: str
    prediction: str | None
    domain: str = "unknown"
    difficulty: str = "unknown"
    content: dict[str, str] | None = None
    shown: list[Evidence] | None = None
    response: Annotated[str, StringConstraints(strip_whitespace=False)] | None = None

    @field_validator("domain", "difficulty", mode="before")
    @classmethod
    def _or_unknown(cls, group: Any) -> Any:
        return "unknown" if group is None else group

    @field_validator("level")
    @classmethod
    def _in_capitals(cls, level: str) -> str:
        return level.upper()


def identity(row: Mapping[str, Any]) -> tuple[str, str, str]:
    """What tells one question from another. A series may have two questions at one level."""
    return row["id"].strip(), row["level"], " ".join(unicodedata.normalize("NFKC", row["question"]).split())


@dataclass(frozen=True)
class ResultsFolder:
    """The folder of one model's answers and scores."""

    path: Path

    @classmethod
    def of(cls, results: Path, model: str) -> "ResultsFolder":
        """The folder in `results` that is named after `model`."""
        parts = [part for part in model.replace("\\", "/").split("/") if part.strip(".")]
        return cls(results / ("--".join(parts)[-200:] or "model"))

    @property
    def predictions(self) -> Path:
        return self.path / "predictions.jsonl"

    def read_predictions(self) -> list[Row]:
        """The stored answers. Where a question was answered twice, the later answer counts."""
        if not self.predictions.is_file():
            raise HtsrError(f"{self.predictions} does not exist. Without --eval-only, the model is asked.")
        if not (rows := read_answers(self.predictions)):
            raise HtsrError(f"{self.predictions} holds no answers.")
        return rows

    def write_predictions(self, rows: Iterable[Row]) -> None:
        """Store the answers. Another program's are not in our cache, so they are set aside."""
        if self.predictions.is_file() and any(
            b'"cut_off"' not in line for line in self.predictions.read_bytes().splitlines()
        ):
            names = (self.path / f"predictions.{number}.jsonl" for number in itertools.count(1))
            self.predictions.rename(next(name for name in names if not name.exists()))
        self.write_lines(self.predictions.name, rows)

    def write_lines(self, name: str, rows: Iterable[Row]) -> None:
        replace_text(self.path / name, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def read_answers(path: Path) -> list[Row]:
    """Read a file of answers, leaving out the rows that tell of a failed call, and any stored scores."""
    rows = {}
    for where, fields in read_json_lines(path):
        if fields.get("error") or str(fields.get("finish_reason") or "stop").lower() not in FINISHED + CUT_OFF:
            continue
        try:
            row = _Prediction.model_validate(fields).model_dump(exclude={"eval", "exact"}, exclude_none=True)
        except ValidationError as error:
            first = error.errors()[0]
            raise HtsrError(f"{where}: {' '.join(map(str, first['loc']))}: {first['msg']}.") from None
        # Another program's answer to a question of any task holds its reasoning, which a reward has to see.
        if not row["level"]:
            row.setdefault("response", str(fields.get("prediction") or ""))
        row["prediction"], thinking = without_thinking(row.get("prediction", ""))
        rows[identity(row)] = row | ({"thinking": thinking} if thinking else {})
    return list(rows.values())


def write_json(path: Path, content: Any) -> None:
    replace_text(path, json.dumps(content, ensure_ascii=False, indent=2) + "\n")
