"""Apply a model's head to chosen positions only, in chunks, so that all the logits never exist at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch.utils.checkpoint import checkpoint

# 300 MB of float32 logits for Qwen's vocabulary.
CHUNK_TOKENS = 512
# 25 MB for SmolVLM's. glibc gets any block of over 32 MB afresh from the system.
HOST_CHUNK_TOKENS = 128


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

    def score_frozen(hidden: torch.Tensor, labels: torch.Tensor, temperatures: torch.Tensor) -> torch.Tensor:
        """The same in two buffers of logits, where only the log-probabilities need a gradient, and the head none."""
        wants_slope = torch.is_grad_enabled() and hidden.requires_grad
        logits = project(leaf := hidden.detach().requires_grad_(wants_slope))
        scaled = logits.detach().float().div_(temperatures[:, None])
        log_probs = scaled.log_softmax(-1)
        rows = [log_probs.gather(1, labels[:, None])[:, 0]]
        probs = torch.exp(log_probs, out=scaled) if entropy or wants_slope else scaled
        if entropy:
            rows.append(-log_probs.mul_(probs).sum(-1))
        if wants_slope:
            # A log-probability depends on its own hidden state alone. Its slope is as small as that state, so taking
            # the slope now saves computing the logits again.
            probs.scatter_(1, labels[:, None], rows[0].expm1()[:, None])
            (slope,) = torch.autograd.grad(logits, leaf, probs.to(logits.dtype))
            rows[0] = rows[0] - ((hidden - hidden.detach()) * slope).sum(-1) / temperatures
        return torch.stack(rows)

    def score_keeping_no_logits(hidden: torch.Tensor, *targets: torch.Tensor) -> torch.Tensor:
        if torch.is_grad_enabled() and (entropy_gradient or any(weight.requires_grad for weight in head.parameters())):
            return checkpoint(score, hidden, *targets, use_reentrant=False)
        return score_frozen(hidden, *targets)

    def forward(hidden: torch.Tensor) -> torch.Tensor:
        chosen = hidden.squeeze(0).index_select(0, positions)
        size = min(CHUNK_TOKENS, HOST_CHUNK_TOKENS) if hidden.is_cpu else CHUNK_TOKENS
        chunks = zip(*(each.split(size) for each in (chosen, labels, temperatures)), strict=True)
        return torch.cat([score_keeping_no_logits(*chunk) for chunk in chunks], dim=1)

    head.forward = forward
    try:
        yield
    finally:
        head.forward = project
