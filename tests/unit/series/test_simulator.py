import io
import json
import re
import signal
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchmarks.learning.answerable import classifier_accuracy, detector_reward, draw_series
from datasets_made import SPLITS, assert_worked_answers_are_right, at_level, rows_of, truth_of
from harness import HTSR, htsr, started
from htsr_npu._base.errors import HtsrError
from htsr_npu.data.audit.scores import blind_scores
from htsr_npu.data.examples import Example
from htsr_npu.data.questions import QuestionOptions, make_questions
from htsr_npu.data.simulate import choose_machines, write_simulated_dataset
from htsr_npu.data.writer import WriteOptions
from htsr_npu.rewards import compute_score
from htsr_npu.series.detector import departures
from htsr_npu.series.scenario import ScenarioOptions, plan
from htsr_npu.series.simulator import readings_of, simulate
from htsr_npu.series.store import read_series
from htsr_npu.task.catalogue import load_machine
from htsr_npu.task.claim import Truth
from htsr_npu.task.prompt import Prompt

MACHINES = choose_machines()
FAULTS = [(machine, cause) for machine in MACHINES for cause in machine.faults]
FAN = """
sensors:
  NO: {unit: ppm, normal: [10, 20], load: 1}
  转速: {normal: [900, 1100], load: 0.8, stopped: 0}
faults:
  皮带打滑:
    effects: {转速: {trend: falling}}
    action: 张紧皮带
  leak:
    lasting: true
    effects: {NO: {trend: rising, size: 3}}
"""


@pytest.fixture(scope="module")
def many():
    return draw_series(MACHINES, 900, seed=0)


def test_a_simulated_dataset(tmp_path):
    made = tmp_path / "made"
    htsr("data", "simulate", "--out", made, "--series", 12)
    folder = made.rename(tmp_path / "moved")
    splits = [rows_of(folder, split) for split in SPLITS]
    series = [{row["extra_info"]["series_id"] for row in rows} for rows in splits]
    assert list(map(len, series)) == [10, 1, 1]
    assert set.union(*series) == {path.stem for path in (folder / "series").iterdir()}
    assert [row["extra_info"]["level"] for row in splits[1]] == ["L1", "L2", "L3", "L4"]
    assert_worked_answers_are_right(rows_of(folder))
    plots = {row["images"][0]["bytes"] for row in splits[0]}
    assert {Image.open(io.BytesIO(png)).size for png in plots} == {(512, 512)}
    assert (folder / "train.parquet").stat().st_size < 1.2 * sum(map(len, plots)), "a plot is stored once"
    assert json.loads((folder / "manifest.json").read_text())["format_version"] == 2
    card = json.loads((folder / "htsr.json").read_text())
    assert list(card["equipment"]) == ["coal_mill", "pump", "transformer", "wind_turbine"]
    for row in at_level(splits[0], "L3"):
        about, stored = row["extra_info"], read_series(folder / "series" / f"{row['extra_info']['series_id']}.parquet")
        equipment = card["equipment"][about["equipment"]]
        assert (len(stored), stored.channels, stored.units) == (
            truth_of(row)["length"],
            equipment["channels"],
            equipment["units"],
        )
        assert ", ".join(equipment["causes"]) in row["prompt"][1]["content"]
        assert ("图中" in row["prompt"][1]["content"]) == (about["language"] == "zh")


@pytest.mark.slow
def test_the_seed_fixes_the_data_on_any_number_of_workers(tmp_path):
    for name, seed, workers in [("a", 1, 1), ("b", 1, 3), ("c", 2, 1)]:
        htsr("data", "simulate", "--out", tmp_path / name, "--series", 5, "--seed", seed, "--workers", workers)
    a, b, c = ([path.read_bytes() for path in sorted((tmp_path / name).rglob("*.parquet"))] for name in "abc")
    assert a == b
    assert not set(a) & set(c)


def test_a_failure_or_a_used_folder_loses_nothing(tmp_path, pump):
    failing = Prompt("{% block user %}{{ plot }}{{ missing }}{% endblock %}")
    with pytest.raises(HtsrError, match="undefined"):
        write_simulated_dataset(tmp_path / "out", 3, 0, output=WriteOptions(failing, workers=2))
    assert list(tmp_path.iterdir()) == []
    assert "already exists" in htsr("data", "simulate", "--out", pump, expect=1).stderr
    assert "--series" in htsr("data", "simulate", "--out", tmp_path, "--series", 2, expect=2).stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stop_leaves_no_dataset_and_no_worker(tmp_path, stop):
    with started([*HTSR, "data", "simulate", "--out", tmp_path / "out", "--series", 9000, "--workers", 2]) as process:
        while not any(tmp_path.glob(".out*/series/*")):
            time.sleep(0.2)
        workers = psutil.Process(process.pid).children()
        process.send_signal(stop)
        # It ends only when every process that holds the pipe has.
        assert "Traceback" not in process.communicate(timeout=30)[1]
    assert len(workers) >= 2
    assert not (tmp_path / "out").exists()


