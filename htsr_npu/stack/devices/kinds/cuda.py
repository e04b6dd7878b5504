"""NVIDIA GPUs: their profile, their stack, how they are detected, and doctor's checks of them."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.finding import Findings, error, ok
from htsr_npu.stack.devices.device_kind import (
    ACCELERATOR_FIELDS,
    OLDEST_VLLM,
    AttentionKernel,
    CheckedRun,
    DeviceKind,
    doubtful_driver,
    torch_cuda_version,
)
from htsr_npu.stack.devices.host import find_in, older, output_of
from htsr_npu.stack.devices.packages import ACCEPTED_VERSIONS, CUDA_LIBRARIES, Stack, Step
from htsr_npu.stack.devices.smi import Chip, run_smi, up_to_first_invalid

if TYPE_CHECKING:
    import torch

NVIDIA_QUERY = ("--query-gpu=index,uuid,name,memory.total", "--format=csv,noheader,nounits")
# What the driver keeps of a GPU's memory. Of one with 80 GB, torch sees 79.1 to 79.2 GiB.
RESERVED_BYTES = 900 << 20

PROFILES = {
    "cuda": {
        **ACCELERATOR_FIELDS,
        "kind": "cuda",
        "title": "NVIDIA GPUs",
        "script": "grpo_h100",
        "backend": "nccl",
        "memory_gib": 80,
        "compilers": ["gcc", "clang"],
        "transport_modules": ["cupy"],
        "megatron_modules": ["megatron", "mbridge", "transformer_engine"],
        "interface_variables": ["NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"],
        "loopback_variables": ["NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"],
        "forwarded": ["NCCL_", "TORCH_NCCL_", "PYTORCH_CUDA_"],
        "tunable_env": {
            # The order in which nvidia-smi lists them.
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            # FlashInfer's sampler is compiled as vLLM starts, which needs nvcc.
            "VLLM_USE_FLASHINFER_SAMPLER": "0",
            # cuDNN's attention makes a new plan for each shape, and our batches differ in length.
            "TORCH_CUDNN_SDPA_DEPRIORITIZED": "1",
        },
    }
}


class Cuda(DeviceKind):
    """NVIDIA's GPUs, all under one profile."""

    name, verl_vendor = "cuda", "nvidia"
    detection_order = 20
    smi, visible_variable = "nvidia-smi", "CUDA_VISIBLE_DEVICES"
    fused_attention_types = ("bfloat16", "float16")
    # From NVIDIA's data sheets.
    peaks = MappingProxyType({"H[128]00 NVL": 835, "H[18]00 PCIe": 756, "H[128]00": 989, r"A[18]00\b": 312})

    def list_chips(self, environ: Mapping[str, str]) -> list[Chip]:
        return parse_nvidia_smi(run_smi(self.smi, NVIDIA_QUERY, environ))

    def visible_chips(self, listing: str, chips: list[Chip]) -> list[int]:
        def index(entry: str) -> int | None:
            if entry.isdecimal():
                return int(entry)
            matches = [i for i, chip in enumerate(chips) if entry.startswith("GPU-") and chip.uuid.startswith(entry)]
            return matches[0] if len(matches) == 1 else None

        gpus = up_to_first_invalid([index(entry.strip()) for entry in listing.split(",")], len(chips))
        if len(set(gpus)) < len(gpus):
            raise HtsrError("List each GPU once.")
        return gpus

    def fused_attention(
        self, query_ends: Sequence[int], key_ends: Sequence[int], device: "torch.device"
    ) -> AttentionKernel:
        """torch's own FlashAttention, which needs no flash-attn package."""
        import torch

        bounds = [[0, *query_ends], [0, *key_ends]]
        longest = [max(end - start for start, end in pairwise(each)) for each in bounds]
        on_host = torch.tensor(bounds, dtype=torch.int32, pin_memory=device.type == self.name)
        starts = on_host.to(device, non_blocking=True).unbind()
        # The public varlen_attn wraps this operator, but its arguments differ between versions of torch.
        return lambda query, key, value, scale: torch.ops.aten._flash_attention_forward(
            query, key, value, *starts, *longest, dropout_p=0.0, is_causal=True, return_debug_mask=False, scale=scale
        )[0]

    def usable_bytes(self, listed: int) -> int:
        return listed - RESERVED_BYTES

    def driver_version(self, environ: Mapping[str, str]) -> str:
        said = output_of(self.smi, "--query-gpu=driver_version", "--format=csv,noheader", environ=environ)
        return find_in(said, r"^(\d+\.\d\S*)")

    def stack(self) -> Stack:
        return CudaStack.named(
            "cuda",
            kind=self.name,
            accepts=ACCEPTED_VERSIONS | {"torch": ">=2.10", "vllm": f">={OLDEST_VLLM},<0.32"},
            driver="580",
            cuda12_driver="525",
            cuda12_backend="cu129",
            glibc="2.34",
        )

    def check_driver(self, run: CheckedRun) -> Findings:
        needed = run.stack.cuda12_driver if torch_cuda_version(run).startswith("12") else run.stack.driver
        if not (driver := self.driver_version(run.environ)):
            yield doubtful_driver(driver, needed)
        elif older(driver, needed):
            remedy = f"Upgrade to {needed}. Or: {run.stack.reinstall_remedy}"
            yield error("driver", f"Driver {driver} is too old for this build of torch.", remedy)
        else:
            yield ok("driver", f"Driver {driver}")

    def check_packages(self, run: CheckedRun) -> Findings:
        if run.package("torch") and not torch_cuda_version(run):
            yield error("torch-build", "This torch is built without CUDA.", run.stack.reinstall_remedy)


