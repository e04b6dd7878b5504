"""The names of the metrics that need no judge.

Each is a ratio, to which a question adds a numerator and a denominator in its `Tally`.
"""

METRICS = (
    *("reward", "valid", "verdict", "balanced_accuracy", "faults_found", "false_alarms"),
    *("iou", "start_error", "event_f1", "cause", "urgency"),
)
# The shares of faulty and of normal series with the right verdict. Their mean is the balanced accuracy.
RIGHT_BY_VERDICT = {"fault": "faults_found", "normal": "right_if_normal"}
# This comes before the name of a baseline that sees no image and no measurements.
BLIND = "blind: "

Tally = dict[str, tuple[float, float]]
