"""The Python files of released wheels, downloaded once, and sites made of them."""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from harness import ROOT
from htsr_npu.stack.install.installer import uv_environment

CACHE = ROOT / ".cache" / "releases"
PLATFORMS = ["manylinux1", "manylinux2014", *(f"manylinux_2_{minor}" for minor in (17, 24, 28, 31, 34, 35))]


def release(name, version):
    folder = CACHE / f"{name}-{version}"
    if not folder.is_dir():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            wheels_only = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", "--no-cache-dir", "--quiet"]
            platforms = [f"--platform={platform}_x86_64" for platform in PLATFORMS]
            download = [sys.executable, "-m", "pip", "download", *wheels_only, *platforms, "--dest", scratch]
            subprocess.run([*download, f"{name}=={version}"], check=True, timeout=600)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wanted = [each for each in wheel.namelist() if each.endswith((".py", ".yaml", "/METADATA", "/version"))]
                wheel.extractall(f"{scratch}/files", wanted)
            Path(scratch, "files").rename(folder)
    return folder


def installed(name, version):
    """For PYTHONPATH: a package that cannot be in our lock, with what it needs, at the locked versions but protobuf."""
    folder = CACHE / f"{name}-{version}-installed-{sys.implementation.cache_tag}"
    if not folder.is_dir():
        CACHE.mkdir(parents=True, exist_ok=True)
        lock = (ROOT / "launch/locks/cpu.txt").read_text().splitlines(keepends=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            Path(scratch, "pins").write_text("".join(line for line in lock if not line.startswith("protobuf==")))
            install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
            install += ["--constraints", f"{scratch}/pins", "--target", f"{scratch}/files", f"{name}=={version}"]
            subprocess.run(install, env=uv_environment(), check=True, timeout=600)
            Path(scratch, "files").rename(folder)
    return folder


def add_release(site, name, version):
    """Hard-linked, as uv installs, where the file system allows it."""
    site.mkdir(parents=True, exist_ok=True)
    linked = site.stat().st_dev == release(name, version).stat().st_dev
    subprocess.run(["cp", "-rl" if linked else "-r", f"{release(name, version)}/.", site], check=True, timeout=120)
    return site


def add_version(site, name, version):
    """A package of which only the version matters."""
    module = name.replace("-", "_")
    (site / module).mkdir(parents=True)
    (site / module / "__init__.py").write_text("raise ImportError('must not be imported')\n")
    (site / f"{module}-{version}.dist-info").mkdir()
    (site / f"{module}-{version}.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    return site


def add_tree(site, source):
    shutil.copytree(source, site, dirs_exist_ok=True)
    return site


def snapshot(site):
    return {path: (path.read_bytes(), path.lstat().st_mode) for path in site.rglob("*") if path.is_file()}
