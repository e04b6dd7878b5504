"""Look into a model's files without loading the model, or torch."""

import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any

from htsr_npu._base.errors import HtsrError

INDEX = "model.safetensors.index.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
# Those that transformers reads, where a model has them.
SETTINGS_FILES = (
    *("config.json", "generation_config.json", "tokenizer_config.json", "tokenizer.json", "special_tokens_map.json"),
    *("added_tokens.json", "preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"),
    "chat_template.json",
)
# The format's own limit.
MAX_HEADER_BYTES = 100_000_000
SAMPLED_BLOCKS, SAMPLED_BYTES = 256, 1 << 14

Shapes = dict[str, tuple[int, ...]]


def require_sound(folder: Path) -> None:
    """Refuse a model with a file that was cut short, or is not what its name says."""
    for name in SETTINGS_FILES:
        if (folder / name).exists():
            read_settings(folder / name)
    weight_shapes(folder)


def read_settings(path: Path) -> dict[str, Any]:
    """Read one of a model's JSON files."""
    try:
        # As transformers does, which takes no byte-order mark.
        settings = json.loads(path.read_text(encoding="utf-8"))
    except (ValueError, RecursionError) as error:
        raise _damaged(path, str(error)) from None
    if not isinstance(settings, dict):
        raise _damaged(path, "it holds no JSON object")
    return settings


def weight_files(folder: Path) -> list[str]:
    """The names of the files that hold a model's weights."""
    if not (folder / INDEX).is_file():
        return ["model.safetensors"]
    weight_map = read_settings(folder / INDEX).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise _damaged(folder / INDEX, "it has no weight_map")
    return sorted(set(map(str, weight_map.values())))


def weight_shapes(folder: Path) -> Shapes:
    """The shape of each of a model's weights, by name."""
    return {name: shape for file in weight_files(folder) for name, shape in shapes_in(folder / file).items()}


def size_as(folder: Path, dtype: str) -> int:
    """The bytes that this model's weights take in `dtype`."""
    return sum(map(math.prod, weight_shapes(folder).values())) * (4 if dtype == "float32" else 2)


def shapes_in(path: Path) -> Shapes:
    """The shapes in a safetensors file's header, which is checked against the file's length."""
    size = path.stat().st_size
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        try:
            tensors = json.loads(file.read(length if length <= min(size, MAX_HEADER_BYTES) else 0))
            tensors.pop("__metadata__", None)
            whole = 8 + length + max(each["data_offsets"][1] for each in tensors.values())
            shapes = {name: tuple(each["shape"]) for name, each in tensors.items()}
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _damaged(path, "it has no safetensors header, as in a clone made without Git LFS") from None
    if size != whole:
        raise _damaged(path, f"it has {size} bytes, and should have {whole}")
    return shapes


def _damaged(path: Path, how: str) -> HtsrError:
    return HtsrError(f"{path} is damaged: {how}. Copy or download it again.")


def model_fingerprint(folder: Path) -> str:
    """A digest of blocks spread through the weights: to read a large model whole would take minutes."""
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        size = path.stat().st_size
        digest.update(f"{path.name} {size}".encode())
        with path.open("rb") as file:
            for offset in range(0, size, max(SAMPLED_BYTES, size // SAMPLED_BLOCKS)):
                digest.update(os.pread(file.fileno(), SAMPLED_BYTES, offset))
    return digest.hexdigest()
