"""Write a whole model from a base model and a checkpoint, on the CPU."""

import json
import logging
import math
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from torch._weights_only_unpickler import _get_allowed_globals
from torch.distributed.tensor import DTensor
from transformers import GenerationConfig, PreTrainedModel

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.staging import staged_folder
from htsr_npu.datasets.card import Card
from htsr_npu.models.adapter import lora_updates, store_rounded
from htsr_npu.models.files import INDEX, shapes_in
from htsr_npu.models.loading import explaining, load_whole_model, save_processor
from htsr_npu.runs.checkpoints import JOINED_WEIGHTS

EARLIER_STEP = "Choose an earlier --step."


def merge_checkpoint(base: Path, shards: Path, out: Path, card: Card, dtype: str, remote_code: bool = False) -> None:
    """Write the base model with a checkpoint's adapter or weights in it, as a model folder.

    `shards` is the policy's folder in one of verl's checkpoints.
    """
    load = _joined_model if any(shards.glob(JOINED_WEIGHTS)) else _sharded_model
    with staged_folder(out) as folder, torch.no_grad():
        model = load(base, shards, getattr(torch, dtype), remote_code)
        for name, weight in model.named_parameters():
            require_finite(weight, f"In {dtype}, {name} is", "Check the base model, or try --dtype float32.")
        with explaining("The model cannot be written", "Check the room on the disk."):
            _save(model, base, folder)
        save_processor(base, folder, card.max_pixels, card.min_pixels, remote_code)
        card.write(folder)


def _sharded_model(base: Path, shards: Path, dtype: torch.dtype, remote_code: bool) -> PreTrainedModel:
    states = _load_shards(shards)
    adapter = _adapter(states)
    alpha = read_alpha(shards) if adapter else 0
    model = load_whole_model(base, dtype, remote_code)
    with explaining(f"{shards} does not fit {base}", "Give the model that the run was trained on as --base."):
        if adapter:
            _add_adapter(model, adapter, alpha)
        else:
            _load_all_weights(model, states)
    return model


def _joined_model(base: Path, shards: Path, dtype: torch.dtype, remote_code: bool) -> PreTrainedModel:
    """Load Megatron's weights with the base's settings, and a new index: the saved one lists a tied head in vain."""
    files = list(shards.absolute().glob(JOINED_WEIGHTS))
    with TemporaryDirectory() as name:
        folder = Path(name)
        for path in (*base.absolute().glob("*config.json"), *base.absolute().glob("*.py"), *files):
            (folder / path.name).symlink_to(path)
        weight_map = {weight: path.name for path in files for weight in shapes_in(path)}
        (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
        try:
            return load_whole_model(folder, dtype, remote_code)
        except HtsrError as error:
            raise HtsrError(str(error).replace(name, str(files[0].parent))) from None


def read_adapter(shards: Path) -> dict[str, torch.Tensor]:
    """The LoRA tensors of an FSDP2 checkpoint, joined across ranks."""
    if any(shards.glob(JOINED_WEIGHTS)) or not (adapter := _adapter(_load_shards(shards))):
        raise HtsrError(f"{shards} holds no LoRA weights. For a run that trained all weights, leave out --adapter.")
    return adapter


def read_weights(shards: Path) -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor of an FSDP2 checkpoint, whole, one at a time."""
    states = _load_shards(shards)
    return ((name, _join([state[name] for state in states])) for name in states[0])


def _adapter(states: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    return {name: _join([state[name] for state in states]) for name in states[0] if ".lora_" in name}


def read_alpha(shards: Path) -> float:
    meta = shards / "lora_train_meta.json"
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        if 0 < (alpha := json.loads(meta.read_bytes())["lora_alpha"]) < math.inf:
            return alpha
    raise HtsrError(f"{meta} is missing or damaged: it gives no lora_alpha. Restore it, or choose another --step.")


def _add_adapter(model: PreTrainedModel, adapter: dict[str, torch.Tensor], alpha: float) -> None:
    for name, tensor in adapter.items():
        require_finite(tensor, f"The checkpoint's {name} is", EARLIER_STEP)
    for weight, update in lora_updates(model, adapter, alpha):
        if weight is model.get_input_embeddings().weight:
            raise HtsrError("The adapter is on the output layer, and folding it in would change the tied embedding.")
        if weight.shape != update.shape:
            raise ValueError(f"a weight of {tuple(weight.shape)} has an adapter of {tuple(update.shape)}")
        exact = weight.float() + update
        # Rounding works on the bits, and can turn a NaN into a number.
        require_finite(exact, "With its adapter, a weight is", f"Check the base model. {EARLIER_STEP}")
        store_rounded(weight, exact)


def require_finite(tensor: torch.Tensor, subject: str, remedy: str) -> None:
    # The extremes show a NaN too, and take no copy of the tensor.
    if tensor.is_floating_point() and tensor.numel() and not all(map(math.isfinite, tensor.aminmax())):
        raise HtsrError(f"{subject} not finite, so no model was written. {remedy}")


def _save(model: PreTrainedModel, base: Path, folder: Path) -> None:
    """Save the model, and copy its generation settings: transformers refuses to save some that it loads."""
    generation, model.generation_config = model.generation_config, GenerationConfig()
    model.save_pretrained(folder, max_shard_size="5GB")
    if (own := base / "generation_config.json").is_file():
        shutil.copyfile(own, folder / own.name)
    else:
        generation.to_json_file(folder / own.name)


def _load_all_weights(model: PreTrainedModel, states: list[dict[str, torch.Tensor]]) -> None:
    """Load a full checkpoint one weight at a time, so that memory holds the model only once."""
    weights = model.state_dict()
    if differing := weights.keys() ^ states[0].keys():
        raise HtsrError(f"The checkpoint is of another model than its base: only one has {min(differing)}.")
    for name, weight in weights.items():
        trained = _join([state[name] for state in states])
        if weight.shape != trained.shape:
            raise ValueError(f"{name} is {tuple(trained.shape)} in one, and {tuple(weight.shape)} in the other")
        require_finite(trained, f"The checkpoint's {name} is", EARLIER_STEP)
        store_rounded(weight, trained)


def _load_shards(shards: Path) -> list[dict[str, torch.Tensor]]:
    first = next(shards.glob("model_world_size_*_rank_0.pt"), None)
    if first is None:
        raise HtsrError(f"{shards} holds no weights. Choose another --step.")
    ranks = int(first.name.split("_")[3])
    return [_load_shard(shards / f"model_world_size_{ranks}_rank_{rank}.pt") for rank in range(ranks)]


def _load_shard(path: Path) -> dict[str, torch.Tensor]:
    # It warns that the shards' process group is gone, which is as it should be.
    logging.getLogger("torch.distributed.device_mesh").setLevel(logging.ERROR)
    # A shard names its device, and torch knows `npu` only from torch_npu. Teaching it that name would make it take an
    # NPU for this process's accelerator.
    any_device_is_the_host = {"torch.device": lambda *_: torch.device("cpu")}
    try:
        with patch.dict(_get_allowed_globals(), any_device_is_the_host):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:  # A damaged pickle can raise anything.
        raise HtsrError(f"{path} is missing or damaged. Choose another --step.\n{str(error)[:300]}") from None


def _join(pieces: list[torch.Tensor]) -> torch.Tensor:
    if not isinstance(pieces[0], DTensor):
        return pieces[0]
    # With hybrid sharding, the first ranks hold one whole copy and the rest repeat it.
    copy = pieces[: pieces[0].device_mesh.shape[-1]]
    return torch.cat([piece._local_tensor for piece in copy], dim=pieces[0].placements[-1].dim)
