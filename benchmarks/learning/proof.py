"""What does a small model learn from plots and from measurements, beside the trees, and what does GRPO add?

    python -m benchmarks.learning.proof --wells 3W --pump SKAB/data --out runs/proof [--split val]

Run it again after an interruption: finished stages are kept, and training resumes. Choose settings with `--split val`,
which never asks about a test recording. It exits 1 if a target of docs/results.md is missed.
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
from benchmarks.learning import first_line, recordings
from benchmarks.learning.proof_table import GRPO, MORE_SFT, SCREENED, TREES, Results, claims, tables
from benchmarks.learning.recordings import BOTH, MEASUREMENTS, PLOT, PUMP, SIMULATOR, WELLS
from htsr_npu._base.progress import Progress, to_stderr
from htsr_npu.config.switches import TOWER_CACHE
from htsr_npu.evaluation.predictions import write_json
from htsr_npu.runs import metrics
from htsr_npu.stack.devices import load_profile
from htsr_npu.stack.devices.host_process import HostProcess

# The last step is kept. A validation loss is mostly the noise in the labels' last digits.
SFT_SETTINGS = {"data.val_max_samples": 4, "trainer.test_freq": -1}
GRPO_SETTINGS = {
    "actor_rollout_ref.rollout.n": 4,
    "trainer.total_training_steps": 16,
    "trainer.val_before_train": False,
    "trainer.test_freq": -1,
    "trainer.save_freq": 8,
}
# More SFT starts from a trained model, and so takes smaller steps than the warm start.
MORE_SFT_RATE, SECOND_PASS_RATE = 5e-4, 1e-3
SIMULATED_SERIES = 1800
SFT_PACE = "seconds-a-supervised-step.json"
SERVED_HERE: dict[str, Any] = {"base_url": "", "workers": 64, "progress": to_stderr}


class Experiment:
    """The stages of the comparison, each with a folder of its own under `out`. Each makes what it needs first."""

    def __init__(self, out: Path, sources: dict[str, Path], split: str) -> None:
        self.out, self.sources, self.split = out, sources, split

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

    def dataset(self, name: str, shown: str = BOTH) -> Path:
        """The same windows, whatever is `shown`. The simulator's have no plot, as the tower would take an hour."""
        if name == SIMULATOR:
            options = recordings.question_options(MEASUREMENTS, self.out)
            return self.stage(name, partial(htsr_npu.simulate, series=SIMULATED_SERIES, **options))
        options = recordings.question_options(shown, self.out)
        return self.stage(f"{name}-{shown}", partial(htsr_npu.import_data, self.sources[name], preset=name, **options))

    def training_set(self, shown: str) -> Path:
        datasets = {name: self.dataset(name, shown) for name in self.sources}
        data = self.stage(f"train-{shown}", partial(recordings.write_training_set, datasets))
        if shown != MEASUREMENTS:
            self.stage(f"features-{shown}", lambda _: _store_features(data))
        return data

    def trees(self, name: str) -> Path:
        return self.stage(f"{TREES}-{name}", partial(htsr_npu.fit_detector, self.dataset(name)))

    def model(self, shown: str) -> Path:
        """SFT on both sets of real recordings, from the model that the simulator has taught."""
        data, start, arrivals = self.training_set(shown), self.simulator_model(), dict[int, float]()

        def follow(progress: Progress) -> None:
            to_stderr(progress)
            if progress.kind == "step" and progress.done:
                arrivals.setdefault(progress.done, time.monotonic())

        def train(out: Path) -> None:
            htsr_npu.warm_start(data, out, model=start, epochs=1, overrides=SFT_SETTINGS, progress=follow)
            paces = [(now - then) / (step - before) for (before, then), (step, now) in pairwise(arrivals.items())]
            write_json(out / SFT_PACE, statistics.median(paces))

        return self.stage(shown, train)

    def grpo(self) -> Path:
        start = {"data_dir": self.training_set(MEASUREMENTS), "model_path": self.model(MEASUREMENTS)}
        launch = partial(htsr_npu.train, "grpo_cpu", recipe="localise", overrides=GRPO_SETTINGS, progress=to_stderr)
        return self.stage(GRPO, lambda out: launch(run_dir=out, **start))

    def more_sft(self) -> Path:
        """SFT from where GRPO started, on the same questions, for as long as GRPO spent in its steps."""
        data, start = self.training_set(MEASUREMENTS), self.model(MEASUREMENTS)
        steps = round(_step_seconds(self.grpo()) / float((start / SFT_PACE).read_text()))
        settings = SFT_SETTINGS | {"optim.lr": MORE_SFT_RATE}
        train = partial(htsr_npu.warm_start, data, model=start, steps=steps, overrides=settings, progress=to_stderr)
        return self.stage(MORE_SFT, train)

    def simulator_model(self) -> Path:
        datasets = {SIMULATOR: self.dataset(SIMULATOR)}
        data = self.stage(f"train-{SIMULATOR}", partial(recordings.write_training_set, datasets))
        train = partial(htsr_npu.warm_start, data, epochs=1, overrides=SFT_SETTINGS, progress=to_stderr)
        return self.stage(f"{MEASUREMENTS}-{SIMULATOR}", train)

    def simulator_model_after_two_passes(self) -> Path:
        """The same series again, each at a level drawn anew. One pass teaches the times, but not all of the causes."""
        datasets, start = {SIMULATOR: self.dataset(SIMULATOR)}, self.simulator_model()
        data = self.stage(f"train-{SIMULATOR}-again", partial(recordings.write_training_set, datasets, seed=1))
        settings = SFT_SETTINGS | {"optim.lr": SECOND_PASS_RATE}
        train = partial(htsr_npu.warm_start, data, model=start, epochs=1, overrides=settings, progress=to_stderr)
        return self.stage(f"{MEASUREMENTS}-{SIMULATOR}-again", train)

    def score(self, dataset: str, level: str, models: dict[str, Path]) -> dict[str, Any]:
        """What `evaluate --json` prints for the trees and these models, each under its own name."""
        data = self.dataset(dataset)
        names = {str(path): name for name, path in ({TREES: self.trees(dataset)} | models).items()}

        def evaluate(out: Path) -> None:
            asked = {"data_dir": data, "split": self.split, "level": level, "blank": level == "L2"}
            found = htsr_npu.evaluate(list(names), results_dir=out, judge_base_url="", **asked, **SERVED_HERE).to_dict()
            differences = [
                each | {side: names[each[side]] for side in ("model", "minus")} for each in found["differences"]
            ]
            scores = {names[path]: each for path, each in found["models"].items()}
            write_json(out / "scores.json", {"models": scores, "differences": differences})

        return json.loads((self.stage(f"{self.split}-{dataset}-{level}", evaluate) / "scores.json").read_bytes())

    def alarms(self, dataset: str, screened: bool) -> dict[str, Any]:
        """What `backtest --json` prints for the model on whole recordings, under the default rule."""
        model, data = self.model(MEASUREMENTS), self.dataset(dataset)
        screen = self.trees(dataset) if screened else None

        def backtest(out: Path) -> None:
            out.mkdir(exist_ok=True)
            files = {"out": out / "backtest.html", "cache": out / "answers.jsonl"}
            asked = {"preset": dataset, "data_dir": data, "split": self.split, "screen": screen}
            found = htsr_npu.backtest(self.sources[dataset], model, **files, **asked, **SERVED_HERE)
            write_json(out / "figures.json", found.to_dict())

        name = f"{self.split}-{dataset}-alarms{'-screened' * screened}"
        return json.loads((self.stage(name, backtest) / "figures.json").read_bytes())

    def results(self) -> Results:
        measuring = {MEASUREMENTS: self.model(MEASUREMENTS)}
        models = {PLOT: self.model(PLOT)} | measuring | {BOTH: self.model(BOTH)}
        models |= {MORE_SFT: self.more_sft(), GRPO: self.grpo()}
        simulated = {MEASUREMENTS: self.simulator_model_after_two_passes()}
        return Results(
            timing={name: self.score(name, "L2", models) for name in self.sources}
            | {SIMULATOR: self.score(SIMULATOR, "L2", simulated)},
            causes={name: self.score(name, "L3", measuring) for name in self.sources}
            | {SIMULATOR: self.score(SIMULATOR, "L3", simulated)},
            alarms={
                name: {MEASUREMENTS: self.alarms(name, screened=False), SCREENED: self.alarms(name, screened=True)}
                for name in self.sources
            },
        )


