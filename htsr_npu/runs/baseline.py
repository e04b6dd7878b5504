"""Baselines: a run's numbers at each step, stored so that later runs can be compared with them."""

import re
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.staging import replace_text
from htsr_npu.runs import metrics
from htsr_npu.runs.folder import Device, RunFolder

LOSS = "actor/loss"
# Older verl logs only the policy's part of the loss.
REQUIRED = ((LOSS, "actor/pg_loss"), (metrics.GRADIENT_NORM,), (metrics.REWARD,))
NUMBERS = (
    *(name for names in REQUIRED for name in names),
    *("actor/kl_loss", "actor/entropy", "actor/lr", "critic/vf_loss", "critic/grad_norm", metrics.DPO_LOSS),
)
KEPT = (*NUMBERS, metrics.THROUGHPUT, metrics.PEAK_MEMORY)
OLDER_NAMES = {"perf/max_memory_allocated_gb": metrics.PEAK_MEMORY}
MAX_BYTES = 4 << 30

_CONSOLE_STEP = re.compile(r"\bstep:(\d{1,9}) - ")
_CONSOLE_VALUE = re.compile(r"([^\s:]+):(?:np\.\w+\()?(-?(?:nan|inf|\d+(?:\.\d*)?(?:e[-+]?\d+)?))")


class RecordedGroup(BaseModel):
    """The answers sampled for one question, kept for a replay. `prompt` is a digest of the question's tokens."""

    prompt: str
    tokens: list[list[int]]
    log_probs: list[list[float]] | None = None


class RecordedAnswers(BaseModel):
    """The file that holds one step's answers in a run folder."""

    groups: list[RecordedGroup]


class Baseline(BaseModel):
    """A run's numbers at each step, with its hardware, versions and any recorded answers.

    None stands for a value that was not finite. One that was read from a log names neither device nor versions.
    """

    format_version: int = Field(default=1, le=1)
    device: Device | None = None
    dtype: str | None = None
    versions: dict[str, str] = {}
    steps: dict[int, dict[str, FiniteFloat | None]] = Field(min_length=1)
    answers: dict[int, list[RecordedGroup]] = {}

    def write(self, out: Path) -> None:
        out.parent.mkdir(parents=True, exist_ok=True)
        replace_text(out, self.model_dump_json() + "\n")

    def flaw(self) -> str | None:
        """Say why this cannot serve as a baseline, or give None if it can."""
        for step, values in self.steps.items():
            if missing := [names[0] for names in REQUIRED if not values.keys() & set(names)]:
                return f"step {step} has no {missing[0]}"
            if broken := [name for name, value in values.items() if value is None]:
                return f"{broken[0]} is not finite at step {step}"
        gaps = (step + 1 for step in sorted(self.steps)[:-1] if step + 1 not in self.steps)
        return next((f"step {step} is missing" for step in gaps), None)


def read_baseline(source: Path) -> Baseline:
    """Read a run's numbers from a run folder, a stored baseline, a `metrics.jsonl` or verl's console log."""
    if source.is_dir():
        return _of_run(RunFolder(source))
    if not source.is_file():
        raise HtsrError(f"{source} does not exist. Give a run folder, a baseline, or verl's log.")
    if source.stat().st_size > MAX_BYTES:
        raise HtsrError(f"{source} is over the limit of {MAX_BYTES >> 30} GiB. Keep only the lines with `step:`.")
    with source.open(encoding="utf-8-sig", errors="replace") as file:
        start = file.read(1024)
        file.seek(0)
        if not start.lstrip().startswith("{") or re.match(r"""\s*\{\s*('|"(step|data)")""", start):
            return Baseline(steps=_steps(filter(None, map(_entry, file)), source))
        try:
            return Baseline.model_validate_json(file.read())
        except ValidationError as error:
            problem = f"{'.'.join(map(str, error.errors()[0]['loc']))} {error.errors()[0]['msg']}".strip()
            raise HtsrError(f"{source} is damaged, from a newer htsr-npu, or no baseline: {problem}") from None


def write_answers(run: RunFolder, step: int, groups: list[RecordedGroup]) -> None:
    """Store a step's answers in the run folder, from where a baseline takes them."""
    run.answers.mkdir(exist_ok=True)
    replace_text(run.answers / f"{step}.json", RecordedAnswers(groups=groups).model_dump_json())


def _of_run(run: RunFolder) -> Baseline:
    record = run.record() if run.has_record or not run.metrics.is_file() else None
    steps = _steps(metrics.read_metrics(run.metrics), run.metrics)
    files = {step: path for step in steps if (path := run.answers / f"{step}.json").is_file()}
    try:
        answers = {step: RecordedAnswers.model_validate_json(path.read_bytes()).groups for step, path in files.items()}
    except ValidationError:
        raise HtsrError(f"A file in {run.answers} is damaged. Remove the folder to go on without answers.") from None
    about = record.model_dump(include={"device", "dtype", "versions"}) if record else {}
    return Baseline(steps=steps, answers=answers, **about)


def _entry(line: str) -> metrics.Entry | None:
    if line.startswith("{"):
        return metrics.parse_entry(line.encode())
    if (step := _CONSOLE_STEP.search(line)) is None:
        return None
    pairs = (_CONSOLE_VALUE.match(pair) for pair in line[step.end() :].split(" - "))
    return int(step[1]), {pair[1]: float(pair[2]) for pair in pairs if pair}


def _steps(entries: Iterable[metrics.Entry], source: Path) -> dict[int, dict[str, float | None]]:
    """A step that a resumed run repeated counts as it went the last time."""
    steps: dict[int, dict[str, float | None]] = {}
    for step, data in entries:
        named = {OLDER_NAMES.get(name, name): value for name, value in data.items()}
        if kept := {name: named[name] if metrics.is_finite(named[name]) else None for name in KEPT if name in named}:
            steps[step] = kept
    if not steps:
        raise HtsrError(f"{source} holds no training step. verl's console log has lines such as `step:1 - name:0.5`.")
    return dict(sorted(steps.items()))
