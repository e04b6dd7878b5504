"""A stack: the packages that training needs on one kind of device, and how they are locked and installed.

`Stack` does the usual thing at each point. A kind of device whose packages need more has a subclass in its own file.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from htsr_npu._base.resources import bundled, install_command

TORCH = ("torch", "torchvision", "torchaudio")
# How the names begin of the libraries that the public builds of torch bring along.
CUDA_LIBRARIES = ("nvidia-", "cuda-")
PYTHONS = ("3.10", "3.11", "3.12")
# What verl's Megatron engine needs on every device. mbridge imports einops without declaring it.
MEGATRON = ("megatron-core", "mbridge", "einops")
# A stack's `accepts` starts from these. Earlier Rays ignore the cluster's token.
ACCEPTED_VERSIONS = {"verl": "==0.9.1", "torch": ">=2.6", "transformers": ">=5.5.3,<5.11,!=5.6.0", "ray": ">=2.52"}

_Stack = TypeVar("_Stack", bound="Stack")


@dataclass(frozen=True)
class Pin:
    """A line of a lock. `marker` says which Pythons and architectures it is for, and is empty for all."""

    name: str
    version: str
    marker: str = ""

    def __str__(self) -> str:
        return f"{self.name}=={self.version}" + (f" ; {self.marker}" if self.marker else "")


@dataclass(frozen=True)
class Step:
    """One command of an installation. It gets `pins` on its standard input."""

    title: str
    command: list[str]
    env: dict[str, str] = field(default_factory=dict)
    pins: list[Pin] = field(default_factory=list)


@dataclass(frozen=True)
class LockRules:
    """What the resolver is given when a stack's lock is renewed, besides pyproject.toml and the constraints."""

    # Of pyproject.toml.
    extra: str
    requirements: tuple[str, ...] = ()
    # Relative to the repository.
    requirement_files: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    # Locked at the version of the constraints, without being resolved.
    unresolved: tuple[str, ...] = ()
    # Packages whose names begin so are left out of the lock.
    dropped_prefixes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Stack:
    """The packages for one kind of device, and what they need of the host."""

    name: str
    kind: str
    python: list[str]
    # What can work at all. Outside it doctor gives an error, and inside it, away from `pins`, a warning.
    accepts: dict[str, str]
    # The versions that we chose, from `constraints`. The locks follow from them.
    pins: dict[str, str]
    constraints: Path
    # The oldest driver that the stack is made for.
    driver: str = ""
    # The oldest driver for the CUDA 12 builds, and uv's name for them.
    cuda12_driver: str = ""
    cuda12_backend: str = ""
    # With an older driver than this, weights reach vLLM through shared memory.
    ipc_driver: str = ""
    cann: str = ""
    # The oldest C library that every locked wheel runs on.
    glibc: str = "2.28"
    # The Python of the vendor's image.
    image_python: str = ""

    # Where all of these are installed, this is the vendor's image, and we install into it.
    image_packages: ClassVar[tuple[str, ...]] = ()
    # What such an installation must leave at the image's version.
    held_in_image: ClassVar[tuple[str, ...]] = ()
    # Its torch cannot replace another stack's in a virtual environment, or be replaced by it.
    needs_own_venv: ClassVar[bool] = False
    # Packages whose published wheels do not serve, so that a bundle cannot gather them, each with the reason.
    built_from_source: ClassVar[dict[str, str]] = {}
    # Packages whose version does not tell which chip a build is for. A bundle always installs them again.
    built_for_chip: ClassVar[tuple[str, ...]] = ()
    # Packages that a bundle installs in `last_offline_steps`, and not with the rest.
    installed_last: ClassVar[tuple[str, ...]] = ()
    # The package with Megatron's kernels for this device. It has no wheel, so `megatron_steps` builds it.
    megatron_kernels: ClassVar[str] = ""
    # The wheels that those kernels need.
    megatron_requirements: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def named(cls: type[_Stack], name: str, **fields: Any) -> _Stack:
        """The stack whose versions are in launch/constraints/NAME.txt and launch/locks/NAME.txt."""
        constraints = bundled("launch") / "constraints" / f"{name}.txt"
        return cls(name, python=list(PYTHONS), pins=read_constraints(constraints), constraints=constraints, **fields)

    @property
    def reinstall_remedy(self) -> str:
        return f"Run: {install_command(self.name)}"

    @property
    def megatron_remedy(self) -> str:
        if not self.megatron_kernels:
            return "Megatron needs an accelerator. Put full in place of megatron in RECIPE."
        if not (bundled("launch").parent / "pyproject.toml").is_file():
            return f"Install from a clone of htsr-npu: bash launch/install.sh {self.name} --megatron"
        return f"{self.reinstall_remedy} --megatron"

    @property
    def lock(self) -> Path:
        """The file with every package of the stack, at one version."""
        return self.constraints.parent.with_name("locks") / f"{self.name}.txt"

    @property
    def dev_lock(self) -> Path:
        """The file with what the tests need besides, and what builds htsr-npu."""
        return self.lock.with_name(f"{self.name}-dev.txt")

    @property
    def megatron_constraints(self) -> Path:
        return self.constraints.with_name("megatron.txt")

    @property
    def megatron_lock(self) -> Path:
        """The file with what Megatron needs besides. Without kernels, that is what the tests put on a CPU."""
        return self.lock.with_name(f"{self.name}-megatron.txt" if self.megatron_kernels else "megatron.txt")

    def locked(self, dev: bool = False) -> list[Pin]:
        return [pin for path in [self.lock, *[self.dev_lock] * dev] for pin in read_lock(path)]

    def locked_megatron_kernels(self) -> Pin:
        return next(pin for pin in read_lock(self.megatron_lock) if pin.name == self.megatron_kernels)

    def locked_uv(self) -> list[Pin]:
        return [pin for pin in self.locked(dev=True) if pin.name == "uv"]

    def lock_rules(self) -> LockRules:
        return LockRules(extra=self.name)

    def check_host(self, driver: str) -> list[str]:
        """Raise if the stack cannot run on this host. Return what uv needs besides, for builds that suit `driver`."""
        return []

    def check_bundle_host(self, driver: str) -> None:
        """Raise if the locked builds, which are all that a bundle has, cannot run with `driver`."""

    def chip_to_build_for(self) -> str:
        """The chip that `install_steps` compiles something for, if any. Another chip means another installation."""
        return ""

    def install_steps(self, install: list[str], extras: list[str], venv: Path, for_driver: list[str]) -> list[Step]:
        """Fill a virtual environment. `install` is uv's command, and `for_driver` is what `check_host` returned."""
        command = [*install, "-c", "/dev/stdin", *for_driver, "-e", f".[{','.join([self.name, *extras])}]"]
        return [Step(f"the stack, at the versions of {self.lock}", command, pins=self.locked(dev=True))]

    def check_megatron(self, for_driver: list[str]) -> None:
        """Raise if `megatron_steps` cannot succeed."""

    def megatron_steps(self, install: list[str], site: Path) -> list[Step]:
        """Add Megatron to the packages in `site`. `install` is uv's or pip's command. A subclass adds its kernels."""
        wheels = [pin for pin in read_lock(self.megatron_lock) if pin.name != self.megatron_kernels]
        command = [*install, "--no-deps", "-r", "/dev/stdin"]
        return [Step(f"Megatron, at the versions of {self.megatron_lock}", command, pins=wheels)]

    def build_for(self, pin: Pin, architecture: str) -> Pin:
        """The build of a locked package that a bundle for `architecture` gathers."""
        return pin

    def other_index(self, pin: Pin) -> str:
        """The name of the index that has this build, if the public one does not."""
        return ""

    def last_offline_steps(self, venv: Path) -> list[Step]:
        """Install `installed_last` from a bundle."""
        return []


def read_constraints(path: Path) -> dict[str, str]:
    """The specifier of each package, such as `==1.0`."""
    return dict(re.findall(r"^([A-Za-z][\w.-]*)(\S*)$", path.read_text(encoding="utf-8"), re.MULTILINE))


def read_lock(path: Path) -> list[Pin]:
    text = path.read_text(encoding="utf-8")
    return [Pin(*found) for found in re.findall(r"^([\w.-]+)==(\S+)(?: ; (.+))?$", text, re.MULTILINE)]


def uv_pip(venv: Path, verb: str = "install") -> list[str]:
    """The start of a `uv pip` command for a virtual environment that has uv in it."""
    command = [str(venv / "bin" / "uv"), "pip", verb, "--python", str(venv / "bin" / "python")]
    # Without compiled bytecode, each of Ray's processes may compile torch anew.
    return [*command, "--compile-bytecode"] if verb == "install" else command
