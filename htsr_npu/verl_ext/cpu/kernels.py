"""Quicker and smaller forms of two layers for a CPU in float32. They differ from torch's only in rounding."""

import math
import platform
from collections.abc import Iterable
from types import MethodType

import torch
from torch.autograd.function import FunctionCtx, once_differentiable
from torch.nn.functional import linear
from transformers.activations import GELUTanh


def _product(states: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: FunctionCtx, states: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        ctx.save_for_backward(weight)
        return _product(states, weight.float(), bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: FunctionCtx, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _product(gradient, ctx.saved_tensors[0].float().T), None, None  # type: ignore[attr-defined]


def _frozen_linear(layer: torch.nn.Linear, states: torch.Tensor) -> torch.Tensor:
    """torch's product first copies the whole weight into another order, which for a few rows takes most of the time."""
    if not states.numel() or states.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return linear(states, layer.weight.to(states.dtype), layer.bias)
    return _FrozenProduct.apply(states, layer.weight, layer.bias)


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


def use_cpu_kernels(model: torch.nn.Module, narrowed: Iterable[torch.nn.Module] = ()) -> None:
    """Give these kernels to the frozen linear layers and the GELUs of a model that is on the CPU, if that is an x86.

    Inside the `narrowed` modules, a float32 matrix that bfloat16 holds exactly, as it does those of most checkpoints,
    is stored so and widened for each product. That suits layers that get many rows at once.
    """
    if platform.machine() != "x86_64" or not torch.backends.mkldnn.is_available():
        return
    for layer in model.modules():
        if type(layer) is GELUTanh:
            layer.forward = MethodType(_gelu, layer)
        elif _is_frozen_linear(layer):
            layer.forward = MethodType(_frozen_linear, layer)
    for weight in (layer.weight for module in narrowed for layer in module.modules() if _is_frozen_linear(layer)):
        if weight.dtype == torch.float32 and (half := weight.bfloat16()).float().equal(weight):
            weight.data = half
