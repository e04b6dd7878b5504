"""launch/stacks.ini, with each stack's constraints file."""

import re
from configparser import ConfigParser
from dataclasses import dataclass
from pathlib import Path

from htsr_npu.resources import bundled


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
