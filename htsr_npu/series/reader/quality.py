"""Readings that are not readings: those flagged as bad, and numbers that stand for no value."""

import re
from collections.abc import Sequence

import numpy as np

from htsr_npu.series.reader import names
from htsr_npu.series.reader.layout import Column
from htsr_npu.series.reader.options import some
from htsr_npu.series.reader.sheets import distinct
from htsr_npu.series.series import Readings

ALWAYS_MISSING = 1e30
SENTINELS = (-999, -999.25, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999, -32767, -32768)
POSITIVE_SENTINELS = (999.9, 9999, 9999.9, 99999, 999999, 32767, 65535)
# The PI historian's I/O Timeout, Calc Failed, Pt Created, Bad Input, Bad and Comm Fail.
PI_STATES = (246, 249, 253, 255, 307, 313)
OPC_GOOD = range(192, 256)
_GOOD = re.compile(r"good.*|ok|valid|normal|gut|良好?|正常|好|有效")
_BAD = re.compile(r"(bad|uncertain|questionable|invalid|fail|err|stale|comm|坏|无效|可疑|不良).*")


def flagged_rows(column: Column, *, certain: bool) -> np.ndarray | None:
    """The rows that a column of quality calls bad. None if it is something else, such as a pump's status."""
    match = names.QUALITY.fullmatch(names.key(column.name))
    if not match:
        return None
    texts, which = distinct(column.cells)
    words = [names.key(text.removesuffix(".0")) for text in texts]
    codes = [int(word) for word in words if word.isdecimal()]
    whole_codes = len(codes) == sum(map(bool, words))
    if match[2] in ("valid", "validity") and set(words) <= {"1", "0", "true", "false", "yes", "no", ""}:
        bad = [word in ("0", "false", "no") for word in words]
    elif whole_codes and OPC_GOOD[0] in codes and len(codes) < 20 and max(codes) <= OPC_GOOD[-1]:
        bad = [bool(word) and int(word) not in OPC_GOOD for word in words]
    elif any(_GOOD.fullmatch(word) or _BAD.fullmatch(word) for word in words) and not codes:
        # A machine's status may be `normal` or `failure`, which says nothing about its sensors.
        if not certain and match[2] not in ("quality", "qual", "q") and not {"good", "bad"} & set(words):
            return None
        bad = [bool(word) and not _GOOD.fullmatch(word) for word in words]
    elif certain:
        # Systems disagree on whether 0 is good, but most readings are.
        usual = "" if match[2] == "error" and "" in words else words[np.bincount(which).argmax()]
        bad = [word not in (usual, "") and (match[2], word) != ("error", "0") for word in words]
    else:
        return None
    return np.array(bad)[which]


def flagged_channel(column: Column) -> str:
    """The key of the channel that `flow_quality` speaks of, or nothing if the column speaks of all."""
    match = names.QUALITY.fullmatch(names.key(column.name))
    return (match[1] or match[3] or "").strip("_") if match else ""


def drop_sentinels(name: str, values: Readings, missing: Sequence[float], notes: list[str]) -> None:
    """In place. A code counts only where it lies far outside the channel's other readings."""
    gone = np.isin(values, missing) | (np.abs(values) >= ALWAYS_MISSING)
    suspect = np.isin(values, SENTINELS + POSITIVE_SENTINELS + PI_STATES)
    others = values[~(gone | suspect | np.isnan(values) | (values == 0))]
    if suspect.any() and len(others):
        low, high = others.min(), others.max()
        # Among whole numbers, a 255 may well be a reading.
        suspect &= ~np.isin(values, PI_STATES) | bool((others % 1).any())
        margin = (high - low) * np.where(values < 0, 0.1, 1)
        gone |= suspect & ((values < low - margin) | (values > high + margin))
    else:
        gone |= np.isin(values, SENTINELS)
    if gone.any():
        codes = some([f"{code:g}" for code in np.unique(values[gone])])
        notes.append(f"{name}: {gone.sum()} readings of {codes} stand for no value, and are gaps")
        values[gone] = np.nan
    zeros = np.count_nonzero(values == 0)
    if 0 < zeros < len(others) / 10 and others.min() > np.ptp(others):
        notes.append(f"{name}: {zeros} readings of 0 lie far from the rest and are kept; --missing 0 makes them gaps")
