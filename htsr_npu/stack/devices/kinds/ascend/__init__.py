"""Huawei's Ascend NPUs: how they are detected, and their attention kernel."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING

from htsr_npu._base.errors import HtsrError
from htsr_npu.stack.devices.device_kind import OLDEST_VLLM, AttentionKernel, DeviceKind
from htsr_npu.stack.devices.host import find_in, output_of
from htsr_npu.stack.devices.kinds.ascend.checks import AscendChecks
from htsr_npu.stack.devices.kinds.ascend.host import parse_npu_smi
from htsr_npu.stack.devices.kinds.ascend.profiles import PROFILES
from htsr_npu.stack.devices.kinds.ascend.stack import AscendStack
from htsr_npu.stack.devices.packages import ACCEPTED_VERSIONS, Stack
from htsr_npu.stack.devices.smi import Chip, run_smi

if TYPE_CHECKING:
    import torch

__all__ = ["KIND", "PROFILES"]

# npu_fusion_attention's causal mode in which the last query sees the last key. It takes this mask for any length.
BOTTOM_RIGHT_CAUSAL, CAUSAL_MASK_SHAPE = 3, (2048, 2048)
# The most that one call of it takes.
MOST_SEQUENCES, MOST_TOKENS = 1024, 1_000_000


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
    keeps_sleeping_weights = True
    profiler = "npu"
    host_findings = (*DeviceKind.host_findings, "cann")

    def list_chips(self, environ: Mapping[str, str]) -> list[Chip]:
        return parse_npu_smi(run_smi(self.smi, ("info",), environ))

    def fused_attention(
        self, query_ends: Sequence[int], key_ends: Sequence[int], device: "torch.device"
    ) -> AttentionKernel:
        """It takes the lengths as plain numbers, so nothing is copied to the die. A long row takes several calls."""
        import torch
        from torch_npu import npu_fusion_attention

        cuts = _cuts(key_ends)
        queries, keys = _parts(query_ends, cuts), _parts(key_ends, cuts)
        options = {"input_layout": "TND", "atten_mask": _causal_mask(device), "sparse_mode": BOTTOM_RIGHT_CAUSAL}
        calls = [
            partial(npu_fusion_attention, actual_seq_qlen=query_part, actual_seq_kvlen=key_part, **options)
            for query_part, key_part in zip(queries, keys, strict=True)
        ]

        def attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> torch.Tensor:
            heads = query.shape[1]
            if len(calls) == 1:
                return calls[0](query, key, value, heads, scale=scale)[0]
            query_sizes, key_sizes = ([ends[-1] for ends in parts] for parts in (queries, keys))
            split = zip(calls, query.split(query_sizes), key.split(key_sizes), value.split(key_sizes), strict=True)
            return torch.cat([call(*states, heads, scale=scale)[0] for call, *states in split])

        return attend

    def visible_chips(self, listing: str, chips: list[Chip]) -> list[int]:
        # torch_npu stops at the first character that is no digit or comma, a space included.
        dies = super().visible_chips(re.split(r"[^0-9,]", listing)[0], chips)
        if any(first >= second for first, second in pairwise(dies)):
            raise HtsrError(f"List each die once, in ascending order: {','.join(map(str, sorted(set(dies))))}")
        return dies

    def usable_bytes(self, listed: int) -> int:
        # Just under what torch_npu reports: 29.49 GiB of 32, and 60.96 to 61.27 of 64.
        return listed - min(2 << 30, listed // 16) - listed // 60

    def driver_version(self, environ: Mapping[str, str]) -> str:
        return find_in(output_of(self.smi, "info", environ=environ), r"Version:\s*(\d\S*)")

    def stack(self) -> Stack:
        vllm = f">={OLDEST_VLLM},<0.24"
        own = {"torch": ">=2.10", "torch-npu": ">=2.10", "vllm": vllm, "vllm-ascend": vllm}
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


def _cuts(key_ends: Sequence[int]) -> list[int]:
    """The sequence with which each call of the kernel begins, and then the number of sequences."""
    cuts, starts = [0], [0, *key_ends]
    for index, end in enumerate(key_ends[1:], 1):
        if index - cuts[-1] == MOST_SEQUENCES or end - starts[cuts[-1]] > MOST_TOKENS:
            cuts.append(index)
    return [*cuts, len(key_ends)]


def _parts(ends: Sequence[int], cuts: list[int]) -> list[tuple[int, ...]]:
    """The ends of each call's sequences, counted from that call's first token."""
    starts = [0, *ends]
    return [tuple(end - starts[first] for end in ends[first:last]) for first, last in pairwise(cuts)]


@cache
def _causal_mask(device: "torch.device") -> "torch.Tensor":
    import torch

    return torch.ones(CAUSAL_MASK_SHAPE, dtype=torch.bool).triu(1).to(device)


KIND = Ascend()
