"""Tell whether a sampler holds the weights that it was sent, however it fuses, transposes, pads or shards them."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch

from htsr_npu.verl_ext.group_engine.transfer import to_host

# float32 sums so many bytes exactly, in any order, and is the one type that every device sums quickly.
ROW_BYTES = 1 << 16
CHUNK_BYTES = 1 << 22
# transformers, peft and vLLM wrap the same layer in different ones of these.
WRAPPERS = {"model", "base_model", "language_model", "base_layer", "weight"}
FUSED = {
    **dict.fromkeys(("q_proj", "k_proj", "v_proj"), "qkv_proj"),
    "gate_proj": "gate_up_proj",
    "up_proj": "gate_up_proj",
}
PLAIN_TYPES = (torch.float32, torch.bfloat16, torch.float16)

# A matrix's checksum and size, under its name and type. Plain values, since they pass through vLLM's own serialiser.
Checksums = dict[str, list[int]]


def checksum(tensor: torch.Tensor) -> int:
    """The sum of a tensor's bytes. That of a whole is the sum of its parts', and zeros add nothing."""
    return each_checksum([tensor])[0]


def each_checksum(tensors: Iterable[torch.Tensor]) -> list[int]:
    """The checksums of several tensors, with one wait for their device."""
    return _totals(list(map(_row_sums, tensors)))


def _row_sums(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.numel():
        return tensor.new_zeros(1, dtype=torch.float32)
    sums = []
    for chunk in tensor.detach().contiguous().view(-1).view(torch.uint8).split(CHUNK_BYTES):
        values, whole_rows = chunk.float(), len(chunk) - len(chunk) % ROW_BYTES
        if whole_rows:
            sums.append(values[:whole_rows].view(-1, ROW_BYTES).sum(1))
        if whole_rows < len(chunk):
            sums.append(values[whole_rows:].sum(0, keepdim=True))
    return torch.cat(sums)


def _totals(row_sums: Sequence[torch.Tensor]) -> list[int]:
    # Some of a model's weights may have been offloaded.
    arrived = iter(to_host([sums for sums in row_sums if not sums.is_cpu]))
    return [int((sums if sums.is_cpu else next(arrived)).long().sum()) for sums in row_sums]


class Tally:
    """Collects the checksums of weights as they pass, and waits for their device only in `read`."""

    def __init__(self) -> None:
        self._entries: list[tuple[str, torch.Tensor, int]] = []

    def add(self, name: str, tensor: torch.Tensor, size: int | None = None) -> None:
        """Count `tensor` under the name that both sides can give it. Only matrices, and stacks of them, are counted."""
        if tensor.dim() in (2, 3) and tensor.dtype in PLAIN_TYPES:
            parts = re.sub(r"(?<=\.experts)\..*", "", name).split(".")
            shared_name = ".".join(FUSED.get(part, part) for part in parts if part not in WRAPPERS)
            key = f"{shared_name} ({str(tensor.dtype).removeprefix('torch.')})"
            self._entries.append((key, _row_sums(tensor), tensor.numel() if size is None else size))

    def add_factor(self, name: str, factor: torch.Tensor) -> None:
        """Count one of LoRA's two matrices. Its size leaves out the rank, which vLLM pads."""
        self.add(name, factor, factor.shape[-1 if ".lora_A" in name else -2])

    def read(self) -> Checksums:
        checksums: Checksums = {}
        totals = _totals([sums for _, sums, _ in self._entries])
        for (key, _, size), total in zip(self._entries, totals, strict=True):
            entry = checksums.setdefault(key, [0, 0])
            entry[0] += total
            entry[1] += size
        return checksums


def as_served(name: str, factor: torch.Tensor, scaling: float, dtype: torch.dtype) -> torch.Tensor:
    """One of LoRA's two matrices as vLLM keeps it, with the scaling in the second."""
    return factor.to(dtype) * scaling if ".lora_B" in name else factor.to(dtype)


def of_weights(weights: Iterable[tuple[str, torch.Tensor]]) -> Checksums:
    """The checksums of named weights."""
    tally = Tally()
    for name, weight in weights:
        tally.add(name, weight)
    return tally.read()


@dataclass(frozen=True)
class Comparison:
    """The weights that a sampler holds as they were sent, and those that differ. Others could not be compared."""

    held: set[str]
    differing: set[str]


def compare(senders: Sequence[Checksums], workers: Sequence[Checksums], comparable: Collection[str] = ()) -> Comparison:
    """Compare what the trainer's ranks sent with what one sampler's workers hold, each a shard or each a copy.

    Where the sizes differ too, the sampler has a layout of its own, unless the name is known to be `comparable`.
    """
    held, differing = set(), set()
    for name, (_, size) in senders[0].items():
        if not (parts := [worker[name] for worker in workers if name in worker]):
            continue
        # Two kinds of device may differ in a product's last bit.
        sent = {sender[name][0] for sender in senders}
        sums, sizes = zip(*parts, strict=True)
        if sum(sums) in sent or sent.issuperset(sums):
            held.add(name)
        elif name in comparable or size in (sum(sizes), sizes[0]):
            differing.add(name)
    return Comparison(held, differing)


def changed(before: Mapping[str, list[int]], after: Mapping[str, list[int]]) -> set[str]:
    """The names whose checksums differ between two syncs."""
    return {name for name, entry in after.items() if before.get(name, entry) != entry}
