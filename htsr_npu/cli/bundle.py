"""`htsr-npu bundle`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer


def bundle(
    stack: Annotated[str, typer.Option(help="ascend, cuda or cpu.")],
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    arch: Annotated[str | None, typer.Option(help="x86_64 or aarch64. By default, this machine's.")] = None,
    python: Annotated[
        str | None, typer.Option(help="3.10, 3.11 or 3.12. By default this one, or for ascend the vendor's image's.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="A model to take along: a folder or a hub name.")] = None,
) -> None:
    """Gather all that an install needs, for a machine with no network."""
    from htsr_npu._base.staging import require_unused
    from htsr_npu.models.hub import model_folder
    from htsr_npu.stack.install.bundle import choose_target, write_bundle
    from htsr_npu.stack.install.offline import ADDED

    target = choose_target(stack, arch, python)
    require_unused(out)
    not_gathered = write_bundle(target, out, model_folder(model) if model else None)
    print(f"Wrote {out}: {target}.")
    if not_gathered:
        print("Not gathered:", *(f"  {pin}: {why}" for pin, why in not_gathered.items()), sep="\n")
        print(f"The vendor's image has these. For a bare host, put their wheels into {out / ADDED}.")
    print(f"Copy the folder to that machine, and run: bash {shlex.quote(str(out / 'install.sh'))}")
