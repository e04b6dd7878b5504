"""The data, verdicts and tables of benchmarks/learning/proof.py, on results of known quality."""

import pytest

import htsr_npu
from benchmarks.learning import recordings
from benchmarks.learning.proof_table import ALARM_COLUMNS, SCREENED, TREES, Results, claims, tables
from benchmarks.learning.recordings import BOTH, MEASUREMENTS, PLOT, PUMP, SIMULATOR, WELLS
from datasets_made import rows_of
from htsr_npu.evaluation.exact import BLIND
from htsr_npu.evaluation.storage import BLANK
from htsr_npu.prompts.markup import has_measurements
from htsr_npu.sensor.baselines import CLASSICAL
from plants_made import SMALL, recording


def scores(value):
    return {"overall": {name: {"value": value, "low": None, "high": None} for name in ("reward", "cause")}}


def evaluation(measurements=0.8, both=0.8, trees=0.7, classical=0.7):
    baselines = {f"{BLIND}worse": scores(0.1), f"{BLIND}best": scores(0.4), CLASSICAL: scores(classical)}
    return {
        "models": {
            TREES: {"exact": scores(trees), "yardsticks": baselines},
            MEASUREMENTS: {"exact": scores(measurements), "yardsticks": baselines | {BLANK: scores(0.2)}},
            BOTH: {"exact": scores(both), "yardsticks": baselines},
        },
        "differences": [{"model": BOTH, "minus": TREES, "reward": {"value": 0.05, "low": 0.01, "high": 0.1}}],
    }


def results(wells=(), pump=(), simulator=(), screen=()):
    scored = {WELLS: wells, PUMP: pump, SIMULATOR: simulator}
    scored = {name: evaluation(**dict(each)) for name, each in scored.items()}
    alarms = dict.fromkeys(ALARM_COLUMNS, 0) | {"faults": 12, "detected": 11, "model_calls": 12}
    backtests = {MEASUREMENTS: alarms | {"model_calls": 400}, SCREENED: alarms | dict(screen)}
    return Results(scored, scored, {WELLS: backtests})


@pytest.mark.parametrize(
    ("shortfall", "claim"),
    [
        ({"wells": {"both": 0.69}}, "both has a reward of at least 0.7 on 3w"),
        ({"pump": {"measurements": 0.59}}, "measurements has a reward of at least 0.6 on skab"),
        ({"simulator": {"classical": 0.81}}, "classical"),
        ({"simulator": {"trees": 0.81}}, "cause"),
        ({"screen": {"detected": 10}}, "11 faults"),
        ({"screen": {"false_alarms_per_day": 1.1}}, "false alarm"),
        ({"screen": {"reused_answers": 29}}, "calls"),
    ],
)
def test_each_shortfall_fails_its_own_claim(shortfall, claim):
    assert all(claims(results()).values())
    (failed,) = (name for name, holds in claims(results(**shortfall)).items() if not holds)
    assert claim in failed


def test_the_tables_show_the_best_blind_policy_the_control_and_the_gains():
    text = tables(results(), {BOTH: 120})
    assert "| blind | 0.400 |" in text
    assert f"| {MEASUREMENTS}, blanked | 0.200 |" in text
    assert f"| {BOTH} minus {TREES} | +0.050 [+0.01, +0.10] |" in text


def test_every_model_learns_from_the_same_windows_and_sees_only_its_own_part(tmp_path):
    frames = {f"m{day}": recording(day, fault=(300, 380)) for day in range(3)}
    truths = []
    for shown in (PLOT, MEASUREMENTS, BOTH):
        options = SMALL | recordings.question_options(shown, tmp_path)
        data = htsr_npu.import_data(frames, tmp_path / shown, injected=10, windows_per_fault=4, **options).path
        recordings.write_training_set({WELLS: data}, tmp_path / f"train-{shown}")
        rows = rows_of(tmp_path / f"train-{shown}", "train")
        seen = {(bool(row["images"]), has_measurements(row["prompt"][0]["content"])) for row in rows}
        assert seen == {(shown != MEASUREMENTS, shown != PLOT)}
        truths.append([(row["extra_info"]["series_id"], row["reward_model"]) for row in rows])
    assert truths[0] == truths[1] == truths[2]
