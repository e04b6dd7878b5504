"""Columns that say which readings are bad."""

import re

import numpy as np

from htsr_npu.series.reader import names
from htsr_npu.series.reader.codes import drop_sentinels
from htsr_npu.series.reader.layout import Column
from htsr_npu.series.reader.sheets import distinct

__all__ = ["drop_sentinels", "flagged_channel", "flagged_rows"]

OPC_GOOD = range(192, 256)
_GOOD = re.compile(r"good.*|ok|valid|normal|gut|良好?|正常|好|有效")
_BAD = re.compile(r"(bad|uncertain|questionable|invalid|fail|err|stale|comm|坏|无效|可疑|不良).*")


def flagged_rows(column: Column, *, certain: bool) -> np.ndarray | None:
    """The rows that a column of quality calls bad. None if it is something else, such as a pump's status."""
    match = names.QUALITY.fullmatch(names.key(column.name))
    if column.role != "quality" and (column.role or not match):
        return None
    called, certain = match[2] if match else "quality", certain or column.role == "quality"
    texts, which = distinct(column.cells)
    words = [names.key(text.removesuffix(".0")) for text in texts]
    codes = [int(word) for word in words if word.isdecimal()]
    whole_codes = len(codes) == sum(map(bool, words))
    if called in ("valid", "validity") and set(words) <= {"1", "0", "true", "false", "yes", "no", ""}:
        bad = [word in ("0", "false", "no") for word in words]
    elif whole_codes and OPC_GOOD[0] in codes and len(codes) < 20 and max(codes) <= OPC_GOOD[-1]:
        bad = [bool(word) and int(word) not in OPC_GOOD for word in words]
    elif any(_GOOD.fullmatch(word) or _BAD.fullmatch(word) for word in words) and not codes:
        # A machine's status may be `normal` or `failure`, which says nothing about its sensors.
        if not certain and called not in ("quality", "qual", "q") and not {"good", "bad"} & set(words):
            return None
        bad = [bool(word) and not _GOOD.fullmatch(word) for word in words]
    elif certain:
        # Systems disagree on whether 0 is good, but most readings are.
        usual = "" if called == "error" and "" in words else words[np.bincount(which).argmax()]
        bad = [word not in (usual, "") and (called, word) != ("error", "0") for word in words]
    else:
        return None
    return np.array(bad)[which]


def flagged_channel(column: Column) -> str:
    """The key of the channel that `flow_quality` speaks of, or nothing if the column speaks of all."""
    match = names.QUALITY.fullmatch(names.key(column.name))
    return (match[1] or match[3] or "").strip("_") if match else ""
