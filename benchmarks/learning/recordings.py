"""The data of the proof: 3W, SKAB and the simulator, as each kind of model is shown them."""

import json
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from htsr_npu.data.subject import SCHEMA
from htsr_npu.datasets.card import Card

Row = dict[str, Any]

WELLS, PUMP, SIMULATOR = "3w", "skab", "simulator"
PLOT, MEASUREMENTS, BOTH = "plot", "measurements", "both"
LEFT_OUT = {PLOT: "{{ measurements }}", MEASUREMENTS: "{{ plot }}", BOTH: ""}
# Most of 3W's windows are of one well's valve, and each plot costs the vision tower over a second.
FAULTS_OF_A_CAUSE, INJECTED_FAULTS = 50, 50
# An answer at L3 gives the times too, and the simulator has 45 causes to learn.
SIMULATED_AT_L3 = 0.75


def question_options(shown: str, folder: Path) -> dict[str, Any]:
    """The keywords for a dataset whose prompts show this. Its template is written into `folder`."""
    template = folder / f"{shown}.jinja"
    template.write_text(Path(__file__).with_name("short_prompt.jinja").read_text().replace(LEFT_OUT[shown], ""))
    return {"level": ["L2", "L3"], "language": "en", "brief": True, "prompt_template": template}


def write_training_set(datasets: Mapping[str, Path], out: Path, seed: int = 0) -> None:
    """Join a sample of each dataset's training windows. It is the same sample whatever the prompts show."""
    out.mkdir()
    train = [row for name, folder in datasets.items() for row in _sample(name, folder, random.Random(seed))]
    val = [row for folder in datasets.values() for row in pq.read_table(folder / "val.parquet").to_pylist()]
    for split, rows in (("train", train), ("val", val)):
        numbered = [row | {"extra_info": row["extra_info"] | {"index": index}} for index, row in enumerate(rows)]
        pq.write_table(pa.Table.from_pylist(numbered, SCHEMA), out / f"{split}.parquet")
    cards = {name: Card.read(folder) for name, folder in datasets.items()}
    whole = {
        "equipment": {name: machine for name, card in cards.items() for machine in card.equipment.values()},
        "channels": [channel for card in cards.values() for channel in card.channels],
        "causes": [cause for card in cards.values() for cause in card.causes],
        "trained_readings": [marks for card in cards.values() for marks in card.trained_readings],
    }
    next(iter(cards.values())).model_copy(update=whole).write(out)


def _sample(name: str, folder: Path, rng: random.Random) -> list[Row]:
    """One question about each simulated series, or about each of some real windows, a third of them normal.

    An import's windows are in random order.
    """
    windows = defaultdict(list)
    for row in pq.read_table(folder / "train.parquet").to_pylist():
        windows[row["extra_info"]["series_id"]].append(row)
    if name == SIMULATOR:
        return [rows[-1] if rng.random() < SIMULATED_AT_L3 else rows[0] for rows in windows.values()]
    kinds = defaultdict(list)
    for rows in windows.values():
        kinds[_kind(rows)].append(rows)
    normal = kinds.pop("normal")
    chosen = kinds.pop("injected")[:INJECTED_FAULTS]
    chosen += [rows for own in kinds.values() for rows in own[:FAULTS_OF_A_CAUSE]]
    chosen += normal[: len(chosen) // 2]
    return [rng.choice(rows) for rows in chosen]


def _kind(rows: Sequence[Row]) -> str:
    """A window's cause, or `normal` or `injected`. Its last question is at the highest level."""
    if rows[-1]["extra_info"]["injected"]:
        return "injected"
    events = json.loads(rows[-1]["reward_model"]["ground_truth"])["events"]
    return str(events[0].get("cause")) if events else "normal"
