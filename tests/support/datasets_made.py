"""Read a dataset as another program would."""

import json

import pyarrow.parquet as pq
import pytest

from htsr_npu.rewards import compute_score

SPLITS = ("train", "val", "test")


def rows_of(folder, *splits):
    return [row for split in splits or SPLITS for row in pq.read_table(folder / f"{split}.parquet").to_pylist()]


def truth_of(row):
    return json.loads(row["reward_model"]["ground_truth"])


def at_level(rows, level):
    return [row for row in rows if truth_of(row)["level"] == level]


def assert_worked_answers_are_right(rows):
    assert rows
    for row in rows:
        truth = row["reward_model"]["ground_truth"]
        assert compute_score(row["data_source"], row["extra_info"]["answer"], truth)["score"] == pytest.approx(1)
