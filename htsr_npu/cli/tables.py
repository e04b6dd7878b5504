"""Print tables on standard output."""

import re
from collections.abc import Iterable, Sequence

_CONTROL = re.compile("[\\x00-\\x1f\\x7f-\\x9f\\ud800-\\udfff]")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows under a header. A cell is shown as text, whatever markup or control characters it holds."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(Text(title), overflow="fold")
    for row in rows:
        table.add_row(*(Text(_CONTROL.sub("?", str(cell))) for cell in row))
    console = Console()
    console.width = console.width if console.is_terminal else 200
    console.print(table)
