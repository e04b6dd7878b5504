"""Run a frozen vision tower once a picture."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import xxhash
from cachetools import LRUCache
from transformers.modeling_outputs import BaseModelOutputWithPooling
from transformers.models.qwen3_vl.modeling_qwen3_vl import BaseModelOutputWithDeepstackFeatures

CACHE_BYTES = 2 << 30

# What the processor gives for one prompt's pictures.
Pictures = Mapping[str, torch.Tensor]
# What the tower gives for them: the embeddings, then any deep-stack features, each with a row a token.
Features = tuple[torch.Tensor, ...]


def pictures_of(inputs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """The part of a processor's output that is about the pictures."""
    return {name: inputs[name] for name in ("pixel_values", "pixel_attention_mask", "image_grid_thw") if name in inputs}


class Tower:
    """Where one family of models calls its tower, and in what form."""

    modules: list[torch.nn.Module]
    owner: Any
    method: str

    def encode(self, call: Any, batch: Sequence[Pictures], device: torch.device) -> list[Features]:
        raise NotImplementedError

    def as_output(self, features: Features) -> Any:
        raise NotImplementedError


class Qwen3Tower(Tower):
    def __init__(self, model: Any) -> None:
        self.modules, self.owner, self.method = [model.model.visual], model.model.visual, "forward"

    def encode(self, call: Any, batch: Sequence[Pictures], device: torch.device) -> list[Features]:
        pixels = torch.cat([pictures["pixel_values"] for pictures in batch]).to(device, self.owner.dtype)
        output = call(pixels, grid_thw=torch.cat([pictures["image_grid_thw"] for pictures in batch]).to(device))
        tokens = [len(pictures["pixel_values"]) // self.owner.spatial_merge_size**2 for pictures in batch]
        return list(
            zip(*(part.split(tokens) for part in (output.pooler_output, *output.deepstack_features)), strict=True)
        )

    def as_output(self, features: Features) -> Any:
        return BaseModelOutputWithDeepstackFeatures(pooler_output=features[0], deepstack_features=list(features[1:]))


class SmolTower(Tower):
    def __init__(self, model: Any) -> None:
        self.modules = [model.model.vision_model, model.model.connector]
        self.owner, self.method = model.model, "get_image_features"

    def encode(self, call: Any, batch: Sequence[Pictures], device: torch.device) -> list[Features]:
        pixels, mask = (
            torch.cat([pictures[name] for pictures in batch], dim=1).to(device)
            for name in ("pixel_values", "pixel_attention_mask")
        )
        tiles = [pictures["pixel_values"].shape[1] for pictures in batch]
        return [(part.flatten(0, 1),) for part in call(pixels, mask, return_dict=True).pooler_output.split(tiles)]

    def as_output(self, features: Features) -> Any:
        return BaseModelOutputWithPooling(pooler_output=features[0])


TOWERS: dict[str, type[Qwen3Tower | SmolTower]] = {"qwen3_vl": Qwen3Tower, "idefics3": SmolTower}


class TowerCache:
    """Remembers a tower's output by the pictures' content, in host memory. Valid while the tower's weights stand."""

    def __init__(self, model: Any) -> None:
        self.tower = TOWERS[model.config.model_type](model)
        self.encoded = 0
        self._features: LRUCache[bytes, Features] = LRUCache(CACHE_BYTES, lambda parts: sum(p.nbytes for p in parts))

    @property
    def frozen(self) -> bool:
        return not any(weight.requires_grad for module in self.tower.modules for weight in module.parameters())

    def clear(self) -> None:
        self._features.clear()

    @staticmethod
    def key(pictures: Pictures) -> bytes:
        digest = xxhash.xxh3_128()
        for tensor in pictures_of(pictures).values():
            digest.update(str(tensor.shape).encode())
            digest.update(tensor.cpu().contiguous().view(torch.uint8).numpy())
        return digest.digest()

    def knows(self, keys: Sequence[bytes]) -> bool:
        return all(key in self._features for key in keys)

    @contextmanager
    def serving(self, batch: Sequence[Pictures], keys: Sequence[bytes], *, must_run: bool = False) -> Iterator[None]:
        """Inside the block, the model's call to its tower gets the features of `batch`, whatever pixels it passes.

        The tower runs inside that call, where FSDP has gathered its weights. It runs at most once, and with
        `must_run` exactly once, which keeps a sharded tower's collectives in step with the other ranks.
        """
        owner, method = self.tower.owner, self.tower.method
        real_call = getattr(owner, method)

        def cached_call(pixels: torch.Tensor, *_: Any, **__: Any) -> Any:
            features = {key: self._features[key] for key in keys if key in self._features}
            wanted = {key: pictures for key, pictures in zip(keys, batch, strict=True) if key not in features}
            if wanted or must_run:
                with torch.no_grad():
                    fresh = self.tower.encode(real_call, list(wanted.values()) or batch[:1], pixels.device)
                for key, parts in zip(wanted, fresh, strict=False):
                    features[key] = self._features[key] = tuple(part.to("cpu", copy=True) for part in parts)
                self.encoded += len(fresh)
            columns = zip(*(features[key] for key in keys), strict=True)
            return self.tower.as_output(tuple(torch.cat(column).to(pixels.device) for column in columns))

        setattr(owner, method, cached_call)
        try:
            yield
        finally:
            delattr(owner, method)
