"""Follow a training process through its events, metrics and log, and end it when it cannot go on."""
