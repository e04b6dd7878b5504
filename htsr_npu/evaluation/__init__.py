"""Ask a model and score its answers: exact metrics, baselines, HES and comparisons."""
