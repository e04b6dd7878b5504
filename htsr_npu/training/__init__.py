"""Train a model: resolve a launch's settings, check them, and run verl under a supervisor."""
