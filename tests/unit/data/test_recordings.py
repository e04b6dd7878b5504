"""Datasets from a plant's own recordings: splits, windows, injected faults and labels without times."""

import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import htsr_npu
from datasets_made import SPLITS, assert_worked_answers_are_right, rows_of, truth_of
from harness import htsr
from htsr_npu import HtsrError
from htsr_npu.data import api
from htsr_npu.data.evidence import changed_channels
from htsr_npu.data.injection import ODDS, inject_fault
from htsr_npu.data.splits import assign_splits
from htsr_npu.data.windows import Cutter
from htsr_npu.datasets.card import Card, Variation
from htsr_npu.series.series import LabelledSeries, Series, Span
from htsr_npu.series.store import read_series, series_path, write_series
from htsr_npu.task.claim import taught_part
from plants_made import SMALL, recording

FAULT = (400, 480)


def imported(frames, folder, **options):
    return htsr_npu.import_data(frames, folder / "data", **({"windows_per_fault": 2} | SMALL | options))


def files_of(dataset):
    return {split: sorted(names) for split, names in dataset.manifest["origin"]["files"].items()}


def series_of(dataset, row):
    return read_series(series_path(dataset.path, row["extra_info"]["series_id"]))


def faulty(rows):
    return [row for row in rows if truth_of(row)["verdict"] == "fault"]


def test_a_machines_files_stay_together_and_named_files_go_where_they_are_told(tmp_path):
    frames = {f"pump{n}_{part}": recording(2 * n + day, FAULT) for n in range(4) for day, part in enumerate("ab")}
    dataset = imported(frames, tmp_path, group=r"pump\d", test="PUMP2_a")
    files = files_of(dataset)
    assert files["test"] == ["pump2_a", "pump2_b"]
    assert [len(files[split]) for split in SPLITS] == [4, 2, 2]
    assert len({name[:5] for name in files["val"]}) == 1
    assert {row["extra_info"]["group"] for row in rows_of(dataset.path, "test")} == {"pump2"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": r"fan\d"}, "finds no machine in pump0"),
        ({"group": "pump"}, "finds only pump"),
        ({"group": "pump("}, "regular expression"),
        ({"test": "pump9"}, "No file matches --test"),
        ({"test": "pump1", "val": "pump[12]"}, "named for"),
        ({"rough": "tickets.csv"}, "No file matches --rough"),
        ({"channel": ["flow", "flwo"]}, "channel 'flwo'"),
        ({"faulty": "pump1", "normal": "pump*"}, "both --normal and --faulty"),
    ],
)
def test_a_slip_in_an_option_is_refused(options, message, tmp_path):
    with pytest.raises(HtsrError, match=message):
        imported({f"pump{n}": recording(n, FAULT) for n in range(3)}, tmp_path, **options)


@pytest.mark.parametrize("seed", range(3))
def test_files_that_overlap_in_time_stay_together(seed, tmp_path):
    long = recording(0, (700, 780), rows=1200)
    frames = {"early": long[:900], "late": long[400:], "x": recording(2, FAULT), "y": recording(3, FAULT)}
    dataset = imported(frames, tmp_path, seed=seed)
    assert [bool({"early", "late"} & set(each)) for each in files_of(dataset).values()].count(True) == 1
    assert not api.audit(dataset).leaks


def test_a_chain_of_overlapping_exports_shares_no_reading_between_splits(tmp_path):
    long = recording(0, rows=2200)
    frames = {f"part{n}": long[700 * n : 700 * n + 800] for n in range(3)}
    dataset = imported(frames, tmp_path, windows_per_fault=8)
    times = [
        {time for row in rows_of(dataset.path, split) for time in series_of(dataset, row).times} for split in SPLITS
    ]
    assert sum(map(len, times)) == len(set().union(*times))


@given(st.lists(st.sampled_from(["a", "b", "c", "normal"]), min_size=3, max_size=40), st.integers(0, 9))
def test_each_split_gets_each_cause_where_it_can(causes, seed):
    kinds = {f"file{index}": {cause} for index, cause in enumerate(causes)}
    splits = assign_splits(kinds, {}, "normal", np.random.default_rng(seed))
    assert set(splits.values()) == set(SPLITS)
    for cause in set(causes):
        own = {split for name, split in splits.items() if cause in kinds[name]}
        assert len(own) == min(3, causes.count(cause))
        assert "train" in own or len(causes) - len(set(causes)) < 2


def test_a_dead_sensor_keeps_its_machine_and_an_empty_lane(tmp_path):
    frames = {f"m{day}": recording(day, FAULT) for day in range(3)}
    frames["m0"] = frames["m0"].drop(columns="pressure")
    frames["m1"]["temperature"] = np.nan
    dataset = imported(frames, tmp_path)
    (machine,) = Card.read(dataset.path).equipment.values()
    assert machine.channels == ["pressure", "flow", "temperature"]
    for row in rows_of(dataset.path):
        empty = np.isnan(series_of(dataset, row).values).all(axis=0).tolist()
        assert empty == [row["extra_info"]["source"] == "m0", False, row["extra_info"]["source"] == "m1"]


