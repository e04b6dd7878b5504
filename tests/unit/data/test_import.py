import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from datasets_made import SPLITS, assert_worked_answers_are_right, at_level, rows_of, truth_of
from harness import htsr
from htsr_npu._base.errors import HtsrError
from htsr_npu.data.cropping import CropOptions
from htsr_npu.data.importer import write_imported_dataset
from htsr_npu.data.splits import split_by_time
from htsr_npu.data.windows import Cutter, mixed_windows, window_of
from htsr_npu.datasets.toy_task import picture
from htsr_npu.labels.causes import Catalogue
from htsr_npu.labels.options import LabelOptions
from htsr_npu.labels.recordings import PrepareOptions, read_recordings
from htsr_npu.series.series import LabelledSeries, Series, Span
from htsr_npu.series.store import read_series

TIMES = pd.date_range("2026-03-13", periods=72, freq="h")
LOG = "start,end,cause,urgency\n2026-03-13 10:00,2026-03-13 19:00,Seal leak,high\n"


def labelled_csv(labels, name="anomaly"):
    return pd.DataFrame({"time": TIMES, "x": range(72), name: labels}).to_csv(index=False)


def flags(normal, fault):
    return [fault if 10 <= row < 20 else normal for row in range(72)]


def spans_of(folder, content, log=None, **labelling):
    (folder / "export.csv").write_text(content)
    if log is not None:
        (folder / "log.csv").write_bytes(log if isinstance(log, bytes) else log.encode())
        labelling["logs"] = [folder / "log.csv"]
    notes = []
    recordings = read_recordings(
        [folder / "export.csv"], LabelOptions(**labelling), PrepareOptions(), Catalogue(), notes
    )
    assert all(each.whole.series.channels == ["x"] for each in recordings)
    return recordings[0].whole.spans if recordings else notes


def assert_labels_are_on_the_right_rows(folder, is_faulty):
    """`is_faulty` takes a window's source and times."""
    rows = at_level(rows_of(folder), "L2")
    for row in rows:
        series = read_series(folder / "series" / f"{row['extra_info']['series_id']}.parquet")
        labelled = [step for event in truth_of(row)["events"] for step in range(event["start"], event["end"])]
        assert (
            labelled == np.flatnonzero(is_faulty(row["extra_info"]["source"], pd.DatetimeIndex(series.times))).tolist()
        )
    assert {(row["extra_info"]["split"], truth_of(row)["verdict"]) for row in rows} == {
        (split, verdict) for split in SPLITS for verdict in ("normal", "fault")
    }
    assert_worked_answers_are_right(rows_of(folder))


@pytest.mark.parametrize(
    ("normal", "fault", "cause"),
    [(0, 1, None), ("0.0", "1.0", None), ("false", "TRUE", None), ("", "x", None), ("正常", "故障", None),
     ("Normal", "Seal leak", "seal_leak"), ("", "汽蚀", "汽蚀"), (0, 3, "fault_3")],
)  # fmt: skip
def test_a_column_of_labels(tmp_path, normal, fault, cause):
    assert spans_of(tmp_path, labelled_csv(flags(normal, fault), "Label")) == [Span(10, 20, cause)]


@pytest.mark.parametrize("cell", ["maybe", "7", "0.5", ""])
def test_a_bad_label_is_reported_with_its_line(tmp_path, cell):
    with pytest.raises(HtsrError, match=rf"export.csv, line 6: anomaly is '{cell}'"):
        spans_of(tmp_path, "title\n" + labelled_csv([0, 0, 0, cell, *flags(0, 1)[4:]]))


def test_labels_follow_their_rows_into_order(tmp_path):
    header, *rows = labelled_csv(flags(0, 1)).splitlines()
    assert spans_of(tmp_path, "\n".join([header, *rows[::-1], *rows[:15]])) == [Span(10, 20)]
    long = "time,tag,value,label\n" + "".join(
        f"{time},x,1,{flag}\n" for time, flag in zip(TIMES, flags(0, 1), strict=True)
    )
    assert spans_of(tmp_path, long) == [Span(10, 20)]


def test_an_unlabelled_file_is_normal_only_if_the_user_says_so(tmp_path):
    unlabelled = pd.DataFrame({"time": TIMES, "x": range(72)}).to_csv(index=False)
    assert "--normal" in spans_of(tmp_path, unlabelled)[0]
    assert spans_of(tmp_path, unlabelled, normal=["export.*"]) == []
    spans = spans_of(tmp_path, labelled_csv(flags(0, 1), "valve"), column="Valve", causes={"*.csv": "Stuck valve"})
    assert spans == [Span(10, 20, "stuck_valve")]


