"""Run a model over whole labelled recordings as `analyze` would, and count its alarms against the faults."""