def _store_features(data: Path) -> None:
    """Put a training set's plots through the vision tower, in a process that ends with that."""
    with HostProcess(load_profile("cpu").variables(os.environ, 1)) as host:
        host.call("benchmarks.learning.features:store_features", data)


def _step_seconds(run: Path) -> float:
    """At the median pace, as SFT's is measured, so that neither start-up nor another process counts."""
    entries = metrics.read_metrics(run / "metrics.jsonl")
    seconds = [data[metrics.STEP_SECONDS] for _, data in entries if metrics.STEP_SECONDS in data]
    return len(seconds) * statistics.median(seconds)


def experiment_of(arguments: Sequence[str]) -> Experiment:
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
    return Experiment(out, {WELLS: given.wells, PUMP: given.pump}, given.split)


def main(arguments: Sequence[str]) -> int:
    experiment = experiment_of(arguments)
    results = experiment.results()
    print(tables(results, experiment.seconds()))
    for name in experiment.sources:
        data = experiment.dataset(name)
        rewards = first_line.cross_validated(data), first_line.reward_on(data, experiment.split)
        print(f"The first line alone on {name}: {rewards[0]:.3f} cross-validated, {rewards[1]:.3f} on this split.")
    verdicts = claims(results)
    print(*(f"{'holds' if holds else 'FAILS'}: {claim}" for claim, holds in verdicts.items()), sep="\n")
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
