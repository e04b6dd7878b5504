"""Doctor and the profiles agree with what vLLM, vllm-ascend and torch do on an accelerator."""

import os
import platform
import runpy

import pytest

from harness import USER_VARIABLES
from htsr_npu._base.errors import HtsrError
from htsr_npu.config.compose import compose_config
from htsr_npu.doctor import CheckContext
from htsr_npu.doctor.checks import capacity, software
from htsr_npu.models.footprint import GIB, device_bytes
from htsr_npu.stack.devices import detect, profile_for
from htsr_npu.stack.devices.kinds.ascend import profiles
from htsr_npu.stack.patching import Site
from htsr_npu.stack.required_packages import check_packages
from htsr_npu.training.scripts import read_script
from releases import add_version, release
from smi_samples import a2, a3, gpus, machine

ROLLOUT, FSDP = "actor_rollout_ref.rollout", "actor_rollout_ref.actor.fsdp_config"
ADAPTER = "actor_rollout_ref.model.lora.merge=False"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in USER_VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def on_machine(tmp_path, monkeypatch):
    return lambda **tools: monkeypatch.setenv("PATH", machine(tmp_path, **tools)["PATH"])


def finding(check, id, name, *overrides, site=None):
    launch = read_script(name, list(overrides))
    context = CheckContext(launch.profile, launch.overrides({}), site=Site(site))
    return next(each for each in check(context) if each.id == id)


def host_gib(name, *overrides):
    return float(finding(capacity.host_memory, "memory-host", name, *overrides).message.split()[5])


@pytest.mark.parametrize("name", ["grpo_a3", "grpo_h100"])
@pytest.mark.parametrize(("version", "refused"), [("0.19.0", True), ("0.22.1", True), ("0.23.0", False)])
def test_training_refuses_a_vllm_that_loses_deepstack_features(name, version, refused, tmp_path):
    found = finding(software.versions, "version-vllm", name, site=add_version(tmp_path, "vllm", version))
    assert (found.level == "error") == refused


def test_serving_refuses_it_too(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(add_version(tmp_path / "old", "vllm", "0.22.1"))
    check_packages("torch")
    with pytest.raises(HtsrError, match=r"vLLM is 0\.22\.1"):
        check_packages("torch", "vllm")
    monkeypatch.syspath_prepend(add_version(tmp_path / "new", "vllm", "0.23.0rc1+empty"))
    check_packages("torch", "vllm")


@pytest.mark.parametrize(
    ("tools", "reported"),
    [
        ({"npu": a2(name="910B4", memory=32768)}, 29.49),
        ({"npu": a2()}, 60.96),
        ({"npu": a3()}, 61.27),
        ({"cuda": gpus(1)}, 79.19),
        ({"cuda": gpus(1, "NVIDIA A100-SXM4-80GB", "81920")}, 79.15),
    ],
    ids=["910B4", "910B3", "A3", "H100", "A100"],
)
def test_a_devices_memory_is_what_torch_reports_or_just_under(on_machine, tools, reported):
    """The figures are the total capacities in torch's out-of-memory errors, in public bug reports."""
    on_machine(**tools)
    hardware = detect()
    assert reported - 0.5 < device_bytes(hardware, profile_for(hardware)) / GIB <= reported


def test_a_share_that_would_do_only_if_torch_saw_all_32_gib(on_machine):
    on_machine(npu=a2(name="910B4", memory=32768))
    shares = (f"{ROLLOUT}.gpu_memory_utilization={share}" for share in (0.54, 0.6, 0.65))
    levels = [finding(capacity.device_memory, "memory-vllm", "grpo_a2", share).level for share in shares]
    assert levels == ["error", "warning", "ok"]


def test_a_sleeping_vllm_takes_its_weights_rounded_up_to_powers_of_two(on_machine, monkeypatch):
    on_machine(npu=a3(), cuda=gpus(8))
    # In MiB, the 8B model's layers have matrices of 48, 32, 192 and 96, and its two embeddings 1,187 each.
    decoder = (36 * (64 + 32 + 256 + 128) + 2 * 2048) / 1024
    a_die = (host_gib("grpo_a3") - host_gib("grpo_a3", f"{ROLLOUT}.name=transformers")) / 16
    assert decoder + 1 < a_die < decoder + 2, "the tower has 1 GiB"
    monkeypatch.setattr(capacity, "usable_memory", lambda: 350 * GIB)
    assert finding(capacity.host_memory, "memory-host", "grpo_a3").level == "warning"
    # On a GPU, verl lets vLLM drop weights that it will be sent again.
    assert (host_gib("grpo_h100", ADAPTER) - host_gib("grpo_h100")) / 8 == pytest.approx(a_die, abs=0.1)


def test_offloaded_moments_are_rounded_up_too(on_machine):
    on_machine(cuda=gpus(8))
    full = ["actor_rollout_ref.model.lora_rank=0", f"{FSDP}.param_offload=False"]
    kept, offloaded = (host_gib("grpo_h100", *full, f"{FSDP}.optimizer_offload={on}") for on in (False, True))
    assert offloaded - kept == pytest.approx(4 * 22.2, abs=2), "two moments in float32, each twice vLLM's weights"


@pytest.mark.parametrize(
    ("architecture", "may_move_interrupts", "turned_off"),
    [("aarch64", True, True), ("aarch64", False, False), ("x86_64", True, False)],
)
def test_vllm_does_not_bind_cores_where_it_would_stop_irqbalance(
    architecture, may_move_interrupts, turned_off, monkeypatch
):
    with monkeypatch.context() as host:
        host.setattr(platform, "machine", lambda: architecture)
        host.setattr(os, "access", lambda path, mode: (path, mode) == ("/proc/irq", os.W_OK) and may_move_interrupts)
        found = runpy.run_path(profiles.__file__)["PROFILES"]
    for profile in found.values():
        assert ('--additional-config={"enable_cpu_binding":false}' in profile["server_arguments"]) == turned_off
    rollout = compose_config("ppo_trainer", found["a3"]["overrides"]).actor_rollout_ref.rollout
    assert rollout.engine_kwargs.vllm.additional_config.get("enable_cpu_binding", True) != turned_off


def test_vllm_ascend_still_has_that_switch_and_that_condition():
    source = release("vllm-ascend", "0.23.0") / "vllm_ascend"
    assert 'additional_config.get("enable_cpu_binding", True)' in (source / "ascend_config.py").read_text()
    binding = (source / "cpu_binding.py").read_text()
    assert binding.index('if not os.access("/proc/irq", os.W_OK):') < binding.index('"stop", "irqbalance"')
