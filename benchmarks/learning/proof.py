"""Does GRPO help? Warm-start SmolVLM-256M, train it on two seeds and without GRPO, and score all on unseen questions.

    python -m benchmarks.learning.proof --out runs/proof [--skab SKAB/data]

Run it again after an interruption: finished stages are kept. It exits 1 if a claim of docs/performance.md fails.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.learning.answering import Answerer
from benchmarks.learning.proof_table import BASE, CONTINUED, SKAB, TRAINED, UNTRAINED, WARM, claims, grpo_name, tables
from htsr_npu.config.switches import TOWER_CACHE
from htsr_npu.evaluation.answers import ModelAnswers
from htsr_npu.evaluation.predictions import ResultsFolder, write_json
from htsr_npu.evaluation.question_sets import QuestionSet, dataset_questions
from htsr_npu.evaluation.scoring import compare, conclude
from htsr_npu.evaluation.storage import BLANK_FILE
from htsr_npu.models.hub import model_folder
from htsr_npu.models.merge_run import weights_of
from htsr_npu.stack.devices import load_profile

HTSR = (sys.executable, "-m", "htsr_npu")
QUESTION_FLAGS = ("--language", "en", "--brief")
TASK = (
    *("--machine", "pump", "--channel", "motor_current", "--channel", "pressure", "--channel", "flow_rate"),
    *("--length", "1000", "--max-events", "1", "--shutdowns", "0", *QUESTION_FLAGS),
)
WARM_STEPS, GRPO_STEPS, SEEDS = 150, 40, (1, 2)
# Test questions at L2, enough to tell a gain of 0.02 from none; and at each level that was not trained, and of SKAB.
QUESTIONS, SAMPLE = 800, 40
SERIES_PER_TEST_SERIES = 10
STAGE_SECONDS = 3 * 3600


class Experiment:
    """The stages of the comparison, each with a folder of its own under `out`."""

    def __init__(self, out: Path) -> None:
        self.out, self.towers = out, out / "towers"
        self.base = model_folder(load_profile("cpu").model)

    def stage(self, name: str, make: Callable[[Path], object]) -> float:
        """Make a stage's folder unless that is done, and give the seconds that it took, now or before.

        What an unfinished attempt left is made anew.
        """
        done, folder = self.out / "seconds" / name, self.out / name
        if not done.is_file():
            print(f"== {name}", file=sys.stderr, flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            started = time.monotonic()
            make(folder)
            done.parent.mkdir(exist_ok=True)
            write_json(done, round(time.monotonic() - started))
        return float(done.read_text())

    def run(self, *command: object, **variables: object) -> None:
        variables |= {"HTSR_DEVICE": "cpu", TOWER_CACHE: self.towers}
        env = os.environ | {name: str(value) for name, value in variables.items()}
        subprocess.run(list(map(str, command)), env=env, check=True, timeout=STAGE_SECONDS, stdout=sys.stderr)

    def simulate(self, name: str, series: int, seed: int, *levels: str) -> Path:
        options = ("--series", series, "--seed", seed, *(f"--level={level}" for level in levels))
        self.stage(name, lambda out: self.run(*HTSR, "data", "simulate", *TASK, *options, "--out", out))
        return self.out / name

    def question_sets(self, skab: Path | None) -> dict[str, QuestionSet]:
        # Seed 0 is for training, and the settings were chosen on seed 1.
        folders = {
            TRAINED: self.simulate(TRAINED, QUESTIONS * SERIES_PER_TEST_SERIES, 2, "L2"),
            UNTRAINED: self.simulate(UNTRAINED, SAMPLE * SERIES_PER_TEST_SERIES, 3, "L1", "L3", "L4"),
        }
        question_sets = {name: dataset_questions(folder, "test") for name, folder in folders.items()}
        if skab:
            importing = (*HTSR, "data", "import", skab, "--preset", "skab", "--level", "L2", *QUESTION_FLAGS, "--out")
            self.stage(SKAB, lambda out: self.run(*importing, out))
            # No model here learns from SKAB, and this split draws on the most recordings.
            question_sets[SKAB] = dataset_questions(self.out / SKAB, "train").narrowed([], SAMPLE, 0)
        return question_sets

    def sft(self, name: str, model: Path, steps: int, seed: int) -> float:
        options = ("--data", self.out / "data", "--model", model, "--steps", steps, f"trainer.seed={seed}")
        return self.stage(name, lambda out: self.run(*HTSR, "warm-start", "--out", out, *options))

    def grpo(self, seed: int) -> float:
        command = (*HTSR, "launch", "grpo_cpu", f"trainer.total_training_steps={GRPO_STEPS}")
        unvalidated = ("trainer.val_before_train=False", "trainer.test_freq=-1")
        given = {"DATA_DIR": self.out / "data", "MODEL_PATH": self.out / WARM, "RECIPE": "localise", "SEED": seed}
        return self.stage(grpo_name(seed), lambda out: self.run(*command, *unvalidated, RUN_DIR=out, **given))

    def models(self) -> dict[str, Path]:
        """Train the models to compare. The last is SFT continued for as long as GRPO took."""
        training = dataset_questions(self.simulate("data", 750, 0, "L2"), "train")
        # Beforehand, so that the times compared are those of training alone.
        self.stage("features", lambda _: Answerer(self.base, self.towers).store_features(training))
        step_seconds = self.sft(WARM, self.base, WARM_STEPS, seed=1) / WARM_STEPS
        longest = max(self.grpo(seed) for seed in SEEDS)
        self.sft(CONTINUED, self.out / WARM, round(longest / step_seconds), seed=2)
        names = [WARM, *map(grpo_name, SEEDS), CONTINUED]
        return {BASE: self.base} | {name: weights_of(str(self.out / name)) for name in names}

    def answers(self, name: str, model: Path, question_set: QuestionSet, results: Path) -> ModelAnswers:
        folder = ResultsFolder.of(results, name)

        def ask(_: Path) -> None:
            answerer = Answerer(model, self.towers)
            folder.path.mkdir(parents=True, exist_ok=True)
            folder.write_lines(BLANK_FILE, answerer.rows(question_set, blank=True))
            folder.write_predictions(answerer.rows(question_set))

        self.stage(f"{results.name}-{name}", ask)
        blank = list(map(json.loads, (folder.path / BLANK_FILE).read_bytes().splitlines()))
        return ModelAnswers(name, folder, question_set, folder.read_predictions(), blank)

    def score(self, models: dict[str, Path], question_set: QuestionSet, results: Path) -> dict[str, Any]:
        evaluated = [self.answers(name, model, question_set, results) for name, model in models.items()]
        scores = {each.model: conclude(each, None) for each in evaluated}
        return {"models": scores, "differences": compare(evaluated, results)}


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--skab", type=Path, help="the data folder of the Skoltech Anomaly Benchmark")
    given = parser.parse_args(arguments)
    out = given.out.absolute()
    if out.is_dir() and any(out.iterdir()) and not (out / "seconds").is_dir():
        parser.error(f"{out} holds other files. Choose a new folder.")
    (out / "seconds").mkdir(parents=True, exist_ok=True)
    experiment = Experiment(out)
    question_sets, models = experiment.question_sets(given.skab), experiment.models()
    scored = {
        name: experiment.score(models, question_set, out / "results" / name)
        for name, question_set in question_sets.items()
    }
    print(tables(scored, {path.name: float(path.read_text()) for path in (out / "seconds").iterdir()}))
    verdicts = claims(scored[TRAINED], SEEDS)
    print(*(f"{'holds' if holds else 'FAILS'}: {claim}" for claim, holds in verdicts.items()), sep="\n")
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
