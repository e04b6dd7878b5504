"""Compose verl's config with Hydra alone, without importing verl."""

from importlib.util import find_spec
from pathlib import Path

from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from htsr_npu._base.errors import HtsrError, UsageError


def compose_config(name: str, overrides: list[str], verl: Path | None = None) -> DictConfig:
    """The config that the entry point `name` will see, of the installed verl or the one in the folder `verl`."""
    if verl is None:
        spec = find_spec("verl")
        if spec is None or spec.origin is None:
            raise HtsrError("verl is not installed in this environment. Run launch/install.sh.")
        verl = Path(spec.origin).parent
    try:
        with initialize_config_dir(str(verl / "trainer" / "config"), version_base=None):
            config = compose(name, overrides)
        # Not in place, which would unescape a literal `${` that the next read would then take for a reference.
        OmegaConf.to_container(config, resolve=True)
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise UsageError(f"verl does not accept these settings. {error}") from None
    return config
