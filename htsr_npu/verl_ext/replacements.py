"""Replace the parts of verl that a model family or a CPU needs to differ, and that verl has no hook for.

It must be imported before `verl.workers`, which binds these names. tests/contract/test_verl_contracts.py pins them.
"""

import torch
import transformers
import verl.utils
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu

from htsr_npu.models.families import family_of
from htsr_npu.verl_ext.cpu.replacements import replace_on_a_cpu

_verl_processor = verl.utils.hf_processor
_verl_fix_positions = tu.maybe_fix_3d_position_ids


def _processor(path: str, **options: object) -> transformers.ProcessorMixin | None:
    """verl knows a fixed list of processors. A family that is not on it loads its own."""
    config = transformers.AutoConfig.from_pretrained(path, **options)
    processor = family_of(config.model_type).verl_processor(path, config, **options)
    if processor is None:
        return _verl_processor(path, **options)
    processor.config = config
    return processor


def _fix_positions(data: TensorDict) -> None:
    """Where all rows are equally long, Qwen-VL's positions arrive joined along their axes, which verl would garble."""
    positions = data.get("position_ids", None)
    if positions is not None and positions.is_nested and positions.dim() == 3:
        if not torch.equal(positions.offsets(), data["input_ids"].offsets()):
            data["position_ids"] = tu.nested_tensor_from_tensor_list(list(positions.values().chunk(len(data))))
        _verl_fix_positions(data)


verl.utils.hf_processor = _processor
tu.maybe_fix_3d_position_ids = _fix_positions
replace_on_a_cpu()
