"""No label vanishes or changes on its way into a dataset."""

import json
import re

import numpy as np
import pytest
import yaml

from datasets_made import assert_worked_answers_are_right, at_level, rows_of, truth_of
from htsr_npu._base.errors import HtsrError
from htsr_npu.data.cropping import CropOptions
from htsr_npu.data.equipment import group_by_equipment
from htsr_npu.data.importer import write_imported_dataset
from htsr_npu.data.writer import WriteOptions
from htsr_npu.datasets.card import PlotSettings
from htsr_npu.labels.causes import Catalogue
from htsr_npu.labels.options import LabelOptions
from htsr_npu.labels.recordings import PrepareOptions, read_recordings
from htsr_npu.series.reader import ReadOptions
from htsr_npu.series.series import Span
from htsr_npu.series.store import read_series
from htsr_npu.task.catalogue import load_machine
from htsr_npu.task.prompt import Prompt
from logs_written import TIMES, fault, understood, warnings_in, write_export, write_log

SMALL = WriteOptions(plot=PlotSettings(width=256, height=256))
TOKENS = ["<|image_pad|>", "<image>", "<|im_end|>", "<answer>", "</think>", "<<video>>", "<｜end▁of▁sentence｜>"]
WAVE = np.sin(np.arange(len(TIMES)))


def flags(*stretches):
    return [int(any(start <= row < end for start, end in stretches)) for row in range(len(TIMES))]


def recordings_of(folder, names, log, preparing=None, **labelling):
    files = [folder / name if (folder / name).exists() else write_export(folder / name) for name in names]
    (folder / "log.csv").write_text(log, encoding="utf-8")
    notes, accounts = [], []
    given = LabelOptions(logs=[folder / "log.csv"], **labelling)
    found = read_recordings(files, given, preparing or PrepareOptions(), Catalogue(), notes, accounts)
    return {each.whole.source: (each.whole.spans, list(each.unknown)) for each in found}, accounts[0], {"notes": notes}


@pytest.mark.parametrize(
    ("names", "written", "faulty", "unknown"),
    [
        (["a.csv", "A.csv"], ["a.csv", "A.csv"], {"a.csv": [0], "A.csv": [1]}, {}),
        (["a.csv", "b.csv"], ["a.csv", "A.CSV", "a", r"D:\plant\a.csv"], {"a.csv": [0, 1, 2]}, {"a.csv": [3]}),
        (["pump 1.csv", "b.csv"], ["data/Pump_1.xlsx"], {"pump 1.csv": [0]}, {}),
        (["a.csv", "b.csv"], ["a.csv", "bb.csv"], {"a.csv": [0]}, {"a.csv": [1], "b.csv": [1]}),
        (["a.csv", "b.csv"], ["a.csv", ""], {"a.csv": [0]}, {"a.csv": [1], "b.csv": [1]}),
        (["x/1.csv", "y/1.csv", "z.csv"], ["x/1.csv", "1.csv"], {"x/1.csv": [0]}, {"x/1.csv": [1], "y/1.csv": [1]}),
    ],
    ids=range(6),
)
def test_a_row_finds_its_file_or_makes_its_time_unknown(tmp_path, names, written, faulty, unknown):
    log = "file,start,end\n" + "".join(f"{name},{100 * row},{100 * row + 9}\n" for row, name in enumerate(written))
    found, account, notes = recordings_of(tmp_path, names, log, normal=["*"])
    for name in names:
        spans = [Span(100 * row, 100 * row + 9) for row in faulty.get(name, [])]
        assert found[name] == (spans, [(100 * row, 100 * row + 9) for row in unknown.get(name, [])])
    assert account["left_out"] == ({"unknown_file": 1} if unknown else {})
    assert ("naming no known file" in warnings_in(notes)) == bool(unknown)


