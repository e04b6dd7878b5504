"""`analyze` on many exports: the index, the table of events, later runs, and the way back into training."""

import csv
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import htsr_npu
from datasets_made import rows_of
from htsr_npu.analysis import asking
from htsr_npu.labels.logs import LogOptions, read_logs
from htsr_npu.labels.reviews import COLUMNS, as_text, as_written, titles_of
from htsr_npu.series.reader import ReadOptions
from htsr_npu.series.store import read_series, series_path
from htsr_npu.task.claim import format_claim
from plants_made import SMALL, recording
from services import command, interrupted, remote

HISTORY = {f"pump{day}.csv": (400, 480) if day % 2 else None for day in range(8)}


def save(folder, name, table):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(folder / name)


def fit(sources, folder, **options):
    data = htsr_npu.import_data(
        sources, folder / "data", **SMALL | {"level": "L3"}, windows_per_fault=12, **options
    ).path
    return data, htsr_npu.fit_detector(data, folder / "trees").path


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    for day, (name, fault) in enumerate(HISTORY.items()):
        save(folder, name, recording(day, fault, cause="leak").replace({"label": {"0": "normal"}}))
    return folder


@pytest.fixture(scope="module")
def trees(history, tmp_path_factory):
    return fit(history, tmp_path_factory.mktemp("first"), val="pump0.csv", test="pump1.csv")[1]


@pytest.fixture
def judged(monkeypatch):
    """The windows that the detector is asked about."""
    spans, detect = [], asking.detect_windows
    monkeypatch.setattr(asking, "detect_windows", lambda *given: spans.extend(given[2]) or detect(*given))
    return spans


