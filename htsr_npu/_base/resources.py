"""Locate the top-level files of the repository, which a wheel carries inside the package."""

import shlex
import sys
from pathlib import Path

from htsr_npu._base.errors import UsageError

_PACKAGE = Path(__file__).resolve().parent.parent


def bundled(name: str) -> Path:
    """Locate `launch`, `patches` or `patch_summary.yaml`, in a checkout or an installed wheel."""
    in_wheel = _PACKAGE / "bundled"
    return (in_wheel if in_wheel.is_dir() else _PACKAGE.parent) / name


def install_command(stack: str) -> str:
    """The command that installs a stack, such as `cpu`. The installer needs a clone, so beside a wheel it is pip."""
    if (_PACKAGE / "bundled").is_dir():
        python = shlex.quote(sys.executable)
        return f"{python} -m pip install 'htsr-npu[{stack}]' && {python} -m htsr_npu apply-patches"
    return f"bash {shlex.quote(str(bundled('launch') / 'install.sh'))} {stack}"


def script_path(name: str) -> Path:
    """A launch script of ours by its name, or the user's own by its path."""
    scripts = {path.stem: path for path in sorted(bundled("launch").glob("*.sh"))}
    if "/" in name and Path(name).is_file():
        return Path(name)
    if (path := scripts.get(name.removesuffix(".sh"))) is None:
        raise UsageError(f"There is no launch script {name!r}. Choose one of {', '.join(scripts)}.")
    return path
