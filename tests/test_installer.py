import platform
import re
import sys
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from harness import ROOT, run, script
from htsr_npu.stacks.catalogue import load_stacks, markdown_table
from htsr_npu.stacks.install import uv_environment, vendor_steps
from releases import add_version, release
from smi_samples import a2, machine

UV = Path(sys.executable).with_name("uv")
REQUIREMENTS = ROOT / "launch" / "verl-requirements.txt"
pytestmark = pytest.mark.timeout(600)


def install(*arguments, **variables):
    return run([*script("install"), *arguments], **variables)


def names(requirements):
    return {canonicalize_name(Requirement(each).name) for each in requirements}


def test_the_stacks_agree_with_their_constraints_and_the_docs():
    for stack in load_stacks().values():
        for name, accepted in stack.accepts.items():
            assert re.search(r"[\d.]+\d", stack.pins[name])[0] in SpecifierSet(accepted)
    assert markdown_table() in (ROOT / "docs" / "install.md").read_text()


def test_the_list_for_verl_lacks_only_numpy():
    declared = [each for each in metadata.requires("verl") if "extra" not in each]
    undeclared = [each for each in metadata.requires("htsr-npu") if each.endswith("extra == 'train'")]
    assert names(declared + undeclared) - names(REQUIREMENTS.read_text().splitlines()[1:]) == {"numpy", "verl"}


@pytest.mark.parametrize("stack", ["cpu", "cuda", "ascend"])
def test_a_dry_run_needs_no_hardware_and_ends_in_the_patches_and_doctor(stack, tmp_path):
    steps = install(stack, "--venv", tmp_path / "venv", DRY_RUN=1, **machine(tmp_path)).stdout.splitlines()
    assert steps[-2].endswith("apply-patches")
    assert " doctor " in steps[-1]
    assert not (tmp_path / "venv").exists()
    if stack == "ascend":
        order = ["torch-npu", "VLLM_TARGET_DEVICE=empty", "vllm-ascend", "verl-requirements", "--no-deps verl==0.9.1"]
        assert [wanted for step in steps for wanted in order if wanted in step] == order


@pytest.mark.parametrize(
    ("stack", "tools", "message"),
    [
        ("cuda", {}, "nvidia-smi finds no driver"),
        ("cuda", {"cuda": "470.82.01\n"}, "older than CUDA 12"),
        ("cuda", {"cuda": "550.54.15\n"}, "set VLLM_WHEEL"),
        ("ascend", {}, "npu-smi finds no driver"),
        ("ascend", {"npu": a2()}, "CANN is 8.3.RC1"),
    ],
)
def test_the_host_is_checked_first(tmp_path, stack, tools, message):
    (tmp_path / f"{platform.machine()}-linux").mkdir()
    (tmp_path / f"{platform.machine()}-linux" / "ascend_toolkit_install.info").write_text("version=8.3.RC1\n")
    variables = machine(tmp_path, **tools) | {"ASCEND_HOME_PATH": tmp_path}
    assert message in install(stack, "--venv", tmp_path / "venv", expect=1, **variables).stderr
    assert not (tmp_path / "venv").exists()


def test_the_route_for_a_cuda_12_driver(tmp_path):
    steps = install("cuda", DRY_RUN=1, VLLM_WHEEL="/wheels/vllm.whl", **machine(tmp_path, cuda="550.54.15\n")).stdout
    assert "--torch-backend=cu129 /wheels/vllm.whl" in steps


def test_a_vendors_image_keeps_its_torch_and_vllm(tmp_path, monkeypatch):
    for name, version in {"torch-npu": "2.10.0.post2", "vllm": "0.23.0+empty", "vllm-ascend": "0.23.0"}.items():
        add_version(tmp_path, name, version)
    steps = install("ascend", DRY_RUN=1, PYTHONPATH=tmp_path).stdout.splitlines()
    assert len(steps) == 4
    assert all(" -m pip install -c " in step and "vllm" not in step for step in steps[:2])

    monkeypatch.syspath_prepend(tmp_path)
    vendor_steps(load_stacks()["ascend"], [], tmp_path / "held.txt")
    assert {"vllm==0.23.0+empty", f"torch=={metadata.version('torch')}"} < set(
        (tmp_path / "held.txt").read_text().split()
    )


def test_the_users_pip_settings_reach_uv(tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text("[global]\nindex-url = http://mirror.invalid/simple\n")
    for name in ("PIP_INDEX_URL", "UV_INDEX_URL", "UV_FIND_LINKS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path} /no/such/folder")
    variables = uv_environment()
    assert (variables["UV_INDEX_URL"], variables["UV_FIND_LINKS"]) == ("http://mirror.invalid/simple", str(tmp_path))


def resolve(stack, machine, *arguments):
    target = ["--python-version=3.12", f"--python-platform={machine}-manylinux_2_35"]
    return run([UV, "pip", "compile", *target, "-c", load_stacks()[stack].constraints, *arguments], cwd=ROOT).stdout


def test_the_cuda_stack_resolves():
    assert "\nvllm==0.24.0" in resolve("cuda", "x86_64", "pyproject.toml", "--extra=cuda")


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_ascend_stack_resolves_as_far_as_the_public_index_holds_it(tmp_path, machine):
    # Built from source for no device, vLLM needs what its wheel does, less torch and the CUDA libraries.
    (info,) = release("vllm", "0.23.0").glob("*.dist-info")
    cuda = re.compile("torch|numba|flashinfer|nvidia|quack|tilelang|tvm|tokenspeed|humming|fastsafetensors|extra ==")
    common = [each for each in metadata.Distribution.at(info).requires if not cuda.search(each)]
    (tmp_path / "wanted.txt").write_text("\n".join([*common, "vllm-ascend"]))
    # These two come from PyTorch's index and Huawei's.
    (tmp_path / "elsewhere.txt").write_text("torch==2.10.0\ntriton-ascend; python_version < '3'\n")
    inputs = ["pyproject.toml", "--extra=modelscope", REQUIREMENTS, tmp_path / "wanted.txt"]
    resolved = resolve("ascend", machine, *inputs, "--overrides", tmp_path / "elsewhere.txt")
    assert {"vllm-ascend==0.23.0", "torch-npu==2.10.0.post4", "transformers==5.5.4"} < set(resolved.split())
