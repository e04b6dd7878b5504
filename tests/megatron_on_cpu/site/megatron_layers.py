"""Stand-ins for Transformer Engine's layers. mbridge maps only their names, in which a norm is part of a linear."""

from itertools import pairwise

import torch
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.tensor_parallel import ColumnParallelLinear
from megatron.core.transformer import transformer_block
from megatron.core.transformer.identity_op import IdentityOp
from torch.nn import functional


def _norm_weight(config, size):
    weight = torch.nn.Parameter(torch.ones(size, dtype=config.params_dtype))
    # With this mark, Megatron sums the gradient over the tensor-parallel ranks.
    weight.sequence_parallel = config.sequence_parallel
    return weight


class Norm(torch.nn.Module):
    """Megatron's own refuses sequence parallelism, which mbridge always turns on with tensor parallelism."""

    def __init__(self, config, hidden_size, eps=1e-6, **_):
        super().__init__()
        self.weight, self.eps = _norm_weight(config, hidden_size), eps

    def forward(self, hidden):
        return functional.rms_norm(hidden, self.weight.shape, self.weight, self.eps)


class NormLinear(ColumnParallelLinear):
    def __init__(self, input_size, output_size, *, config, **options):
        super().__init__(input_size, output_size, config=config, **options)
        self.layer_norm_weight = _norm_weight(config, input_size)

    def forward(self, hidden):
        weight = self.layer_norm_weight
        return super().forward(functional.rms_norm(hidden, weight.shape, weight, self.config.layernorm_epsilon))


class PackedAttention(torch.nn.Module):
    """Megatron's own refuses packed sequences."""

    def __init__(self, config, **_):
        super().__init__()
        assert config.context_parallel_size == 1, "there is no stand-in for context parallelism"

    def forward(self, query, key, value, attention_mask, packed_seq_params, **_):
        def attend(start, end):
            parts = (each[start:end].transpose(0, 1)[None] for each in (query, key, value))
            return functional.scaled_dot_product_attention(*parts, is_causal=True, enable_gqa=True)[0].transpose(0, 1)

        return torch.cat([attend(*span) for span in pairwise(packed_seq_params.cu_seqlens_q.tolist())])


def decoder_block(config, vp_stage=None, **_):
    assert not config.num_moe_experts, "there is no stand-in for experts"
    layer = get_gpt_layer_local_spec(normalization="RMSNorm")
    parts, attention = layer.submodules, layer.submodules.self_attention.submodules
    parts.input_layernorm = parts.pre_mlp_layernorm = IdentityOp
    parts.sharded_state_dict_keys_map = {}
    attention.linear_qkv = parts.mlp.submodules.linear_fc1 = NormLinear
    attention.core_attention = PackedAttention
    if config.qk_layernorm:
        attention.q_layernorm = attention.k_layernorm = Norm
    layers = [layer] * transformer_block.get_num_layers_to_build(config, vp_stage)
    return transformer_block.TransformerBlockSubmodules(layer_specs=layers, layer_norm=Norm)
