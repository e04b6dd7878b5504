"""What a model may call between its turns. Training, `evaluate` and `analyze` all go through `Toolbox`."""
