"""Run a frozen vision tower once a picture."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import xxhash
from cachetools import LRUCache
from transformers.modeling_outputs import BaseModelOutputWithPooling
from transformers.models.qwen3_vl.modeling_qwen3_vl import BaseModelOutputWithDeepstackFeatures

from htsr_npu.verl_ext.group_engine.tower_store import TowerStore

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
    # Of the pixels, the one along which pictures follow each other.
    axis = 0

    def join(self, batch: Sequence[Pictures], device: torch.device) -> dict[str, torch.Tensor]:
        """Several prompts' pictures, as the model takes them for one row."""
        names = pictures_of(batch[0])
        return {name: torch.cat([pictures[name] for pictures in batch], self.axis).to(device) for name in names}

    def encode(self, call: Any, batch: Sequence[Pictures], device: torch.device) -> list[Features]:
        raise NotImplementedError

    def as_output(self, features: Features) -> Any:
        raise NotImplementedError


class QwenTower(Tower):
    def __init__(self, model: Any) -> None:
        self.modules, self.owner, self.method = [model.model.visual], model.model.visual, "forward"

    def encode(self, call: Any, batch: Sequence[Pictures], device: torch.device) -> list[Features]:
        joined = self.join(batch, device)
        output = call(joined["pixel_values"].to(self.owner.dtype), grid_thw=joined["image_grid_thw"])
        tokens = [len(pictures["pixel_values"]) // self.owner.spatial_merge_size**2 for pictures in batch]
        parts = (output.pooler_output, *output.get("deepstack_features", ()))
        return list(zip(*(part.split(tokens) for part in parts), strict=True))

    def as_output(self, features: Features) -> Any:
        return BaseModelOutputWithDeepstackFeatures(pooler_output=features[0], deepstack_features=list(features[1:]))


class SmolTower(Tower):
    axis = 1

    def __init__(self, model: Any) -> None:
        self.modules = [model.model.vision_model, model.model.connector]
        self.owner, self.method = model.model, "get_image_features"

    def encode(self, call: Any, batch: Sequence[Pictures], device: torch.device) -> list[Features]:
        tiles = [pictures["pixel_values"].shape[1] for pictures in batch]
        output = call(**self.join(batch, device), return_dict=True)
        return [(part.flatten(0, 1),) for part in output.pooler_output.split(tiles)]

    def as_output(self, features: Features) -> Any:
        return BaseModelOutputWithPooling(pooler_output=features[0])


TOWERS: dict[str, type[QwenTower | SmolTower]] = {"qwen3_vl": QwenTower, "qwen2_5_vl": QwenTower, "idefics3": SmolTower}


class TowerCache:
    """Remembers a tower's output by the pictures' content, in host memory. Valid while the tower's weights stand."""

    def __init__(self, model: Any) -> None:
        self.tower = TOWERS[model.config.model_type](model)
        self.store: TowerStore | None = None
        self.encoded = self.adopted = 0
        self._features: LRUCache[str, Features] = LRUCache(CACHE_BYTES, lambda parts: sum(p.nbytes for p in parts))

    @property
    def frozen(self) -> bool:
        return not any(weight.requires_grad for module in self.tower.modules for weight in module.parameters())

    def clear(self) -> None:
        self._features.clear()
        self.encoded = self.adopted = 0

    @staticmethod
    def key(pictures: Pictures) -> str:
        digest = xxhash.xxh3_128()
        for tensor in pictures_of(pictures).values():
            digest.update(str(tensor.shape).encode())
            digest.update(tensor.cpu().contiguous().view(torch.uint8).numpy())
        return digest.hexdigest()

    def lacking(self, keys: Sequence[str]) -> list[str]:
        held = self.held(keys)
        return [key for key in keys if key not in held]

    def held(self, keys: Sequence[str]) -> dict[str, Features]:
        for key in keys:
            if key not in self._features and self.store and (stored := self.store.read(key)):
                self._features[key] = stored
        return {key: self._features[key] for key in keys if key in self._features}

    def adopt(self, features: Mapping[str, Features]) -> None:
        """Take what another copy of the same tower has computed."""
        self._features.update(features)
        self.adopted += len(features)

    @contextmanager
    def serving(self, batch: Sequence[Pictures], keys: Sequence[str], *, must_run: bool = False) -> Iterator[None]:
        """Inside the block, the model's call to its tower gets the features of `batch`, whatever pixels it passes.

        The tower runs inside that call, where FSDP has gathered its weights. It runs at most once, and with
        `must_run` exactly once, which keeps a sharded tower's collectives in step with the other ranks.
        """
        owner, method = self.tower.owner, self.tower.method
        real_call = getattr(owner, method)

        def cached_call(pixels: torch.Tensor, *_: Any, **__: Any) -> Any:
            features = self.held(keys)
            wanted = {key: pictures for key, pictures in zip(keys, batch, strict=True) if key not in features}
            if wanted or must_run:
                with torch.no_grad():
                    fresh = self.tower.encode(real_call, list(wanted.values()) or batch[:1], pixels.device)
                for key, parts in zip(wanted, fresh, strict=False):
                    features[key] = self._features[key] = tuple(part.to("cpu", copy=True) for part in parts)
                    if self.store:
                        self.store.write(key, features[key])
                self.encoded += len(fresh)
            columns = zip(*(features[key] for key in keys), strict=True)
            return self.tower.as_output(tuple(torch.cat(column).to(pixels.device) for column in columns))

        setattr(owner, method, cached_call)
        try:
            yield
        finally:
            delattr(owner, method)
