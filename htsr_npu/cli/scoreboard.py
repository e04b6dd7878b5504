"""Print an evaluation's results."""

from htsr_npu.cli.tables import print_table
from htsr_npu.evaluation.tables import notes_of, tables_of
from htsr_npu.evaluation.types import Evaluation


def print_scoreboard(evaluation: Evaluation) -> None:
    """Print the tables, and then the notes."""
    results = evaluation.models
    for number, (heading, header, rows) in enumerate(tables_of(evaluation)):
        print("\n" * bool(number) + heading)
        print_table(header, rows)
    for caveat in dict.fromkeys(caveat for each in results.values() for caveat in each.caveats):
        print(f"note: {caveat}")
    for note in notes_of(evaluation):
        print(f"note: {note}")
