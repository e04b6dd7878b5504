"""Write a whole model from a base model and a checkpoint, on the CPU."""

import json
import logging
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch._weights_only_unpickler import _get_allowed_globals
from torch.distributed.tensor import DTensor

from htsr_npu.errors import HtsrError
from htsr_npu.models.adapter import lora_updates, store_rounded
from htsr_npu.models.loading import load_model, save_processor
from htsr_npu.staging import staged_folder
from htsr_npu.task.card import Card


def merge_checkpoint(base: Path, shards: Path, out: Path, card: Card, dtype: str, remote_code: bool = False) -> None:
    """`shards` is the folder that holds verl's `model_world_size_*` files."""
    states = _load_shards(shards)
    adapter = _adapter(states)
    meta = shards / "lora_train_meta.json"
    alpha = json.loads(meta.read_bytes())["lora_alpha"] if meta.is_file() else 0
    if adapter and not alpha:
        raise HtsrError(f"{meta} is missing or gives no lora_alpha. Only a whole LoRA checkpoint can be merged.")
    with staged_folder(out) as folder, torch.no_grad():
        model = load_model(base, getattr(torch, dtype), remote_code)
        if adapter:
            for weight, update in lora_updates(model, adapter, alpha):
                store_rounded(weight, weight.float() + update)
        else:
            _load_all_weights(model, states)
        model.save_pretrained(folder, max_shard_size="5GB")
        save_processor(base, folder, card.max_pixels, card.min_pixels, remote_code)
        card.write(folder)


def read_adapter(shards: Path) -> dict[str, torch.Tensor]:
    """The LoRA tensors of an FSDP2 checkpoint, joined across ranks."""
    if not (adapter := _adapter(_load_shards(shards))):
        raise HtsrError(f"{shards} holds no LoRA weights.")
    return adapter


def read_weights(shards: Path) -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor of an FSDP2 checkpoint, whole, one at a time."""
    states = _load_shards(shards)
    return ((name, _join([state[name] for state in states])) for name in states[0])


def _adapter(states: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    return {name: _join([state[name] for state in states]) for name in states[0] if ".lora_" in name}


def _load_all_weights(model: Any, states: list[dict[str, Any]]) -> None:
    """One at a time, so that memory holds the model only once."""
    weights = model.state_dict()
    if differing := weights.keys() ^ states[0].keys():
        raise HtsrError(f"The checkpoint is of another model than its base: only one has {min(differing)}.")
    for name, weight in weights.items():
        store_rounded(weight, _join([state[name] for state in states]))


def _load_shards(shards: Path) -> list[dict[str, Any]]:
    first = next(shards.glob("model_world_size_*_rank_0.pt"), None)
    if first is None:
        raise HtsrError(f"{shards} holds no weights. Choose another --step.")
    ranks = int(first.name.split("_")[3])
    return [_load_shard(shards / f"model_world_size_{ranks}_rank_{rank}.pt") for rank in range(ranks)]


def _load_shard(path: Path) -> dict[str, Any]:
    # It warns that the shards' process group is gone, which is as it should be.
    logging.getLogger("torch.distributed.device_mesh").setLevel(logging.ERROR)
    # A shard names its device, and torch knows `npu` only from torch_npu. Teaching it that name would make it take an
    # NPU for this process's accelerator.
    any_device_is_the_host = {"torch.device": lambda *_: torch.device("cpu")}
    try:
        with patch.dict(_get_allowed_globals(), any_device_is_the_host):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (OSError, RuntimeError, pickle.UnpicklingError) as error:
        raise HtsrError(f"{path} is missing or damaged. Choose another --step.\n{str(error)[:300]}") from None


def _join(pieces: list[Any]) -> torch.Tensor:
    if not isinstance(pieces[0], DTensor):
        return pieces[0]
    # With hybrid sharding, the first ranks hold one whole copy and the rest repeat it.
    copy = pieces[: pieces[0].device_mesh.shape[-1]]
    return torch.cat([piece._local_tensor for piece in copy], dim=pieces[0].placements[-1].dim)
