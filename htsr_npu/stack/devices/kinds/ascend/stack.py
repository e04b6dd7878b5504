"""The packages for Ascend, and how they are locked and installed."""

import os
import platform
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.resources import bundled
from htsr_npu.stack.devices.host import find_in_file, older, output_of
from htsr_npu.stack.devices.kinds.ascend.host import cann_file, cann_version, with_cann
from htsr_npu.stack.devices.packages import (
    CUDA_LIBRARIES,
    TORCH,
    LockRules,
    Pin,
    Stack,
    Step,
    uv_pip,
)

# vllm-ascend's image for every A3 is built for this one.
A3_SOC = "ascend910_9391"
# The build of vllm-ascend's operators downloads protobuf, abseil, json and makeself from here.
BUILD_DOWNLOADS_FROM = "https://gitcode.com"
VENDOR_STACK = ("torch-npu", "vllm", "vllm-ascend")
# A vendor's builds of these fit each other and CANN, whatever their metadata says.
HELD = (*VENDOR_STACK, *TORCH, "triton", "triton-ascend", "numpy", "fastapi")
# The user's clone, beside our own files. No package index has MindSpeed.
MINDSPEED = bundled("launch").with_name("MindSpeed")
MINDSPEED_URL = "https://gitcode.com/Ascend/MindSpeed.git"


