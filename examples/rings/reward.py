"""The example's reward, in EasyR1's batch form."""

import re

REWARD_NAME = "rings"
REWARD_TYPE = "batch"


def compute_score(reward_inputs: list[dict[str, str]]) -> list[dict[str, float]]:
    """An answer is in format if it is one word, yes or no, and it earns 1 if that word is right."""
    scores = []
    for each in reward_inputs:
        word = re.fullmatch(r"\s*(yes|no)\W*", each["response"].lower())
        accuracy = float(bool(word and word[1] == each["ground_truth"]))
        scores.append({"overall": accuracy, "format": float(bool(word)), "accuracy": accuracy})
    return scores
