"""Made-up recordings of a plant, as DataFrames."""

import numpy as np
import pandas as pd

# Small plots and one question a window keep an import quick.
SMALL = {"window": 200, "level": "L2", "language": "en", "plot_size": 192, "workers": 1}


def recording(day, fault=None, rows=800, level=120.0, cause=1, labelled=True, seed=None):
    """Pressure, flow and a drifting temperature from midnight of that day. The flow drops over the rows of `fault`."""
    rng = np.random.default_rng(day if seed is None else seed)
    table = pd.DataFrame(
        {
            "pressure": rng.normal(4, 0.05, rows),
            "flow": rng.normal(level, 1, rows),
            "temperature": 60 + np.cumsum(rng.normal(0, 0.1, rows)),
        },
        pd.date_range(pd.Timestamp("2026-01-01") + pd.Timedelta(days=day), periods=rows, freq="min", name="time"),
    )
    labels = np.zeros(rows, dtype=object)
    if fault:
        table.iloc[slice(*fault), 1] -= 8
        labels[slice(*fault)] = cause
    return table.round(2).assign(label=labels.astype(str)) if labelled else table.round(2)