@pytest.mark.parametrize(
    "log",
    [
        LOG,
        "Maintenance 2026\n\nID;Start Time;End Time;Failure Mode;Priority\n"
        "7;13.03.2026 10:00;13.03.2026 19:00;seal-leak;HIGH\nTotal;1\n",
        "序号,故障开始时间,故障结束时间,故障原因,紧急程度\n"
        "1,2026年3月13日 10:00,2026/3/13 19:00,seal leak,立即停机\n".encode("gbk"),
        "start date,start time,end date,end time,cause,urgency\n3/13/2026,10:00 AM,3/13/2026,7:00 PM,seal_leak,stop\n",
        "date,from,to,reason,severity\n2026-03-13,09:30,19:30,seal_leak,critical\n",
        "file,start,end,cause,urgency\nexport.csv,10,20,seal_leak,stop\nother.csv,1,5,wear,low\n",
        "start,end,cause,urgency\n2026-03-13 10:00,2026-03-13 15:00,seal leak,low\n"
        "2026-03-13 14:00,2026-03-13 19:00,SEAL LEAK,high\n",
    ],
    ids=range(7),
)  # fmt: skip
def test_forms_of_one_log(tmp_path, log):
    assert spans_of(tmp_path, labelled_csv([0] * 72), log) == [Span(10, 20, "seal_leak", urgency="stop")]


def test_a_logs_whole_days_open_end_and_zones(tmp_path):
    content = labelled_csv([0] * 72)
    assert spans_of(tmp_path, content, "start,end\n2026-03-13,2026-03-13\n2026-03-15 12:00,\n") == [
        Span(0, 24),
        Span(60, 72),
    ]
    pd.DataFrame({"assigned to": ["Li"], "start": TIMES[:1], "end": TIMES[:1]}).to_excel(tmp_path / "log.xlsx")
    assert spans_of(tmp_path, content, logs=[tmp_path / "log.xlsx"]) == [Span(0, 24)]
    zoned = content.replace(":00,", ":00+08:00,")
    assert spans_of(tmp_path, zoned, "start,end\n2026-03-13T02:00Z,2026-03-13T11:00Z\n") == [Span(10, 20)]
    assert spans_of(tmp_path, zoned, "start,end\n2026-03-13 10:00,2026-03-13 19:00\n") == [Span(10, 20)]


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (LOG + "\n2026-03-14 10:00,2026-03-14 09:00,x,low\n", "line 4: the end, .* is before the start"),
        (LOG + "soon,2026-03-14 09:00,x,low\n", "line 3: the start is 'soon'"),
        (LOG + "2026-03-13 01:00,25:00,x,low\n", "line 3: the end is .*25:00"),
        (LOG.replace("start", "when"), "no row names a `start`"),
        ("start,end\n03/04/2026 10:00,03/04/2026 11:00\n", "line 2: .*--date-order"),
    ],
    ids=range(5),
)
def test_a_bad_log_is_reported_with_its_line(tmp_path, log, message):
    with pytest.raises(HtsrError, match=f"log.csv.*{message}"):
        spans_of(tmp_path, labelled_csv([0] * 72), log)


