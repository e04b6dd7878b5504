"""The top-level files of the repository, which a wheel carries inside the package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def bundled(name: str) -> Path:
    """Locate `launch`, `patches` or `patch_summary.yaml`, in a checkout or an installed wheel."""
    in_wheel = _PACKAGE / "bundled"
    return (in_wheel if in_wheel.is_dir() else _PACKAGE.parent) / name
