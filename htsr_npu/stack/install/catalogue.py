"""The supported stacks, gathered from the kinds of device."""

from htsr_npu.stack.devices.kinds import all_kinds, kind_named
from htsr_npu.stack.devices.packages import Stack

ARCHITECTURES = ("x86_64", "aarch64")
# Pure Python, and published without a wheel.
SOURCE_ONLY = ("antlr4-python3-runtime", "docopt", "pylatexenc")
# For a kind of device without packages of its own.
BASE_STACK = "cpu"


def load_stacks() -> dict[str, Stack]:
    """Every stack by its name, the CPU's first."""
    return {stack.name: stack for kind in reversed(all_kinds().values()) if (stack := kind.stack())}


def stack_for(kind: str) -> Stack:
    return kind_named(kind).stack() or load_stacks()[BASE_STACK]


def markdown_table() -> str:
    """The manual's table of what each stack installs, accepts and needs of the host."""
    rows = ["| Stack | Installs | Also accepts | Host |", "|---|---|---|---|"]
    for stack in load_stacks().values():
        installs = ", ".join(f"`{name}{stack.pins[name]}`" for name in stack.accepts)
        accepts = ", ".join(f"`{name}{each}`" for name, each in stack.accepts.items() if each != stack.pins[name])
        host = ", ".join(f"{what} {each}" for what, each in [("driver", stack.driver), ("CANN", stack.cann)] if each)
        rows.append(f"| {stack.name} | {installs} | {accepts} | {host or 'any'} |")
    return "\n".join(rows)


if __name__ == "__main__":
    print(markdown_table())
