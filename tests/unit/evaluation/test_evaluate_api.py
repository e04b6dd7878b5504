"""`htsr_npu.evaluate`, called as a user would."""

import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

import htsr_npu
from htsr_npu.evaluation.api import IncompleteEvaluation
from services import isolate, refusal, text_of
from small_benchmark import GOOD, JUNK, QUESTIONS

CLAIM = '<answer>{"verdict": "fault", "events": [{"start": 600, "end": 750}]}</answer>'


@pytest.fixture
def evaluate(bench, monkeypatch):
    isolate(monkeypatch)
    bench.model.chats.clear()
    usual = {"data_dir": bench.data, "results_dir": bench.results, "rpm": 0}
    usual |= {"base_url": bench.model.url, "api_key": bench.model.key}
    return lambda models="org/m", **keywords: htsr_npu.evaluate(models, **usual | keywords)


def test_it_is_silent_and_typed_and_gives_the_commands_json(bench, evaluate, capfd):
    bench.model.chat = lambda body: CLAIM + GOOD if body["model"] == "org/m" else JUNK
    reports, before = [], dict(os.environ)
    judge = {"judge_base_url": bench.judge.url, "judge_api_key": bench.judge.key}
    result = evaluate(["org/m", "junk"], progress=reports.append, **judge)
    assert (*capfd.readouterr(), dict(os.environ)) == ("", "", before)
    counted = [(each.message, each.done) for each in reports if each.kind == "counted"]
    assert counted == [("Asking", QUESTIONS), ("Judging", QUESTIONS)] * 2

    good, (difference,) = result.models["org/m"], result.differences
    assert (good.complete, good.answered, good.exact.overall.series) == (True, QUESTIONS, 4)
    assert good.exact.by_level["L2"].iou.value == pytest.approx(0.75)
    assert good.exact.by_level["L1"].iou is None
    assert (good.hes.estimate.low, good.hes.judge.model) == (pytest.approx(1), "qwen-plus")
    assert good.lead["blind: best fixed guess"].overall.reward.value < 0
    assert (difference.model, difference.minus, difference.metrics.hes.value) == ("junk", "org/m", pytest.approx(-1))
    assert set(result.files) == {bench.results / "report.html"} | {
        path for path in bench.results.rglob("*.json*") if not path.name.endswith("_cache.jsonl")
    }
    assert "secret" not in repr(result) + json.dumps(result.to_dict())

    bench.run("junk", "--json")
    assert bench.printed.stdout == json.dumps(result.to_dict()) + "\n"


def test_two_calls_at_once_keep_their_own_endpoints_and_reports(bench, evaluate, tmp_path):
    bench.judge.chat, both = lambda body: CLAIM, Barrier(2, timeout=60)

    def call(server, limit):
        reports = []

        def hear(report):
            reports.append(report)
            if report.done == 0:
                both.wait()

        own = {"base_url": server.url, "api_key": server.key, "results_dir": tmp_path / str(limit)}
        result = evaluate(limit=limit, progress=hear, **own).models["org/m"]
        return result.exact.overall.valid.value, {each.total for each in reports if each.total}

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(call, [bench.model, bench.judge], [3, 5])) == [(0, {3}), (1, {5})]
    assert (bench.model.keys_seen, bench.judge.keys_seen) == ({bench.model.key}, {bench.judge.key})


def test_failed_calls_raise_with_the_other_models_scores(bench, evaluate):
    bench.model.chat = lambda body: (
        refusal(400, "No", "no") if body["model"] == "bad" and "-4" in text_of(body) else GOOD
    )
    with pytest.raises(IncompleteEvaluation, match="bad: 4 x model") as caught:
        evaluate(["bad", "good"])
    bad, good = pickle.loads(pickle.dumps(caught.value)).result.models.values()
    assert (bad.complete, bad.exact, sum(bad.failures.values())) == (False, None, 4)
    assert (good.complete, good.exact.overall.questions) == (True, QUESTIONS)


@pytest.mark.parametrize(("reply", "advised"), [("", True), (refusal(400, "No", "The wallet is empty."), False)])
def test_allow_empty_is_advised_only_for_empty_replies(bench, evaluate, reply, advised):
    bench.model.chat = lambda body: reply
    with pytest.raises(IncompleteEvaluation) as caught:
        evaluate(limit=1, weights="v1")
    assert ("--allow-empty" in str(caught.value)) == advised


def test_a_key_from_the_environment_stays_with_its_address(bench, evaluate, monkeypatch):
    monkeypatch.setenv("VLM_BASE_URL", bench.model.url)
    monkeypatch.setenv("VLM_API_KEY", bench.model.key)
    assert evaluate(limit=1, base_url=None, api_key=None).models["org/m"].complete
    with pytest.raises(IncompleteEvaluation, match="HTTP 401"):
        evaluate(limit=1, base_url=bench.judge.url, api_key=None)
    assert bench.judge.keys_seen == {"EMPTY"}


def test_warnings_reach_the_callback_and_the_result(bench, evaluate):
    bench.store(lambda level: "")
    reports = []
    result = evaluate(None, eval_only=True, progress=reports.append)
    assert result.warnings == tuple(each.message for each in reports if each.kind == "warning")
    assert "org--m: 20 stored answers are empty" in result.warnings[-1]


def test_one_level_a_mapping_and_changed_documents(bench, evaluate, tmp_path):
    (documents := tmp_path / "documents").mkdir()
    call = '<tool_call>{"name": "query_rag", "arguments": {"query": "seal"}}</tool_call>'
    bench.model.chat = lambda body: GOOD if "<tool_response>" in text_of(body) else call
    for advice in ("Tighten the seal.", "Replace the seal at once."):
        (documents / "seal.md").write_text(advice)
        result = evaluate(level="l4", limit=1, extra_body={"top_k": 5}, documents=documents, weights="v1")
        assert list(result.models["org/m"].exact.by_level) == ["L4"]
        assert (bench.model.chats[-1]["top_k"], advice in text_of(bench.model.chats[-1])) == (5, True)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"models": []}, "Name a model"),
        ({"models": 7}, "--models"),
        ({"data_dir": "absent"}, "does not exist"),
        ({"results_dir": None}, "--results-dir"),
        ({"level": "L9"}, "--level"),
        ({"limit": 0}, "--limit"),
        ({"workers": 0}, "--workers"),
        ({"rpm": "fast"}, "--rpm"),
        ({"temperature": float("nan")}, "--temperature"),
        ({"max_tool_iters": 20}, "--max-tool-iters"),
        ({"server": "ollama"}, "--server"),
        ({"documents": "absent"}, "--documents"),
        ({"card": "absent"}, "--card"),
        ({"extra_body": {"stop": {1}}}, "JSON object"),
        ({"base_url": "127.0.0.1:8000"}, "must look like"),
        ({"api_key": b"key"}, "api_key takes a string"),
        ({"judge_model": "qwen-max"}, "HES is off"),
    ],
)
def test_bad_input_is_refused_before_any_request(bench, evaluate, keywords, message):
    with pytest.raises(htsr_npu.HtsrError, match=message):
        evaluate(**keywords)
    assert bench.model.chats == []
