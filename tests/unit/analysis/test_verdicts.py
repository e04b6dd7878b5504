"""`analyze` calls normal only what it could see, and shows each fault that was claimed."""

import errno
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htsr_npu._base import pages
from htsr_npu.analysis.events import join_events
from htsr_npu.analysis.windows import Window
from htsr_npu.datasets.card import Card, Equipment
from htsr_npu.task.claim import Claim, format_claim
from services import command, interrupted, remote

NORMAL = format_claim({"verdict": "normal", "urgency": "none"})
TIMES = pd.date_range("2026-03-14", periods=1000, freq="1min")
ROWS = np.arange(len(TIMES))


def fault(*events, urgency="stop"):
    listed = [{"start": start, "end": end, "cause": cause} for start, end, cause in events]
    return {"verdict": "fault", "events": listed, "urgency": urgency}


class Plant:
    """A file of three windows."""

    def __init__(self, folder, server):
        self.server, self.file, self.page = server, folder / "export.csv", folder / "page.html"
        pump = Equipment(channels=["pressure", "flow"], causes=["leak", "wear"], levels=["L4"], lengths=(500, 500))
        Card(equipment={"pump": pump}).write(folder)
        self.table = pd.DataFrame({"pressure": 5 + np.sin(ROWS), "flow": 2 + np.cos(ROWS)}, TIMES).astype(object)
        self.arguments = ["analyze", self.file, "--model", "m", "--card", folder, "--out", self.page, "--rpm", 0]
        self.answer(NORMAL, NORMAL, NORMAL)

    def answer(self, *answers):
        texts = [each if isinstance(each, str) else format_claim(each) for each in answers]
        self.server.chat = lambda body: texts[len(self.server.chats) - 1]

    def run(self, *flags, expect=0):
        self.table.to_csv(self.file, index_label="time")
        self.server.chats.clear()
        return command(*self.arguments, "--workers", 1, *flags, expect=expect, VLM_BASE_URL=self.server.url)

    def diagnosis(self, *flags, expect=0):
        return json.loads(self.run("--json", *flags, expect=expect).stdout)


@pytest.fixture(scope="module")
def server():
    with remote("EMPTY") as running:
        yield running


@pytest.fixture
def plant(tmp_path, server):
    return Plant(tmp_path, server)


@pytest.mark.parametrize(
    ("rows", "cell", "flags", "coverage", "verdicts"),
    [
        (ROWS >= 500, "Bad", [], 0.5, ["normal", "incomplete", "incomplete"]),
        (ROWS % 2 == 1, "Bad", [], 0.5, ["incomplete"] * 3),
        (ROWS % 2 == 1, "Bad", ["--resample", "2min"], 0.5, ["incomplete"]),
        (ROWS % 100 > 0, None, [], 0.01, ["incomplete"] * 3),
        (ROWS < 100, None, [], 0.9, ["incomplete", "normal", "normal"]),
        (ROWS >= 0, "Bad", [], 0, ["incomplete"] * 3),
    ],
)
def test_a_channel_that_was_not_seen_is_not_normal(plant, rows, cell, flags, coverage, verdicts):
    plant.table.loc[rows, "flow"] = cell
    diagnosis = plant.diagnosis(*flags, expect=1)
    assert (diagnosis["verdict"], diagnosis["urgency"]) == ("incomplete", None)
    assert [each["verdict"] for each in diagnosis["windows"]] == verdicts
    assert {name: each["seen"] for name, each in diagnosis["coverage"].items()} == {"pressure": 1, "flow": coverage}
    assert "Incomplete: " in plant.page.read_text()


def test_bad_readings_of_a_long_table_count_too(plant):
    long = plant.table.rename_axis(columns="tag").stack().rename("value").reset_index(level="tag")
    is_bad = (long.tag == "flow") & (long.index.minute % 2 == 1)
    plant.table = long.assign(quality=np.where(is_bad, "Bad", "Good"))
    assert plant.diagnosis(expect=1)["coverage"]["flow"]["seen"] == 0.5


@pytest.mark.parametrize(("unit", "machine"), [("mW", "small"), ("MW", "large")])
def test_machines_that_differ_only_in_a_unit_are_told_apart(plant, unit, machine):
    small, large = (Equipment(channels=["pressure", "flow"], units={"flow": each}) for each in ("mW", "MW"))
    Card(equipment={"small": small, "large": large}).write(plant.page.parent)
    plant.table = plant.table.rename(columns={"flow": f"flow ({unit})"})
    assert plant.diagnosis()["machine"] == machine


def test_a_window_of_one_reading_is_not_normal(plant):
    plant.table.iloc[501:] = "Bad"
    printed = plant.run(expect=1)
    assert printed.stdout.startswith("Verdict: incomplete\n")
    assert "too few readings of pressure" in printed.stdout
    assert "coverage: pressure 50.1%, flow 50.1%" in printed.stderr
    assert "pressure (0.2%)" in plant.page.read_text()


def test_an_absent_channel_is_left_out_only_when_asked(plant):
    del plant.table["flow"]
    assert plant.diagnosis(expect=1)["not_judged"] == [
        {"start": TIMES[0].isoformat(), "end": TIMES[-1].isoformat(), "rows": [0, 1000], "steps": [0, 1000]}
        | {"reason": "too few readings of flow"}
    ]
    printed = plant.run("--without", "Flow")
    assert printed.stdout == "Verdict: normal. Urgency: none\n"
    assert "The verdict does not cover flow" in printed.stderr


