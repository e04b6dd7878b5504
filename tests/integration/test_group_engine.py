"""The group engine against verl's own, with real FSDP2, on the accelerator if there is one."""

import json

import pytest

from harness import LAUNCH_SECONDS, LOOPBACK, ROOT, started
from htsr_npu._base.process import torchrun
from htsr_npu.stack.devices import detect, profile_for

pytestmark = pytest.mark.timeout(LAUNCH_SECONDS)

HARDWARE = detect()
PICTURED = ("qwen3_vl", "qwen3_vl_moe", "qwen2_5_vl", "smolvlm")
SERVED = (*PICTURED, "qwen3", "llama")
WHOLE, SHARDED = ({"wrap_policy": {"shard_frozen_base": sharded}} for sharded in (False, True))
EXACT = {
    **{f"{family} lora": {"family": family, "checkpointing": family != "llama"} for family in SERVED},
    **{f"{family} full": {"family": family, "lora": False, "checkpointing": family == "qwen3_vl"} for family in SERVED},
    "entropy loss": {"family": "qwen3_vl", "entropy": True},
    "warm start": {"family": "smolvlm", "supervised": True},
    "split groups": {"family": "qwen3_vl", "budget": 100},
    "flat rows": {"family": "qwen3_vl", "skip_flat_rows": True, "budget": 100},
    "whole base": {"family": "qwen3_vl", "budget": 100, "checkpointing": True, **WHOLE},
    "whole tied base": {"family": "qwen3", "loss_mode": "gspo", **WHOLE},
    "sharded base": {"family": "smolvlm", "budget": 100, "loss_mode": "cispo", **SHARDED},
    "wrong kernel": {"family": "qwen3", "broken_kernel": "wrong"},
    "failing kernel": {"family": "qwen3_vl", "broken_kernel": "failing", "checkpointing": True},
}
HALF = {
    f"{family} bf16": {"family": family, "dtype": "bf16", **layout}
    for family, layout in zip(PICTURED, (WHOLE, SHARDED) * 2, strict=True)
}
WRONG = {"wrong gradient": {"family": "qwen3", "dtype": "bf16", "gradient_error": 0.25}}
UNSERVED = {
    "sliding-window attention": {"family": "sliding"},
    "recurrent or chunked layers": {"family": "recurrent"},
    "where 0.001 and 0.01 are allowed": {"family": "scaled_logits"},
    "an answer has images in it": {"family": "qwen3_vl", "image_in_answer": True},
}


@pytest.fixture(scope="module", params=[1, pytest.param(2, marks=pytest.mark.slow)], ids=["one rank", "two ranks"])
def compared(request, tmp_path_factory):
    """Each rank's results, and the log."""
    ranks, profile, folder = request.param, profile_for(HARDWARE), tmp_path_factory.mktemp("engine")
    if HARDWARE.kind != "cpu" and len(HARDWARE.chips) < ranks:
        pytest.skip("there is one device")
    (folder / "cases.json").write_text(json.dumps(EXACT | HALF | WRONG | UNSERVED))
    command = [*LOOPBACK, *torchrun(ranks), ROOT / "tests" / "support" / "engine" / "compare.py", folder]
    # TF32, which cuDNN uses for float32 convolutions, keeps three digits.
    with started(command, **profile.env, NVIDIA_TF32_OVERRIDE=0) as process:
        _, log = process.communicate(timeout=LAUNCH_SECONDS)
    assert process.returncode == 0, log[-6000:]
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(ranks)], log


def assert_matches(result, tolerance=1e-4):
    worst = max(result["errors"], key=result["errors"].get)
    print(f"{worst}: {result['errors'][worst]:.1e}, at start-up {result['check']}")
    assert all(error < tolerance for error in result["errors"].values()), (worst, result["errors"][worst])
    assert len(result["moving"]) > 15


@pytest.mark.parametrize("case", EXACT)
def test_scores_loss_and_every_gradient_match(compared, case):
    for results in compared[0]:
        assert results[case]["shares"]
        assert_matches(results[case])
        assert results[case]["tokens"] < results[case]["verl_tokens"]


@pytest.mark.parametrize("family", PICTURED)
def test_full_training_reaches_the_tower(compared, family):
    moving = compared[0][0][f"{family} full"]["moving"]
    assert any("patch_embed" in name for name in moving)
    assert "qwen3_vl" not in family or any("deepstack" in name for name in moving)
    assert family != "qwen3_vl_moe" or all(any(part in name for name in moving) for part in ("experts", "gate.weight"))


def test_a_split_group_repeats_its_prompt_and_flat_rows_are_left_out(compared):
    tokens = {case: result["tokens"] for case, result in compared[0][0].items()}
    assert tokens["split groups"] > tokens["qwen3_vl lora"]
    assert tokens["flat rows"] <= tokens["split groups"] - (90 + 70 + 81)


@pytest.mark.parametrize("case", HALF)
def test_bfloat16_is_well_within_the_start_up_tolerance(compared, case):
    from htsr_npu.verl_ext.group_engine.tolerances import HALF_TOLERANCE

    for results in compared[0]:
        print(results[case]["check"])
        assert results[case]["shares"]
        assert all(
            error < limit / 3 for error, limit in zip(results[case]["check"].values(), HALF_TOLERANCE, strict=True)
        )
        assert results[case]["errors"]["log_probs"] < 0.01


def test_only_the_adapter_is_in_float32_and_only_what_is_asked_for_is_sharded(compared):
    for results in compared[0]:
        adapter = {"trained": ["DTensor torch.float32"]}
        assert results["qwen3_vl bf16"]["held"] == adapter | {"frozen": ["Parameter torch.bfloat16"]}
        assert results["smolvlm bf16"]["held"] == adapter | {"frozen": ["DTensor torch.bfloat16"]}


def test_a_devices_attention_is_used_unless_it_is_wrong(compared):
    ranks, log = compared
    assert log.count("The run uses the portable attention") == 2
    for results in ranks:
        assert not (results["wrong kernel"]["fused"] or results["failing kernel"]["fused"])
        assert results["qwen3_vl bf16"]["fused"] == (HARDWARE.kind != "cpu")


def test_the_start_up_check_refuses_a_bfloat16_gradient_that_is_a_quarter_too_large(compared):
    for results in compared[0]:
        log_probs, gradient = results["wrong gradient"]["check"].values()
        assert log_probs < 0.03
        assert gradient == pytest.approx(0.25, abs=0.02)
        assert not results["wrong gradient"]["shares"]


@pytest.mark.parametrize("reason", UNSERVED)
def test_what_it_cannot_serve_takes_verls_path_on_every_rank_and_says_so_once(compared, reason):
    ranks, log = compared
    assert len([line for line in log.splitlines() if "computes its prompt anew" in line and reason in line]) == 1
    for results in ranks:
        assert_matches(results[reason])
        assert results[reason]["tokens"] >= results[reason]["verl_tokens"]
