"""Does a model learn from a plant's own recordings, and does GRPO help where the labels say only fault or normal?

    python -m benchmarks.learning.proof --wells 3W --pump SKAB/data --out runs/proof [--split val]

Run it again after an interruption: finished stages are kept, and training resumes. Choose settings with `--split val`,
which never asks about a test window. It exits 1 if a claim of docs/results.md fails.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import htsr_npu
from benchmarks.learning import recordings
from benchmarks.learning.proof_table import EXACT, TREES, VERDICTS, WARM, claims, grpo_name, tables
from benchmarks.learning.recordings import PUMP, WELLS
from htsr_npu._base.progress import Progress, to_stderr
from htsr_npu.config.switches import TOWER_CACHE
from htsr_npu.evaluation.predictions import write_json
from htsr_npu.runs import metrics
from htsr_npu.stack.devices import load_profile
from htsr_npu.stack.devices.host_process import HostProcess

WARM_EPOCHS = 3
SEEDS = (1, 2)
GRPO_STEPS = 30
GRPO_RECIPE = ("localise", "mixed")
GRPO_SETTINGS = {
    # A verdict has two values, so four answers show a question's spread about as well as eight.
    "actor_rollout_ref.rollout.n": 4,
    "trainer.val_before_train": False,
    "trainer.test_freq": -1,
    "trainer.save_freq": 10,
}
# Of each dataset, among the real windows. They keep the model's times from drifting.
INJECTED_BESIDE_REAL = 40
# The supervised controls start from a trained model, and so take smaller steps than the warm start.
CONTROL_RATE = 5e-4
SFT_PACE = "seconds-a-supervised-step.json"


class Experiment:
    """The stages of the comparison, each with a folder of its own under `out`."""

    def __init__(self, out: Path, sources: dict[str, Path]) -> None:
        self.out, self.sources = out, sources
        self.datasets = {name: out / name for name in sources}

    def stage(self, name: str, make: Callable[[Path], object]) -> Path:
        """Make a stage's folder unless that is done, and record the seconds that it took."""
        done = self.out / "seconds" / name
        if not done.is_file():
            print(f"== {name}", file=sys.stderr, flush=True)
            started = time.monotonic()
            make(self.out / name)
            write_json(done, round(time.monotonic() - started))
        return self.out / name

    def seconds(self) -> dict[str, float]:
        return {path.name: float(path.read_text()) for path in (self.out / "seconds").iterdir()}

    def make_data(self) -> None:
        for name, source in self.sources.items():
            self.stage(name, partial(recordings.import_recordings, name, source))
        self.stage("injected", partial(recordings.write_injected, self.datasets))
        for name, times in (("verdicts", False), ("exact", True)):
            self.stage(name, partial(recordings.write_real, self.datasets, times=times, injected=INJECTED_BESIDE_REAL))

    def features(self, data: str) -> Path:
        """A training set, once its plots have been through the vision tower in a process that ends with that."""

        def store(_: Path) -> None:
            with HostProcess(load_profile("cpu").variables(os.environ, 1)) as host:
                host.call("benchmarks.learning.features:store_features", [self.out / data])

        self.stage(f"features-{data}", store)
        return self.out / data

    def warm(self) -> Path:
        data, arrivals = self.features("injected"), dict[int, float]()

        def follow(progress: Progress) -> None:
            to_stderr(progress)
            if progress.kind == "step" and progress.done:
                arrivals.setdefault(progress.done, time.monotonic())

        def train(out: Path) -> None:
            htsr_npu.warm_start(data, out, epochs=WARM_EPOCHS, progress=follow)
            paces = [(now - then) / (step - before) for (before, then), (step, now) in pairwise(arrivals.items())]
            write_json(self.out / SFT_PACE, statistics.median(paces))

        return self.stage(WARM, train)

    def grpo(self, seed: int) -> Path:
        settings = GRPO_SETTINGS | {"trainer.total_training_steps": GRPO_STEPS, "trainer.total_epochs": 10}
        launch = partial(
            htsr_npu.train, "grpo_cpu", recipe=GRPO_RECIPE, overrides=settings, seed=seed, progress=to_stderr
        )
        warm, data = self.warm(), self.features("verdicts")
        return self.stage(grpo_name(seed), lambda out: launch(data_dir=data, model_path=warm, run_dir=out))

    def control(self, name: str, data: str) -> Path:
        """SFT from the warm start, for as long as the slower GRPO run spent in its steps."""
        longest = max(_step_seconds(self.grpo(seed)) for seed in SEEDS)
        steps = round(longest / float((self.out / SFT_PACE).read_text()))
        settings = {"optim.lr": CONTROL_RATE}
        return self.stage(
            name,
            partial(
                htsr_npu.warm_start,
                self.out / data,
                model=self.warm(),
                steps=steps,
                overrides=settings,
                progress=to_stderr,
            ),
        )

    def models(self) -> dict[str, Path]:
        trained = {WARM: self.warm()} | {grpo_name(seed): self.grpo(seed) for seed in SEEDS}
        return trained | {VERDICTS: self.control(VERDICTS, "verdicts"), EXACT: self.control(EXACT, "exact")}

    def score(self, dataset: str, split: str) -> dict[str, Any]:
        """What `evaluate --json` prints, with each model under its stage's name."""
        data = self.datasets[dataset]
        trees = self.stage(f"{TREES}-{dataset}", partial(htsr_npu.fit_detector, data))
        names = {str(path): name for name, path in ({TREES: trees} | self.models()).items()}

        def evaluate(out: Path) -> None:
            found = htsr_npu.evaluate(
                list(names),
                data_dir=data,
                split=split,
                results_dir=out,
                base_url="",
                judge_base_url="",
                workers=64,
                progress=to_stderr,
            ).to_dict()
            differences = [
                each | {side: names[each[side]] for side in ("model", "minus")} for each in found["differences"]
            ]
            models = {names[path]: each for path, each in found["models"].items()}
            write_json(out / "scores.json", {"models": models, "differences": differences})

        return json.loads((self.stage(f"{split}-{dataset}", evaluate) / "scores.json").read_bytes())


def _step_seconds(run: Path) -> float:
    """At the median pace, as SFT's is measured, so that neither start-up nor another process counts."""
    entries = metrics.read_metrics(run / "metrics.jsonl")
    seconds = [data[metrics.STEP_SECONDS] for _, data in entries if metrics.STEP_SECONDS in data]
    return len(seconds) * statistics.median(seconds)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--wells", type=Path, required=True, help="the folder of Petrobras's 3W dataset")
    parser.add_argument("--pump", type=Path, required=True, help="the data folder of the Skoltech Anomaly Benchmark")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--split", choices=("val", "test"), default="test")
    given = parser.parse_args(arguments)
    out = given.out.absolute()
    if out.is_dir() and any(out.iterdir()) and not (out / "seconds").is_dir():
        parser.error(f"{out} holds other files. Choose a new folder.")
    (out / "seconds").mkdir(parents=True, exist_ok=True)
    os.environ |= {"HTSR_DEVICE": "cpu", TOWER_CACHE: str(out / "towers")}
    experiment = Experiment(out, {WELLS: given.wells, PUMP: given.pump})
    experiment.make_data()
    scored = {name: experiment.score(name, given.split) for name in experiment.datasets}
    print(tables(scored, experiment.seconds()))
    verdicts = claims(scored, SEEDS)
    print(*(f"{'holds' if holds else 'FAILS'}: {claim}" for claim, holds in verdicts.items()), sep="\n")
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
