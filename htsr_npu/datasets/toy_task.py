"""A task that a tiny random model can learn: the images are noise, and the verdict is always `fault`."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


def picture(seed: int, size: tuple[int, int] = (96, 64)) -> Image.Image:
    """An image of coloured noise, the same for the same seed."""
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(size[1], size[0], 3), dtype=np.uint8))


def write_verdict_task(folder: Path, plots: int = 8, plot_size: tuple[int, int] | None = None, **columns: Any) -> Path:
    """Write the toy task in verl's columns, with no manifest. `columns` replaces any of them in every row."""
    folder.mkdir(parents=True)
    rows = []
    for index in range(plots):
        png = io.BytesIO()
        picture(index, plot_size or (96 + 32 * (index % 2), 64)).save(png, "PNG")
        truth = json.dumps({"level": "L1", "length": 100, "verdict": "fault"})
        row = {
            "data_source": "htsr",
            "prompt": [{"role": "user", "content": f"<image>Is it well{'?' * (1 + index % 3)}"}],
            "images": [{"bytes": png.getvalue()}],
            "reward_model": {"style": "rule", "ground_truth": truth},
            "extra_info": {"index": index, "answer": '<answer>{"verdict": "fault"}</answer>'},
        }
        rows.append(row | columns)
    for split in ("train", "val"):
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{split}.parquet")
    return folder
