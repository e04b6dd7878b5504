"""The only module that replaces parts of verl: what a CPU and our models need, and verl has no hook for.

It must be imported before `verl.workers`, which binds these names. tests/contract/test_verl_contracts.py pins them.
"""

import os
from datetime import timedelta
from functools import partial
from typing import Any

import torch.distributed.fsdp
import transformers
import verl.utils
import verl.utils.distributed
import verl.utils.fsdp_utils
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_name

from htsr_npu.models.loading import pixel_budget_settings

_verl_processor = verl.utils.hf_processor
_verl_fix_positions = tu.maybe_fix_3d_position_ids


class Idefics3Processor(transformers.Idefics3Processor):
    """SmolVLM's processor, callable as verl calls Qwen's. transformers finds its parts by this class name."""

    def __call__(
        self,
        images: Any = None,
        text: Any = None,
        videos: None = None,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
        **kwargs: Any,
    ) -> Any:
        if max_pixels:
            kwargs |= pixel_budget_settings(self.image_processor, max_pixels)
        # To get a prompt's pixels alone, verl passes its text without the special tokens.
        if images and self.image_token not in "".join(text):
            return self.image_processor([images], **kwargs)
        return super().__call__(images=images, text=text, **kwargs)


def _processor(path: str, **kwargs: Any) -> Any:
    config = transformers.AutoConfig.from_pretrained(path, **kwargs)
    if config.model_type != "idefics3":
        return _verl_processor(path, **kwargs)
    processor = Idefics3Processor.from_pretrained(path, **kwargs)
    processor.config = config
    # verl rounds pictures to this, and would take 14: a 512-pixel plot would be resampled twice.
    processor.image_processor.patch_size = config.vision_config.patch_size
    return processor


def _fix_positions(data: TensorDict) -> None:
    """Where all rows are equally long, Qwen-VL's positions arrive joined along their axes, which verl would garble."""
    positions = data.get("position_ids", None)
    if positions is not None and positions.is_nested and positions.dim() == 3:
        if not torch.equal(positions.offsets(), data["input_ids"].offsets()):
            data["position_ids"] = tu.nested_tensor_from_tensor_list(list(positions.values().chunk(len(data))))
        _verl_fix_positions(data)


def _start_gloo_group(timeout_second: int = 36000) -> tuple[int, int, int]:
    torch.distributed.init_process_group("gloo", timeout=timedelta(seconds=timeout_second))
    return int(os.environ["LOCAL_RANK"]), torch.distributed.get_rank(), torch.distributed.get_world_size()


verl.utils.hf_processor = _processor
tu.maybe_fix_3d_position_ids = _fix_positions

if get_device_name() == "cpu":
    # verl would ask for the backend "cpu:gloo,cpu:gloo", which torch rejects.
    _distributed = verl.utils.distributed
    _distributed.initialize_global_process_group = _start_gloo_group
    _distributed.initialize_global_process_group_ray = partial(
        _distributed.initialize_global_process_group_ray, backend="cpu:gloo"
    )
    # A separate reference model would be offloaded to pinned memory, which needs an accelerator's driver.
    verl.utils.fsdp_utils.CPUOffloadPolicy = lambda **_: torch.distributed.fsdp.OffloadPolicy()
