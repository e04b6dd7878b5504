"""The verdicts and tables of benchmarks/learning/proof.py, on results of known quality."""

import pytest

from benchmarks.learning.proof_table import TRAINED, UNTRAINED, WARM, claims, grpo_name, tables
from htsr_npu.evaluation.baselines import BLIND, CLASSICAL
from htsr_npu.evaluation.scoring import BLANK
from htsr_npu.task.claim import LEVELS

GRPO = grpo_name(1)


def results(reward=0.8, iou=0.6, blank=0.2, low=0.01):
    def scores(reward, iou=0.0):
        return {"by_level": {level: {"reward": {"value": reward}, "iou": {"value": iou}} for level in LEVELS}}

    baselines = {f"{BLIND}worse": scores(0.1), f"{BLIND}best": scores(0.4), CLASSICAL: scores(0.9)}
    gain = {"value": 0.05, "low": low, "high": 0.1}
    return {
        "models": {
            WARM: {"exact": scores(0.7, 0.5), "yardsticks": baselines | {BLANK: scores(0.0)}},
            GRPO: {"exact": scores(reward, iou), "yardsticks": baselines | {BLANK: scores(blank)}},
        },
        "differences": [{"model": GRPO, "minus": WARM, "reward": gain, "iou": gain | {"low": 0.02}}],
    }


@pytest.mark.parametrize(
    ("change", "claim"),
    [({"iou": 0.49}, "IoU"), ({"reward": 0.54}, "leads"), ({"blank": 0.41}, "blank"), ({"low": 0.0}, "warm start")],
)
def test_each_shortfall_fails_its_own_claim(change, claim):
    assert all(claims(results(), [1]).values())
    (failed,) = (name for name, holds in claims(results(**change), [1]).items() if not holds)
    assert claim in failed


def test_only_l2_comes_from_the_trained_levels_questions():
    text = tables({TRAINED: results(reward=0.8), UNTRAINED: results(reward=0.3, iou=0.1)}, {GRPO: 120})
    assert f"| {GRPO} | 0.300 | 0.800 | 0.300 | 0.300 | 0.600 | 2 |" in text
    assert "| blind | 0.400 |" in text