@pytest.mark.slow
def test_one_long_file_with_a_log_and_then_an_edited_catalogue(tmp_path):
    times, rng = pd.date_range("2025-01-01", periods=40_000, freq="min"), np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(50, 1, (len(times), 30)).round(2), times).add_prefix("tag_")
    table = table.rename(columns={"tag_0": "轴承温度(℃)"})
    is_fault = pd.Series(False, times)
    entries = [("轴承过热", "紧急"), ("轴承温度高", "P2"), ("计划停机", ""), ("密封泄漏", "计划检修")] * 3
    log = []
    for start, (cause, urgency) in zip(range(5000, 40_000, 3000), entries, strict=True):
        table.iloc[start : start + 200, 0] += 9
        is_fault.iloc[start : start + 200] = True
        log.append((times[start], times[start + 199], cause, urgency, "更换轴承", "轴承温度、tag_9"))
    table.to_csv(tmp_path / "year.csv")
    pd.DataFrame(log, columns=["开始时间", "结束时间", "故障原因", "紧急程度", "处理措施", "测点"]).to_excel(
        tmp_path / "log.xlsx"
    )
    command = ["data", "import", tmp_path / "year.csv", "--labels", tmp_path / "log.xlsx", "--resample", "10min"]
    command += ["--channel", "轴承温度", "--channel", "TAG_2?", "--window", 100, "--windows-per-file", 40]
    command += ["--normal-period", "2025-01-01", "2025-01-03"]
    assert "urgencies P2" in htsr(*command, "--out", tmp_path / "first").stderr

    assert_labels_are_on_the_right_rows(tmp_path / "first", lambda _, steps: is_fault[steps])
    rows = rows_of(tmp_path / "first")
    assert all(len(row["images"]) == row["prompt"][1]["content"].count("<image>") == 2 for row in rows)
    stored = {
        split: [
            read_series(tmp_path / "first/series" / f"{row['extra_info']['series_id']}.parquet")
            for row in at_level(rows_of(tmp_path / "first", split), "L1")
        ]
        for split in SPLITS
    }
    for earlier, later in (("train", "val"), ("val", "test")):
        gap = min(each.times[0] for each in stored[later]) - max(each.times[-1] for each in stored[earlier])
        assert gap > np.timedelta64(1000, "m")
    assert stored["test"][0].bands["轴承温度"] == pytest.approx((49.2, 50.8), abs=0.2)
    assert {truth_of(row)["urgency"] for row in at_level(rows, "L4")} == {"none", "stop", "schedule"}

    catalogue = yaml.safe_load((tmp_path / "first/catalogue.yaml").read_text())
    assert catalogue["urgencies"] == {"紧急": "stop", "P2": None, "计划检修": "schedule"}
    del catalogue["causes"]["轴承温度高"], catalogue["causes"]["轴承过热"]
    catalogue["causes"]["bearing"] = {"spellings": ["轴承过热", "轴承温度高"], "action": "grease it"}
    catalogue["causes"]["计划停机"]["normal"] = True
    catalogue["urgencies"]["P2"] = "monitor"
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(catalogue))
    htsr(*command, "--catalogue", tmp_path / "mine.yaml", "--out", tmp_path / "second")
    rows = at_level(rows_of(tmp_path / "second"), "L4")
    assert_worked_answers_are_right(rows)
    assert {
        (event["cause"], truth_of(row)["urgency"], *event["channels"])
        for row in rows
        for event in truth_of(row)["events"]
    } == {
        ("bearing", "stop", "轴承温度"),
        ("bearing", "monitor", "轴承温度"),
        ("密封泄漏", "schedule", "轴承温度"),
    }
    assert all("bearing, 密封泄漏." in row["prompt"][1]["content"] for row in rows)
    assert any("grease it" in row["extra_info"]["answer"] for row in rows)


def test_skab(test_data, skab):
    root = test_data / "public/SKAB/data"
    files = json.loads((skab / "manifest.json").read_text())["origin"]["files"]
    assert [len(files[split]) for split in SPLITS] == [9, 3, 6]
    assert {"anomaly-free/anomaly-free.csv", "other/5.csv"} <= set(files["train"]), "they overlap in time"
    tables = {
        name: pd.read_csv(root / name, sep=";", index_col=0, parse_dates=True)
        for names in files.values()
        for name in names
    }
    assert len(tables) == 18
    assert_labels_are_on_the_right_rows(skab, lambda source, times: tables[source].loc[times].get("anomaly", 0))
    card = json.loads((skab / "htsr.json").read_text())
    assert card["channels"] == list(tables["anomaly-free/anomaly-free.csv"])
    assert {
        event["cause"] for row in at_level(rows_of(skab, "train"), "L3") for event in truth_of(row)["events"]
    } == set(card["causes"])


def test_nab_and_pvanalytics_mixed(test_data, tmp_path):
    nab, solar = test_data / "public/NAB", next((test_data / "public/pvanalytics").rglob("*.csv"))
    htsr("data", "import", nab, solar, "--out", tmp_path / "out")
    windows = json.loads((nab / "labels/combined_windows.json").read_text())[
        "realKnownCause/machine_temperature_system_failure.csv"
    ]
    stale = pd.read_csv(solar, index_col=0, parse_dates=True).tz_localize(None)["stale_data_mask"]

    def is_faulty(source, times):
        return (
            stale[times]
            if "stale" in source
            else np.any([(times >= start) & (times <= end) for start, end in windows], axis=0)
        )

    assert_labels_are_on_the_right_rows(tmp_path / "out", is_faulty)
    assert {truth_of(row)["level"] for row in rows_of(tmp_path / "out")} == {"L1", "L2"}
    assert json.loads((tmp_path / "out/htsr.json").read_text())["channels"] == ["value", "value_normalized"]