def test_a_file_that_is_not_read_keeps_its_rows(tmp_path):
    write_export(tmp_path / "A.csv")
    found, account, _ = recordings_of(tmp_path, ["a.csv"], "file,start,end\na.csv,1,5\nA.csv,7,9\n")
    assert (found, account["left_out"]) == ({"a.csv": ([Span(1, 5)], [])}, {"other_file": 1})


def test_a_row_with_no_time_makes_only_its_own_file_unknown(tmp_path):
    log = "file,start,end,cause\na.csv,1,5,leak\nb.csv,,,wear\n"
    found, account, notes = recordings_of(tmp_path, ["a.csv", "b.csv"], log)
    assert found == {"a.csv": ([Span(1, 5, "leak")], [])}
    assert "b.csv: left out, for all of its time is unknown" in warnings_in(notes)
    assert (account["rows"], account["left_out"]) == (2, {"no_time": 1})


def test_unknown_time_enters_no_window_and_no_band(tmp_path):
    hidden = np.array(flags((300, 340), (900, 940)))
    files = [
        write_export(tmp_path / f"{name}.csv", flow=np.sin(ord(name) * np.arange(len(TIMES))) + 50 * hidden)
        for name in "abc"
    ]
    rows = [[file.name, TIMES[600], TIMES[640]] for file in files]
    rows += [["typo.csv", TIMES[start], TIMES[start + 39]] for start in (300, 900)]
    log = write_log(tmp_path / "log.csv", [["file", "start", "end"], *rows, ["a.csv", "2024-01-01", "2024-01-02"]])
    preparing = PrepareOptions(step=np.timedelta64(1, "h"), normal_period=("2025-05-01", "2025-05-31"))
    settings = {"preparing": preparing, "cropping": CropOptions([140], 6), "output": SMALL}
    write_imported_dataset(files, tmp_path / "out", LabelOptions(logs=[log]), **settings)
    (account,) = json.loads((tmp_path / "out/manifest.json").read_text())["origin"]["logs"]
    assert (account["rows"], account["faults"]) == (6, 3)
    assert account["left_out"] == {"unknown_file": 2, "outside_readings": 1}
    windows = list(map(read_series, (tmp_path / "out/series").iterdir()))
    assert len(windows) == 18
    assert all(each.values.max() < 1 and each.bands["flow"][1] < 1 for each in windows)
    with pytest.raises(HtsrError, match="--whole cannot cut out its unknown time"):
        write_imported_dataset(files, tmp_path / "whole", LabelOptions(logs=[log]), cropping=CropOptions(whole=True))


def test_a_log_that_misses_the_readings_makes_no_dataset_of_normal_running(tmp_path):
    log = write_log(tmp_path / "log.csv", [["start", "end"], ["2024-01-01", "2024-01-02"]])
    with pytest.raises(HtsrError, match=r"(?s)No fault is left.*no entry falls within the readings"):
        write_imported_dataset([write_export(tmp_path / "a.csv")], tmp_path / "out", LabelOptions(logs=[log]))


def test_a_column_and_a_log_add_up(tmp_path):
    export = write_export(tmp_path / "a.csv", flow=WAVE, anomaly=flags((0, 10), (48, 58)))
    log = "start,end,cause\n2025-05-01 01:00,2025-05-01 06:00,leak\n"
    assert understood(export, log)["faults"] == [fault("01 00:00", "01 06:00", "leak"), fault("02 00:00", "02 04:30")]
    assert understood(export, log, log_overrides=True)["faults"] == [fault("01 01:00", "01 06:00", "leak")]
    found = understood(export, log + "2025-05-02 01:00,2025-05-02 03:00,normal\n")
    assert found["faults"][1:] == [fault("02 00:00", "02 00:30"), fault("02 03:30", "02 04:30")]
    assert found["logs"][0]["normal"] == 1
    with pytest.raises(HtsrError, match="No file has the --label-column 'anomally'"):
        understood(export, log, column="anomally")


