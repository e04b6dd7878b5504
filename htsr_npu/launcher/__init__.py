"""Start a training process: its settings, the checks before it, its folder and its supervision."""
