"""`htsr.profile_steps` becomes the settings of the device's own profiler."""

import pytest

import htsr_npu
from htsr_npu.models.shape import ModelShape
from htsr_npu.stack.devices import kind_named


def resolved(script, *overrides, **keywords):
    return htsr_npu.train(script, dry_run=True, overrides=list(overrides), **keywords).config


@pytest.mark.parametrize(("script", "tool", "device"), [("grpo_a3", "npu", "npu"), ("grpo_h100", "torch", "cuda")])
def test_the_trainer_and_vllm_are_traced_into_the_runs_folder(script, tool, device, tmp_path):
    settings = resolved(script, "htsr.profile_steps=[3,2]", run_dir=tmp_path / "a run, [1]").settings
    assert settings.global_profiler.steps == [2, 3]
    for role in ("actor", "rollout"):
        profiler = settings.actor_rollout_ref[role].profiler
        assert (profiler.enable, profiler.tool, profiler.ranks) == (True, tool, [0])
        assert profiler.save_path == str(tmp_path / "a run, [1]" / "profile")
        assert profiler.tool_config[tool].contents == [device]
        assert profiler.tool_config[tool].discrete == (role == "rollout")


def test_the_users_own_settings_of_the_profiler_win():
    settings = resolved("grpo_a3", "htsr.profile_steps=[2]", "actor_rollout_ref.actor.profiler.ranks=[1,5]").settings
    assert settings.actor_rollout_ref.rollout.profiler.ranks == [1, 5]


@pytest.mark.parametrize(("steps", "words"), [("[9]", "ends at step 4"), ("[0]", "greater than"), ("2", "valid list")])
def test_a_step_that_would_never_be_traced_stops_the_launch(steps, words, verdict_task):
    config = resolved(
        "grpo_cpu", f"htsr.profile_steps={steps}", "trainer.total_training_steps=4", data_dir=verdict_task
    )
    assert any("htsr.profile_steps" in str(each) and words in str(each) for each in config.unresolved)


def test_a_peak_is_known_only_for_a_listed_device():
    names = ["NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe", "NVIDIA A800-SXM4-80GB", "NVIDIA RTX A1000", "NVIDIA H20"]
    assert list(map(kind_named("cuda").peak_teraflops, names)) == [989, 756, 312, None, None]
    assert kind_named("cpu").peak_teraflops("CPU") is None


def test_the_flops_of_the_products_are_those_that_torch_counts(tiny_model):
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from htsr_npu.models.loading import load_model

    model = load_model(tiny_model, torch.float32)
    with FlopCounterMode(display=False) as counter:
        model(input_ids=torch.arange(50)[None], logits_to_keep=20)
    products, _ = ModelShape.of("", tiny_model).forward_flops(30, [12, 8])
    assert products == counter.get_flop_counts()["Global"][torch.ops.aten.mm]
