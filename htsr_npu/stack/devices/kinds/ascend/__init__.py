"""Huawei's Ascend NPUs: how they are detected, and their attention kernel."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

from htsr_npu._base.errors import HtsrError
from htsr_npu.stack.devices.device_kind import (
    AttentionKernel,
    DeviceKind,
)
from htsr_npu.stack.devices.host import find_in, output_of
from htsr_npu.stack.devices.kinds.ascend.checks import AscendChecks
from htsr_npu.stack.devices.kinds.ascend.host import parse_npu_smi
from htsr_npu.stack.devices.kinds.ascend.profiles import PROFILES
from htsr_npu.stack.devices.kinds.ascend.stack import AscendStack
from htsr_npu.stack.devices.packages import (
    ACCEPTED_VERSIONS,
    Stack,
)
from htsr_npu.stack.devices.smi import Chip, run_smi

if TYPE_CHECKING:
    import torch

__all__ = ["KIND", "PROFILES"]

# npu_fusion_attention's causal mode in which the last query sees the last key. It takes this mask for any length.
BOTTOM_RIGHT_CAUSAL, CAUSAL_MASK_SHAPE = 3, (2048, 2048)


class Ascend(AscendChecks):
    """Ascend NPUs. A device is one die, and an A3 card has two."""

    name, verl_vendor = "npu", "huawei"
    detection_order = 10
    smi, visible_variable = "npu-smi", "ASCEND_RT_VISIBLE_DEVICES"
    usual_profile, supported_chips = "a3", "Ascend A2 and A3"
    vendor_packages, torch_plugins = ("torch-npu", "vllm-ascend"), ("torch_npu",)
    supports_torch_compile = False
    has_own_flash_attention = True
    fused_attention_types = ("bfloat16", "float16", "float32")
    host_findings = (*DeviceKind.host_findings, "cann")

    def list_chips(self, environ: Mapping[str, str]) -> list[Chip]:
        return parse_npu_smi(run_smi(self.smi, ("info",), environ))

    def fused_attention(
        self, query_ends: Sequence[int], key_ends: Sequence[int], device: "torch.device"
    ) -> AttentionKernel:
        """It takes the lengths as plain numbers, so nothing is copied to the die."""
        from torch_npu import npu_fusion_attention

        layout = {"actual_seq_qlen": tuple(query_ends), "actual_seq_kvlen": tuple(key_ends), "input_layout": "TND"}
        causal = {"atten_mask": _causal_mask(device), "sparse_mode": BOTTOM_RIGHT_CAUSAL}
        return lambda query, key, value, scale: npu_fusion_attention(
            query, key, value, query.shape[1], scale=scale, **layout, **causal
        )[0]

    def visible_chips(self, listing: str, chips: list[Chip]) -> list[int]:
        # torch_npu stops at the first character that is no digit or comma, a space included.
        dies = super().visible_chips(re.split(r"[^0-9,]", listing)[0], chips)
        if any(first >= second for first, second in pairwise(dies)):
            raise HtsrError(f"List each die once, in ascending order: {','.join(map(str, sorted(set(dies))))}")
        return dies

    def driver_version(self, environ: Mapping[str, str]) -> str:
        return find_in(output_of(self.smi, "info", environ=environ), r"Version:\s*(\d\S*)")

    def stack(self) -> Stack:
        own = {"torch": ">=2.10", "torch-npu": ">=2.10", "vllm": ">=0.19,<0.24", "vllm-ascend": ">=0.19,<0.24"}
        return AscendStack.named(
            "ascend",
            kind=self.name,
            accepts=ACCEPTED_VERSIONS | own,
            glibc="2.34",
            image_python="3.12",
            cann="9.1.0",
            driver="26.0",
            ipc_driver="25.3",
        )


@cache
def _causal_mask(device: "torch.device") -> "torch.Tensor":
    import torch

    return torch.ones(CAUSAL_MASK_SHAPE, dtype=torch.bool).triu(1).to(device)


KIND = Ascend()
