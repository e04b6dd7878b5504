"""Apply a model's head to chosen positions only, in chunks, so that all the logits never exist at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch.utils.checkpoint import checkpoint

# 300 MB of float32 logits for Qwen's vocabulary.
CHUNK_TOKENS = 512


@contextmanager
def scoring(
    head: torch.nn.Module,
    positions: torch.Tensor,
    labels: torch.Tensor,
    temperatures: torch.Tensor,
    *,
    entropy: bool = False,
    entropy_gradient: bool = False,
) -> Iterator[None]:
    """Make the model score the labels at `positions` inside the block, in place of giving logits.

    Its "logits" are then a row of the labels' log-probabilities, and perhaps one of entropies. The work happens inside
    the model's call to its head, where FSDP has gathered the head's weights.
    """
    project: Callable[[torch.Tensor], torch.Tensor] = head.forward

    def score(hidden: torch.Tensor, labels: torch.Tensor, temperatures: torch.Tensor) -> torch.Tensor:
        log_probs = (project(hidden).float() / temperatures[:, None]).log_softmax(-1)
        rows = [log_probs.gather(1, labels[:, None])[:, 0]]
        if entropy:
            log_probs = log_probs if entropy_gradient else log_probs.detach()
            rows.append(-(log_probs.exp() * log_probs).sum(-1))
        return torch.stack(rows)

    def score_keeping_no_logits(hidden: torch.Tensor, *targets: torch.Tensor) -> torch.Tensor:
        if not torch.is_grad_enabled():
            return score(hidden, *targets)
        if entropy_gradient or any(weight.requires_grad for weight in head.parameters()):
            return checkpoint(score, hidden, *targets, use_reentrant=False)
        # A log-probability depends on its own hidden state alone. Its slope is as small as that state, so taking
        # the slope now saves computing the logits again.
        leaf = hidden.detach().requires_grad_()
        scores = score(leaf, *targets)
        (slope,) = torch.autograd.grad(scores[0].sum(), leaf)
        zero_with_slope = ((hidden - hidden.detach()) * slope).sum(-1)
        return torch.stack([scores[0].detach() + zero_with_slope, *scores[1:].detach()])

    def forward(hidden: torch.Tensor) -> torch.Tensor:
        chosen = hidden.squeeze(0).index_select(0, positions)
        chunks = zip(*(each.split(CHUNK_TOKENS) for each in (chosen, labels, temperatures)), strict=True)
        return torch.cat([score_keeping_no_logits(*chunk) for chunk in chunks], dim=1)

    head.forward = forward
    try:
        yield
    finally:
        del head.forward
