"""How far a shared prompt's results may be from those of a pass for each answer."""

import torch

# For the mean difference in log-probability, and for the gradient's relative to its norm.
# Rounding grows with depth: in bfloat16, sound gradients differ by under 1% in a tiny model and by 4% to 7% in
# SmolVLM's 30 layers. The limit is three times that. A backward pass that misses the prompt is off by 70% or more.
FLOAT32_TOLERANCE, HALF_TOLERANCE = (1e-3, 1e-2), (0.1, 0.2)


def tolerance_for(dtype: torch.dtype) -> tuple[float, float]:
    """The two limits for passes that compute in this type."""
    return FLOAT32_TOLERANCE if dtype == torch.float32 else HALF_TOLERANCE