class AscendStack(Stack):
    """The stack as the vendor's image builds it, since no resolver accepts it as its packages declare it."""

    image_packages, held_in_image = VENDOR_STACK, HELD
    # On x86-64 the public builds of torch are for CUDA, and torch_npu does not import beside them.
    needs_own_venv = True
    built_from_source: ClassVar[dict[str, str]] = {
        "vllm": "its wheel is for CUDA, so it must be built with VLLM_TARGET_DEVICE=empty",
        "vllm-ascend": "it must be built for the chip, with CANN; the published wheel serves an A2 alone",
    }
    built_for_chip, installed_last = ("vllm-ascend",), ("triton-ascend",)
    megatron_kernels = "mindspeed"

    def lock_rules(self) -> LockRules:
        return LockRules(
            extra="modelscope",
            # vLLM is built for no device, which takes these tools.
            requirements=("vllm", "vllm-ascend", "setuptools>=77.0.3,<81", "setuptools-rust"),
            requirement_files=("launch/verl-requirements.txt",),
            # vLLM's wheel names another torch, and an OpenCV that needs numpy 2.
            overrides=("torch", "torchvision", "torchaudio==2.10.0", "opencv-python-headless"),
            excludes=(
                # CUDA kernels that only vLLM's wheel asks for.
                *("fastsafetensors", "flashinfer-cubin", "flashinfer-python", "humming-kernels", "quack-kernels"),
                *("nvidia-cudnn-frontend", "nvidia-cutlass-dsl", "tilelang", "tokenspeed-mla"),
                # A speculative decoder that we never turn on, and that has no wheel.
                "arctic-inference",
                # Its folder belongs to triton-ascend.
                "triton",
            ),
            # verl asks for numpy 2, and triton-ascend is only on Huawei's index.
            unresolved=("verl", "triton-ascend"),
            # On x86-64, the CPU build of torch is installed, which needs none of the CUDA build's libraries.
            dropped_prefixes=CUDA_LIBRARIES,
        )

    def check_host(self, driver: str) -> list[str]:
        if not (cann := cann_version()):
            raise HtsrError(f"{cann_file()} is missing. Install CANN {self.cann}, or source its set_env.sh.")
        if older(cann, self.cann):
            raise HtsrError(f"CANN is {cann}, and this stack needs {self.cann}. Upgrade it, or use the vendor's image.")
        return []

    def chip_to_build_for(self) -> str:
        """vllm-ascend's SOC_VERSION, or nothing where its published wheel serves: that has an A2's kernels alone."""
        if stated := os.environ.get("SOC_VERSION", "").strip().lower():
            return "" if "910b" in stated else stated
        listing = output_of("npu-smi", "info")
        return A3_SOC if "Ascend910_93" in listing or ("Phy-ID" in listing and "Ascend910 " in listing) else ""

    def install_steps(self, install: list[str], extras: list[str], venv: Path, for_driver: list[str]) -> list[Step]:
        # Nothing is resolved, since these packages' own lists contradict each other. The lock has all that they need.
        install = [*install, "--no-deps"]
        later = (*self.built_from_source, *self.installed_last)
        pins = [pin for pin in self.locked("dev" in extras) if pin.name not in later]
        cpu_torch = ["--torch-backend=cpu"] if platform.machine() == "x86_64" else []
        libraries = [*install, *cpu_torch, "-r", "/dev/stdin", "-e", "."]
        vllm, plugin = (name + self.pins[name] for name in ("vllm", "vllm-ascend"))
        # uv's cache does not know which device a build was for.
        build = [*install, "--no-build-isolation", "--no-cache", "--reinstall", "--no-binary", ":all:"]
        checks = []
        if chip := self.chip_to_build_for():
            check = [sys.executable, "-m", f"{__package__}.build_check", BUILD_DOWNLOADS_FROM]
            checks.append(Step("a check of what the build of vllm-ascend needs", check))
            with_cmake = f"{venv / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}"
            # The build adds its folder to git's global config, which would be the user's.
            variables = {"SOC_VERSION": chip, "PATH": with_cmake, "GIT_CONFIG_GLOBAL": str(venv / "build.gitconfig")}
            plugin_step = Step(f"vllm-ascend, built for {chip}", with_cann([*build, plugin]), variables)
        else:
            title = "vllm-ascend as published, for an A2; SOC_VERSION names another chip"
            plugin_step = Step(title, [*install, "--reinstall", plugin])
        # The build imports torch, which would load torch_npu, which needs CANN.
        no_device = {"VLLM_TARGET_DEVICE": "empty", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
        return [
            *checks,
            Step(f"htsr-npu, torch, verl and the rest of {self.lock}", libraries, pins=pins),
            Step("vLLM from source, since its wheel is for CUDA", [*build, vllm], no_device),
            plugin_step,
            *self.triton_steps(venv),
        ]

    def triton_steps(self, venv: Path) -> list[Step]:
        """Install triton-ascend. It writes the same folder as triton, so only it may be there, and whole."""
        install = [*uv_pip(venv), "--no-deps", f"triton-ascend{self.pins['triton-ascend']}"]
        return [
            Step("no other triton", [*uv_pip(venv, "uninstall"), "--quiet", "triton", "triton-ascend"]),
            Step("triton-ascend, which is only on Huawei's index", install),
        ]

    def check_megatron(self, for_driver: list[str]) -> None:
        needed = self.locked_megatron_kernels().version
        found = find_in_file(MINDSPEED / "setup.py", r"^__version__ = ['\"]([^'\"]+)")
        if found != needed:
            there = f"{MINDSPEED} has {found}. Move it away, and run" if found else "No package index has it. Run"
            clone = shlex.join(["git", "clone", "--branch", f"core_r{needed}", MINDSPEED_URL, str(MINDSPEED)])
            raise HtsrError(f"Megatron needs the source of MindSpeed {needed}. {there}:\n{clone}")

    def megatron_steps(self, install: list[str], site: Path) -> list[Step]:
        # Editable, as verl installs it, since it compiles its operators from that source on first use.
        kernels = Step("MindSpeed, without its demand for another numpy", [*install, "--no-deps", "-e", str(MINDSPEED)])
        return [*super().megatron_steps(install, site), kernels]

    def build_for(self, pin: Pin, architecture: str) -> Pin:
        return replace(pin, version=f"{pin.version}+cpu") if architecture == "x86_64" and pin.name in TORCH else pin

    def other_index(self, pin: Pin) -> str:
        if pin.version.endswith("+cpu"):
            return "PyTorch's index of CPU builds"
        return "Huawei's index" if pin.name == "triton-ascend" else ""

    def last_offline_steps(self, venv: Path) -> list[Step]:
        remove, add = self.triton_steps(venv)
        return [remove, replace(add, title="triton-ascend", command=[*add.command, "--no-index"])]
