"""Whether simulated questions can be answered by looking: a detector at L2, and a classifier of faults for L3."""

import argparse
import json
from collections.abc import Sequence

import numpy as np

from htsr_npu.data.questions import truth_of
from htsr_npu.data.simulate import choose_machines, simulated_series
from htsr_npu.rewards import compute_score
from htsr_npu.series.detector import departures, detect
from htsr_npu.series.scenario import ScenarioOptions
from htsr_npu.series.series import LabelledSeries, Span
from htsr_npu.task.catalogue import Machine
from htsr_npu.task.claim import format_claim


def draw_series(machines: Sequence[Machine], count: int, seed: int) -> list[LabelledSeries]:
    return [simulated_series(machines, ScenarioOptions(), seed, index)[1] for index in range(count)]


def detector_reward(series: Sequence[LabelledSeries]) -> float:
    """The classical detector's mean reward at L2."""
    scores = []
    for each in series:
        events = [{"start": span.start, "end": span.end} for span in detect(each.series)]
        answer = format_claim({"verdict": "fault" if events else "normal", "events": events})
        scores.append(compute_score("htsr", answer, json.dumps(truth_of(each, "L2")))["score"])
    return float(np.mean(scores))


def features(labelled: LabelledSeries, span: Span) -> np.ndarray:
    """Describe a fault for the classifier.

    For each channel: the shares of the fault's steps above and below the band, and whether it ever is above.
    """
    levels = departures(labelled.series)[span.start : span.end]
    return np.concatenate([(levels > 1).mean(axis=0), (levels < -1).mean(axis=0), (levels > 1.25).any(axis=0)])


def classifier_accuracy(machine: Machine, count: int) -> float:
    """The accuracy of a nearest-class-mean classifier, fitted on `count` series and tried on as many others."""
    seen, unseen = (
        [(span.cause, features(each, span)) for each in draw_series([machine], count, seed) for span in each.spans]
        for seed in (1, 2)
    )
    causes = list(machine.faults)
    means = np.array([np.mean([point for cause, point in seen if cause == name], axis=0) for name in causes])
    return float(np.mean([causes[np.linalg.norm(means - point, axis=1).argmin()] == cause for cause, point in unseen]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=3000)
    count = parser.parse_args().series
    machines = choose_machines()
    accuracies = {machine.name: round(classifier_accuracy(machine, count // len(machines)), 3) for machine in machines}
    reward = round(detector_reward(draw_series(machines, count, 0)), 3)
    print(json.dumps({"detector_reward": reward, "classifier_accuracy": accuracies}, indent=2))
