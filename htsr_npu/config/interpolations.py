"""Our addition to what Hydra can fill in. The launcher and verl's processes both need it."""

from omegaconf import OmegaConf


def register_interpolations() -> None:
    """`${htsr.part:WHOLE,N}` is an Nth of WHOLE and at least 1, so that a recipe can follow a size of the user's."""
    OmegaConf.register_new_resolver("htsr.part", lambda whole, parts: max(1, whole // parts), replace=True)
