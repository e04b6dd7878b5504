"""The fused operators that verl and transformers call, with the limits that Huawei documents for them.

Each computes on the host in float32 and rounds once. Like the real ones, they ignore autocast.
"""

from functools import cache
from itertools import pairwise

import _emulated_npu as _C
import torch
from torch.nn import functional

__all__ = [
    "npu_cross_entropy_loss",
    "npu_fusion_attention",
    "npu_grouped_matmul",
    "npu_moe_token_permute",
    "npu_moe_token_unpermute",
    "npu_rms_norm",
    "npu_rotary_mul",
    "npu_swiglu",
]

FLOATS = (torch.float16, torch.bfloat16, torch.float32)
UNLIMITED = 2**31 - 1
COMPRESSED_MASK = (2048, 2048)


def _require(condition: object, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


class _OnHost(torch.autograd.Function):
    """One node in the graph, so that the log and the memory count see the operator and not its parts."""

    @staticmethod
    def forward(ctx, formula, *tensors):
        ctx.formula = formula
        ctx.save_for_backward(*tensors)
        _C.count_operator()
        result = formula(*(_C.on_host(each).float() for each in tensors))
        return _C.as_computed(result.to(tensors[0].dtype), tensors[0].device)

    @staticmethod
    def backward(ctx, gradient):
        tensors = ctx.saved_tensors
        with torch.enable_grad():
            leaves = [_C.on_host(each).float().requires_grad_() for each in tensors]
            slopes = torch.autograd.grad(ctx.formula(*leaves), leaves, _C.on_host(gradient).float())
        _C.count_operator()
        pairs = zip(slopes, tensors, strict=True)
        return None, *(_C.as_computed(slope.to(each.dtype), each.device) for slope, each in pairs)


def _run(name: str, formula, *tensors: torch.Tensor, detail: str = "") -> torch.Tensor:
    devices = {each.device for each in tensors}
    _require(len(devices) == 1 and tensors[0].is_npu, f"{name} takes tensors on one NPU, and got {devices}")
    _require(all(type(each) in (torch.Tensor, torch.nn.Parameter) for each in tensors), f"{name} got a tensor subclass")
    _require(all(each.dtype in FLOATS for each in tensors), f"{name} takes only {FLOATS}")
    _C.note(f"fused\tnpu::{name}\t{' '.join(str(each.dtype)[6:] for each in tensors)} {detail}".rstrip())
    return _OnHost.apply(formula, *tensors)


def npu_rms_norm(self, gamma, epsilon=1e-6):
    _require(2 <= self.dim() <= 8, "npu_rms_norm takes 2 to 8 dimensions")
    _require(gamma.dtype in (self.dtype, torch.float32), f"npu_rms_norm got {self.dtype} and a gamma of {gamma.dtype}")
    return _run("npu_rms_norm", lambda x, g: functional.rms_norm(x, g.shape, g, epsilon), self, gamma), None


def npu_swiglu(self, dim=-1):
    _require(self.shape[dim] % 2 == 0, "npu_swiglu halves its input")
    return _run("npu_swiglu", lambda x: functional.silu(x.chunk(2, dim)[0]) * x.chunk(2, dim)[1], self)


def npu_rotary_mul(self, r1, r2, rotary_mode="half"):
    _require(rotary_mode == "half", "The emulator has only npu_rotary_mul's half mode")
    _require(self.dim() == r1.dim() == r2.dim() and self.dim() in (3, 4), "npu_rotary_mul takes 3 or 4 dimensions")

    def rotate(x, cos, sin):
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin

    return _run("npu_rotary_mul", rotate, self, r1, r2, detail=f"size={self.shape[-1]}")


def npu_cross_entropy_loss(input, target, weight=None, reduction="mean", ignore_index=-100):
    _require(input.dim() == 2 and 0 < len(input) <= 200_000, "npu_cross_entropy_loss takes [N, C], with N to 200000")
    _require(target.dtype == torch.int64 and target.device == input.device, "The target must be int64, on the NPU")
    _require(weight is None, "The emulator's npu_cross_entropy_loss has no weights")
    labels = _C.on_host(target).clone()

    def loss(logits):
        return functional.cross_entropy(logits, labels, reduction=reduction, ignore_index=ignore_index).reshape(-1)

    return _run("npu_cross_entropy_loss", loss, input), None, None, None


def npu_fusion_attention(
    query, key, value, head_num, input_layout, pse=None, padding_mask=None, atten_mask=None, scale=1.0, keep_prob=1.0,
    pre_tockens=UNLIMITED, next_tockens=UNLIMITED, inner_precise=0, prefix=None, actual_seq_qlen=None,
    actual_seq_kvlen=None, sparse_mode=0,
):  # fmt: skip
    """`atten_mask` is True where a key is hidden. Modes 2 and 3 are causal, from the top left and the bottom right."""
    _require(
        pse is None and keep_prob == 1 and sparse_mode <= 3, "The emulator's attention has no bias, dropout or band"
    )
    _require(query.dtype == key.dtype == value.dtype, f"Attention got {query.dtype}, {key.dtype} and {value.dtype}")
    heads = {"BNSD": 1, "BSND": 2, "TND": 1}[input_layout]
    _require(query.shape[heads] == head_num and head_num % key.shape[heads] == 0, "Attention's heads do not match")
    _require(query.shape[-1] <= 512, "Attention's heads are at most 512 wide")
    hidden = None
    if atten_mask is not None:
        _require(atten_mask.device == query.device and atten_mask.dtype in (torch.bool, torch.uint8), "Bad atten_mask")
        hidden = _C.on_host(atten_mask).bool()
    _require(
        sparse_mode < 2 or (hidden is not None and hidden.shape == COMPRESSED_MASK), "Causal modes take a 2048 square"
    )

    def attend(q, k, v):
        rows, columns = q.shape[-2], k.shape[-2]
        sees = None if hidden is None else ~hidden
        if sparse_mode >= 2:
            sees = torch.ones(rows, columns, dtype=torch.bool).tril(0 if sparse_mode == 2 else columns - rows)
        return functional.scaled_dot_product_attention(q, k, v, sees, scale=scale, enable_gqa=True)

    def formula(*states):
        if input_layout == "BNSD":
            return attend(*states)
        if input_layout == "BSND":
            return attend(*(each.transpose(1, 2) for each in states)).transpose(1, 2)
        q, k, v = (each.transpose(0, 1)[None] for each in states)
        spans = zip(pairwise([0, *actual_seq_qlen]), pairwise([0, *actual_seq_kvlen]), strict=True)
        return torch.cat([attend(q[:, :, a:b], k[:, :, c:d], v[:, :, c:d]) for (a, b), (c, d) in spans], 2)[
            0
        ].transpose(0, 1)

    if input_layout == "TND":
        _require(len(actual_seq_qlen) <= 1024 and len(key) <= 1 << 20, "Attention takes 1,024 sequences and 1M tokens")
        _require(
            (actual_seq_qlen[-1], actual_seq_kvlen[-1]) == (len(query), len(key)), "The lengths must cover all tokens"
        )
    detail = f"{input_layout} mode={sparse_mode} size={query.shape[-1]}" + " masked" * (
        hidden is not None and sparse_mode < 2
    )
    return _run("npu_fusion_attention", formula, query, key, value, detail=detail), None, None, None, 0, 0, 0


def npu_moe_token_permute(tokens, indices):
    order = _C.on_host(indices).flatten().argsort(stable=True)
    chosen = order // (indices.numel() // len(tokens))
    return _run("npu_moe_token_permute", lambda x: x[chosen], tokens), order.argsort().int().to(tokens.device)


def npu_moe_token_unpermute(permuted_tokens, sorted_indices, probs):
    places = _C.on_host(sorted_indices).long()

    def mix(x, weights):
        return (x[places].unflatten(0, weights.shape) * weights[..., None]).sum(1)

    return _run("npu_moe_token_unpermute", mix, permuted_tokens, probs)


def npu_grouped_matmul(x, weight, *, bias=None, group_list, split_item, group_type, group_list_type):
    _require(group_list.dtype == torch.int64 and group_list_type == 1, "group_list must be int64 counts")
    _require(x[0].dtype == weight[0].dtype, f"npu_grouped_matmul got {x[0].dtype} and {weight[0].dtype}")
    counts = group_list.tolist()

    def multiply(left, right):
        if group_type == 0:
            return torch.cat([rows @ matrix for rows, matrix in zip(left.split(counts), right, strict=True)])
        return torch.stack([a @ b for a, b in zip(left.split(counts, 1), right.split(counts), strict=True)])

    return [_run("npu_grouped_matmul", multiply, x[0], weight[0])]


@cache
def _causal_mask(device):
    return _C.as_computed(torch.ones(COMPRESSED_MASK, dtype=torch.bool).triu(1), device)


def _attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, enable_gqa=False):
    """torch_npu takes the fused kernel only with four dimensions and a boolean mask or none."""
    _require(
        attn_mask is None or attn_mask.dtype in (torch.bool, query.dtype), "The mask must be bool, or like the query"
    )
    if query.dim() != 4 or (attn_mask is not None and attn_mask.dtype != torch.bool):
        _C.note("fused\taten::scaled_dot_product_attention\tunfused")
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(~attn_mask, -torch.inf)
        math = torch.ops.aten._scaled_dot_product_attention_math
        return math(query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)[0]
    _require(attn_mask is None or not is_causal, "The attn_mask should be none when is_causal is true")
    hidden = None if attn_mask is None else ~attn_mask
    if is_causal:
        hidden = _causal_mask(query.device)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    options = {"atten_mask": hidden, "scale": scale, "keep_prob": 1 - dropout_p, "sparse_mode": 2 * is_causal}
    return npu_fusion_attention(query, key, value, query.shape[1], "BNSD", **options)[0]


def _histc(self, bins=100, min=0, max=0):
    """The NPU counts integers too, and the CPU does not."""
    _C.note(f"op\taten::histc\t{str(self.dtype)[6:]}")
    return _C.on_host(self).double().histc(bins, min, max).to(self.dtype).to(self.device)


_library = torch.library.Library("aten", "IMPL")
for _key in ("AutogradPrivateUse1", "PrivateUse1"):
    _library.impl("scaled_dot_product_attention", _attention, _key)
_library.impl("histc", _histc, "AutogradPrivateUse1")
