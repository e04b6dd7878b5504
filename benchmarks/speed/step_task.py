"""The definition of the standard step, which every trainer under test reads.

Its numbers do not follow the product's defaults, so that timings from different releases stay comparable.
"""

import zlib

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PLOTS, ANSWERS, ANSWER_TOKENS, PROMPT_TOKENS = 2, 8, 32, 107
LORA_RANK, LORA_ALPHA, KL_COEFFICIENT, LEARNING_RATE = 16, 32, 0.01, 1e-5
QUESTION = (
    "The plot shows eight sensors of a pump over time. Say whether the pump has a fault, "
    "at which step it starts and ends, and what causes it."
)


def compute_score(solution_str: str, **_: object) -> float:
    """Give an arbitrary reward that differs within every group, so that no trainer can skip one."""
    return zlib.crc32(solution_str.encode()) / 2**32
