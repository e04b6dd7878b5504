"""Quicker forms of two layers for a CPU in float32. They differ from torch's only in rounding."""

import math
import platform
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
        return _product(states, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: FunctionCtx, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _product(gradient, ctx.saved_tensors[0].T), None, None  # type: ignore[attr-defined]


def _frozen_linear(layer: torch.nn.Linear, states: torch.Tensor) -> torch.Tensor:
    """torch's product first copies the whole weight into another order, which for a few rows takes most of the time."""
    if not states.numel() or {states.dtype, layer.weight.dtype} != {torch.float32} or torch.is_autocast_enabled("cpu"):
        return linear(states, layer.weight, layer.bias)
    needs_gradient = states.requires_grad and torch.is_grad_enabled()
    return (_FrozenProduct.apply if needs_gradient else _product)(states, layer.weight, layer.bias)


def _gelu(layer: GELUTanh, states: torch.Tensor) -> torch.Tensor:
    """torch's tanh takes three times as long as its sigmoid, and (1 + tanh(x)) / 2 is sigmoid(2x)."""
    if states.requires_grad or states.dtype != torch.float32:
        return layer.act(states)
    slope = 2 * math.sqrt(2 / math.pi)
    return states.square().mul_(0.044715 * slope).add_(slope).mul_(states).sigmoid_().mul_(states)


def _is_frozen_here(weight: torch.Tensor) -> bool:
    return weight.is_cpu and not weight.requires_grad


def use_cpu_kernels(model: torch.nn.Module) -> None:
    """Give these kernels to the model's frozen linear layers and its GELUs, if it is on an x86 CPU."""
    if platform.machine() != "x86_64" or not torch.backends.mkldnn.is_available():
        return
    for layer in model.modules():
        if type(layer) is GELUTanh:
            layer.forward = MethodType(_gelu, layer)
        # FSDP gives a layer that it wraps a subclass.
        elif type(layer).forward is torch.nn.Linear.forward and all(map(_is_frozen_here, layer.parameters())):
            layer.forward = MethodType(_frozen_linear, layer)
