"""Turn the config, data, format prompt and reward of a task for EasyR1 into a dataset and a recipe."""
