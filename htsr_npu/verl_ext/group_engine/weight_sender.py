"""What the engine sends to the sampler: merged weights that keep a small update, and checksums of all that it sent."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from peft.tuners.lora.layer import LoraLayer, ParamWrapper
from torch.distributed.tensor import DTensor
from verl.utils.device import get_device_id
from verl.utils.fsdp_utils import normalize_peft_param_name
from verl.utils.model import convert_weight_keys
from verl.workers.config import HFModelConfig
from verl.workers.engine.fsdp.utils import unfuse_moe_params

from htsr_npu.models.adapter import StochasticRounder
from htsr_npu.verl_ext.group_engine.lora import ADAPTER, has_variants, plain_layers
from htsr_npu.verl_ext.group_engine.transfer import to_host
from htsr_npu.verl_ext.rollout import checksums

Weights = Iterable[tuple[str, torch.Tensor]]
# The weights and, if they are an adapter, peft's settings for it.
Payload = tuple[Weights, dict[str, object] | None]


@dataclass(frozen=True)
class SamplerFormat:
    """How the sampler takes its weights. The engine's own config does not say."""

    dtype: torch.dtype = torch.bfloat16


class WeightSender:
    """The trainer's side of the weight sync: it gives the sampler the policy's weights, and notes their checksums.

    Where the sampler takes no adapter, LoRA is merged in with rounding that keeps a small update.
    """

    def __init__(self, module: torch.nn.Module, config: HFModelConfig, is_offloaded: bool, is_quantised: bool) -> None:
        self._module, self._config, self._is_offloaded = module, config, is_offloaded
        self._layers = [layer for layer in module.modules() if isinstance(layer, LoraLayer)]
        # An adapter may also hold biases or copies of modules.
        trains_only_factors = sum(weight.requires_grad for weight in module.parameters()) == 2 * len(self._layers)
        self._is_plain = trains_only_factors and self._layers == plain_layers(module) and not is_quantised
        self._rounder: StochasticRounder | None = None
        self.sampler = SamplerFormat()
        self.takes_checksums = True
        # Of the latest sync that was sent whole, until the trainer has asked.
        self.sent: checksums.Checksums | None = None

    def payload(self, base_sync_done: bool, as_verl_sends: Callable[[], Payload]) -> Payload:
        """What to send. `as_verl_sends` serves the cases that need nothing of ours."""
        layers = self._layers
        if layers and self._config.lora.get("merge") and not has_variants(self._module):
            weights, adapter = unfuse_moe_params(self._merged(), self._config.hf_config.model_type), None
        elif base_sync_done and layers and self._is_plain:
            weights, adapter = _factors(self._module), self._module.peft_config[ADAPTER].to_dict()
        else:
            weights, adapter = as_verl_sends()
        if self.takes_checksums and (adapter is None or base_sync_done):
            weights = self._counted(weights, layers[0].scaling[ADAPTER] if adapter else None)
        return weights, adapter

    @torch.no_grad()
    def _merged(self) -> Iterator[tuple[str, torch.Tensor]]:
        """One weight at a time, from wherever its shards are. verl's own merge rounds most of an update away."""
        weights = convert_weight_keys(normalize_peft_param_name(self._module.state_dict(keep_vars=True)), self._module)
        adapted = {id(_target(layer)): layer for layer in self._layers}
        if adapted.keys() - set(map(id, weights.values())):
            raise RuntimeError("An adapted weight is not in the model's state, so its update would not be sent.")
        rounded = self._rounder or StochasticRounder(self.sampler.dtype)
        # Its draws are as large as one layer's weights in float32. They stay on the device if the weights do.
        self._rounder = None if self._is_offloaded else rounded
        for name, weight in weights.items():
            is_buffer = not isinstance(weight, torch.nn.Parameter)
            whole = _gathered(weight, weight.dtype if is_buffer else self.sampler.dtype)
            if layer := adapted.get(id(weight)):
                whole = rounded(_update(layer).add_(whole))
            yield name, whole

    def _counted(self, weights: Weights, adapter_scaling: float | None) -> Iterator[tuple[str, torch.Tensor]]:
        sent = checksums.Tally()
        for name, weight in weights:
            if adapter_scaling is not None:
                sent.add_factor(name, checksums.as_served(name, weight, adapter_scaling, self.sampler.dtype))
            elif weight.is_floating_point():
                sent.add(name, weight.to(self.sampler.dtype))
            yield name, weight
        self.sent = sent.read()


def _factors(module: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    """The adapter on the host, under peft's names. verl waits for each factor, and brings an offloaded base back."""
    named = {name.replace(f".{ADAPTER}.", "."): each for name, each in module.named_parameters() if ".lora_" in name}
    named = convert_weight_keys(named, module)
    factors = to_host([_gathered(factor, factor.dtype) for factor in named.values()])
    # Copies, since pickle would send all of them with each.
    return [(name, factor.clone()) for name, factor in zip(named, factors, strict=True)]


class _Update(torch.nn.Module):
    """Lets `functional_call` put whole factors in place of a layer's shards."""

    def __init__(self, layer: LoraLayer) -> None:
        super().__init__()
        self.layer = layer

    def forward(self) -> torch.Tensor:
        return self.layer.get_delta_weight(ADAPTER)


def _update(layer: LoraLayer) -> torch.Tensor:
    """What the layer's adapter adds to its weight, in float32."""
    factors = {
        f"layer.{name}": _gathered(factor, torch.float32)
        for name, factor in layer.named_parameters()
        if name.startswith("lora_")
    }
    return torch.func.functional_call(_Update(layer), factors, ()).to(get_device_id(), torch.float32)


def _target(layer: LoraLayer) -> torch.Tensor:
    return layer.get_param() if isinstance(layer, ParamWrapper) else layer.get_base_layer().weight


def _gathered(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    # Cast on the device, where it waits its turn behind an offload, and before gathering, which then moves half.
    weight = weight.detach().to(get_device_id(), non_blocking=True).to(dtype)
    return weight.full_tensor() if isinstance(weight, DTensor) else weight


@dataclass(frozen=True)
class SyncReport:
    """One rank's news for the trainer: how many weights were found intact, and the checksums of those it sent."""

    intact: int | None
    sent: checksums.Checksums | None
