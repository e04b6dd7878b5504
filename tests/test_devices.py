import pytest
from hypothesis import given
from hypothesis import strategies as st

from htsr_npu.devices import detect, load_profile, profile_for, require_hardware
from htsr_npu.devices.smi import parse_npu_smi, parse_nvidia_smi
from htsr_npu.errors import HtsrError, UsageError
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


def test_the_toolkit_scripts_are_sourced_in_order(tmp_path):
    first, second = tmp_path / "toolkit env.sh", tmp_path / "atb.sh"
    profile = load_profile("a2").model_copy(update={"source": [first, second]})
    with pytest.raises(HtsrError, match="ASCEND_HOME_PATH is not set"):
        profile.with_toolkit({})
    first.write_text("echo hello; export ASCEND_HOME_PATH=/opt/cann")
    second.write_text('[ $# = 0 ] && export ATB="$ASCEND_HOME_PATH/atb"')
    assert profile.with_toolkit({"PATH": "/usr/bin:/bin"})["ATB"] == "/opt/cann/atb"
    assert profile.with_toolkit({"ASCEND_HOME_PATH": "/mine"}) == {"ASCEND_HOME_PATH": "/mine"}