def test_a_slow_channel_a_short_gap_and_a_short_pause_are_normal_and_are_reported(plant):
    plant.table.loc[ROWS % 5 > 0, "flow"] = None
    plant.table.iloc[10:20, 0] = None
    plant.table.index = TIMES + pd.to_timedelta(25 * (ROWS > 700), "min")
    diagnosis = plant.diagnosis()
    assert diagnosis["verdict"] == "normal"
    assert diagnosis["coverage"] == {
        "pressure": {"readings": 0.99, "seen": pytest.approx(990 / 1025)},
        "flow": {"readings": 0.2, "seen": pytest.approx(1000 / 1025)},
    }
    assert [each.partition(". ")[0] for each in diagnosis["warnings"]] == ["There are gaps in pressure, flow"]


def test_a_long_pause_is_not_normal(plant):
    plant.table.index = TIMES + pd.to_timedelta(1000 * (ROWS > 700), "min")
    diagnosis = plant.diagnosis(expect=1)
    assert [each["verdict"] for each in diagnosis["windows"]] == ["normal", "incomplete", "incomplete"]
    assert [(each["rows"], each["reason"]) for each in diagnosis["not_judged"]] == [
        ([250, 1000], "the recording pauses")
    ]


def test_each_cause_is_an_event_with_its_own_windows(plant):
    plant.answer(fault((300, 405, "leak"), (400, 480, "wear")), fault((50, 150, "wear"), urgency="monitor"), NORMAL)
    found = [
        (each["steps"], each["cause"], each["claimed_by"], each["windows"], each["other_causes"])
        for each in plant.diagnosis()["events"]
    ]
    assert found == [
        ([300, 400], "wear", 1, 2, ["leak"]),
        ([300, 405], "leak", 1, 2, ["wear"]),
        ([400, 480], "wear", 1, 2, []),
    ]
    printed = plant.run().stdout
    assert [line.split()[5] for line in printed.splitlines()[2:]] == ["wear", "leak", "wear"]


claims = st.lists(
    st.tuples(st.integers(0, 150), st.integers(1, 50), st.sampled_from(["leak", "wear", None])), max_size=4, unique=True
)


@given(st.lists(claims, min_size=1, max_size=5))
def test_no_claimed_fault_is_lost_or_counted_twice(answers):
    windows = []
    for number, answer in enumerate(answers):
        fields = fault(*((start, start + steps, cause) for start, steps, cause in answer))
        claim = Claim.model_validate(fields if answer else {"verdict": "normal"})
        windows.append(Window(100 * number, 100 * number + 200, claim=claim))
    events = join_events(windows)
    for cause in ("leak", "wear", None):
        own = [each for each in events if each.cause == cause]
        said = [(each.start, event) for each in windows for event in each.claim.events or [] if event.cause == cause]
        assert sum(each.claimed_by for each in own) == len(said)
        assert all(any(each.start <= at + one.start and at + one.end <= each.end for each in own) for at, one in said)


@pytest.mark.parametrize(
    ("answer", "verdict", "events", "problem"),
    [
        (fault((100, 999999, "leak")), "unusable", [], "steps that the window does not have"),
        (fault((100, 600, "leak"), (10, 20, "wear")), "fault", [[10, 20]], "steps that the window does not have"),
        ({"verdict": "normal", "urgency": "stop"}, "unusable", [], "says normal, and yet"),
        ({"verdict": "normal", "urgency": "schedule"}, "unusable", [], "says normal, and yet"),
        (fault((100, 505, "leak")), "fault", [[100, 500]], None),
    ],
)
def test_an_impossible_claim_is_not_accepted(plant, answer, verdict, events, problem):
    plant.answer(answer, NORMAL, NORMAL)
    diagnosis = plant.diagnosis(expect=int(bool(problem)))
    assert (diagnosis["verdict"], [each["steps"] for each in diagnosis["events"]]) == (verdict, events)
    assert [problem in each["reason"] for each in diagnosis["not_judged"]] == [True] * bool(problem)


def test_the_readers_options_reach_the_verdict(plant):
    plant.table["state"] = ROWS % 3
    plant.table.iloc[100:400:10, 0] = 4321.0
    diagnosis = plant.diagnosis("--column", "state=ignore", "--time-column", "time", "--missing", 4321)
    assert diagnosis["channels"]["unused"] == []
    assert diagnosis["coverage"]["pressure"]["readings"] == 0.97


def test_a_page_that_cannot_be_written_is_found_before_the_model_is_asked(plant):
    assert "cannot be written" in plant.run("--out", plant.file / "page.html", expect=1).stderr
    assert plant.server.chats == []


def test_the_verdict_is_printed_if_the_disk_then_fills(plant, monkeypatch):
    def full(path, text):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pages, "replace_text", full)
    printed = plant.run(expect=1)
    assert printed.stdout == "Verdict: normal. Urgency: none\n"
    assert "No space left" in printed.stderr


def test_ctrl_c_does_not_wait_for_a_slow_request_and_reports_the_answers_so_far(plant):
    plant.answer(fault((100, 200, "leak")), NORMAL, NORMAL)
    plant.table.to_csv(plant.file)
    diagnosis = json.loads(interrupted(plant.server, 2, *plant.arguments, "--json").stdout)
    assert [each["verdict"] for each in diagnosis["windows"]] == ["fault", "normal", "unusable"]
    assert "stopped before it was answered" in plant.page.read_text()