@pytest.mark.parametrize(
    "causes",
    [("pressure > limit", "pressure < limit"), ("压力＞上限", "压力＜上限"), ("at +5", "at -5", "at 5"),
     ("DC+", "DC-", "DC"), ("Temp ↑", "Temp ↓"), ("x >= 1", "x > 1", "x != 1", "x = 1"),
     ("<image>", "(image)"), ("ดี", "ดู")],
)  # fmt: skip
def test_different_causes_stay_apart(tmp_path, causes):
    log = "start,end,cause\n" + "".join(f"{10 * row},{10 * row + 10},{cause}\n" for row, cause in enumerate(causes))
    found = understood(write_export(tmp_path / "a.csv"), log)
    assert tuple(each["cause"] for each in found["faults"]) == causes
    labels = [*np.repeat(causes, 10), *["normal"] * (len(TIMES) - 10 * len(causes))]
    export, catalogue = write_export(tmp_path / "b.csv", flow=WAVE, label=labels), Catalogue()
    (first,) = read_recordings([export], LabelOptions(), PrepareOptions(), catalogue, [])
    assert len({span.cause for span in first.whole.spans}) == len(causes)
    (tmp_path / "catalogue.yaml").write_text(catalogue.as_yaml(), encoding="utf-8")
    (again,) = read_recordings([export], LabelOptions(), PrepareOptions(), Catalogue(tmp_path / "catalogue.yaml"), [])
    assert again.whole.spans == first.whole.spans


def test_one_cause_typed_in_several_ways_is_one(tmp_path):
    spellings = ["P > limit", "p>limit.", "Ｐ ＞ Limit", "p_>_limit"]
    log = "start,end,cause\n" + "".join(f"{10 * row},{10 * row + 10},{cause}\n" for row, cause in enumerate(spellings))
    assert understood(write_export(tmp_path / "a.csv"), log)["faults"] == [fault("01 00:00", "01 19:30", "P > limit")]


@pytest.mark.parametrize(
    ("titles", "sizes"),
    [(["p (bar)", "p (bar)", "p (m)"], [2, 1]), (["p (°C)", "P [degC]", "p (℃)", "p"], [4])],
)
def test_units_that_cannot_be_converted_are_different_machines(tmp_path, titles, sizes):
    files = [write_export(tmp_path / f"{number}.csv", **{title: WAVE}) for number, title in enumerate(titles)]
    recordings = read_recordings(files, LabelOptions(normal=["*"]), PrepareOptions(), Catalogue(), [])
    assert list(map(len, group_by_equipment(recordings).values())) == sizes


def test_a_band_says_its_unit_where_the_files_differ(tmp_path):
    scales = {"a": ("bar", 1), "b": ("bar", 1), "c": ("kPa", 100)}
    files = [
        write_export(tmp_path / f"{name}.csv", **{f"pressure ({unit})": scale * (10 + WAVE)}, label=flags((700, 720)))
        for name, (unit, scale) in scales.items()
    ]
    settings = {"cropping": CropOptions([50], 1), "output": SMALL}
    period = PrepareOptions(normal_period=("2025-05-01", "2025-05-09"))
    manifest = write_imported_dataset(files, tmp_path / "first", LabelOptions(), preparing=period, **settings)
    assert "pressure is in bar (a.csv), kPa (c.csv)" in warnings_in(manifest["origin"])
    write_imported_dataset(
        files, tmp_path / "again", LabelOptions(catalogue=tmp_path / "first/catalogue.yaml"), **settings
    )
    for folder in ("first", "again"):
        kinds = json.loads((tmp_path / folder / "htsr.json").read_text())["equipment"].values()
        bands = {each["units"]["pressure"]: each["bands"]["pressure"] for each in kinds}
        assert bands == {"bar": pytest.approx([9, 11], rel=0.01)}
    (tmp_path / "one.yaml").write_text("bands: {pressure: [9, 11]}")
    with pytest.raises(HtsrError, match=r"one band for pressure.*`pressure \(bar\)`"):
        write_imported_dataset(files, tmp_path / "bad", LabelOptions(catalogue=tmp_path / "one.yaml"), **settings)