def test_long_normal_files_give_their_share_and_answers_cite_the_flow(tmp_path):
    frames = {f"m{day}": recording(day, FAULT, level=30 + 40 * day) for day in range(4)}
    frames |= {"long": recording(10, rows=9000), "short": recording(20, rows=1000)}
    dataset = imported(frames, tmp_path, windows_per_fault=20, val="m0", test="m1")
    rows = rows_of(dataset.path, "train")
    sources = [row["extra_info"]["source"] for row in rows if row not in faulty(rows)]
    assert (len(sources), sources.count("long"), sources.count("short")) == (20, 9, 1)
    assert all(truth_of(row)["events"][0]["start"] >= 24 for row in faulty(rows)), "what came before is shown"
    assert all(": flow falls to" in row["extra_info"]["answer"] for row in faulty(rows))
    assert {series_of(dataset, row).variation["flow"] for row in rows_of(dataset.path)} == {
        Card.read(dataset.path).equipment["recordings"].variation["flow"]
    }


def test_a_fault_that_changed_nothing_cites_no_channel():
    table = recording(0, labelled=False)
    usual = {"pressure": Variation(0.02, 0.01), "flow": Variation(0.3, 0.2), "temperature": Variation(3, 3)}
    series = Series(list(table), table.to_numpy(), variation=usual)
    assert changed_channels(LabelledSeries("s", "s", series, [Span(*FAULT)]), Span(*FAULT)) == {}


def test_a_fault_that_runs_to_the_end_fills_very_different_shares():
    whole = LabelledSeries("s", "s", Series(["x"], np.zeros((3000, 1))), [Span(1500, 3000)])
    windows = Cutter(whole).faulty_windows([100, 1000], 40, np.random.default_rng(0))
    shares = np.array([(end - 1500) / (end - start) for start, end in windows])
    assert 0.05 < shares.min() < shares.max() <= 0.88
    assert max((np.minimum(shares, guess) / np.maximum(shares, guess)).mean() for guess in shares) < 0.55


@pytest.fixture(scope="module")
def injected(tmp_path_factory):
    """From files that are only known to be normal."""
    folder = tmp_path_factory.mktemp("normal")
    for day in range(3):
        recording(day, labelled=False, rows=1400).to_csv(folder / f"m{day}.csv")
    options = ["--normal", "*.csv", "--injected", 60, "--window", 200, "--level", "L2", "--plot-size", 192]
    assert "gets injected ones" in htsr("data", "import", folder, "--out", folder / "data", *options).stderr
    return folder / "data"


def test_normal_files_are_enough_for_a_dataset(injected):
    rows = rows_of(injected)
    assert_worked_answers_are_right(rows)
    assert [len(faulty(rows_of(injected, split))) for split in SPLITS] == [60, 6, 6]
    assert all(row["extra_info"]["injected"] == (row in faulty(rows)) for row in rows)
    audit = api.audit(injected)
    assert audit.passed
    assert [each.level for each in audit.findings if each.id == "seam"] == ["ok"]


@pytest.mark.parametrize(
    ("spoil", "sign"), [(lambda part: part + 1 / 3, "finer than"), (lambda part: (part + 40).round(2), "a jump")]
)
def test_the_audit_finds_a_seam(spoil, sign, injected, tmp_path):
    copy = shutil.copytree(injected, tmp_path / "data")
    for row in faulty(rows_of(copy)):
        series, (event,) = (
            read_series(path := series_path(copy, row["extra_info"]["series_id"])),
            truth_of(row)["events"],
        )
        values = series.values.copy()
        values[event["start"] :] = spoil(values[event["start"] :]) if "jump" in sign else values[event["start"] :]
        values[event["start"] : event["end"]] = spoil(values[event["start"] : event["end"]])
        write_series(replace(series, values=values), path)
    audit = api.audit(copy)
    assert not audit.passed
    assert any(each.id == "seam" and sign in each.message for each in audit.findings)


@settings(max_examples=60)
@given(st.sampled_from(list(ODDS)), st.integers(0, 10**6), st.sampled_from([100, 500]))
def test_an_injected_fault_changes_its_own_steps_and_channels_alone(kind, seed, length):
    rng = np.random.default_rng(seed)
    values = np.column_stack([rng.normal(5, 1, length).round(1), 0.25 * rng.integers(8, 14, length), np.ones(length)])
    values[rng.integers(length, size=3), 0] = np.nan
    usual = dict.fromkeys(["fine", "coarse", "switch"], Variation(0.2, 0.1))
    normal = LabelledSeries("s", "s", Series(list(usual), values, variation=usual), [])
    made = inject_fault(normal, rng, kind)
    (span,) = made.spans
    changed = np.nan_to_num(made.series.values) != np.nan_to_num(values)
    assert changed[span.start : span.end].any()
    assert not changed[: span.start].any() and not changed[span.end :].any()
    assert {name for name, column in zip(usual, changed.T, strict=True) if column.any()} <= set(span.channels)
    assert (np.isnan(made.series.values) == np.isnan(values)).all()
    assert np.array_equal(made.series.values[:, 0].round(1), made.series.values[:, 0], equal_nan=True)
    assert (made.series.values[:, 1] % 0.25 == 0).all()
    assert np.nanmin(made.series.values) >= min(0, np.nanmin(values))


