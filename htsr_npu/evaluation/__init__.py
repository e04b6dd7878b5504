"""Ask a model and score its answers: exact metrics, yardsticks, HES and comparisons."""
