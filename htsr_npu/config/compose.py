"""Compose verl's config with Hydra alone, without importing verl."""

import copy
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, read_write
from omegaconf.errors import OmegaConfBaseException

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu._base.resources import install_command
from htsr_npu.config.interpolations import register_interpolations

_one_at_a_time = threading.Lock()
register_interpolations()


def compose_config(name: str, overrides: list[str], verl: Path | None = None) -> DictConfig:
    """The config that the entry point `name` will see, of the installed verl or the one in the folder `verl`."""
    if verl is None:
        spec = find_spec("verl")
        if spec is None or spec.origin is None:
            raise HtsrError(f"verl is not installed in this environment. Run: {install_command('cpu|cuda|ascend')}")
        verl = Path(spec.origin).parent
    try:
        with _hydra_of_our_own(), initialize_config_dir(str(verl / "trainer" / "config"), version_base=None):
            config = compose(name, overrides)
        # Not in place, which would unescape a literal `${` that the next read would then take for a reference.
        OmegaConf.to_container(config, resolve=True)
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise UsageError(f"verl does not accept these settings. {error}") from None
    return config


def with_overrides(config: DictConfig, overrides: Iterable[str]) -> DictConfig:
    """A read-only copy of `config` in which each `key=value` is set, without composing it again."""
    changed = copy.deepcopy(config)
    with read_write(changed):
        for override in OverridesParser.create().parse_overrides(list(overrides)):
            OmegaConf.update(changed, override.key_or_group, override.value(), merge=False, force_add=True)
    OmegaConf.set_readonly(changed, True)
    return changed


@contextmanager
def _hydra_of_our_own() -> Iterator[None]:
    """Hydra is a singleton, and the caller may be a Hydra application, or compose on another thread."""
    with _one_at_a_time:
        callers, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
        try:
            yield
        finally:
            GlobalHydra.instance().hydra = callers
