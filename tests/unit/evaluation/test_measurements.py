"""Each model is shown what it was trained with, and whatever must be blind sees no measurements."""

import base64
import json
import shutil
from dataclasses import replace

import pytest

import htsr_npu
from datasets_made import rows_of
from htsr_npu.data.audit.blind_policies import fit_policies
from htsr_npu.data.examples import Example, read_examples
from htsr_npu.datasets.card import Card
from htsr_npu.datasets.training_rows import row_digests
from htsr_npu.evaluation.question_sets import Case
from htsr_npu.prompts.markup import blank_measurements, has_measurements, marked_measurements
from htsr_npu.runs.samples import Sample, Samples, ScoredAnswer, write_samples
from htsr_npu.sensor.baselines import COMMONEST_CAUSE, baseline_tallies
from htsr_npu.task.claim import Truth, format_claim
from htsr_npu.training.report import report
from last_release import FIRST, RECORDED
from services import command, pictures_of, remote, text_of

SHOWN = {"plot": "{{ plot }}", "measurements": "{{ measurements }}", "both": "{{ plot }}{{ measurements }}"}
ASKED = " {{ level }} {{ language }} {{ length }} {{ channels | join }} {{ causes | join }} {{ question }}"
SMALL = {"series": 8, "machine": "pump", "level": "L3", "length": 500, "channel": ["pressure", "flow_rate"]}
NORMAL = format_claim({"verdict": "normal"})


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    """The same series with each kind of prompt. A dataset's folder has the card of a model that was trained on it."""
    folder = tmp_path_factory.mktemp("shown")
    for kind, shown in SHOWN.items():
        (template := folder / f"{kind}.jinja").write_text(f"{{% block user %}}{shown}{ASKED}{{% endblock %}}")
        htsr_npu.simulate(folder / kind, prompt_template=template, plot_size=128, workers=1, **SMALL)
    return folder


@pytest.fixture(scope="module")
def server():
    with remote("EMPTY") as started:
        started.chat = lambda body: NORMAL
        yield started


@pytest.fixture
def evaluate(datasets, server, tmp_path, monkeypatch):
    monkeypatch.chdir(datasets)

    def run(*arguments, expect=0):
        server.chats.clear()
        flags = ["--split", "train", "--results-dir", tmp_path / "results", "--rpm", 0, "--weights", "w"]
        return command("evaluate", *arguments, *flags, expect=expect, VLM_BASE_URL=server.url)

    return run


def requests_of(server, model):
    return {(text_of(body), *pictures_of(body)) for body in server.chats if body["model"] == model}


def as_requests(dataset):
    return {
        (
            row["prompt"][0]["content"].replace("<image>", ""),
            *(f"data:image/png;base64,{base64.b64encode(each['bytes']).decode()}" for each in row["images"]),
        )
        for row in rows_of(dataset, "train")
    }


@pytest.mark.parametrize(("data", "own_reward"), [("plot", False), ("measurements", False), ("both", True)])
def test_each_model_is_asked_as_its_own_dataset_asks(data, own_reward, datasets, evaluate, server, tmp_path):
    (tmp_path / "reward.py").write_text("def compute_score(solution_str, **_): return len(solution_str)")
    flags = [*SHOWN, "no-card", "--data-dir", data, "--json", *["--reward", tmp_path / "reward.py"] * own_reward]
    asked = json.loads(evaluate(*flags, "--no-blank").stdout)
    for kind in SHOWN:
        assert requests_of(server, kind) == as_requests(datasets / kind)
        assert any("as it was trained" in note for note in asked["models"][kind]["notes"]) == (kind != data)
    assert requests_of(server, "no-card") == as_requests(datasets / data)
    assert [each["n"] for each in asked["differences"]] == [len(rows_of(datasets / data, "train"))] * 6
    assert json.loads(evaluate(*flags, "--eval-only").stdout) == asked


def test_a_model_that_needs_readings_is_refused_before_any_is_asked(datasets, evaluate, server, tmp_path):
    data = shutil.copytree(datasets / "plot", tmp_path / "data", ignore=shutil.ignore_patterns("series"))
    refusal = evaluate("plot", "both", "--data-dir", data, expect=1).stderr
    assert "both was trained with the image and measurements" in refusal
    assert "no readings" in refusal
    assert server.chats == []


