"""The run folder: its record, metrics, events and checkpoints, and the baselines and reports made from them."""
