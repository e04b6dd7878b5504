"""The published algorithms teach, and a run that cannot learn stops."""

import pytest

from harness import LEARNING, UNVALIDATED, changed_weights, htsr, steps_of, train
from htsr_npu.runs.folder import RunFolder
from htsr_npu.runs.metrics import training_reward

pytestmark = pytest.mark.launch
ACTOR = "actor_rollout_ref.actor"


@pytest.fixture
def variables(tiny_model, verdict_task, tmp_path):
    return {"DATA_DIR": verdict_task, "MODEL_PATH": tiny_model, "RUN_DIR": tmp_path / "run"}


def rewarding(expression, folder):
    (folder / "reward.py").write_text(f"def compute_score(solution_str, extra_info):\n    return float({expression})\n")
    return f"reward.custom_reward_function.path={folder}/reward.py"


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["dapo", "gspo"])
def test_a_recipe_clips_and_raises_the_reward(recipe, variables):
    train(*LEARNING, *UNVALIDATED, RECIPE=recipe, **variables)
    steps = steps_of(variables["RUN_DIR"])
    rewards, clipped = list(map(training_reward, steps)), [step["actor/pg_clipfrac"] for step in steps]
    print(rewards, clipped)
    assert sum(rewards[-3:]) / 3 > sum(rewards[:3]) / 3 + 0.2
    assert max(clipped) > 0


@pytest.mark.slow
def test_the_tower_recipe_trains_the_tower_and_the_sampler_follows(variables, tmp_path):
    train(*LEARNING, *UNVALIDATED, "trainer.total_training_steps=3", RECIPE="tower", **variables)
    assert max(step["training/rollout_probs_diff_max"] for step in steps_of(variables["RUN_DIR"])) < 1e-3
    htsr("merge", variables["RUN_DIR"], "--out", tmp_path / "merged")
    changed = changed_weights(variables["MODEL_PATH"], tmp_path / "merged")
    assert all(any(part in name for name in changed) for part in ("visual.blocks", "visual.merger", "language_model"))


def test_a_model_that_never_writes_a_valid_answer_saves_and_fails(variables, tmp_path):
    sizes = ["data.train_batch_size=8", "actor_rollout_ref.rollout.n=2", "trainer.total_training_steps=40"]
    said = train(*LEARNING, *UNVALIDATED, *sizes, rewarding(0, tmp_path), expect=1, **variables).stderr
    _, _, error = said.partition("error: The run cannot learn")
    assert "never written a valid answer" in error
    assert "htsr-npu warm-start --data" in error
    (saved,) = RunFolder(variables["RUN_DIR"]).saved_steps()
    assert 10 <= saved < 20
    assert f"Step {saved} is saved" in error


@pytest.mark.slow
@pytest.mark.parametrize(("truth", "expect"), [("extra_info['index'] % 2", 1), ("1", 0)], ids=["collapsed", "solved"])
def test_one_answer_to_everything_is_a_failure_only_if_it_is_wrong(truth, expect, variables, tmp_path):
    reward = rewarding(f"'fault' in solution_str and {truth}", tmp_path)
    settings = ["data.train_batch_size=8", f"{ACTOR}.optim.lr=2e-2", f"{ACTOR}.use_kl_loss=False"]
    settings += ["actor_rollout_ref.rollout.temperature=0.5", "trainer.total_training_steps=25"]
    said = train(*LEARNING, *UNVALIDATED, *settings, reward, expect=expect, **variables).stderr
    assert ("The policy has collapsed" if expect else "has solved these questions") in said
    assert RunFolder(variables["RUN_DIR"]).saved_steps()
