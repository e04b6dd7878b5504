import os

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu.stack.devices import detect, limits, load_profile, profile_for, require_hardware
from htsr_npu.stack.devices.environment import process_environment
from htsr_npu.stack.devices.kinds.ascend.host import parse_npu_smi
from htsr_npu.stack.devices.kinds.cuda import parse_nvidia_smi
from smi_samples import a2, a3, gpus, machine


@pytest.mark.parametrize(
    ("output", "family", "count", "memory"),
    [
        (a3(), "a3", 16, 65536),
        (a3().replace(" |", "        |").replace("Ascend910 ", "Ascend910       "), "a3", 16, 65536),
        (a3([2]), "a3", 2, 65536),
        (a2(), "a2", 8, 65536),
        (a2(range(16), "910B2C"), "a2", 16, 65536),
        (a2([5], "910B4-1"), "a2", 1, 65536),
        (a2(name="910B", memory=32768), None, 8, 32768),
        (a2(name="310P3"), None, 8, 65536),
    ],
    ids=["a3", "wide columns", "container", "a2", "box16", "one card", "first generation", "inference card"],
)
def test_npu_smi(output, family, count, memory):
    assert [(chip.family, chip.memory_mib) for chip in parse_npu_smi(output)] == [(family, memory)] * count


def test_nvidia_smi_with_a_warning_and_unknown_memory():
    chips = parse_nvidia_smi(gpus(2, "NVIDIA GB10", "[N/A]") + "WARNING: infoROM is corrupted at gpu 0000:00:04.0\n")
    assert [(chip.name, chip.memory_mib) for chip in chips] == [("NVIDIA GB10", None)] * 2


@given(st.text("|, \n/:.0123456789AscendNAB-"), st.integers(0, len(a3())))
def test_garbled_output_never_raises_or_adds_devices(noise, cut):
    assert len(parse_npu_smi(a3()[:cut])) <= 16
    assert all(chip.name for chip in parse_npu_smi(noise) + parse_nvidia_smi(noise))


@pytest.mark.parametrize(
    ("listing", "count", "renumbered"),
    [("0,1,2,3", 4, False), ("4,5,6,7", 4, True), ("0,1, 2,3", 2, False), ("14,15", 2, True), ("15,16", 1, True)],
)
def test_visible_dies(tmp_path, listing, count, renumbered):
    hardware = detect(machine(tmp_path, npu=a3()) | {"ASCEND_RT_VISIBLE_DEVICES": listing})
    assert (hardware.kind, len(hardware.chips), hardware.renumbered) == ("npu", count, renumbered)
    variables = load_profile("a3").variables({}, count, hardware.renumbered)
    assert ("RAY_EXPERIMENTAL_NOSET_ASCEND_RT_VISIBLE_DEVICES" in variables) != renumbered


@pytest.mark.parametrize(
    ("listing", "count"), [("2, 3", 2), ("0,-1,1", 1), ("GPU-3f,GPU-1f3a-77", 2), ("GPU-", 0), ("", 0), ("9", 0)]
)
def test_visible_gpus(tmp_path, listing, count):
    environ = machine(tmp_path, cuda=gpus(4)) | {"CUDA_VISIBLE_DEVICES": listing, "HTSR_DEVICE": "cuda"}
    assert len(detect(environ).chips) == count


def test_the_choice_of_device(tmp_path):
    both = machine(tmp_path, npu=a2(), cuda=gpus(2))
    assert profile_for(detect(both)).name == "a2"
    assert detect(both | {"ASCEND_RT_VISIBLE_DEVICES": ""}).kind == "cuda"
    assert detect(both | {"HTSR_DEVICE": "CPU"}).kind == "cpu"
    assert detect({"PATH": ""}).kind == "cpu"
    with pytest.raises(UsageError, match="npu, cuda, cpu"):
        detect({"HTSR_DEVICE": "tpu"})


def test_a_chosen_device_never_falls_back(tmp_path):
    broken = machine(tmp_path, npu="dcmi module initialize failed", status=187)
    with pytest.raises(HtsrError, match="187: dcmi module initialize failed"):
        profile_for(detect(broken | {"HTSR_DEVICE": "npu"}))
    with pytest.raises(HtsrError, match="HTSR_DEVICE=cpu"):
        require_hardware(load_profile("a3"), 16, machine(tmp_path, npu=a3()) | {"HTSR_DEVICE": "cpu"})


