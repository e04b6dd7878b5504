"""A run's settings: Hydra overrides, our own section of verl's config, and the frozen result of resolving them."""

from omegaconf import OmegaConf

# `${htsr.part:WHOLE,N}` is an Nth of WHOLE and at least 1, so that a recipe can follow a size that the user sets.
OmegaConf.register_new_resolver("htsr.part", lambda whole, parts: max(1, whole // parts), replace=True)
