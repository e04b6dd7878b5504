"""Decode a token a row without copying the keys and values. In transformers, those copies take most of a CPU's time."""

from contextlib import AbstractContextManager

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, DynamicLayer, PreTrainedModel
from transformers.masking_utils import sdpa_mask

from htsr_npu.verl_ext.group_engine.attention import attention_named

NAME = "htsr_decoding"
SPARE_TOKENS = 64


class PreallocatedCacheLayer(DynamicLayer):
    """A layer of the cache that grows in place."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        super().__init__()
        self.lazy_initialization(keys, values)
        self._hold(keys, values)

    def _hold(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        rows, heads, length, _ = keys.shape
        self._rooms = [each.new_empty(rows, heads, length + SPARE_TOKENS, each.shape[3]) for each in (keys, values)]
        self._write(0, keys, values)

    def _write(self, start: int, keys: torch.Tensor, values: torch.Tensor) -> None:
        end = start + keys.shape[2]
        self._rooms[0][:, :, start:end], self._rooms[1][:, :, start:end] = keys, values
        self.keys, self.values = (room[:, :, :end] for room in self._rooms)

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: object, **__: object
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if self.get_seq_length() == self._rooms[0].shape[2]:
            self._hold(self.keys, self.values)
        self._write(self.get_seq_length(), key_states, value_states)
        return self.keys, self.values

    def reorder_cache(self, indices: torch.Tensor) -> None:
        length = self.get_seq_length()
        self._rooms = [room.index_select(0, indices) for room in self._rooms]
        self.keys, self.values = (room[:, :, :length] for room in self._rooms)


def _attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    scaling: float | None = None,
    **_: object,
) -> tuple[torch.Tensor, None]:
    # Heads that share keys go one after another as queries.
    rows, heads, _, size = query.shape
    folded = query.reshape(rows, key.shape[1], -1, size)
    output = scaled_dot_product_attention(folded, key, value, attn_mask=attention_mask, scale=scaling)
    return output.reshape(rows, 1, heads, -1), None


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, sdpa_mask)


def one_token_attention(model: PreTrainedModel) -> AbstractContextManager[None]:
    """Let the model's decoder use the attention for one new token a row inside the block."""
    return attention_named(model, NAME)
