"""Decode a token a row without copying the keys and values. In transformers, those copies take most of a CPU's time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch.nn.functional import pad
from transformers import AttentionInterface, AttentionMaskInterface, Cache, DynamicLayer, PreTrainedModel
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


class SharedPrompts:
    """The keys and values of a batch's prompts, held and read once for all the rows that continue each.

    Decoding on a CPU is bound by the speed of its memory. `cache` holds only the rows' own tokens.
    """

    def __init__(self, caches: Sequence[Cache]) -> None:
        lengths = torch.tensor([cache.get_seq_length() for cache in caches])
        width = int(lengths.max())
        self._layers = [
            [
                torch.cat([pad(getattr(part, side), (0, 0, 0, width - part.get_seq_length())) for part in parts])
                for side in ("keys", "values")
            ]
            for parts in zip(*(cache.layers for cache in caches), strict=True)
        ]
        self._device = self._layers[0][0].device
        self._padding = (torch.arange(width) >= lengths[:, None])[:, None, None].to(self._device)
        self.cache = Cache(layers=[PreallocatedCacheLayer(k[:, :, :0], v[:, :, :0]) for k, v in self._layers])
        self._assign(list(range(len(caches))))

    def reorder(self, parents: Sequence[int]) -> None:
        """Make each new row a copy of the row that `parents` names for it."""
        self.cache.reorder_cache(torch.tensor(parents, device=self._device))
        self._assign([self._prompt_of[parent] for parent in parents])

    def _assign(self, prompt_of: list[int]) -> None:
        """Lay the rows out in a table with a line for each prompt. A line's spare places repeat the first row."""
        self._prompt_of = prompt_of
        lines = [[row for row, each in enumerate(prompt_of) if each == prompt] for prompt in range(len(self._padding))]
        width = max(map(len, lines))
        self._table = torch.tensor([line + [0] * (width - len(line)) for line in lines], device=self._device)
        columns = [lines[prompt].index(row) for row, prompt in enumerate(prompt_of)]
        self._places = torch.tensor(prompt_of, device=self._device), torch.tensor(columns, device=self._device)
        # As for most of a batch's tokens. The rows then need no copying.
        self._is_in_order = self._table.flatten().tolist() == list(range(len(prompt_of)))

    def _by_prompt(self, rows: torch.Tensor) -> torch.Tensor:
        table = rows.unflatten(0, self._table.shape) if self._is_in_order else rows[self._table]
        return table.transpose(1, 2).flatten(2, 3)

    def _by_row(self, prompts: torch.Tensor) -> torch.Tensor:
        table = prompts.unflatten(2, (self._table.shape[1], -1)).transpose(1, 2)
        return table.flatten(0, 1) if self._is_in_order else table[self._places]

    def attend(self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        """Attention over a row's prompt and its own `key` and `value`. `query` is scaled, and folded by key head."""
        # Scores that were rounded to bfloat16 would differ from the trainer's.
        query, (keys, values) = query.float(), self._layers[layer]
        on_prompts = (self._by_prompt(query) @ keys.float().mT).masked_fill_(self._padding, -torch.inf)
        weights = torch.cat([self._by_row(on_prompts), query @ key.float().mT], -1).softmax(-1)
        on_prompts, on_own = weights.split([keys.shape[2], key.shape[2]], -1)
        output = self._by_row(self._by_prompt(on_prompts) @ values.float()) + on_own @ value.float()
        return output.to(value.dtype)

    @contextmanager
    def attended_by(self, model: PreTrainedModel) -> Iterator[None]:
        """Inside the block, the model decodes rows that continue these prompts. Give it `cache`, and no mask."""
        token = _prompts.set(self)
        try:
            with attention_named(model, NAME):
                yield
        finally:
            _prompts.reset(token)


_prompts: ContextVar[SharedPrompts] = ContextVar("prompts")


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
    """The attention of one new token a row, inside `SharedPrompts.attended_by`. It needs no mask."""
    # Heads that share keys go one after another as queries.
    rows, heads, _, size = query.shape
    folded = query.reshape(rows, key.shape[1], -1, size)
    output = _prompts.get().attend(module.layer_idx, folded * (scaling or size**-0.5), key, value)
    return output.reshape(rows, 1, heads, -1), None


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, sdpa_mask)
