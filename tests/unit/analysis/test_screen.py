"""With `--screen`, the trees say where the events are, and the model is asked once about each."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import htsr_npu
from htsr_npu.analysis.explaining import window_for
from htsr_npu.datasets.card import Card
from htsr_npu.labels.steps import mask_of
from htsr_npu.prompts.markup import has_measurements
from htsr_npu.task.claim import format_claim
from plants_made import SMALL, recording
from services import command, refusal, remote, text_of

FAULT, PROSE = (300, 380), "The flow <b>drops</b>."
HISTORY = {f"m{day}": recording(day, (200 + 50 * day, 280 + 50 * day), cause="leak") for day in range(6)}


def answer(start=0, end=200, cause="clog"):
    event = {"start": start, "end": end, "cause": cause, "channels": ["flow", "moon"]}
    return f"{PROSE} {format_claim({'verdict': 'fault', 'events': [event], 'urgency': 'stop'})}"


def today(fault=FAULT, day=9):
    return recording(day, fault, labelled=False, seed=1)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("screen")
    data = htsr_npu.import_data(HISTORY, folder / "data", windows_per_fault=8, **SMALL | {"level": "L3"})
    return data.path, htsr_npu.fit_detector(data, folder / "trees").path


def write_card(data, folder, **changes):
    """A model that knows one cause more than the trees, which always say `leak`."""
    card = Card.read(data)
    ((name, kind),) = card.equipment.items()
    kind = kind.model_copy(update={"causes": ["leak", "clog"], "levels": ["L2", "L4"]} | changes)
    folder.mkdir(exist_ok=True)
    card.model_copy(update={"equipment": {f"other {name}": kind}, "channels": kind.channels}).write(folder)


@pytest.fixture
def model(fitted, tmp_path):
    write_card(fitted[0], tmp_path / "card")
    with remote("EMPTY") as server:
        server.chat = lambda body: answer()
        asked = {"model": "m", "base_url": server.url, "card": tmp_path / "card", "weights": "1", "rpm": 0}
        yield server, asked | {"screen": fitted[1]}


def placed(result):
    return [(each.rows, each.probability, each.claimed_by) for each in result.events], result.not_judged


def test_the_trees_place_an_event_and_the_model_explains_it(fitted, model, tmp_path):
    server, asked = model
    table = today()
    table.iloc[600:700, 0] = np.nan
    alone, result = htsr_npu.analyze(table, fitted[1]), htsr_npu.analyze(table, out=tmp_path / "a.html", **asked)
    assert placed(result) == placed(alone)
    assert (alone.events[0].cause, alone.model_calls, len(alone.not_judged)) == ("leak", 0, 1)
    (event,) = result.events
    assert (event.cause, event.channels, event.urgency, event.explanation) == ("clog", ("flow",), "stop", PROSE)
    assert (result.urgency, result.level, result.model, result.model_calls, len(server.chats)) == (
        "stop",
        "L4",
        "m",
        1,
        1,
    )
    start, end = event.asked_about.rows
    assert (end - start, start + 25 <= FAULT[0], FAULT[1] <= end) == (200, True, True)
    assert has_measurements(text_of(server.chats[0]))
    assert result.to_dict()["events"][0]["explanation"] == PROSE
    page = (tmp_path / "a.html").read_text()
    assert "The flow &lt;b&gt;drops" in page
    assert page.index("Fault probability") < page.index('class="overview"') < page.index('class="warning"')


def test_a_quiet_export_costs_no_call(model, tmp_path):
    server, asked = model
    asked |= {"weights": None}
    assert htsr_npu.analyze(today(None), **asked).verdict == "normal"
    assert htsr_npu.analyze({"a": today(None)}, out=tmp_path / "fleet", **asked).model_calls == 0
    assert server.chats == []


@pytest.mark.parametrize(
    ("said", "reason"),
    [
        (format_claim({"verdict": "normal"}), "sees no fault"),
        (answer(0, 10), "sees no fault"),
        ("It is a clog.", "no valid claim"),
        (answer(cause="gremlins"), "not offered"),
    ],
)
def test_an_event_outlives_a_poor_answer_and_its_cause_is_unknown(fitted, model, said, reason):
    server, asked = model
    server.chat = lambda body: said
    result = htsr_npu.analyze(today(), **asked)
    assert placed(result) == placed(htsr_npu.analyze(today(), fitted[1]))
    (event,) = result.events
    assert (result.verdict, event.cause, event.channels, event.urgency, event.explanation) == (
        "fault",
        None,
        (),
        None,
        None,
    )
    assert reason in event.unexplained


@pytest.mark.parametrize("status", [400, 401])
def test_events_are_reported_when_the_model_cannot_be_asked(model, tmp_path, status):
    server, asked = model
    server.chat = lambda body: refusal(status, "no", "Not today.")
    with pytest.raises(htsr_npu.IncompleteAnalysis, match="The events stand") as stop:
        htsr_npu.analyze(today(), **asked)
    assert [each.cause for each in stop.value.result.events] == [None]
    exports = {"a": today(), "b": today(day=10)}
    with pytest.raises(htsr_npu.IncompleteAnalysis, match="2 got no explanation") as stop:
        htsr_npu.analyze(exports, out=tmp_path / "fleet", **asked)
    assert [each.verdict for each in stop.value.result.files] == ["fault", "fault"]


def test_a_fleet_asks_again_only_for_other_weights(model, tmp_path):
    server, asked = model
    (plant := tmp_path / "plant").mkdir()
    today().to_csv(plant / "a.csv")
    today(None).to_csv(plant / "b.csv")
    runs = [htsr_npu.analyze(plant, out=tmp_path / "out", **asked | {"weights": each}) for each in "112"]
    assert ([each.model_calls for each in runs], len(server.chats)) == ([1, 0, 1], 2)
    assert [each.files[0].events[0].explanation for each in runs] == [PROSE] * 3
    assert pd.read_csv(runs[-1].table)[["cause", "fault_probability"]].notna().all(axis=None)


def test_the_model_may_have_another_step_and_fewer_channels_and_no_plot(fitted, model):
    server, asked = model
    write_card(fitted[0], asked["card"], channels=["flow"], step_seconds=120, windows=[100], lengths=(100, 100))
    template = "{% block user %}{{ measurements }} {{ question }}{% endblock %}"
    Card.read(asked["card"]).model_copy(update={"prompt_template": template}).write(asked["card"])
    server.chat = lambda body: answer(0, 100)
    (event,) = htsr_npu.analyze(today(), without="pressure", **asked).events
    (start, end), content = event.asked_about.rows, server.chats[0]["messages"][-1]["content"]
    assert (event.cause, end - start, start + 25 <= FAULT[0], FAULT[1] <= end) == ("clog", 200, True, True)
    assert isinstance(content, str)
    assert "flow" in content
    assert "temperature" not in content


def test_what_cannot_work_is_refused(fitted, model):
    _, asked = model
    for wrong, message in [
        ({"screen": fitted[0]}, "holds no detector"),
        ({"model": fitted[1]}, "is a detector"),
        ({"samples": 4}, "--samples"),
    ]:
        with pytest.raises(htsr_npu.UsageError, match=message):
            htsr_npu.analyze(today(None), **asked | wrong)
    write_card(fitted[0], asked["card"], channels=["voltage"])
    with pytest.raises(htsr_npu.HtsrError, match="none of those"):
        htsr_npu.analyze(today(None), **asked)


def test_a_backtest_counts_calls_and_right_causes(fitted, model, tmp_path):
    server, asked = model
    labelled = {f"n{day}": recording(day, FAULT, cause=cause) for day, cause in enumerate(["clog", "clog", "leak"], 20)}
    alone = htsr_npu.backtest(labelled, fitted[1])
    result, again = (htsr_npu.backtest(labelled, cache=tmp_path / "answers.jsonl", **asked) for _ in range(2))
    assert result.to_dict()["files"] == alone.to_dict()["files"]
    assert (alone.causes_labelled, alone.causes_right, alone.screen_causes_right) == (3, 1, None)
    assert (result.causes_labelled, result.causes_right, result.screen_causes_right) == (3, 2, 1)
    assert result.confusion["leak"] == {"clog": 1}
    assert (result.model_calls, again.model_calls, again.reused_answers) == (len(server.chats), 0, len(server.chats))
    assert result.model_calls == result.detected + result.false_alarms
    assert htsr_npu.backtest(labelled, **asked | {"screen": None}).model_calls == result.windows == 21


def test_a_backtest_takes_a_datasets_split(fitted, tmp_path):
    data, trees = fitted
    files = json.loads((data / "manifest.json").read_text())["origin"]["files"]
    for split, options in [("test", {}), ("val", {"split": "val"})]:
        result = htsr_npu.backtest(HISTORY, trees, data_dir=data, **options)
        assert [each["name"] for each in result.to_dict()["files"]] == files[split]
    with pytest.raises(htsr_npu.HtsrError, match="not among these recordings"):
        htsr_npu.backtest({name: HISTORY[name] for name in files["val"]}, trees, data_dir=data)
    with pytest.raises(htsr_npu.UsageError, match="--data-dir"):
        htsr_npu.backtest(HISTORY, trees, split="test")
    long = {"long": recording(0, FAULT, rows=2000)}
    divided = htsr_npu.import_data(long, tmp_path / "data", windows_per_file=6, **SMALL)
    with pytest.raises(htsr_npu.HtsrError, match="by time"):
        htsr_npu.backtest(long, trees, data_dir=divided)


def test_the_command_prints_the_explanation_and_a_preset_keeps_the_class_from_the_model(model, tmp_path):
    server, asked = model
    today().assign(**{"class": 101}).to_csv(tmp_path / "a.csv")
    flags = [part for name in ("model", "card", "screen") for part in (f"--{name}", asked[name])]
    arguments = ["analyze", tmp_path / "a.csv", *flags, "--out", tmp_path / "a.html"]
    printed = command(*arguments, "--preset", "3w", VLM_BASE_URL=server.url)
    assert re.search(r"fault probability +windows +cause", printed.stdout)
    assert PROSE in printed.stdout
    assert "model calls: 1" in printed.stderr
    assert "not trained with them: class" not in printed.stderr
    assert "not trained with them: class" in command(*arguments, VLM_BASE_URL=server.url).stderr


@pytest.mark.parametrize(
    ("event", "others", "window"),
    [
        ((2000, 2060), [], (1973, 2073)),
        ((2000, 2002), [], (1935, 2035)),
        ((2000, 2200), [], (1800, 2300)),
        ((2000, 5000), [], (1750, 2750)),
        # Only a short window has room for normal running before these.
        ((40, 5000), [], (15, 115)),
        ((2000, 5000), [(0, 1960)], (1975, 2075)),
        ((4970, 5000), [], (4900, 5000)),
    ],
)
def test_a_window_opens_with_normal_running_and_the_event_fills_a_fair_share(event, others, window):
    assert window_for(event, mask_of([event, *others], 5000), np.zeros(5000, dtype=bool), [100, 500, 1000]) == window