def test_the_catalogue():
    assert [(len(each.sensors), len(each.faults)) for each in MACHINES] == [(7, 15), (8, 10), (7, 10), (8, 10)]


@given(st.sampled_from(FAULTS), st.integers(0, 2**32), st.sampled_from([200, 500, 1700]))
def test_a_fault_changes_its_channels_inside_its_label_and_nothing_else(fault, seed, length):
    machine, cause = fault
    scenario = plan(machine, cause, ScenarioOptions([length], shutdowns=0.5), np.random.default_rng(seed))
    faulty, normal = (
        readings_of(machine, each, np.random.default_rng(seed)) for each in (scenario, replace(scenario, spans=[]))
    )
    changed, levels = faulty.values != normal.values, departures(faulty)
    stops = [each for each in scenario.routines if each.kind == "shutdown"]
    taken = sorted((each.start, each.end) for each in [*scenario.spans, *stops])
    assert np.all(np.diff(np.ravel(taken)) > 0)
    assert cause in [span.cause for span in scenario.spans]
    for span in scenario.spans:
        inside = changed[span.start : span.end]
        assert inside[0].any()
        assert inside[-1].any()
        assert {faulty.channels[index] for index in np.flatnonzero(inside.any(axis=0))} == set(span.channels)
        onsets = [inside[:, faulty.channels.index(name)].argmax() for name in span.channels]
        assert onsets[0] == 0, "the chain begins with its first channel"
        assert np.abs(levels[span.start : span.end]).max() > 1, "it leaves the band"
        assert (span.end == length) == machine.faults[span.cause].lasting
        inside[:] = False
    assert not changed.any()


def test_channels_follow_the_load_with_their_lags():
    pump = load_machine("pump")
    labelled = simulate(pump, "s", None, np.random.default_rng(0), ScenarioOptions([2000], shutdowns=0, load_changes=1))
    (change,) = labelled.routines
    levels = dict(zip(pump.sensors, departures(labelled.series).T, strict=True))
    assert np.corrcoef(levels["motor_current"], levels["flow_rate"])[0, 1] > 0.9
    assert np.corrcoef(levels["motor_current"], levels["motor_voltage"])[0, 1] < -0.3
    assert np.abs(list(levels.values())).max() < 1.1

    def followed(name):
        before, soon, late = (
            levels[name][step : step + 10].mean() for step in (change.start - 10, change.end, change.end + 150)
        )
        return (soon - before) / (late - before)

    assert followed("motor_temp") < 0.6 < 0.8 < followed("motor_current")


def test_series_vary(many):
    events = Counter(len(each.spans) for each in many)
    assert (sorted(events), events[0]) == ([0, 1, 2, 3], 300)
    assert {(each.id.split("-")[0], span.cause) for each in many for span in each.spans} == {
        (machine.name, cause) for machine, cause in FAULTS
    }
    assert {span.severity for each in many for span in each.spans} == {"mild", "moderate", "severe"}
    lengths = [len(each.series) for each in many]
    assert min(lengths) == 500 < 9500 < max(lengths) <= 10_000
    starts = [span.start / len(each.series) for each in many for span in each.spans]
    assert np.histogram(starts, bins=5, range=(0, 0.9))[0].min() > 0.08 * len(starts)
    for kind in ("shutdown", "load_change"):
        normal, faulty = (
            np.mean([kind in [one.kind for one in each.routines] for each in many if bool(each.spans) == is_faulty])
            for is_faulty in (False, True)
        )
        assert normal > 0.1
        assert abs(normal - faulty) < 0.08, "a routine says nothing about the verdict"
    assert len({np.diff(each.series.values[:12, 0]).tobytes() for each in many}) == len(many)


