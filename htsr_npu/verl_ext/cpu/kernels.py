"""Quicker and smaller forms of a few layers for a CPU. They differ from torch's only in rounding."""

import math
import platform
from collections.abc import Iterable
from functools import cache
from types import MethodType

import torch
from torch.autograd.function import FunctionCtx, once_differentiable
from torch.nn.functional import linear
from transformers import PreTrainedModel
from transformers.activations import GELUTanh

from htsr_npu.models.families import family_of

# oneDNN copies its second factor into blocks. For so many rows, as in decoding, that should not be the weight.
FEW_ROWS = range(8, 65)


def product(states: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """A linear layer's output in the type of `states`, on any device, without a gradient."""
    if not _is_quicker_in_onednn(states):
        return linear(states, weight.to(states.dtype), bias)
    bias = None if bias is None else bias.float()
    if states.shape[:-1].numel() not in FEW_ROWS or not weight.is_contiguous():
        return _onednn_linear(states.float(), weight.float(), bias).to(states.dtype)
    columns = _onednn_linear(weight.float(), states.reshape(-1, states.shape[-1]).float())
    output = columns.T.reshape(*states.shape[:-1], -1).clone(memory_format=torch.contiguous_format)
    return (output if bias is None else output.add_(bias)).to(states.dtype)


def _onednn_linear(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _is_quicker_in_onednn(states: torch.Tensor) -> bool:
    """torch's product first copies the whole weight into another order, which for a few rows takes most of the time.

    On a processor without bfloat16, it is also up to 40 times as slow in that type as widening and rounding once.
    """
    if not (states.is_cpu and states.numel() and _has_onednn()):
        return False
    lacks_the_type = states.dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return lacks_the_type or states.dtype == torch.float32


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: FunctionCtx, states: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        ctx.save_for_backward(weight)
        return product(states, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: FunctionCtx, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return product(gradient, ctx.saved_tensors[0].T), None, None


def _frozen_linear(layer: torch.nn.Linear, states: torch.Tensor) -> torch.Tensor:
    if torch.is_autocast_enabled("cpu"):
        states = states.to(torch.get_autocast_dtype("cpu"))
    if states.requires_grad:
        return _FrozenProduct.apply(states, layer.weight, layer.bias)
    return product(states, layer.weight, layer.bias)


def _gelu(layer: GELUTanh, states: torch.Tensor) -> torch.Tensor:
    """torch's tanh takes three times as long as its sigmoid, and (1 + tanh(x)) / 2 is sigmoid(2x)."""
    if states.requires_grad or states.dtype != torch.float32:
        return layer.act(states)
    slope = 2 * math.sqrt(2 / math.pi)
    return states.square().mul_(0.044715 * slope).add_(slope).mul_(states).sigmoid_().mul_(states)


def _is_frozen_linear(layer: torch.nn.Module) -> bool:
    # FSDP gives a layer that it wraps a subclass.
    is_linear = type(layer).forward is torch.nn.Linear.forward
    return is_linear and not any(weight.requires_grad for weight in layer.parameters())


def _looked_up(layer: torch.nn.Embedding, ids: torch.Tensor) -> torch.Tensor:
    return torch.nn.Embedding.forward(layer, ids).float()


@cache
def _has_onednn() -> bool:
    return platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()


def use_cpu_kernels(model: torch.nn.Module) -> None:
    """Give these kernels to the frozen linear layers and the GELUs of a model that is on the CPU, if that is an x86."""
    for layer in model.modules() if _has_onednn() else ():
        if type(layer) is GELUTanh:
            layer.forward = MethodType(_gelu, layer)
        elif _is_frozen_linear(layer):
            layer.forward = MethodType(_frozen_linear, layer)


def store_narrow(model: PreTrainedModel, adapted: Iterable[torch.nn.Module] = ()) -> None:
    """Halve the memory of frozen float32 matrices that bfloat16 holds exactly, as it does those of most checkpoints.

    They are widened as they are used, so no result changes. That costs little in a tower, in the `adapted` layers,
    which get many rows at once, and in the embedding. Call `use_cpu_kernels` first, and load no weights afterwards.
    """
    if not _has_onednn():
        return
    tower, embedding = family_of(model.config.model_type).tower, model.get_input_embeddings()
    modules = [*adapted, *(tower(model).modules if tower else ())]
    for layer in (layer for module in modules for layer in module.modules() if _is_frozen_linear(layer)):
        _narrow(layer.weight)
    # transformers takes a model's type from its first weight, which in a model without a tower is the embedding.
    is_plain = type(embedding) is torch.nn.Embedding and embedding.weight is not model.get_output_embeddings().weight
    if tower and is_plain and not embedding.weight.requires_grad and _narrow(embedding.weight):
        embedding.forward = MethodType(_looked_up, embedding)


def _narrow(weight: torch.Tensor) -> bool:
    if is_exact := weight.dtype == torch.float32 and (half := weight.bfloat16()).float().equal(weight):
        weight.data = half
    return is_exact