def test_injected_faults_stay_out_of_a_split_that_has_real_ones(tmp_path):
    dataset = imported({f"m{day}": recording(day, FAULT) for day in range(3)}, tmp_path, injected=10)
    assert [sum(row["extra_info"]["injected"] for row in rows_of(dataset.path, split)) for split in SPLITS] == [
        10,
        0,
        0,
    ]


def test_tickets_and_faulty_files_score_only_the_verdict(tmp_path):
    frames = {f"m{day}": recording(day, FAULT, labelled=False) for day in range(3)}
    frames |= {"bad": recording(5, (100, 150), rows=260, labelled=False), "exact": recording(6, FAULT)}
    late = [(name, frames[name].index[430], frames[name].index[520]) for name in ("m0", "m1", "m2")]
    pd.DataFrame(late, columns=["file", "start", "end"]).to_csv(tmp_path / "tickets.csv", index=False)
    options = {"labels": tmp_path / "tickets.csv", "rough": "tickets.csv", "faulty": "bad", "val": "m1", "test": "m2"}
    dataset = imported(frames, tmp_path, windows_per_fault=6, **options)
    rows = rows_of(dataset.path)
    assert_worked_answers_are_right(rows)
    assert api.audit(dataset).passed
    for row in rows:
        source, truth, times = row["extra_info"]["source"], truth_of(row), series_of(dataset, row).times
        first, last = (frames[source].index.get_loc(each) for each in times[[0, -1]])
        if truth["verdict"] == "normal":
            assert source == "exact" or last < 330 or first > 620, "a late ticket must not make a fault normal"
        else:
            assert ("events" in truth) == (source == "exact")
            assert {"bad": (first, last) == (0, 259), "exact": True}.get(source, first <= 430 and last >= 520)
    assert {row["extra_info"]["source"] for row in faulty(rows)} == set(frames)

    rough = next(row for row in faulty(rows) if "events" not in truth_of(row))
    any_time = '<answer>{"verdict": "fault", "events": [{"start": 1, "end": 2}]}</answer>'
    assert htsr_npu.compute_score("htsr", any_time, json.dumps(truth_of(rough)))["score"] == 1
    for row in rows:
        taught, is_whole = taught_part(row["extra_info"]["answer"], json.dumps(truth_of(row)))
        assert is_whole == ("events" in truth_of(row))
        assert taught.endswith("</answer>" if is_whole else '{"verdict": "fault')


def test_skab_passes_its_audit_and_valve_answers_cite_what_moved(skab):
    assert api.audit(skab).passed
    # A valve lowers the flow, but in two files the motor cools by 3 °C while the flow has hardly moved.
    cited = Counter()
    for row in faulty(rows_of(skab)):
        about, truth = row["extra_info"], truth_of(row)
        if truth["level"] != "L2" or not about["source"].startswith("valve"):
            continue
        series, (event,) = read_series(series_path(skab, about["series_id"])), truth["events"]
        for name in ("Volume Flow RateRMS", "Temperature"):
            values = series.channel(name)
            falls = values[: event["start"]].mean() - values[event["start"] : event["end"]]
            # A cited measurement repeats the prompt, and may be of a smaller change than the prose would name.
            is_cited = name in about["answer"].partition("<answer>")[0].partition("Measured:")[0].partition("实测")[0]
            cited[name] += is_cited
            # Normal running moves the flow by about 1 l/min, and the temperature by up to 2 °C.
            assert is_cited or falls.mean() < 2.5, about["answer"]
            assert not is_cited or falls.max() > 1.5, about["answer"]
    assert cited["Volume Flow RateRMS"] > cited["Temperature"] > 0


@pytest.mark.slow
def test_3w_is_split_by_well_and_passes_its_audit(test_data, tmp_path):
    root = test_data / "public/3W"
    dataset = htsr_npu.import_data(root, tmp_path / "data", preset="3w", level="L2", inject=False)
    index = pd.read_csv(root / "index.csv", index_col="file")
    for row in rows_of(dataset.path):
        about, series = index.loc[row["extra_info"]["source"]], series_of(dataset, row)
        assert (about.split == "test") == (row["extra_info"]["split"] == "test")
        assert series.channels == ["P-TPT", "T-TPT", "P-MON-CKP", "T-JUS-CKP"]
        first = pd.read_parquet(root / about.name).timestamp.searchsorted(series.times[0])
        onsets = [about.onset - first] if 0 <= about.onset < first + len(series) else []
        assert [event["start"] for event in truth_of(row)["events"]] == onsets
    assert api.audit(dataset).passed
