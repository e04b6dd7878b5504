"""The emulated Ascend device itself, and what runs on it without Ray."""

import json
import sys

import pytest

from harness import EMULATED, LAUNCH_SECONDS, ROOT, dry_run, run, script, started
from htsr_npu._base.process import torchrun
from htsr_npu.stack.patching import Site, apply_patches
from releases import add_release

pytestmark = pytest.mark.timeout(2 * LAUNCH_SECONDS)
CHECKS = ROOT / "tests" / "emulated_npu" / "checks"
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
ON_ASCEND = {"VERL_PLATFORM": "huawei", "VERL_USE_EXTERNAL_MODULES": ""}


def test_it_is_as_strict_as_a_device():
    run([*EMULATED, *PYTEST, "--noconftest", CHECKS / "device.py"], EMU_NPU_MEMORY_MIB=256)


def test_we_keep_within_the_limits_of_the_real_torch_npu():
    run([*EMULATED, *PYTEST, "--noconftest", CHECKS / "limits.py"], **ON_ASCEND)


def test_a_machines_settings_come_after_the_scripts_and_before_a_recipes(tmp_path):
    (settings := tmp_path / "machine.sh").write_text("DATA+=(data.train_batch_size=6 data.max_prompt_length=7)")
    overrides = dry_run("grpo_a3", HTSR_MACHINE_SETTINGS=settings, RECIPE="tools")
    assert {"data.train_batch_size=6", "data.max_prompt_length=1536"} <= set(overrides)
    assert "is no file" in run(script("grpo_a3"), expect=2, HTSR_MACHINE_SETTINGS=tmp_path / "absent").stderr


def test_torch_does_not_import_without_the_toolkit():
    with started([*EMULATED, sys.executable, "-c", "import torch"], EMU_NPU_UNSOURCED=1) as process:
        assert "libhccl.so" in process.communicate(timeout=LAUNCH_SECONDS)[1]
    assert process.returncode == 1


def test_verls_offloading_damages_uneven_shards_until_it_is_patched(tmp_path):
    released, patched = (add_release(tmp_path / name, "verl", "0.9.1") for name in ("released", "patched"))
    apply_patches(Site(patched))
    files = [site / "verl/utils/fsdp_utils.py" for site in (released, patched)]
    result = run([*EMULATED, *torchrun(2), CHECKS / "ranks.py", *files], **ON_ASCEND)
    before, after = json.loads(result.stdout.splitlines()[-1])
    assert before == [[True, False]] * 2
    assert after == [[True, True]] * 2


def test_the_plugin_leaves_verls_engines_out_of_vllms_workers():
    """They load MindSpeed where it is installed, which turns `torch.compile` off."""
    program = "import sys, verl; print(*sys.modules)"
    variables = ON_ASCEND | {"VERL_USE_EXTERNAL_MODULES": "htsr_npu.verl_ext.plugin"}
    modules = run([*EMULATED, sys.executable, "-c", program], **variables).stdout.split()
    assert "htsr_npu.verl_ext.plugin" in modules
    assert "verl.workers.engine" not in modules


@pytest.mark.slow
def test_the_group_engine_matches_verls_on_two_dies():
    result = run(
        [*EMULATED, *PYTEST, ROOT / "tests/integration/test_group_engine.py", "-k", "not one"],
        2 * LAUNCH_SECONDS,
    )
    assert "skipped" not in result.stdout


def test_the_waits_of_a_step_do_not_grow_with_its_batch():
    ledger = [sys.executable, "-m", "benchmarks.speed.ledger", "--layers", 2, "--no-verl"]
    counted = json.loads(run(ledger, cwd=ROOT).stdout)
    ours = counted["htsr-npu"]
    assert len({each["micro_batches"] for each in ours["by_batch"].values()}) > 1
    assert [name for name, gib in counted["vllm_host_gib"].items() if gib] == ["Ascend, asleep"]
    assert len({each["waits"] for each in ours["by_batch"].values()}) == 1
    assert ours["step"]["waits"] < 60
    # The two layers and the embeddings are over 3 GiB, and none of it moves.
    assert ours["step"]["to_device_gib"] + ours["step"]["to_host_gib"] + ours["step"]["collectives_gib"] < 0.5


def test_the_device_benchmark_needs_only_torch_transformers_and_peft():
    absent = ["verl", "ray", "vllm", "pydantic", "omegaconf", "hydra", "tensordict", "xxhash", "cachetools", "pandas"]
    program = f"import runpy, sys; sys.modules.update(dict.fromkeys({absent}))\n"
    program += "runpy.run_module('benchmarks.speed.device_passes', run_name='__main__')"
    sizes = "--widths scale --layers 2 --plots 2 --answers 3 --prompt-tokens 260 --answer-tokens 8 --repeats 1"
    found = json.loads(run([*EMULATED, sys.executable, "-c", program, *sizes.split()], cwd=ROOT, **ON_ASCEND).stdout)
    assert found["device"].endswith("-emulated")
    for way in ("portable attention", "fused attention"):
        assert 0 < found[way]["gradient_error"] < 0.05
        assert found[way]["peak_gib"] < found["a pass for each answer"]["peak_gib"]
