"""The rows of a batch, by question. A row's key is `{uid}_{answer}_{turn}`."""

from collections import defaultdict
from typing import Any


def uid_of(key: str) -> str:
    return key.rsplit("_", 2)[0]


def all_groups(batch: Any) -> list[list[int]]:
    rows = defaultdict(list)
    for row, key in enumerate(batch.keys):
        rows[uid_of(key)].append(row)
    return list(rows.values())


def real_groups(batch: Any) -> list[list[int]]:
    """Without the rows that verl pads a batch with."""
    return [rows for rows in all_groups(batch) if not batch.tags[rows[0]].get("is_padding")]
