"""Find installed packages and their versions from their files, so that a broken one is found too."""

import json
import re
import sys
import sysconfig
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlparse

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from htsr_npu._base.errors import UsageError

MODULES = {"TransferQueue": "transfer_queue"}
# Where a package says its own version. In an editable install the metadata's may be stale.
VERSION_FILES = ("version/version", "_version.py", "__init__.py")
_VERSION = re.compile(r"""\A(\d\S*)\s*\Z|^__version__ = (?:version = )?["'](\d[^"']*)["']""", re.MULTILINE)


@dataclass(frozen=True)
class Package:
    """An installed package. `version` is empty if nothing says it."""

    name: str
    version: str
    folder: Path

    def within(self, versions: str) -> bool:
        """Whether its release is in the range `versions`. 0.13.0rc1 and 0.13.0+empty have the API of 0.13.0."""
        with suppress(InvalidVersion):
            return Version(self.version).base_version in SpecifierSet(versions)
        return not versions


class Site:
    """A folder that holds packages or, by default, all that this interpreter can import."""

    def __init__(self, folder: Path | None = None) -> None:
        if folder is not None and not folder.is_dir():
            raise UsageError(f"--site {folder} is not a folder. Give the site-packages that holds verl or vllm.")
        self.folder = (folder or Path(sysconfig.get_path("purelib"))).resolve()
        self._paths = [self.folder, *self._linked()] if folder else [Path(path).resolve() for path in sys.path]

    def find(self, name: str) -> Package | None:
        if name not in ("verl", "easyr1"):
            return self._find(name)
        # EasyR1's distribution and package are also named verl, and their versions overlap.
        found = self._find("verl")
        if found is None:
            return None
        trainer = found.folder / "trainer"
        is_easyr1 = (trainer / "main.py").is_file() and not (trainer / "main_ppo.py").is_file()
        return Package(name, found.version, found.folder) if is_easyr1 == (name == "easyr1") else None

    def _find(self, name: str) -> Package | None:
        module = MODULES.get(name, name.replace("-", "_"))
        installed = next(iter(metadata.distributions(name=name, path=list(map(str, self._paths)))), None)
        origin = json.loads((installed and installed.read_text("direct_url.json")) or "{}")
        editable = [Path(unquote(urlparse(origin["url"]).path))] if origin.get("dir_info", {}).get("editable") else []
        for path in (*self._paths, *editable):
            if (path / module / "__init__.py").is_file():
                stated = installed.version if installed else ""
                beside = installed is not None and Path(str(installed.locate_file(""))) == path
                return Package(name, stated if beside else _own_version(path / module) or stated, path / module)
        return None

    def _linked(self) -> list[Path]:
        links = [*self.folder.glob("*.pth"), *self.folder.glob("*.egg-link")]
        lines = [line.strip() for link in links for line in link.read_text(errors="replace").splitlines()]
        return [(self.folder / line).resolve() for line in lines if line and not line.startswith(("#", "import"))]


def _own_version(folder: Path) -> str:
    for name in VERSION_FILES:
        if (folder / name).is_file() and (found := _VERSION.search((folder / name).read_text(errors="replace"))):
            return found[1] or found[2]
    return ""
