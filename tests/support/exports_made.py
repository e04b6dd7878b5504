"""Small exports for the reader's tests."""

from datetime import datetime, timedelta

import numpy as np

from htsr_npu.series.reader import ReadOptions, read_export

START = datetime(2025, 4, 22, 20)


def times(count, minutes=10, start=START):
    return [start + timedelta(minutes=minutes * index) for index in range(count)]


def rows(*columns, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


def read(folder, text, **options):
    (folder / "export.csv").write_text(text)
    return read_export(folder / "export.csv", ReadOptions(**options))


def read_cells(folder, cells, title="x", **options):
    return read(folder, f"time;{title}\n" + rows(times(len(cells)), cells, separator=";"), **options)


def channels(export):
    """With None for a gap, so that they compare."""
    columns = zip(export.series.channels, export.series.values.T, strict=True)
    return {name: [None if np.isnan(value) else value for value in values.tolist()] for name, values in columns}
