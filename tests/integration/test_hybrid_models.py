"""Recurrent layers and experts on emulated dies: sequence parallelism, the weight sync and the 80B script."""

import json

import pytest

from harness import EMULATED, LAUNCH_SECONDS, ROOT, htsr, run, script, started, steps_of
from htsr_npu.runs import metrics
from htsr_npu.runs.folder import RunFolder
from htsr_npu.stack.devices import load_profile
from releases import add_release
from toys import text_data

pytestmark = pytest.mark.launch
TOLERANCE = 1e-5


def split(family, ranks, **options):
    return {"function": "split_steps", "family": family, "split": ranks, **options}


def synced(family, **options):
    return {"function": "synced", "family": family, **options}


QUICK = {
    "Qwen3-Next on 2": split("qwen3_next", 2),
    "without the sum": split("qwen3_next", 2, summed=False),
    "split by verl as released": split("qwen3_next", 2, micro_batch=1, released=True),
    "sdpa": {"function": "refusal", "family": "qwen3_next", "attention": "sdpa"},
    "synced": synced("qwen3_next"),
}
SPLIT = {
    "Qwen3-Next on 8": split("qwen3_next", 8),
    "two replicas of 2": split("qwen3_next", 2, replicas=2),
    "Qwen3.5": split("qwen3_5", 2),
    "Qwen3.5 for text": split("qwen3_5_text", 2),
    "Qwen3.5 with experts": split("qwen3_5_moe_text", 2),
    "no recurrent layers": split("qwen3", 2),
}
SYNCED = {family: synced(family) for family in ("qwen3_vl_moe", "qwen3_moe", "qwen3_5_moe_text", "mixtral")}
SYNCED["gpt_oss"] = synced("gpt_oss", attention="eager")
OTHERS = {
    "packed Qwen3.5": split("qwen3_5", 1),
    "packed by verl as released": split("qwen3_5", 1, released=True),
    "synced by verl as released": synced("qwen3_vl_moe", released=True),
    "without the sum on 8": split("qwen3_next", 8, summed=False),
    "convolutions": {"function": "refusal", "family": "recurrent", "attention": "flash_attention_2"},
}


def on_dies(cases, folder):
    """With verl's files as released, so the patches are those that a run applies in memory."""
    command = [*EMULATED, "python", ROOT / "tests/support/engine/several_dies.py", folder, json.dumps(cases)]
    released = {"PYTHONPATH": add_release(folder / "site", "verl", "0.9.1"), "VERL_USE_EXTERNAL_MODULES": ""}
    with started(command, **load_profile("a3").env, **released, EMU_NPU_DIES=8) as process:
        printed, log = process.communicate(timeout=LAUNCH_SECONDS)
    assert process.returncode == 0, log[-6000:]
    print(results := json.loads(printed.splitlines()[-1]))
    return results


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    return on_dies(QUICK, tmp_path_factory.mktemp("hybrid"))


@pytest.fixture(scope="module")
def thorough(tmp_path_factory):
    return on_dies(SPLIT | SYNCED | OTHERS, tmp_path_factory.mktemp("hybrid"))


def assert_synced(result):
    assert result["unlike the trainer's"] == []
    assert set(result["experts moved"]) == {True}
    assert result["checksums agree"]


def test_sequence_parallelism_gives_plain_transformers_gradient_norms_and_weights(quick):
    assert max(quick["Qwen3-Next on 2"].values()) < TOLERANCE


@pytest.mark.parametrize("case", ["without the sum", "split by verl as released"])
def test_they_are_wrong_without_the_sum_across_ranks_or_without_the_patch(quick, case):
    assert min(quick[case].values()) > 10 * TOLERANCE


def test_an_attention_that_would_see_only_its_own_ranks_tokens_is_refused(quick):
    assert "attn_implementation=flash_attention_2" in quick["sdpa"]


def test_trained_experts_reach_the_sampler(quick):
    assert_synced(quick["synced"])