@pytest.mark.parametrize("reward", [[], ["--reward", "reward.py"]])
def test_the_control_blanks_both_and_each_alone(reward, datasets, evaluate, server, tmp_path):
    (datasets / "reward.py").write_text("def compute_score(solution_str, **_): return len(solution_str)")
    flags = ["both", "--data-dir", "both", "--limit", 1, *reward]
    table = evaluate(*flags, "--blank-only", "plot", "--blank-only", "measurements").stdout
    (text, plot), *controls = [(text_of(body), *pictures_of(body)) for body in server.chats]
    white, blank = controls[0][1], blank_measurements(text)
    assert (white != plot, blank != text) == (True, True)
    assert controls == [(blank, white), (text, white), (blank, plot)]
    page = (tmp_path / "results/report.html").read_text()
    for title in ("blank image and measurements", "blank plot only", "blank measurements only"):
        assert all(f"both{joint} {title}" in shown for joint in (",", " -") for shown in (table, page))
    stored = json.loads(evaluate(*flags, "--eval-only", "--json").stdout)["models"]["both"]
    assert stored["lead"].keys() >= {"blank image", "blank plot only", "blank measurements only"}


def test_measurements_without_images_have_a_control(evaluate, server):
    table = evaluate("measurements", "--data-dir", "measurements", "--limit", 1, "--blank-only", "plot").stdout
    text, blank = map(text_of, server.chats)
    assert text != blank == blank_measurements(text)
    assert "measurements, blank measurements" in table
    assert "It is shown no image, so that control is left out" in table


def test_a_benchmark_gives_measurements_where_it_has_readings(bench, datasets):
    (bench.data / "pump/s0.csv").write_text(
        "flow\n" + "".join(f"{step % 7 + 99 * (step > 550)}\n" for step in range(1000))
    )
    bench.run("--card", datasets / "both")
    measured = [text for text in map(text_of, bench.model.chats) if has_measurements(text)]
    assert len(measured) == 5
    assert all("问题0" in text and "strength" in text and "seal_leak" in text for text in measured)
    assert "gets none for the 15 questions that have no readings" in bench.printed.stdout
    bench.run("--card", datasets / "measurements", expect=1)
    assert "no readings" in bench.printed.stderr
    bench.run()
    assert not any(has_measurements(text_of(body)) for body in bench.model.chats)


def test_a_blind_policy_cannot_read_the_measurements():
    def example(row, wrapped):
        events = [{"start": 10, "end": 60}] * (row % 2)
        truth = {"level": "L2", "length": 100, "verdict": "fault" if events else "normal", "events": events}
        text = wrapped("10 to 60: flow falls" if events else "no clear change")
        return Example("train", row, [{"role": "user", "content": text}], Truth.model_validate(truth))

    for wrapped, verdicts in ((str, 2), (marked_measurements, 1)):
        examples = [example(row, wrapped) for row in range(40)]
        policy = fit_policies(examples)["from the question"]
        assert len({policy(each)["verdict"] for each in examples}) == verdicts


def test_the_same_measurements_do_not_make_two_series_one_question(datasets):
    assert not any(row_digests(datasets / "measurements/train.parquet"))
    assert all(row_digests(datasets / "both/train.parquet"))


def test_the_commonest_cause_is_each_machines_and_loses_nothing_for_its_times():
    def example(machine, *causes):
        events = [{"start": 100 * at, "end": 100 * at + 9 + at, "cause": cause} for at, cause in enumerate(causes)]
        truth = Truth.model_validate({"level": "L3", "length": 1000, "verdict": "fault", "events": events})
        return Example("any", 0, [], truth, {"equipment": machine})

    training = [example("pump", "leak", "leak", "wear"), example("fan", "slip")]
    asked = [example("pump", "leak", "leak", "wear"), example("fan", "slip"), example("fan", "leak")]
    cases = [Case(replace(each, row=row), {}, None) for row, each in enumerate(asked)]
    assert [each["cause"] for each in baseline_tallies(cases, training)[COMMONEST_CAUSE]] == [(2, 3), (1, 1), (0, 1)]


def test_the_preview_and_a_runs_report_show_measurements_without_an_image(datasets, tmp_path):
    command("data", "preview", datasets / "measurements", "--out", tmp_path / "preview.html")
    example = next(each for each in read_examples(datasets / "measurements", "train") if each.truth.events)
    run = shutil.copytree(RECORDED / FIRST / "run", tmp_path / "run")
    answers = [ScoredAnswer(text=example.about["answer"], reward=1)]
    truth, width = example.truth.model_dump_json(exclude_none=True), Card.read(datasets / "measurements").plot.width
    sample = Sample(question=example.text, ground_truth=truth, plots=[], plot_width=width, answers=answers)
    write_samples(run, Samples(step=1, samples=[sample]))
    pages = [(tmp_path / "preview.html").read_text(), report(run, out=tmp_path / "report.html").path.read_text()]
    for page in pages:
        assert "<img" not in page
        assert example.text.splitlines()[1] in "".join(page.split("<details open>")[1:])
    assert "The bars span steps 0 to 500" in pages[1]
