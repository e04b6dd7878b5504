"""What the engine sends to a sampler, and its guard over its own weights, with real FSDP2."""

import json

import pytest

from harness import EMULATED, LOOPBACK, ROOT, started
from htsr_npu._base.process import torchrun
from htsr_npu.stack.devices import load_profile

pytestmark = pytest.mark.launch

MACHINES = [
    pytest.param(("a3", 2), id="two emulated dies"),
    pytest.param(("a3", 3), id="three emulated dies", marks=pytest.mark.slow),
    pytest.param(("cpu", 1), id="a CPU", marks=pytest.mark.slow),
]


@pytest.fixture(scope="module", params=MACHINES)
def ranks(request, tmp_path_factory):
    (device, count), folder = request.param, tmp_path_factory.mktemp("sync")
    command = [
        *(LOOPBACK if device == "cpu" else EMULATED),
        *torchrun(count),
        ROOT / "tests/support/engine/sync.py",
        folder,
    ]
    with started(command, **load_profile(device).env, EMU_NPU_DIES=count) as process:
        _, log = process.communicate(timeout=400)
    assert process.returncode == 0, log[-6000:]
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(count)]


@pytest.mark.parametrize("case", ["group engine", "empty shards", "tied weights"])
def test_merged_weights_keep_one_small_update_as_merge_does(ranks, case):
    for results in ranks:
        assert results[case]["kept"] == pytest.approx(1, abs=0.1)
        assert results[case]["kept by verl"] < 0.5, "or verl's own merge would do"
        assert results[case]["unlike merge"] == []
        assert results[case]["checksums"] == ranks[0][case]["checksums"]
        assert all("all_gather" in name for name in results[case]["collectives"])


def test_an_adapter_with_empty_shards_is_sent_whole(ranks):
    assert [results["unmerged"] for results in ranks] == [[True] * 2 * 2 * 7] * len(ranks)


def test_a_checkpoint_goes_on_with_the_base_held_the_other_way(ranks):
    """An update is 1e-5. A CPU has other kernels for a whole base, which round differently."""
    assert all(difference < 1e-7 for results in ranks for difference in results["across layouts"])


def test_an_update_in_bfloat16_works_after_a_first_pass_without_the_adapter(ranks):
    assert all(results["reference first"] > 0 for results in ranks)


def test_an_adapter_on_fused_experts_reaches_vllm_an_expert_at_a_time(ranks):
    moved = ranks[0]["experts"]
    for projection in ("gate", "up", "down"):
        assert f"model.layers.0.mlp.experts.3.{projection}_proj.weight" in moved


@pytest.mark.parametrize(
    ("case", "whose", "name"),
    [
        ("first sync", "policy's frozen", "lm_head.weight"),
        ("later offload", "policy's frozen", "lm_head.weight"),
        ("adapter", "policy's trained", "lora_A"),
        ("all weights", "policy's trained", "lm_head.weight"),
        ("critic", "critic's frozen", "embed_tokens.weight"),
        ("reference", "reference's frozen", "lm_head.weight"),
    ],
)
def test_one_wrong_bit_on_one_rank_stops_every_rank(ranks, case, whose, name):
    for results in ranks:
        cause, remedy = results[case].splitlines()
        assert cause.startswith(f"1 of the {whose} weights changed")
        assert name in cause
        assert ("apply-patches" in remedy) == (case != "first sync")


def test_sound_training_passes(ranks):
    assert [results["sound"] for results in ranks] == [None] * len(ranks)


def test_an_offload_that_does_not_wait_is_caught_where_it_damages_uneven_shards(ranks):
    for results in ranks:
        assert ("frozen weights changed" in results["late copy"]) if len(ranks) > 1 else not results["late copy"]
