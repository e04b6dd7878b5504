"""Time and memory of `analyze` with the detector on a fleet, at a usual size and at ten times that."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import htsr_npu
from benchmarks.processes import peak_gib

# A day, with a row every 10 seconds.
ROWS, FAULT_ROWS = 8640, 250
LEVELS = {"pressure": 4, "flow": 120, "current": 35, "temperature": 60}
FAULTY_EVERY = 10
MOST_SECONDS_A_FILE = 120 / 200


def day(number: int, is_faulty: bool) -> pd.DataFrame:
    rng = np.random.default_rng(number)
    times = pd.date_range(pd.Timestamp("2026-01-01") + pd.Timedelta(days=number), periods=ROWS, freq="10s", name="time")
    table = pd.DataFrame(list(LEVELS.values()) * rng.normal(1, 0.01, (ROWS, len(LEVELS))), times, list(LEVELS))
    start, table["label"] = rng.integers(1000, ROWS - 1000), 0
    if is_faulty:
        table.iloc[start : start + FAULT_ROWS] += [0, -10, 0, 0, 1]
    return table.round(3)


def measure(files: int, model: Path, folder: Path) -> dict[str, float]:
    """A first run, and a second on the same files."""
    (plant := folder / "plant").mkdir(parents=True)
    for number in range(files):
        day(100 + number, number % FAULTY_EVERY == 0).drop(columns="label").to_csv(plant / f"pump{number}.csv")
    figures = {}
    for run in ("first", "second"):
        started = time.monotonic()
        command = [sys.executable, "-m", "htsr_npu", "analyze", plant, "--model", model, "--out", folder / "out"]
        figures[f"{run} gib"] = peak_gib(command)
        figures[f"{run} seconds"] = round(time.monotonic() - started, 1)
    return figures | {"events": len(pd.read_csv(folder / "out" / "events.csv"))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=[200, 2000])
    sizes = parser.parse_args().files
    with tempfile.TemporaryDirectory() as scratch:
        history = {f"pump{number}": day(number, True) for number in range(8)}
        data = htsr_npu.import_data(history, Path(scratch, "data"), level="L2", language="en")
        trees = htsr_npu.fit_detector(data, Path(scratch, "trees")).path
        results = {files: measure(files, trees, Path(scratch, str(files))) for files in sizes}
    print(json.dumps(results, indent=2))
    sys.exit(any(each["first seconds"] > MOST_SECONDS_A_FILE * files for files, each in results.items()))
