"""Whether the task can be learned, and whether GRPO helps a model to learn it."""
