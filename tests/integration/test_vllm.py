"""The accelerator scripts' own settings train the tiny model with real vLLM, built for a CPU."""

import shutil

import pytest

from harness import LEARNING, ROOT, TINY_SIZES, UNVALIDATED, assert_trained, dry_run, htsr, steps_of, train
from htsr_npu.runs.metrics import SAMPLER_CHANGED, SAMPLER_HOLDS, SAMPLER_KL, WEIGHTS_INTACT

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
# A real run's precision and rate, at which an update is far smaller than the gaps between the sampler's numbers.
SMALL_UPDATES = [
    *LEARNING,
    *UNVALIDATED,
    "actor_rollout_ref.actor.optim.lr=1e-5",
    "actor_rollout_ref.rollout.dtype=bfloat16",
    # verl's own merge, which one test compares with, needs shards.
    "++actor_rollout_ref.actor.fsdp_config.wrap_policy.shard_frozen_base=True",
]
PACKED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}


def script_settings(name, folder):
    settings = [line for line in dry_run(name, RUN_DIR=folder) if not line.lstrip("+").startswith(HARDWARE)]
    assert "actor_rollout_ref.rollout.name=vllm" in settings
    return [*settings, *VLLM_ON_A_CPU, *SIZES]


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
    variables = {"DATA_DIR": verdict_task, "MODEL_PATH": model, "RUN_DIR": folder}
    train(*script_settings(name, folder), "htsr.profile_steps=[2]", **variables, **vllm_environment)
    assert len(list((folder / "profile").rglob("*.json.gz"))) == 2, "the trainer's trace and vLLM's"
    steps = assert_trained(folder, model, tmp_path / "merged")
    assert [steps[at]["actor/plots_encoded"] for at in (0, -1)] == [4, 8], "once a plot, in 4 steps of 4"
    # The policy moves far more than this in four steps, so vLLM must have been given the new weights.
    assert steps[-1]["actor/kl_loss"] > 0.02
    assert max(step["training/rollout_probs_diff_max"] for step in steps) < 2e-3
    assert steps[0][WEIGHTS_INTACT] > 50
    assert all(step[SAMPLER_HOLDS] > 0.85 and step[SAMPLER_KL] < 1e-3 for step in steps)
    assert steps[-1][SAMPLER_CHANGED] > 0.3


@pytest.fixture
def watched(vllm_environment, tiny_model, verdict_task, tmp_path):
    """A run's variables. tests/support/vllm_cpu/reloadable_weights.py says what WATCHED_SYNC does."""
    import torch

    from htsr_npu.models.loading import load_model

    # As real checkpoints are. Rounding to the nearest loses an update only from such weights.
    model = shutil.copytree(tiny_model, tmp_path / "model")
    load_model(tiny_model, torch.bfloat16).save_pretrained(model)
    (tmp_path / "held").mkdir()
    folders = {"DATA_DIR": verdict_task, "MODEL_PATH": model, "RUN_DIR": tmp_path / "run"}
    return vllm_environment | folders | {"WATCHED_SYNC": tmp_path / "held"}


def shares_of_the_update(model, run, held, step):
    """What vLLM's weights have gained, and what verl's own would have, projected on the checkpoint's adapter."""
    import torch

    from htsr_npu.models.adapter import lora_updates
    from htsr_npu.models.loading import load_model
    from htsr_npu.models.merge_weights import read_adapter

    base = load_model(model, torch.bfloat16).requires_grad_(False)
    updates = dict(lora_updates(base, read_adapter(run / "checkpoints" / f"global_step_{step}" / "actor"), 32))
    by_verl = torch.load(held / f"verl_{step}.pt")
    ours, verls, before, wanted = [], [], [], []
    for name, weight in torch.load(held / f"{step}.pt").items():
        if name.startswith("language_model.model.layers.") and name.endswith("_proj.weight"):
            ours.append(weight)
            block, layer, _ = name.replace("language_model.model", "model.language_model").rsplit(".", 2)
            for part in (f"{block}.{part}.weight" for part in PACKED.get(layer, [layer])):
                verls.append(by_verl[part])
                before.append(base.get_parameter(part))
                wanted.append(updates.pop(before[-1]))
    assert not updates
    ours, verls, before, wanted = (
        torch.cat([weight.double().flatten() for weight in each]) for each in (ours, verls, before, wanted)
    )
    return [float((after - before) @ wanted / (wanted @ wanted)) for after in (ours, verls)]


@pytest.mark.slow
def test_vllm_holds_small_updates_in_bfloat16(watched):
    model, run, held = (watched[name] for name in ("MODEL_PATH", "RUN_DIR", "WATCHED_SYNC"))
    long = ["trainer.total_training_steps=100", "trainer.total_epochs=100", "trainer.save_freq=1"]
    watched["PYTHONPATH"] = f"{watched['PYTHONPATH']}:{ROOT / 'tests' / 'support' / 'vllm_cpu'}"
    train(
        *script_settings("grpo_a3", run), *SMALL_UPDATES, *long, VERL_USE_EXTERNAL_MODULES="verls_own_merge", **watched
    )
    shares = {step: shares_of_the_update(model, run, held, step) for step in (1, 10, 100)}
    print("ours and verl's:", shares, "largest KL:", max(step[SAMPLER_KL] for step in steps_of(run)))
    assert all(0.9 <= ours <= 1.1 for ours, _ in shares.values()), shares
    assert shares[1][1] < 0.5, "or verl's own merge would do"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "merge"), [("grpo_a3", True), ("grpo_h100", False)], ids=["merged", "an adapter"])
def test_truncated_sampling_raises_no_alarm_and_a_sync_that_loads_nothing_does(name, merge, watched):
    sampling = [f"actor_rollout_ref.rollout.{setting}" for setting in ("temperature=0.7", "top_p=0.6", "top_k=200")]
    settings = [*script_settings(name, watched["RUN_DIR"]), *SMALL_UPDATES, *sampling]
    settings.append(f"++actor_rollout_ref.model.lora.merge={merge}")
    said = train(*settings, expect=1, BROKEN_SYNC=3, **watched).stderr
    assert "a self-check failed:\n  After the weight sync of step 3, sampler 0 holds its old values" in said
    steps = steps_of(watched["RUN_DIR"])
    assert len(steps) == 2
    assert min(step["rollout_corr/k3_kl"] for step in steps) > 0.05, "what a plain KL would have said"
    assert all(step[SAMPLER_HOLDS] > 0.85 and step[SAMPLER_KL] < 1e-3 for step in steps)
