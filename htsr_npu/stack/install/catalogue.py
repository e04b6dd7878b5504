"""launch/stacks.ini, with each stack's constraints and locks."""

import re
from configparser import ConfigParser
from dataclasses import dataclass
from pathlib import Path

from htsr_npu._base.resources import bundled

ARCHITECTURES = ("x86_64", "aarch64")
# Pure Python, and published without a wheel.
SOURCE_ONLY = ("antlr4-python3-runtime", "docopt", "pylatexenc")
# On x86-64 the public builds of these are for CUDA, and torch_npu does not import beside them.
TORCH = ("torch", "torchvision", "torchaudio")
CUDA_LIBRARIES = ("nvidia-", "cuda-")


@dataclass(frozen=True)
class Pin:
    """A line of a lock. `marker` says which Pythons and architectures it is for, and is empty for all."""

    name: str
    version: str
    marker: str = ""

    def __str__(self) -> str:
        return f"{self.name}=={self.version}" + (f" ; {self.marker}" if self.marker else "")


@dataclass(frozen=True)
class Stack:
    """`accepts` and `pins` give a range of versions for each package."""

    name: str
    kind: str
    python: list[str]
    accepts: dict[str, str]
    pins: dict[str, str]
    constraints: Path
    driver: str = ""
    cuda12_driver: str = ""
    cuda12_backend: str = ""
    ipc_driver: str = ""
    cann: str = ""
    glibc: str = ""
    image_python: str = ""

    @property
    def lock(self) -> Path:
        """Every package of the stack, at one version."""
        return self.constraints.parent.with_name("locks") / f"{self.name}.txt"

    @property
    def dev_lock(self) -> Path:
        """What the tests need besides, and what builds htsr-npu."""
        return self.lock.with_name(f"{self.name}-dev.txt")

    def locked(self, dev: bool = False) -> list[Pin]:
        text = "\n".join(path.read_text(encoding="utf-8") for path in [self.lock, *[self.dev_lock] * dev])
        return [Pin(*found) for found in re.findall(r"^([\w.-]+)==(\S+)(?: ; (.+))?$", text, re.MULTILINE)]

    def locked_uv(self) -> list[Pin]:
        return [pin for pin in self.locked(dev=True) if pin.name == "uv"]


def load_stacks() -> dict[str, Stack]:
    launch, parser = bundled("launch"), ConfigParser()
    parser.read(launch / "stacks.ini", encoding="utf-8")
    stacks = {}
    for name in parser.sections():
        fields, constraints = dict(parser[name]), launch / "constraints" / f"{name}.txt"
        python, accepts = fields.pop("python").split(), _ranges(fields.pop("accepts"))
        pins = _ranges(constraints.read_text(encoding="utf-8"))
        stacks[name] = Stack(name, python=python, accepts=accepts, pins=pins, constraints=constraints, **fields)
    return stacks


def stack_for(kind: str) -> Stack:
    return next(stack for stack in load_stacks().values() if stack.kind == kind)


def markdown_table() -> str:
    rows = ["| Stack | Installs | Also accepts | Host |", "|---|---|---|---|"]
    for stack in load_stacks().values():
        installs = ", ".join(f"`{name}{stack.pins[name]}`" for name in stack.accepts)
        accepts = ", ".join(f"`{name}{each}`" for name, each in stack.accepts.items() if each != stack.pins[name])
        host = ", ".join(f"{what} {each}" for what, each in [("driver", stack.driver), ("CANN", stack.cann)] if each)
        rows.append(f"| {stack.name} | {installs} | {accepts} | {host or 'any'} |")
    return "\n".join(rows)


def _ranges(requirements: str) -> dict[str, str]:
    return dict(re.findall(r"^([A-Za-z][\w.-]*)(\S*)$", requirements, re.MULTILINE))


if __name__ == "__main__":
    print(markdown_table())