def test_looking_wins_and_guessing_does_not(many):
    rng, examples = np.random.default_rng(0), {}
    for row, labelled in enumerate(many):
        for question in make_questions(labelled, QuestionOptions(), rng):
            assert compute_score("htsr", question.worked_answer, json.dumps(question.truth))["score"] == pytest.approx(
                1
            )
            assert not re.search(r"\d", question.text)
            about = {"equipment": labelled.id.split("-")[0]}
            example = Example("all", row, [{"content": question.text}], Truth.model_validate(question.truth), about)
            examples.setdefault(question.level, []).append(example)
    for level in ("L2", "L3", "L4"):
        assert max(scores.mean() for scores in blind_scores(examples[level]).values()) <= 0.40
    assert detector_reward(many) > 0.8


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: machine.name)
def test_simple_features_tell_the_faults_apart(machine):
    assert classifier_accuracy(machine, 200) > 0.95


@pytest.mark.parametrize(
    ("language", "pattern"), [("en", r"pressure falls to ([\d.]+) bar"), ("zh", r"出口压力降至([\d.]+) bar")]
)
def test_a_worked_answer_quotes_the_series(language, pattern):
    labelled = simulate(load_machine("pump"), "s", "seal_leak", np.random.default_rng(1), ScenarioOptions(max_events=1))
    (question,) = make_questions(
        labelled, QuestionOptions(["L4"], [language], chinese={"pressure": "出口压力"}), np.random.default_rng(0)
    )
    lowest = labelled.series.channel("pressure")[labelled.spans[0].start :].min()
    assert float(re.search(pattern, question.worked_answer)[1]) == pytest.approx(lowest, abs=0.051)
    assert labelled.spans[0].action[language] in question.worked_answer


def test_flags_narrow_the_task(tmp_path):
    flags = "--machine pump --channel pressure --channel flow_rate --channel Motor-Current --fault seal_leak"
    flags += " --fault pipe_blockage --severity severe --length 600 --max-events 1 --level l2 --language en --brief"
    htsr(
        "data",
        "simulate",
        "--out",
        tmp_path / "out",
        "--series",
        6,
        *flags.split(),
        "--patch-size",
        28,
        MAX_PIXELS=100_000,
    )
    rows = rows_of(tmp_path / "out")
    assert [(truth_of(row)["level"], truth_of(row)["length"], len(truth_of(row)["events"])) for row in rows] == [
        ("L2", 600, events) for events in (1, 1, 0, 1, 1, 0)
    ]
    assert {row["extra_info"]["severity"] for row in rows} == {"severe", None}
    assert Image.open(io.BytesIO(rows[0]["images"][0]["bytes"])).size == (308, 308)
    card = json.loads((tmp_path / "out" / "htsr.json").read_text())
    assert (card["channels"], card["causes"]) == (
        ["motor_current", "pressure", "flow_rate"],
        ["seal_leak", "pipe_blockage"],
    )
    with pytest.raises(HtsrError, match="impeller_damage is unseen or looks like another"):
        choose_machines(["pump"], ["pressure"], ["seal_leak", "impeller_damage"])


def test_a_users_machine(tmp_path):
    (tmp_path / "fan.yaml").write_text(FAN, encoding="utf-8-sig")
    htsr("data", "simulate", "--out", tmp_path / "out", "--series", 3, "--machine", tmp_path / "fan.yaml")
    rows = rows_of(tmp_path / "out")
    assert_worked_answers_are_right(rows)
    events = [event for row in at_level(rows, "L3") for event in truth_of(row)["events"]]
    assert {(event["cause"], *event["channels"]) for event in events} == {("皮带打滑", "转速"), ("leak", "NO")}
    assert any("张紧皮带" in row["extra_info"]["answer"] for row in rows)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{NO: {trend", "{NOX: {trend", "NOX, which is not among the sensors"),
        ("{NO: {trend: rising", "{转速: {trend: falling", "look alike"),
        ("[10, 20]", "[20, 10]", r"sensors.NO.normal: .*\[low, high\]"),
        ("load: 1", "lod: 1", "sensors.NO.lod"),
        ("  leak:", "  皮带打滑:", "given twice"),
        ("faults:", "faults: [", "not valid YAML"),
    ],
)
def test_a_bad_catalogue_is_explained(tmp_path, old, new, message):
    (tmp_path / "fan.yaml").write_text(FAN.replace(old, new))
    with pytest.raises(HtsrError, match=message):
        load_machine(str(tmp_path / "fan.yaml"))


def test_a_users_template(tmp_path):
    template = tmp_path / "mine.jinja"
    template.write_text(
        "{% set role = '专家' %}{% block system %}你是{{ role }}{% endblock %}"
        "{% block user %}{{ channels[3] }}{{ plot }}{{ level }}{% endblock %}"
    )
    htsr(
        "data", "simulate", "--out", tmp_path / "out", "--series", 3, "--machine", "pump", "--prompt-template", template
    )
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
