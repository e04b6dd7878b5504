"""A run's settings: Hydra overrides, our own section of verl's config, and the frozen result of resolving them."""
