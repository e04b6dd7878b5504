"""What `evaluate` and `analyze` share: what a model at an endpoint cannot say about itself, and their messages."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from htsr_npu._base.errors import UsageError

if TYPE_CHECKING:
    from htsr_npu.task.card import Card

CardFolder = Annotated[
    Path | None, typer.Option(exists=True, file_okay=False, help="For an endpoint: the model's or dataset's folder.")
]
ExtraBody = Annotated[
    str | None, typer.Option(envvar="VLM_EXTRA_BODY", help="A JSON object to add to each request to the model.")
]


def card_of(model: str, folder: Path | None, card: Path | None) -> "Card":
    """A server often names a model by its folder."""
    from htsr_npu.task.card import CARD_FILE, Card

    if card and not (card / CARD_FILE).is_file():
        raise UsageError(f"--card: {card} has no {CARD_FILE}.")
    return Card.read(card or folder or Path(model))


def printable(text: str) -> str:
    """A model's or a server's text must not steer the terminal."""
    return "".join(each if each.isprintable() else "?" for each in text)


def tell(kind: str, texts: Iterable[str]) -> None:
    for text in texts:
        typer.echo(f"{kind}: {printable(text)}", err=True)
