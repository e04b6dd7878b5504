"""Let vLLM's workers report their weights' checksums. This runs in them, and so must not import verl's engines."""

from verl.workers.rollout.vllm_rollout.utils import vLLMColocateWorkerExtension
from vllm.lora.layers.base_linear import BaseLinearLayerWithLoRA

from htsr_npu.verl_ext.rollout import checksums


class ChecksumExtension(vLLMColocateWorkerExtension):
    """verl's extension of a vLLM worker, with one more call."""

    def held_checksums(self) -> checksums.Checksums:
        """The checksums of what this worker's kernels read: the adapter if it serves one, or else the weights."""
        model = self.get_model()
        if not self.vllm_config.lora_config:
            return checksums.of_weights(model.named_parameters())
        held = checksums.Tally()
        for name, layer in model.named_modules():
            if isinstance(layer, BaseLinearLayerWithLoRA):
                for factor, slices in (("lora_A", layer.lora_a_stacked), ("lora_B", layer.lora_b_stacked)):
                    for slots in slices:
                        held.add_factor(f"{name}.{factor}", slots[0, 0])
        return held.read()