def test_the_wrong_hardware_names_the_right_script(tmp_path):
    with pytest.raises(HtsrError, match=r"(?s)A3.*8 x 910B3.*grpo_a2"):
        require_hardware(load_profile("a3"), 16, machine(tmp_path, npu=a2()))
    with pytest.raises(HtsrError, match="DEVICES_PER_NODE=2"):
        require_hardware(load_profile("cuda"), 8, machine(tmp_path, cuda=gpus(2)))
    assert len(require_hardware(load_profile("a3"), 16, machine(tmp_path, npu=a3())).chips) == 16


def test_a_callers_environment_stands_in_for_the_processes(monkeypatch):
    monkeypatch.setenv("HTSR_DTYPE", "bfloat16")
    mine = load_profile("a3", {"HTSR_DTYPE": "float32", "HTSR_ASCEND_ROOT": "/mine"})
    assert (mine.dtype, str(mine.source[0])) == ("float32", "/mine/ascend-toolkit/set_env.sh")
    usual = load_profile("a3", {})
    assert (usual.dtype, str(usual.source_root)) == ("bfloat16", "/usr/local/Ascend")
    assert usual.engine_settings == {"use_torch_compile": False}
    assert process_environment(load_profile("cpu", {}), {"B": "2"}, environ={"A": "1"}) == {"A": "1", "B": "2"}


def test_the_toolkit_scripts_are_sourced_in_order(tmp_path):
    first, second = tmp_path / "toolkit env.sh", tmp_path / "atb.sh"
    profile = load_profile("a2").model_copy(update={"source": [first, second]})
    with pytest.raises(HtsrError, match="ASCEND_HOME_PATH is not set"):
        profile.with_toolkit({})
    first.write_text("echo hello; export ASCEND_HOME_PATH=/opt/cann")
    second.write_text('[ $# = 0 ] && export ATB="$ASCEND_HOME_PATH/atb"')
    assert profile.with_toolkit({"PATH": "/usr/bin:/bin"})["ATB"] == "/opt/cann/atb"
    assert profile.with_toolkit({"ASCEND_HOME_PATH": "/mine"}) == {"ASCEND_HOME_PATH": "/mine"}


@pytest.mark.parametrize(
    ("name", "variable", "listing", "remedy"),
    [
        ("a3", "ASCEND_RT_VISIBLE_DEVICES", "1,0", "ascending order: 0,1"),
        ("a3", "ASCEND_RT_VISIBLE_DEVICES", "2,3,3", "ascending order: 2,3"),
        ("cuda", "CUDA_VISIBLE_DEVICES", "0,1,0", "each GPU once"),
    ],
)
def test_a_list_in_which_torch_finds_no_device_is_refused(tmp_path, name, variable, listing, remedy):
    environ = machine(tmp_path, **({"npu": a3()} if name == "a3" else {"cuda": gpus(2)})) | {variable: listing}
    with pytest.raises(HtsrError, match=remedy):
        profile_for(detect(environ))
    with pytest.raises(HtsrError, match=remedy):
        require_hardware(load_profile(name), 1, environ)
    with pytest.raises(HtsrError, match="This script is for"):
        require_hardware(load_profile("cuda" if name == "a3" else "a2"), 1, environ)
    assert require_hardware(load_profile("cpu"), 1, environ).chips


@pytest.mark.parametrize(
    ("membership", "files", "limited"),
    [
        ("0::/", {"memory.max": "1073741824", "cpu.max": "50000 100000"}, True),
        ("0::/job/step", {"job/memory.max": "1073741824", "job/step/memory.max": "max", "job/cpu.max": "1 1"}, True),
        (
            "4:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab\n0::/",
            {"memory/memory.limit_in_bytes": "1073741824", "cpu/cpu.cfs_quota_us": "9", "cpu/cpu.cfs_period_us": "9"},
            True,
        ),
        ("0::/job", {"job/memory.max": "max", "job/cpu.max": "max 100000", "other/memory.max": "1"}, False),
        (
            "4:memory:/\n3:cpu:/",
            {"memory/memory.limit_in_bytes": str(2**63), "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "9"},
            False,
        ),
    ],
    ids=["container", "slurm", "container, version 1", "no limit", "no limit, version 1"],
)
def test_a_control_groups_limits_count(tmp_path, monkeypatch, membership, files, limited):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "membership")
    memory, cores = (1024, 1) if limited else (psutil.virtual_memory().total >> 20, len(os.sched_getaffinity(0)))
    assert detect({"HTSR_DEVICE": "cpu"}).chips[0].memory_mib == memory
    assert load_profile("cpu").variables({}, 1)["OMP_NUM_THREADS"] == str(cores)
