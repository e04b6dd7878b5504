"""The accelerator scripts' own settings train the tiny model with real vLLM, built for a CPU."""

import pytest

from harness import TINY_SIZES, assert_trained, dry_run, htsr, train

pytestmark = pytest.mark.launch

# What the CPU profile and this test's folders put in place of the script's.
HARDWARE = (
    "trainer.device",
    "trainer.n_gpus_per_node",
    "ray_kwargs.",
    "actor_rollout_ref.rollout.dtype",
    "actor_rollout_ref.model.path",
    "data.train_files",
    "data.val_files",
)
VLLM_ON_A_CPU = [
    "actor_rollout_ref.rollout.enforce_eager=True",
    "actor_rollout_ref.rollout.free_cache_engine=False",
    "+actor_rollout_ref.rollout.enable_sleep_mode=False",
]
SIZES = [
    *TINY_SIZES,
    "data.train_batch_size=4",
    "trainer.total_training_steps=4",
    "actor_rollout_ref.rollout.checkpoint_engine.update_weights_bucket_megabytes=16",
]


@pytest.mark.parametrize(
    "name",
    [
        "grpo_a3",
        pytest.param("grpo_h100", marks=pytest.mark.slow),
        pytest.param("grpo_a2", marks=pytest.mark.slow),
        pytest.param("grpo_a800", marks=pytest.mark.slow),
    ],
)
def test_an_accelerator_script_trains(name, vllm_environment, learned, verdict_task, tmp_path):
    # Starting from one of our merged models shows that vLLM loads them.
    model, folder = tmp_path / "start", tmp_path / "run"
    htsr("merge", learned[0], "--step", 2, "--out", model)
    settings = [line for line in dry_run(name, RUN_DIR=folder) if not line.lstrip("+").startswith(HARDWARE)]
    assert "actor_rollout_ref.rollout.name=vllm" in settings
    variables = {"DATA_DIR": verdict_task, "MODEL_PATH": model, "RUN_DIR": folder}
    train(*settings, *VLLM_ON_A_CPU, *SIZES, **variables, **vllm_environment)
    steps = assert_trained(folder, model, tmp_path / "merged")
    assert [steps[at]["actor/plots_encoded"] for at in (0, -1)] == [4, 8], "once a plot, in 4 steps of 4"
    # The policy moves far more than this in four steps, so vLLM must have been given the new weights.
    assert steps[-1]["actor/kl_loss"] > 0.02
    assert max(step["training/rollout_probs_diff_max"] for step in steps) < 2e-3
