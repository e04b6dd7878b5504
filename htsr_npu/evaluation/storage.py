"""Where an evaluation's files go, so that a finished one is never lost to a smaller or a failed one."""

import itertools
import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.staging import Output, require_replaceable, require_writable
from htsr_npu.evaluation.controls import BLANK_ALL, CONTROLS
from htsr_npu.evaluation.predictions import ResultsFolder, Row, identity, read_answers
from htsr_npu.inference.cache import key_of

BLANK = BLANK_ALL.name
RESULTS_FILE, DETAILS_FILE, LOG_FILE = "eval_results.json", "eval_detailed.jsonl", "inference_log.txt"
ANSWER_CACHE, JUDGE_CACHE = "answer_cache.jsonl", "judge_cache.jsonl"
COMPARISON_FILE, DIFFERENCES_FILE = "comparison_report.json", "paired_differences.json"
PARTIAL = "partial"
# LongTS-Industrial's evaluator writes files of these names too, and they count as ours.
_SHARED_KINDS = {
    COMPARISON_FILE: Output("comparison of models", rb'\{\s*(\}|"[^"]*":\s*\{)'),
    DIFFERENCES_FILE: Output("comparison of models", rb'\{\s*"format_version": \d+,\s*"differences"'),
}
_OF_ONE_EVALUATION = ("predictions.jsonl", *(each.file for each in CONTROLS.values()), DETAILS_FILE, RESULTS_FILE)


@dataclass(frozen=True)
class StoredResults:
    """An evaluation as its files hold it, to decide whether another may replace it.

    `answers` are by question, and so are the `truth_digests` of the reference and the series that scored them.
    """

    results: Mapping[str, Any]
    answers: Mapping[tuple[str, str, str], str]
    truth_digests: Mapping[tuple[str, str, str], str]

    @classmethod
    def of(cls, results: Mapping[str, Any], rows: Sequence[Row]) -> "StoredResults":
        truth_digests = {identity(row): key_of(row["answer_gt"].strip(), row.get("content")) for row in rows}
        return cls(results, {identity(row): row["prediction"] for row in rows}, truth_digests)

    @classmethod
    def finished_in(cls, folder: ResultsFolder) -> "StoredResults | None":
        """The complete evaluation in `folder`, if any. Another program's does not say that it is complete."""
        rows: list[Row] = []
        with suppress(HtsrError, OSError):
            rows = read_answers(folder.path / DETAILS_FILE)
        with suppress(OSError, ValueError, RecursionError):
            results = json.loads((folder.path / RESULTS_FILE).read_bytes())
            if isinstance(results, dict) and results.get("complete", True):
                return cls.of(results, rows)
        return None

    @property
    def size(self) -> int:
        stated = self.results.get("total_samples")
        return stated if isinstance(stated, int) else len(self.answers)

    @property
    def kinds(self) -> set[str]:
        """The kinds of score that it holds."""
        overall, others = (self.results.get(key) for key in ("overall", "yardsticks"))
        present = {
            "hes": isinstance(overall, dict) and overall.get("hes") is not None,
            "exact": "exact" in self.results,
            **{name: isinstance(others, dict) and name in others for name in CONTROLS},
        }
        return {kind for kind, is_there in present.items() if is_there}

    def outdates(self, other: "StoredResults") -> bool:
        """Whether the reward, or the content of the same file of questions, has changed since the other."""
        new, old = self.results, other.results
        same_file = new.get("questions") == old.get("questions")
        other_data = same_file and old.get("data") not in (None, new.get("data"))
        return new.get("reward") != old.get("reward") or other_data

    def includes(self, other: "StoredResults") -> bool:
        """Whether it holds each of the other's answers."""
        return bool(other.answers) and other.answers.items() <= self.answers.items()

    def contradicts(self, other: "StoredResults") -> bool:
        """Whether the two answer one question differently."""
        return any(self.answers.get(question, answer) != answer for question, answer in other.answers.items())


def require_writable_results(folder: ResultsFolder) -> None:
    """Refuse a folder that could not take the results, before any model is asked."""
    for name in (*_OF_ONE_EVALUATION, LOG_FILE, ANSWER_CACHE, JUDGE_CACHE):
        require_writable(folder.path / name)
    for name, kind in _SHARED_KINDS.items():
        require_replaceable(folder.path.parent / name, kind)
    if (folder.path / PARTIAL).exists():
        require_writable(folder.path / PARTIAL / RESULTS_FILE)


def is_lesser(new: StoredResults, finished: StoredResults, asked: bool) -> bool:
    """Whether `new` failed, has fewer questions, or has fewer kinds of score for the same answers."""
    if not new.results["complete"]:
        return True
    if new.outdates(finished):
        return False
    # Someone has put other answers into the folder, and its results no longer belong to them.
    if not asked and finished.contradicts(new):
        return False
    return new.size < finished.size or (new.kinds < finished.kinds and finished.includes(new))


def supersedes(new: StoredResults, finished: StoredResults) -> bool:
    """Whether `new` says all that `finished` does."""
    same_judge = "hes" not in finished.kinds or new.results["judge"] == finished.results.get("judge")
    same_reward = new.results.get("reward") == finished.results.get("reward")
    same_file = new.results["questions"] == finished.results.get("questions")
    same_data = same_file and finished.truth_digests.items() <= new.truth_digests.items()
    return new.includes(finished) and new.kinds >= finished.kinds and same_judge and same_data and same_reward


def keep_a_copy(folder: ResultsFolder) -> Path:
    """Copy the folder's evaluation into a new subfolder, and return that."""
    copies = (folder.path / f"earlier.{number}" for number in itertools.count(1))
    (path := next(each for each in copies if not each.exists())).mkdir()
    for name in _OF_ONE_EVALUATION:
        if (folder.path / name).is_file():
            shutil.copyfile(folder.path / name, path / name)
    return path


def emptied_partial(folder: ResultsFolder) -> ResultsFolder:
    """The subfolder for a smaller or failed evaluation, cleared of the last one."""
    (path := folder.path / PARTIAL).mkdir(exist_ok=True)
    for name in _OF_ONE_EVALUATION:
        (path / name).unlink(missing_ok=True)
    return ResultsFolder(path)
