"""Share a batch out to ranks and micro-batches so that answers stay with their prompt."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class BatchRow:
    """One answer: its place in the batch, what it shares a prompt by, and the tokens of each part."""

    index: int
    group: Hashable
    prompt: int
    answer: int


def by_group(rows: Sequence[BatchRow]) -> list[list[BatchRow]]:
    """Sort rows into their groups, in the order in which the groups first appear."""
    groups: dict[Hashable, list[BatchRow]] = {}
    for row in rows:
        groups.setdefault(row.group, []).append(row)
    return list(groups.values())


def tokens(rows: Sequence[BatchRow]) -> int:
    """Count the tokens that these rows take when each prompt is computed once."""
    return sum(group[0].prompt + sum(row.answer for row in group) for group in by_group(rows))


def plan(rows: Sequence[BatchRow], budget: int) -> list[list[BatchRow]]:
    """Pack rows into micro-batches of `budget` tokens.

    Only a group over the budget is split, and only a single row can exceed it.
    """
    pieces = [piece for group in by_group(rows) for piece in _split(group, budget)]
    batches: list[list[BatchRow]] = []
    room: list[int] = []
    for piece in sorted(pieces, key=tokens, reverse=True):
        cost = tokens(piece)
        place = next((place for place, left in enumerate(room) if left >= cost), len(room))
        if place == len(room):
            batches.append([])
            room.append(budget)
        batches[place] += piece
        room[place] -= cost
    return batches


def _split(group: list[BatchRow], budget: int) -> list[list[BatchRow]]:
    pieces: list[list[BatchRow]] = []
    left = -1
    # By length, so that answers which are padded to each other in attention are alike.
    for row in sorted(group, key=lambda row: -row.answer):
        if row.answer > left:
            pieces.append([])
            left = budget - row.prompt
        pieces[-1].append(row)
        left -= row.answer
    return pieces


def stretch(batches: list[list[BatchRow]], count: int, spare: Sequence[BatchRow]) -> list[list[BatchRow]]:
    """Make `count` micro-batches, since every rank has to run as many. `spare` rows may be run or left out."""
    batches = batches + [[row] for row in spare[: count - len(batches)]]
    while len(batches) < count:
        widest = max(batches, key=lambda batch: (len(by_group(batch)), len(batch)))
        groups = by_group(widest)
        middle = sum(map(len, groups[: len(groups) // 2])) or len(widest) // 2
        rows = [row for group in groups for row in group]
        batches.remove(widest)
        batches += [rows[:middle], rows[middle:]]
    return batches


def deal(costs: Sequence[int], ranks: int, mini_batch: int) -> list[int]:
    """Balance groups over the ranks.

    An order of the groups that, cut into `ranks` equal parts, gives them like costs in each mini-batch.
    """
    hands: list[list[int]] = [[] for _ in range(ranks)]
    for first in range(0, len(costs), mini_batch):
        spent = [0] * ranks
        for index in sorted(range(first, min(first + mini_batch, len(costs))), key=lambda index: -costs[index]):
            rank = min(range(ranks), key=lambda rank: (len(hands[rank]), spent[rank]))
            hands[rank].append(index)
            spent[rank] += costs[index]
    return [index for hand in hands for index in hand]
