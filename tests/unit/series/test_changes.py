"""The changes that are measured in a window, the lines that say them, and the worked answers that cite them."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import htsr_npu
from datasets_made import rows_of, truth_of
from htsr_npu._base.errors import HtsrError
from htsr_npu.datasets.card import Card, Variation
from htsr_npu.prompts.markup import NO_CHANGE, blank_measurements, has_measurements
from htsr_npu.rewards import compute_score
from htsr_npu.series.changes import changes_in
from htsr_npu.series.measurements import MOST_BYTES, measure, measurements_of
from htsr_npu.series.series import Series
from htsr_npu.series.store import read_series, series_path
from htsr_npu.task.prompt import Prompt

STEPS = np.arange(1000)
INSIDE = (STEPS >= 400) & (STEPS < 700)
QUESTION = {"question": "When?", "level": "L2", "length": 9, "channels": ["flow"], "causes": []}


def window(change, banded=False, unit=1.0):
    """A flow whose normal band is about 1 to either side of 50, beside a channel that does nothing."""
    values = unit * (50 + np.random.default_rng(0).normal(0, 0.1, (len(STEPS), 2)))
    values[:, 0] += unit * change
    names = ["flow", "quiet"]
    if banded:
        return Series(names, values, bands=dict.fromkeys(names, (49 * unit, 51 * unit)))
    return Series(names, values, variation=dict.fromkeys(names, Variation(unit, unit)))


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e6])
@pytest.mark.parametrize(
    ("change", "banded", "shape", "end", "size"),
    [
        (-5.0 * (STEPS >= 400), False, "drops", 1000, 5),
        (5.0 * INSIDE, False, "jumps", 700, 5),
        (np.maximum(STEPS - 400, 0) / 100, False, "drifts up", 1000, 6),
        (-4 * (1 - np.exp(-np.maximum(STEPS - 400, 0) / 80)), False, "falls", 1000, 4),
        (2 * INSIDE * (-1) ** STEPS, False, "swings", 700, 4),
        (3.0 * INSIDE, True, "rises", 700, 3),
        (3 * INSIDE * np.cos(STEPS * np.pi / 25), True, "swings", 700, 2.5),
        (-6.0 * np.isin(STEPS, [400, 480, 550, 620, 699]), True, "spikes down", 700, 6),
    ],
)
def test_a_change_gets_its_shape_its_steps_and_its_size_in_any_unit(change, banded, shape, end, size, unit):
    (found,) = measure(window(change, banded, unit))
    (own,) = found.changes
    assert (own.channel, own.shape) == ("flow", shape)
    assert (found.start, found.end) == pytest.approx((400, end), abs=10)
    assert own.size == pytest.approx(size, rel=0.15)


@pytest.mark.parametrize("banded", [False, True])
def test_noise_is_no_change_and_neither_is_a_gap(banded):
    assert measurements_of(window(0, banded)) == NO_CHANGE
    assert measurements_of(window(np.where(INSIDE, np.nan, 0), banded)) == NO_CHANGE


def test_changes_that_happen_together_share_a_line_and_the_strongest_comes_first():
    series = window(-3.0 * INSIDE + 9 * (STEPS >= 900), banded=True)
    series.values[450:700, 1] += 2
    assert measurements_of(series).splitlines() == [
        "900-1000 strength 8: flow rises 9",
        "400-700 strength 5: flow falls 3, quiet rises 2",
    ]


def test_many_channels_stay_within_the_budget_and_the_strongest_is_there():
    names = [f"机组{number}<image>" + "x" * 500 * (number == 255) for number in range(256)]
    values = np.random.default_rng(0).normal(0, 0.1, (1000, 256)) + np.outer(INSIDE, 3 + np.arange(256) / 10)
    lines = measurements_of(Series(names, values, bands=dict.fromkeys(names, (-1, 1))))
    assert MOST_BYTES * 0.9 < len(lines.encode()) <= MOST_BYTES
    assert lines.startswith("400-700 strength 9: 机组255(image)")
    assert "机组254(image) rises 28" in lines


readings = st.floats(-1e12, 1e12) | st.just(np.nan)


@given(arrays(float, st.tuples(st.integers(1, 130), st.just(2)), elements=readings), st.booleans())
def test_any_readings_give_changes_within_their_window(values, banded):
    series = Series(["a", "b"], values, bands={"a": (-1, 1)} if banded else {})
    assert all(0 <= each.start < each.end <= len(values) and each.size >= 0 for each in changes_in(series))
    assert "nan" not in measurements_of(series)


def test_a_control_blanks_all_that_the_readings_gave():
    one, other = (Prompt.load().messages(**QUESTION, measurements=text)[-1]["content"] for text in ("1-2", "3-4\n5-6"))
    assert one != other
    assert blank_measurements(one) == blank_measurements(other)


def test_without_readings_the_prompt_says_nothing_of_measurements():
    assert Prompt.load().messages(**QUESTION)[-1]["content"].startswith("<image>The plot shows 9 steps. When?\n")


@pytest.mark.parametrize("placed", ["{{ measurements | upper }}", "{{ measurements }}{{ measurements }}"])
def test_measurements_that_a_control_could_miss_are_refused(placed):
    with pytest.raises(HtsrError, match="once and unchanged"):
        Prompt(f"{{% block user %}}{placed}{{% endblock %}}").messages(**QUESTION, measurements="1-2 flow")


@pytest.mark.parametrize("placed", ["{{ plot }}", "{{ measurements }}", "{{ plot }}{{ measurements }}"])
def test_a_dataset_shows_what_its_template_places_and_its_answers_cite_only_that(tmp_path, placed):
    template = tmp_path / "prompt.jinja"
    template.write_text(f"{{% block user %}}{placed}{{{{ question }}}}{{% endblock %}}")
    small = {"series": 9, "machine": "pump", "length": 500, "plot_size": 192, "workers": 1}
    data = htsr_npu.simulate(tmp_path / "data", prompt_template=template, **small).path
    is_measured = "measurements" in placed
    assert Card.read(data).equipment["pump"].is_measured == is_measured
    for row in rows_of(data, "train"):
        prompt, answer = row["prompt"][0]["content"], row["extra_info"]["answer"]
        assert (bool(row["images"]), has_measurements(prompt)) == ("plot" in placed, is_measured)
        if is_measured:
            assert measurements_of(read_series(series_path(data, row["extra_info"]["series_id"]))) in prompt
        cited = re.findall(r"(\d+-\d+) (\w+)", answer)
        assert bool(cited) == (is_measured and truth_of(row)["verdict"] == "fault")
        assert all(re.search(rf"{steps} strength \d: {channel} ", prompt) for steps, channel in cited)
        assert compute_score("htsr", answer, json.dumps(truth_of(row)))["score"] == 1