def test_a_misspelt_channel_is_reported_and_not_scored(tmp_path):
    write_export(tmp_path / "a.csv", pressure=WAVE, flow=WAVE, speed=WAVE)
    log = "start,end,channels\n1,5,Flow (m3/h); speed\n7,9,presure; flow\n"
    found, _, notes = recordings_of(
        tmp_path, ["a.csv"], log, PrepareOptions(ReadOptions(channels=["pressure", "flow"]))
    )
    assert found["a.csv"][0] == [Span(1, 5, channels=["flow"]), Span(7, 9)]
    assert "no channel 'presure' (pressure?). " in warnings_in(notes)


def test_no_name_reaches_the_model_as_a_token(tmp_path):
    files = [
        write_export(tmp_path / f"{name}.csv", **{"<|im_end|>": np.sin(ord(name) * np.arange(len(TIMES)))})
        for name in "abc"
    ]
    rows = [[200 * row + 50, 200 * row + 70, each, "stop", each, "<|im_end|>"] for row, each in enumerate(TOKENS)]
    log = write_log(tmp_path / "log.csv", [["start", "end", "cause", "urgency", "action", "channels"], *rows])
    write_imported_dataset(
        files, tmp_path / "out", LabelOptions(logs=[log]), cropping=CropOptions(whole=True), output=SMALL
    )
    rows = rows_of(tmp_path / "out")
    assert_worked_answers_are_right(rows)
    for row in at_level(rows, "L4"):
        prompt, answer = row["prompt"][1]["content"], row["extra_info"]["answer"]
        assert (re.findall("<[^>]*", prompt), answer.count("<")) == (["<image", "<measurements", "</measurements"], 2)
        assert all(event["cause"] in prompt for event in truth_of(row)["events"])
        assert [event["channels"] for event in truth_of(row)["events"]] == [["(|im_end|)"]] * len(TOKENS)
    assert read_series(next((tmp_path / "out/series").iterdir())).channels == ["(|im_end|)"]


def test_a_machines_names_and_a_prompts_are_no_tokens(tmp_path):
    machine = {
        "sensors": {"<image>": {"normal": [0, 1]}},
        "faults": {"<|im_end|>": {"effects": {"<image>": {"trend": "rising"}}}},
    }
    (tmp_path / "m.yaml").write_text(yaml.safe_dump(machine))
    assert load_machine(str(tmp_path / "m.yaml")).faults["(|im_end|)"].signature == {"(image)": "rising"}
    prompt = Prompt("{% block user %}{{ plot }}{{ question }} {{ channels[0] }} {{ causes | join }}{% endblock %}")
    (message,) = prompt.messages(question="a < b > c", level="L3", length=1, channels=TOKENS, causes=TOKENS[1:3])
    assert message["content"] == "<image>a < b > c (|image_pad|) (image)(|im_end|)"


@pytest.mark.parametrize(
    ("expression", "message"),
    [("length + question", "TypeError"), ("length // 0", "ZeroDivisionError"), ("'%d' % level", "TypeError"),
     ("range(10 ** 9)", "OverflowError"), ("question.index('?!')", "ValueError")],
)  # fmt: skip
def test_any_error_in_a_template_is_explained(expression, message):
    prompt = Prompt("{% block user %}{{ plot }}\n\n{{ " + expression + " }}{% endblock %}")
    with pytest.raises(HtsrError, match=f"template failed on line 3: {message}"):
        prompt.messages(question="?", level="L1", length=1, channels=[], causes=[])


def test_a_template_in_another_encoding_is_explained(tmp_path):
    (tmp_path / "mine.jinja").write_text("{% block user %}曲线{% endblock %}", encoding="gbk")
    with pytest.raises(HtsrError, match="not UTF-8"):
        Prompt.load(tmp_path / "mine.jinja")
