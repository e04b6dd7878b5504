"""Let verl's Megatron engine run on CPU ranks. verl imports this in each of its processes."""

import os
import sys
from functools import wraps

import torch
from torch.utils._device import _device_constructors
from wrapt import when_imported


def _on_the_host(make):
    @wraps(make)
    def made(*args, **options):
        if str(options.get("device")).startswith("cuda"):
            options["device"] = "cpu"
        return make(*args, **options)

    return made


def _type_for_optimisers(self, *args, _type=torch.Tensor.type, **options):
    """Megatron's optimisers tell tensors apart by names such as torch.cuda.FloatTensor."""
    found = _type(self, *args, **options)
    is_asked = sys._getframe(1).f_globals["__name__"].startswith("megatron.core.optimizer")
    return found.replace("torch.", "torch.cuda.") if is_asked and isinstance(found, str) else found


# torch caches this set at first use. With our wrappers in it, `with torch.device("meta")` would stop working, and
# transformers would load a model with garbage in its rotary buffers, in silence.
_device_constructors()
for _name in ("tensor", "zeros", "ones", "empty", "full", "arange"):
    setattr(torch, _name, _on_the_host(getattr(torch, _name)))
torch.Tensor.cuda = torch.nn.Module.cuda = lambda self, *_, **__: self
torch.Tensor.type = _type_for_optimisers
torch.cuda.current_device = lambda: "cpu"
torch.cuda.synchronize = lambda *_: None
torch.cuda.manual_seed = torch.default_generator.manual_seed
torch.cuda.get_rng_state = torch.cuda.random.get_rng_state = lambda *_, **__: torch.get_rng_state()


@when_imported("megatron.core.tensor_parallel.random")
def _use_the_hosts_generator(module):
    module._set_cuda_rng_state = lambda state, *_, **__: torch.set_rng_state(state)


@when_imported("megatron.core.optimizer")
def _use_a_plain_fused_adam(optimizers):
    from fused_adam import FusedAdam

    distributed = optimizers.distrib_optimizer
    optimizers.Adam = distributed.Adam = FusedAdam
    optimizers.USING_PYTORCH_OPTIMIZER = False
    distributed.HAVE_APEX_OR_TE = distributed.USING_TE_OPTIMIZER = True


@when_imported("mbridge.core.llm_bridge")
def _use_plain_layers(bridge):
    from megatron_layers import decoder_block

    bridge.get_gpt_decoder_block_spec = decoder_block


@when_imported("verl.workers.engine.megatron")
def _register_engines(engines):
    """verl registers them only for accelerators."""
    from verl.workers.engine.base import EngineRegistry

    pairs = {"language_model": engines.MegatronEngineWithLMHead, "value_model": engines.MegatronEngineWithValueHead}
    for model_type, engine in pairs.items():

        @EngineRegistry.register(model_type=model_type, backend="megatron", device="cpu")
        class OnCpu(engine):
            def initialize(self):
                # There is nowhere to offload to.
                self._is_offload_param = self._is_offload_optimizer = False
                # verl's config takes only 16-bit types.
                object.__setattr__(self.engine_config, "dtype", os.environ.get("HTSR_DTYPE") or "float32")
                super().initialize()

            # In float32, the optimiser's weights are views of the model's.
            load_checkpoint = torch.no_grad()(engine.load_checkpoint)
