"""A real run that replaces its flat groups."""

import shutil

import pytest

from benchmarks.reliability.drill import history, largest_difference
from harness import LEARNING, UNVALIDATED, steps_of, train
from htsr_npu.runs import metrics
from htsr_npu.runs.folder import RunFolder

pytestmark = pytest.mark.launch


def test_more_of_a_batch_has_spread_and_a_resumed_run_is_the_same(tiny_model, verdict_task, tmp_path):
    settings = [*LEARNING, *UNVALIDATED, "actor_rollout_ref.rollout.n=8", "htsr.replace_flat_groups=2"]
    settings += ["trainer.total_training_steps=6", "trainer.save_freq=3", "actor_rollout_ref.actor.optim.lr=3e-4"]
    unbroken, resumed = RunFolder(tmp_path / "unbroken"), RunFolder(tmp_path / "resumed")
    inputs = {"DATA_DIR": verdict_task, "MODEL_PATH": tiny_model}
    assert " replaced  gradient norm" in train(*settings, RUN_DIR=unbroken.path, **inputs).stderr
    steps = steps_of(unbroken.path)
    kept, sampled = (sum(step[name] for step in steps) for name in (metrics.SPREAD, metrics.SAMPLED_SPREAD))
    assert kept > sampled + 0.1 * len(steps)
    assert steps[3][metrics.QUESTIONS_SKIPPED] > 0, "the step after the checkpoint depends on the history"

    shutil.copytree(unbroken.path, resumed.path, ignore=shutil.ignore_patterns("global_step_6"))
    assert "resuming after step 3" in train(*settings, RUN_DIR=resumed.path, **inputs).stderr
    assert history(resumed) == history(unbroken)
    assert largest_difference(resumed, unbroken, 6) == 0