@pytest.mark.parametrize("left_out", ["*.png", "*.csv"])
def test_longts(test_data, tmp_path, left_out):
    shutil.copytree(test_data / "longts", tmp_path / "in", ignore=shutil.ignore_patterns(left_out))
    write_imported_dataset([tmp_path / "in"], tmp_path / "out", LabelOptions())
    rows = rows_of(tmp_path / "out")
    assert_worked_answers_are_right(rows)
    truths = {row["extra_info"]["source"]: truth_of(row) for row in at_level(rows, "L3")}
    assert len(truths) == 4
    leak = truths["pump/seal_leak_moderate_L5000_S42.csv"]
    assert (leak["length"], leak["events"]) == (
        5001,
        [{"start": 2750, "end": 3750, "cause": "seal_leak", "channels": ["pressure", "flow_rate"]}],
    )
    for width, height in {Image.open(io.BytesIO(row["images"][0]["bytes"])).size for row in rows}:
        assert (width % 32, height % 32) == (0, 0)
        assert 0.8 * 512**2 < width * height <= 512**2

    index = tmp_path / "in/LongTS_Industrial/test.jsonl"
    index.write_text(index.read_text().replace("[2750, 3750]", "[2750, 9750]"))
    with pytest.raises(HtsrError, match=r"test.jsonl, line 3: the range 2750 to 9750"):
        write_imported_dataset([tmp_path / "in"], tmp_path / "bad", LabelOptions())


@pytest.mark.parametrize("form", ["bytes", "paths", "json"])
def test_easyr1(tmp_path, form):
    rows = []
    for index in range(10):
        picture(index).save(path := tmp_path / f"{index}.png")
        cell = {"bytes": [{"bytes": path.read_bytes()}], "paths": [path.name], "json": json.dumps([path.name])}[form]
        for level in ("L2", "L3"):
            truth = {"level": level, "length": 100, "events": [{"start": index, "end": 50, "cause": "wear"}]}
            rows.append(
                {
                    "problem": "<image>何时故障？",
                    "answer": json.dumps(truth),
                    "images" if form == "bytes" else "image_paths": cell,
                }
            )
    pd.DataFrame(rows[:16]).to_parquet(tmp_path / "train.parquet")
    pd.DataFrame(rows[16:]).to_parquet(tmp_path / "validation-00000.parquet")
    write_imported_dataset([tmp_path], tmp_path / "out", LabelOptions())
    made = {split: rows_of(tmp_path / "out", split) for split in SPLITS}
    assert [len(each) for each in made.values()] == [14, 4, 2]
    assert_worked_answers_are_right(rows_of(tmp_path / "out"))
    row = made["val"][-1]
    assert "<image>图中共100步。何时故障？" in row["prompt"][1]["content"]
    assert Image.open(io.BytesIO(row["images"][0]["bytes"])).tobytes() == picture(9).tobytes()
    assert truth_of(row)["events"] == [{"start": 9, "end": 50, "cause": "wear"}]

    pd.DataFrame([rows[0], rows[1] | {"answer": "It leaks."}]).to_parquet(tmp_path / "train.parquet")
    with pytest.raises(HtsrError, match=r"train.parquet, row 2: its answer is no ground truth"):
        write_imported_dataset([tmp_path], tmp_path / "bad", LabelOptions())
    assert not (tmp_path / "bad").exists()


def test_too_little_data_is_explained(tmp_path):
    (tmp_path / "one.csv").write_text(labelled_csv(flags(0, 1)))
    with pytest.raises(HtsrError, match=r"(?s)Nothing is left for val or test.*72 rows are too few to split"):
        write_imported_dataset([tmp_path], tmp_path / "out", LabelOptions(), cropping=CropOptions([30]))
    assert list(tmp_path.iterdir()) == [tmp_path / "one.csv"]


def marked(edges):
    spans = [Span(start, end) for start, end in zip(edges[::2], edges[1::2], strict=False)]
    values = np.zeros((300, 1))
    for span in spans:
        values[span.start : span.end] = 1
    return LabelledSeries("s", "s", Series(["x"], values), spans)


EDGES = st.lists(st.integers(0, 300), unique=True, max_size=6).map(sorted)


@given(EDGES, st.integers(20, 320))
def test_a_windows_labels_mark_the_same_readings(edges, size):
    whole = marked(edges)
    for start, end in mixed_windows(Cutter(whole, []), [size], 9, np.random.default_rng(0)):
        window = window_of(whole, start, end)
        assert len(window.series) == end - start
        labelled = [step for span in window.spans for step in range(span.start, span.end)]
        assert labelled == np.flatnonzero(window.series.values).tolist()


@given(EDGES, st.integers(20, 60))
def test_splits_by_time_keep_a_window_apart(edges, size):
    whole = marked(edges)
    train, val, test = split_by_time(len(whole.series), [(span.start, span.end) for span in whole.spans], size).values()
    assert (train[0], val[0] - train[1], test[0] - val[1], test[1]) == (0, size, size, 300)
    assert all(end - start >= size for start, end in (train, val, test))