@pytest.mark.slow
@pytest.mark.parametrize("case", SPLIT)
def test_sequence_parallelism_is_exact_for_more_ranks_and_models(thorough, case):
    assert max(thorough[case].values()) < TOLERANCE


@pytest.mark.slow
def test_eight_ranks_are_wrong_without_their_sum(thorough):
    assert min(thorough["without the sum on 8"].values()) > 10 * TOLERANCE


@pytest.mark.slow
def test_another_kind_of_recurrent_layer_is_refused(thorough):
    assert "recurrent layers of lfm2 cannot be split" in thorough["convolutions"]


@pytest.mark.slow
@pytest.mark.parametrize("family", SYNCED)
def test_every_mixtures_trained_experts_reach_the_sampler(thorough, family):
    assert_synced(thorough[family])


@pytest.mark.slow
def test_without_the_patch_qwen3_vls_experts_have_the_wrong_shape(thorough):
    assert "size mismatch for model.language_model.layers.0.mlp" in thorough["synced by verl as released"]["error"]


@pytest.mark.slow
def test_qwen3_5_keeps_packed_answers_apart_only_with_the_patch(thorough):
    assert max(thorough["packed Qwen3.5"].values()) < TOLERANCE
    assert min(thorough["packed by verl as released"].values()) > 10 * TOLERANCE


@pytest.mark.slow
@pytest.mark.timeout(3 * LAUNCH_SECONDS)
def test_the_80b_script_trains_saves_and_resumes(tmp_path):
    import torch
    from safetensors.torch import load_file

    from engine import families

    model, folder = families.build("like_80b", tmp_path / "model"), RunFolder(tmp_path / "run")
    data = text_data(tmp_path / "data", [{"question": f"{'2 ' * n}3", "answer": 1} for n in range(1, 41)])
    (tmp_path / "odd.py").write_text("def compute_score(solution_str, **_): return len(solution_str) % 2")
    actor, rollout = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
    # The emulator itself sets the sampler, and a batch of four questions.
    sizes = [f"{actor}.fsdp_config.ulysses_sequence_parallel_size=2", f"{actor}.ppo_mini_batch_size=2"]
    sizes += [f"{rollout}.tensor_model_parallel_size=1", f"{rollout}.n=4", "data.max_response_length=8"]
    launch = [*EMULATED, *script("grpo_qwen3next_80b_a3"), *sizes, f"htsr.rewards.odd.path={tmp_path}/odd.py"]
    variables = {"DATA_DIR": data, "MODEL_PATH": model, "RUN_DIR": folder.path, "NNODES": 1}

    run([*launch, "trainer.total_training_steps=2"], **variables)
    htsr("merge", folder.path, "--dtype", "float32", "--out", tmp_path / "after 2")
    assert "resuming after step 2" in run([*launch, "trainer.total_training_steps=3"], **variables).stderr
    htsr("merge", folder.path, "--dtype", "float32", "--out", tmp_path / "after 3")

    steps = steps_of(folder.path)
    print([{name: step[name] for name in (metrics.GRADIENT_NORM, metrics.SAMPLER_KL)} for step in steps])
    assert len(steps) == 3
    assert all(step[metrics.GRADIENT_NORM] > 0 and step[metrics.SAMPLER_HOLDS] == 1 for step in steps)
    # The sampler computes in float32. In plain transformers, bfloat16 alone gives this model a KL of 0.002 to 0.007.
    assert all(step[metrics.SAMPLER_KL] < 0.01 for step in steps)
    before, after = (load_file(tmp_path / f"after {step}" / "model.safetensors") for step in (2, 3))
    for part in (".experts.", ".linear_attn.", ".self_attn."):
        moved = torch.cat([(weight != after[name]).flatten() for name, weight in before.items() if part in name])
        assert moved.float().mean() > 0.5, "held in bfloat16, fewer than one weight in a hundred would move"
