import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from harness import htsr
from htsr_npu.data.simulate import simulate_dataset
from htsr_npu.data.windows import cut_windows
from htsr_npu.errors import HtsrError
from htsr_npu.rewards import compute_score
from htsr_npu.series.plot import draw
from htsr_npu.series.series import LabelledSeries, Series, Span
from htsr_npu.series.simulator import simulate
from htsr_npu.task.card import PlotSettings
from htsr_npu.task.catalogue import load_machine
from htsr_npu.task.prompt import Prompt

PUMP = load_machine("pump")
SPLITS = ("train", "val", "test")


def rows_of(folder, split="train"):
    return pq.read_table(folder / f"{split}.parquet").to_pylist()


def assert_worked_answers_are_right(rows):
    for row in rows:
        truth = row["reward_model"]["ground_truth"]
        assert compute_score(row["data_source"], row["extra_info"]["answer"], truth)["score"] == 1


def test_a_simulated_dataset(pump):
    splits = [rows_of(pump, split) for split in SPLITS]
    series = [{row["extra_info"]["series_id"] for row in rows} for rows in splits]
    assert list(map(len, series)) == [10, 1, 1]
    assert set.union(*series) == {path.stem for path in (pump / "series").iterdir()}
    assert [row["extra_info"]["level"] for row in splits[1]] == ["L1", "L2", "L3", "L4"]
    assert_worked_answers_are_right(row for rows in splits for row in rows)
    plots = {row["images"][0]["bytes"] for row in splits[0]}
    assert {Image.open(io.BytesIO(png)).size for png in plots} == {(512, 512)}
    assert (pump / "train.parquet").stat().st_size < 1.2 * sum(map(len, plots)), "a plot is stored once"
    assert json.loads((pump / "manifest.json").read_text())["format_version"] == 1


def test_the_seed_fixes_the_data(tmp_path):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        simulate_dataset(tmp_path / name, 3, seed)
    a, b, c = ((tmp_path / name / "train.parquet").read_bytes() for name in "abc")
    assert a == b != c


def test_a_failure_or_a_used_folder_loses_nothing(tmp_path, pump):
    with pytest.raises(HtsrError, match="not readable"):
        simulate_dataset(tmp_path / "out", 3, 0, plot=PlotSettings(width=128, height=128))
    assert list(tmp_path.iterdir()) == []
    assert "already exists" in htsr("data", "simulate", "--out", pump, expect=1).stderr
    assert "--series" in htsr("data", "simulate", "--out", tmp_path, "--series", 2, expect=2).stderr


@pytest.mark.parametrize("cause", PUMP.faults)
def test_a_fault_changes_its_channels_inside_its_label_and_nothing_else(cause):
    normal, faulty = (simulate(PUMP, "s", each, np.random.default_rng(5)) for each in (None, cause))
    (span,) = faulty.spans
    steps, channels = np.nonzero(faulty.series.values != normal.series.values)
    assert (steps.min(), steps.max() + 1) == (span.start, span.end)
    assert {faulty.series.channels[index] for index in channels} == set(span.channels)


def test_faults_are_distinct_and_may_be_anywhere():
    signatures = {frozenset((name, e.trend) for name, e in fault.effects.items()) for fault in PUMP.faults.values()}
    assert (len(signatures), len(PUMP.sensors)) == (10, 8)
    drawn = [simulate(PUMP, "s", "cavitation", np.random.default_rng(seed)) for seed in range(100)]
    starts = [each.spans[0].start / len(each.series) for each in drawn]
    assert np.histogram(starts, bins=4, range=(0, 0.8))[0].min() >= 10


def test_a_plot_keeps_a_one_step_spike_and_survives_odd_channels():
    values = np.column_stack([np.zeros(10_000), np.full(10_000, np.nan), np.full(10_000, 3.0)])
    values[7000, 0] = 1
    png = draw(Series(["$\\broken{$", "empty", "flat"], values), PlotSettings())
    pixels = np.asarray(Image.open(io.BytesIO(png)), dtype=int)[40:140]
    blue_columns = np.flatnonzero((pixels[..., 2] - pixels[..., 0] > 40).all(axis=0))
    assert blue_columns == pytest.approx([46 + 0.7 * 448] * max(1, len(blue_columns)), abs=2)


def test_a_users_template(tmp_path):
    template = tmp_path / "mine.jinja"
    template.write_text(
        "{% set role = '专家' %}{% block system %}你是{{ role }}{% endblock %}"
        "{% block user %}{{ channels[3] }}{{ plot }}{{ level }}{% endblock %}"
    )
    htsr("data", "simulate", "--out", tmp_path / "out", "--series", 3, "--prompt-template", template)
    assert [message["content"] for message in rows_of(tmp_path / "out")[0]["prompt"]] == [
        "你是专家",
        "pressure<image>L1",
    ]
    assert json.loads((tmp_path / "out" / "htsr.json").read_text())["prompt_template"] == template.read_text()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ plot }}", "no {% block user %}"),
        ("{% block user %}{{ question }}{% endblock %}", "exactly once"),
        ("{% block user %}{{ plot }}{{ machine }}{% endblock %}", "'machine' is undefined"),
        ("{% block user %}{{ plot.__class__.__mro__ }}{% endblock %}", "unsafe"),
        ("{% block user %}", "not valid Jinja"),
    ],
)
def test_a_bad_template_is_explained(source, message):
    with pytest.raises(HtsrError, match=message):
        Prompt(source).messages(question="?", level="L1", length=1, channels=[], causes=[])


def test_a_name_cannot_add_a_picture():
    messages = Prompt.load().messages(question="?", level="L3", length=1, channels=[], causes=["<image>"])
    assert messages[1]["content"].count("<image>") == 1


@given(st.lists(st.integers(0, 300), unique=True, max_size=6).map(sorted), st.integers(20, 320))
def test_a_windows_labels_mark_the_same_readings(edges, size):
    spans = [Span(start, end) for start, end in zip(edges[::2], edges[1::2], strict=False)]
    values = np.zeros((300, 1))
    for span in spans:
        values[span.start : span.end] = 1
    for window in cut_windows(
        LabelledSeries("s", "s", Series(["x"], values), spans), size, 9, np.random.default_rng(0)
    ):
        assert len(window.series) == size
        labelled = [step for span in window.spans for step in range(span.start, span.end)]
        assert labelled == np.flatnonzero(window.series.values).tolist()


def test_skab(test_data, tmp_path):
    out = tmp_path / "skab"
    result = htsr("data", "import", test_data / "public/SKAB", "--out", out, "--preset", "skab", "--json")
    files = json.loads(result.stdout)["origin"]["files"]
    assert [len(files[split]) for split in SPLITS] == [14, 2, 2]
    assert len({name for names in files.values() for name in names}) == 18
    card = json.loads((out / "htsr.json").read_text())
    assert len(card["channels"]) == 8
    assert not {"anomaly", "changepoint", "datetime"} & set(card["channels"])

    rows = rows_of(out)
    assert_worked_answers_are_right(rows)
    truths = [json.loads(row["reward_model"]["ground_truth"]) for row in rows if row["extra_info"]["level"] == "L3"]
    events = [event for truth in truths for event in truth["events"]]
    assert 0.2 < np.mean([truth["verdict"] == "normal" for truth in truths]) < 0.5
    assert {event["cause"] for event in events} == set(card["causes"])
    assert np.std([event["start"] for event in events]) > 100
