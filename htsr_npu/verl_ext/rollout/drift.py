"""How far a sampler is from the trainer's policy, by the tokens that it sampled."""

import math

import torch

# One token may count this much at most, so that a rare one, such as a router's near tie, cannot raise an alarm.
MOST_A_TOKEN = 2.0


def truncation_allowance(top_p: float, top_k: int, vocabulary: int) -> float:
    """The most that top-p and top-k can add to a kept token's log-probability."""
    return -math.log(top_p) + (math.log(vocabulary / top_k) if 0 < top_k < vocabulary else 0.0)


def sampler_kl(trainer: torch.Tensor, sampler: torch.Tensor, temperature: float, allowance: float = 0.0) -> float:
    """Estimate the KL divergence between the sampler and the policy, less what sampling itself explains.

    It is the k3 estimate, from both sides' log-probabilities of the sampled tokens.
    """
    gap = trainer.double() - sampler.double()
    gap -= gap.clamp(-allowance, 0)
    # A low temperature magnifies the logits' rounding errors.
    gap *= min(temperature, 1.0)
    return float((gap.expm1() - gap).nan_to_num(MOST_A_TOKEN).clamp(max=MOST_A_TOKEN).mean())
