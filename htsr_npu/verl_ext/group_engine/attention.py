"""Attention over a row of packed groups: a prompt once, then its answers, each seeing the prompt and itself.

It is one of transformers' attention functions, with two paths. The portable one, which is the reference, uses only
indexing and scaled_dot_product_attention with a boolean mask. The fused one is one call of the device's own kernel.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import accumulate

import torch
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedModel

from htsr_npu.stack.devices import DeviceKind
from htsr_npu.verl_ext.group_engine.transfer import to_device

NAME = "htsr_group"


class GroupLayout:
    """The layout of one prompt and its answers. A model's forward takes a list of these as `groups`."""

    def __init__(self, prompt: int, answers: Sequence[int], device: torch.device) -> None:
        self.prompt, self.count, self.width = prompt, len(answers), max(answers)
        self.sizes = [prompt, sum(answers)]
        self._real = self._padded = None
        if min(answers) < self.width:
            real = torch.arange(self.width) < torch.tensor(answers)[:, None]
            self._real = to_device(real.flatten().nonzero()[:, 0], device)
            # Padding repeats an answer's last token. It comes after the answer, so the answer does not see it.
            self._padded = to_device(real.flatten().cumsum(0) - 1, device)
        self._mask: torch.Tensor | None = None

    def attend(
        self, query: Sequence[torch.Tensor], key: Sequence[torch.Tensor], value: Sequence[torch.Tensor], scale: float
    ) -> list[torch.Tensor]:
        """Compute the group's attention.

        Each argument, and the result, is the prompt's part and the answers' part, as (tokens, heads, size).
        """
        keys, values = (
            torch.cat([prompt.expand(self.count, -1, -1, -1), self._rows(answers)], dim=1)
            for prompt, answers in (key, value)
        )
        queries = self._rows(query[1])
        if self.prompt < self.width:
            # A causal kernel skips half of the square, which here is more than the prompt's queries add.
            answers = _causal(pad(queries, (0, 0, 0, 0, self.prompt, 0)), keys, values, scale)[:, self.prompt :]
        else:
            answers = self._masked(queries, keys, values, scale)
        answers = answers.flatten(0, 1)
        if self._real is not None:
            answers = answers.index_select(0, self._real)
        if not self.prompt:
            return [answers]
        return [_causal(query[0][None], key[0][None], value[0][None], scale)[0], answers]

    def _rows(self, answers: torch.Tensor) -> torch.Tensor:
        padded = answers if self._padded is None else answers.index_select(0, self._padded)
        return padded.unflatten(0, (self.count, self.width))

    def _masked(self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float) -> torch.Tensor:
        # Heads that share keys go one after another as queries: fused kernels take a mask or shared keys, not both.
        sharing = queries.shape[2] // keys.shape[2]
        if self._mask is None or len(self._mask) != sharing * self.width:
            sees = torch.ones(self.width, self.prompt + self.width, dtype=torch.bool).tril(self.prompt)
            self._mask = to_device(sees.repeat(sharing, 1), keys.device)
        folded = queries.transpose(1, 2).reshape(self.count, keys.shape[2], sharing * self.width, -1)
        output = scaled_dot_product_attention(
            folded, keys.transpose(1, 2), values.transpose(1, 2), attn_mask=self._mask[None, None], scale=scale
        )
        return output.reshape(self.count, queries.shape[2], self.width, -1).transpose(1, 2)


class FusedLayout:
    """The layout of a whole row for a device's fused kernel. A model's forward takes it as `groups` too.

    To the kernel, each prompt and each answer is a sequence, and an answer's keys begin with those of its prompt. It
    pads nothing and reads no mask.
    """

    def __init__(self, groups: Sequence[tuple[int, Sequence[int]]], kind: DeviceKind, device: torch.device) -> None:
        """Each of `groups` is the length of a prompt and those of its answers."""
        self._lengths: list[int] = []
        # For each sequence, the parts of the row that make up its keys.
        seen: list[list[int]] = []
        for prompt, answers in groups:
            shared = [len(self._lengths)] if prompt else []
            self._lengths += [prompt] * len(shared)
            seen += [shared] * len(shared)
            for answer in answers:
                seen.append([*shared, len(self._lengths)])
                self._lengths.append(answer)
        self._key_parts = [part for parts in seen for part in parts]
        key_lengths = (sum(self._lengths[part] for part in parts) for parts in seen)
        self._kernel = kind.fused_attention(list(accumulate(self._lengths)), list(accumulate(key_lengths)), device)

    def attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> torch.Tensor:
        """Compute the row's attention. The arguments and the result are (tokens, heads, size)."""
        # An index would sum its gradients in no fixed order.
        keys, values = (
            torch.cat([parts[part] for part in self._key_parts])
            for parts in (key.to(value.dtype).split(self._lengths), value.split(self._lengths))
        )
        # Autocast does not cover these kernels, and a rotary embedding may have widened the queries and keys.
        return self._kernel(query.to(value.dtype).contiguous(), keys, values, scale)


def _causal(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> torch.Tensor:
    query, key, value = (each.transpose(1, 2) for each in (query, key, value))
    return scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale, enable_gqa=True).transpose(1, 2)


def _attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    groups: Sequence[GroupLayout] | FusedLayout,
    scaling: float,
    **_: object,
) -> tuple[torch.Tensor, None]:
    query, key, value = (states.squeeze(0).transpose(0, 1) for states in (query, key, value))
    if isinstance(groups, FusedLayout):
        return groups.attend(query, key, value, scaling)[None], None
    # One split, and not a slice for each part, whose gradient would be as long as the whole row.
    sizes = [size for group in groups for size in group.sizes]
    queries, keys, values = (states.split(sizes) for states in (query, key, value))
    parts = [
        part
        for at, group in zip(range(0, len(sizes), 2), groups, strict=True)
        for part in group.attend(queries[at : at + 2], keys[at : at + 2], values[at : at + 2], scaling)
    ]
    return torch.cat(parts)[None], None


AttentionInterface.register(NAME, _attention)


def group_attention(model: PreTrainedModel) -> AbstractContextManager[None]:
    """Let the model's decoder attend over packed groups inside the block.

    The block has to hold the backward pass too, in which gradient checkpointing runs the layers again.
    """
    return attention_named(model, NAME)


@contextmanager
def attention_named(model: PreTrainedModel, name: str) -> Iterator[None]:
    """Let the model's decoder use this registered attention function inside the block."""
    config = model.get_decoder().config
    before, config._attn_implementation = config._attn_implementation, name
    try:
        yield
    finally:
        config._attn_implementation = before


def is_recurrent(model: PreTrainedModel) -> bool:
    """Whether a layer carries state along the sequence in another way than by attention."""
    kinds = set(getattr(model.config.get_text_config(), "layer_types", None) or [])
    return model._is_stateful or bool(kinds - {"full_attention", "sliding_attention"})


def obstacle(model: PreTrainedModel) -> str | None:
    """Why this model's prompts cannot be shared, if that can be told without running it."""
    config = model.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or [])
    if is_recurrent(model):
        return "the model has recurrent or chunked layers"
    if "sliding_attention" in kinds or (not kinds and getattr(config, "sliding_window", None)):
        return "the model has sliding-window attention"
    if getattr(config, "attention_dropout", 0):
        return "the model has attention dropout"
    if not model.get_decoder()._supports_attention_backend:
        return "the model does not use transformers' attention interface"
    return None
