"""Measurements behind the figures in docs/performance.md. Run each with `python -m`, from the repository's root."""
