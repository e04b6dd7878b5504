"""Time doctor on a dataset of 3,000 plots: the first time, when it reads every row, and the second."""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq
from PIL import Image

from htsr_npu.models.hub import model_folder
from htsr_npu.models.tiny import build_tiny_model

HTSR = [sys.executable, "-m", "htsr_npu"]
LIMITS = {"first": 120, "second": 5}
SERIES = 24


def write_plots(folder: Path, rows: int) -> str:
    """Repeat a few simulated plots, and give their size. Doctor decodes and processes each row, alike or not."""
    subprocess.run([*HTSR, "data", "simulate", "--out", str(folder), "--series", str(SERIES)], check=True, stdout=2)
    table = pq.read_table(folder / "train.parquet")
    repeated = table.take([row % len(table) for row in range(rows)])
    pq.write_table(repeated, folder / "train.parquet", use_dictionary=False, row_group_size=256)
    return "{} by {}".format(*Image.open(io.BytesIO(table["images"][0].as_py()[0]["bytes"])).size)


def seconds_of_doctor(rows: int, **variables: Path) -> float:
    command = [*HTSR, "doctor", "--script", "grpo_cpu", "--json", "--", "data.max_prompt_length=4096"]
    env, started = os.environ | {name: str(value) for name, value in variables.items()}, time.monotonic()
    findings = json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)["findings"]
    seconds = time.monotonic() - started
    (read,) = (each["message"] for each in findings if each["id"] == "rows")
    assert int(read.split()[1]) >= rows, read
    return round(seconds, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--models", nargs="+", default=["HuggingFaceTB/SmolVLM-256M-Instruct", "tiny"])
    options, results = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        size = write_plots(data := Path(scratch, "data"), options.rows)
        build_tiny_model(tiny := Path(scratch, "tiny"))
        for number, name in enumerate(options.models):
            caches = {cache: Path(scratch, f"{cache}-{number}") for cache in ("HTSR_DOCTOR_CACHE", "HF_DATASETS_CACHE")}
            given = {"DATA_DIR": data, "MODEL_PATH": tiny if name == "tiny" else model_folder(name), **caches}
            results[name] = {turn: seconds_of_doctor(options.rows, **given) for turn in LIMITS}
    print(json.dumps({"rows": options.rows, "pixels": size, "seconds": results}, indent=2))
    if slow := [f"{name} ({turn})" for name in results for turn in LIMITS if results[name][turn] > LIMITS[turn]]:
        sys.exit(f"Over the limit: {', '.join(slow)}")


if __name__ == "__main__":
    main()
