"""Replace the parts of verl that a model family or a CPU needs to differ, and that verl has no hook for.

It must be imported before `verl.workers`, which binds these names. tests/contract pins them.
"""

import transformers
import verl.utils

from htsr_npu.models.families import family_of
from htsr_npu.verl_ext.cpu.replacements import replace_on_a_cpu

_verl_processor = verl.utils.hf_processor


def _processor(path: str, **options: object) -> transformers.ProcessorMixin | None:
    """verl knows a fixed list of processors. A family that is not on it loads its own."""
    config = transformers.AutoConfig.from_pretrained(path, **options)
    processor = family_of(config.model_type).verl_processor(path, config, **options)
    if processor is None:
        return _verl_processor(path, **options)
    processor.config = config
    return processor


verl.utils.hf_processor = _processor
replace_on_a_cpu()