def events_in(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def test_it_goes_on_past_a_bad_file_and_puts_the_worst_first(trees, tmp_path):
    plant, out = tmp_path / "plant", tmp_path / "out"
    save(plant, "calm.csv", recording(20, labelled=False))
    save(plant, "north/over.csv", recording(21, (300, 380), labelled=False))
    save(plant, "=1+<b>.csv", recording(22, (720, 800), labelled=False))
    (plant / "broken.csv").write_text("time,flow\n")
    failed = command("analyze", plant, "--model", trees, "--out", out, "--json", expect=1)
    assert "1 of 4 exports may hide a fault" in failed.stderr
    assert [(each["name"], each["verdict"]) for each in json.loads(failed.stdout)["files"]] == [
        ("=1+<b>.csv", "fault"),
        ("north/over.csv", "fault"),
        ("broken.csv", "failed"),
        ("calm.csv", "normal"),
    ]
    assert [each["file"] for each in events_in(out / "events.csv")] == ["'=1+<b>.csv", "north/over.csv"]
    assert "=1+&lt;b&gt;.csv" in (out / "index.html").read_text()
    assert len(list((out / "pages").iterdir())) == 2

    command("analyze", plant, "--model", trees, "--out", out, "--fail-on-fault", expect=3)
    (plant / "broken.csv").unlink()
    command("analyze", plant, "--model", trees, "--out", out)
    for name, code in (("calm.csv", 0), ("north/over.csv", 3)):
        command("analyze", plant / name, "--model", trees, "--out", out / "one.html", "--fail-on-fault", expect=code)


def test_a_later_run_asks_only_about_new_windows_and_keeps_the_ids(trees, tmp_path, judged):
    whole = recording(23, (700, 790), rows=1400, labelled=False)
    whole.iloc[1210:1290, 1] -= 8
    save(tmp_path / "plant", "pump.csv", whole[:750])

    def events():
        judged.clear()
        return htsr_npu.analyze(tmp_path / "plant", trees, out=tmp_path / "out").files[0].events

    (first,) = events()
    assert judged == [(start, start + 200) for start in (0, 100, 200, 300, 400, 500, 550)]
    assert (events(), judged) == ((first,), [])
    save(tmp_path / "plant", "pump.csv", whole)
    grown, new = events()
    assert judged == [(start, start + 200) for start in range(600, 1300, 100)]
    assert first.id == grown.id != new.id
    assert grown.rows[1] > first.rows[1]


def test_an_export_that_has_just_begun_raises_no_alarm_and_is_judged_when_it_has_grown(trees, tmp_path):
    day, plant = recording(29, labelled=False), tmp_path / "plant"
    save(plant, "today.csv", day[:20])
    with pytest.raises(htsr_npu.IncompleteAnalysis, match="too few rows") as stop:
        htsr_npu.analyze(plant, trees, out=tmp_path / "out")
    assert [(each.verdict, each.events) for each in stop.value.result.files] == [("unusable", ())]
    save(plant, "today.csv", day[:200])
    assert [each.verdict for each in htsr_npu.analyze(plant, trees, out=tmp_path / "out").files] == ["normal"]


def test_after_a_stop_it_goes_on_where_it_was(trees, tmp_path):
    for day in (24, 25):
        save(tmp_path / "plant", f"{day}.csv", recording(day, rows=400, labelled=False))
    arguments = ["analyze", tmp_path / "plant", "--model", "m", "--card", trees, "--out", tmp_path / "out", "--rpm", 0]
    arguments += ["--weights", "v1"]
    with remote("EMPTY") as server:
        server.chat = lambda body: format_claim({"verdict": "normal"})
        interrupted(server, 4, *arguments)
        # A kill may cut the last answer short.
        with max((tmp_path / "out/.state").glob("*.jsonl")).open("a") as answers:
            answers.write('\n["ab')
        for asked in (2, 0):
            server.chats.clear()
            assert "2 normal" in command(*arguments, VLM_BASE_URL=server.url).stdout
            assert len(server.chats) == asked


def with_a_flush(day, labelled=False):
    """The pressure jumps while the flow drops, which no recording of the history shows."""
    table = recording(day, (300, 380), labelled=labelled)
    table.iloc[300:380, 0] += 2
    return table


def as_a_spreadsheet_saves_it(rows, path):
    """In Germany, and with no seconds."""
    table = pd.DataFrame(rows)
    for edge in ("start", "end"):
        table[edge] = pd.to_datetime(table[edge]).dt.strftime("%d.%m.%Y %H:%M")
    table["fault_probability"] = table["fault_probability"].str.replace(".", ",")
    table.to_csv(path, sep=";", index=False, encoding="cp1252", lineterminator="\r\n")


def test_a_rejected_alarm_is_gone_after_retraining(trees, history, tmp_path):
    plant, out = tmp_path / "plant", tmp_path / "out"
    save(plant, "flushed.csv", with_a_flush(26))
    save(plant, "leaking.csv", recording(27, (500, 580), labelled=False))
    save(plant, "unread.csv", recording(28, (200, 280), labelled=False))
    htsr_npu.analyze(plant, trees, out=out)
    rows = {each["file"]: each for each in events_in(out / "events.csv")}
    rows["flushed.csv"]["verdict"] = "False alarm"
    rows["leaking.csv"] |= {"verdict": "fault", "cause": "Dichtung lädiert", "start": "2026-01-28 08:25:00"}
    as_a_spreadsheet_saves_it(rows.values(), out / "events.csv")

    data, better = fit([history, plant], tmp_path, labels=out / "events.csv", val="pump0.csv", test="pump1.csv")
    fleet = htsr_npu.analyze(plant, better, out=out)
    assert {each.name: each.verdict for each in fleet.files} == {
        "flushed.csv": "normal",
        "leaking.csv": "fault",
        "unread.csv": "fault",
    }
    # The engineer's work is not written over.
    assert "False alarm" in (out / "events.reviewed-1.csv").read_text(encoding="cp1252")

    def windows_of(name):
        own = [row for row in rows_of(data, "train") if row["extra_info"]["source"].endswith(name)]
        assert own
        for row in own:
            times = read_series(series_path(data, row["extra_info"]["series_id"])).times
            yield times, json.loads(row["reward_model"]["ground_truth"])["events"]

    unknown = [pd.Timestamp(rows["unread.csv"][edge]) for edge in ("start", "end")]
    assert all(times[-1] < unknown[0] or times[0] > unknown[1] for times, _ in windows_of("unread.csv"))
    starts = {
        (str(times[each["start"]])[:16], each["cause"]) for times, own in windows_of("leaking.csv") for each in own
    }
    assert starts == {("2026-01-28T08:25", "dichtung_lädiert")}


@pytest.mark.parametrize("deleted", [[], ["event_id"], ["fault_probability", "windows"]])
def test_a_review_is_read_as_one_without_the_columns_that_a_reviewer_has_no_use_for(tmp_path, deleted):
    rows = [
        ["e-1", "a.csv", "2026-01-01 01:00", "2026-01-01 02:00", "confirmed", "leak", 0.9, 2, "flow", "stop"],
        ["e-2", "a.csv", "2026-01-01 05:00", "2026-01-01 06:00", "false alarm", "leak", 0.6, 1, "flow", "stop"],
    ]
    pd.DataFrame(rows, columns=COLUMNS[:10]).drop(columns=deleted).to_csv(tmp_path / "events.csv", index=False)
    fault, rejected = read_logs(tmp_path / "events.csv", ReadOptions(), [], LogOptions())[0].entries
    # The channels are the model's guess, and no label.
    assert (fault.normal, fault.doubt, list(fault.channels)) == (False, None, [])
    assert rejected.rejected


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("timed", [0, 1, 3])
def test_a_review_may_mix_exports_with_and_without_times(tmp_path, timed, suffix):
    # A workbook's days are numbers of this size too.
    edges = [(45000, 45100), (7, 90), *[("2026-01-01 01:00", "2026-01-01 02:00")] * timed]
    rows = [[f"e-{n}", f"{n}.csv", *edge, "fault", "", 0.9, 2, "", ""] for n, edge in enumerate(edges)]
    table, path = pd.DataFrame(rows, columns=COLUMNS[:10]), tmp_path / f"events{suffix}"
    (table.to_csv if suffix == ".csv" else table.to_excel)(path, index=False)
    entries = sorted(read_logs(path, ReadOptions(), [], LogOptions())[0].entries, key=lambda each: each.file)
    assert [each.steps for each in entries[:2]] == edges[:2]
    assert [bool(each.period) for each in entries] == [False, False, *[True] * timed]


@given(st.text(st.sampled_from("'=+-@ \t\ra1＝")))
def test_no_cell_is_a_formula_and_each_comes_back_as_it_was(cell):
    assert as_text(cell).lstrip()[:1] not in list("=+-@＝")
    assert as_written(as_text(cell)) == cell


def test_an_earlier_releases_title_for_the_probability_is_still_ours():
    assert titles_of(["Probability", "my notes"]) == ["fault_probability", "my notes"]
