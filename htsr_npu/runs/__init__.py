"""What a run leaves behind: its record, metrics and checkpoints."""