class CudaStack(Stack):
    """The published wheels, which are built for CUDA 13, or the CUDA 12 builds where the driver is too old."""

    megatron_kernels = "transformer-engine-torch"
    megatron_requirements = ("transformer-engine", "transformer-engine-cu13", "onnx", "onnxscript")

    def check_host(self, driver: str) -> list[str]:
        if not older(driver, self.driver):
            return []
        if older(driver, self.cuda12_driver):
            raise HtsrError(f"Driver {driver} is older than CUDA 12. Upgrade it to {self.driver} or later.")
        if not (wheel := os.environ.get("VLLM_WHEEL")):
            raise HtsrError(
                f"Driver {driver} supports CUDA 12, and the published vLLM is built for 13. "
                f"Upgrade it to {self.driver}, or set VLLM_WHEEL to the +{self.cuda12_backend} wheel "
                f"on the release page of vllm{self.pins['vllm']}."
            )
        return [f"--torch-backend={self.cuda12_backend}", wheel if "://" in wheel else str(Path(wheel).resolve())]

    def check_bundle_host(self, driver: str) -> None:
        if older(driver, self.driver):
            raise HtsrError(
                f"This bundle is built for CUDA 13, and the driver is {driver}. Upgrade it to {self.driver}."
            )

    def install_steps(self, install: list[str], extras: list[str], venv: Path, for_driver: list[str]) -> list[Step]:
        (step,) = super().install_steps(install, extras, venv, for_driver)
        # The builds for CUDA 12 bring their own libraries.
        pins = [pin for pin in step.pins if not (for_driver and pin.name.startswith(CUDA_LIBRARIES))]
        return [replace(step, pins=pins)]

    def check_megatron(self, for_driver: list[str]) -> None:
        if for_driver:
            raise HtsrError(f"Megatron's kernels are locked for CUDA 13. Upgrade the driver to {self.driver}.")
        if not shutil.which("c++"):
            raise HtsrError("Megatron needs Transformer Engine, a part of which is compiled here. Install g++.")

    def megatron_steps(self, install: list[str], site: Path) -> list[Step]:
        # uv's cache does not know which torch a build was for.
        build = [*install, "--no-deps", "--no-build-isolation", "--no-cache", "--reinstall"]
        # The locked wheels have all of NVIDIA's headers, so the host needs no toolkit.
        headers = [str(site / "nvidia" / name / "include") for name in ("cudnn", "nccl")]
        variables = {
            "CUDA_HOME": str(site / "nvidia" / "cu13"),
            "CPATH": os.pathsep.join(filter(None, [*headers, os.environ.get("CPATH")])),
            # Or it would first look for a wheel on GitHub.
            "NVTE_PYTORCH_FORCE_BUILD": "TRUE",
        }
        title = "Transformer Engine's binding to torch, which takes some minutes to compile"
        kernels = Step(title, [*build, str(self.locked_megatron_kernels())], variables)
        return [*super().megatron_steps(install, site), kernels]


def parse_nvidia_smi(output: str) -> list[Chip]:
    """Read the GPUs from nvidia-smi's answer to `NVIDIA_QUERY`."""
    rows = re.finditer(r"^\s*\d+,\s*(\S+),\s*(.+),\s*(\S+)(?: MiB)?\s*$", output, re.MULTILINE)
    return [Chip(row[2], "cuda", int(row[3]) if row[3].isdigit() else None, uuid=row[1]) for row in rows]


KIND = Cuda()
