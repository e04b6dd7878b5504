"""Train on a group of answers while computing their shared prompt, and its plot, only once."""
