"""What services really send and refuse, from local servers that follow their docs."""

import json
import select
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from werkzeug import Response

from htsr_npu.inference.service import Endpoint, Service
from services import ok, refusal, text_of
from small_benchmark import GOOD, QUESTIONS, rating

PROXIES = [spell(f"{name}_proxy") for name in ("all", "http", "https", "no") for spell in (str.lower, str.upper)]


def choice(content, reason="stop", **others):
    return {"choices": [{"finish_reason": reason, "message": {"role": "assistant", "content": content, **others}}]}


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (choice("密封", "abort"), "finish_reason 'abort'"),
        (choice(GOOD, "error"), "finish_reason 'error'"),
        (choice("密", "insufficient_system_resource"), "insufficient_system_resource"),
        (choice(""), "--allow-empty"),
        (choice(" \n", None), "is empty"),
        (choice(None, reasoning_content="Hm."), "is empty"),
        (choice([]), "is empty"),
        ({"error": {"message": "The upstream is overloaded", "code": 502}}, "The upstream is overloaded"),
        ({"code": "Arrearage", "message": "Pay first", "choices": None}, "Pay first"),
        ({"choices": [choice("密")["choices"][0] | {"error": "Provider gone"}]}, "Provider gone"),
        ({"choices": [{"text": GOOD}]}, "not in the form of OpenAI's API"),
        ("<html>Welcome</html>", "ends in /v1"),
    ],
    ids=range(12),
)
def test_a_servers_failure_is_neither_scored_nor_cached(bench, failure, message):
    failing = Response(failure) if isinstance(failure, str) else ok(failure)
    bench.model.chat = lambda body: failing if "问题1-4" in text_of(body) else GOOD
    bench.assert_no_score(bench.run("--weights", "v1", expect=1), 1)
    assert message in bench.printed.stderr
    bench.model.chat = lambda body: GOOD
    assert bench.run("--weights", "v1")["overall"]["hes"] == pytest.approx(1)
    assert len(bench.model.chats) == 1


def test_a_reply_that_spent_its_tokens_on_thinking_is_scored_and_cached(bench):
    bench.model.chat = lambda body: ok(choice(None, "length")) if "-4" in text_of(body) else GOOD
    for asked in (QUESTIONS, 0):
        results = bench.run("--weights", "v1")
        assert (results["cut_off"], len(bench.model.chats)) == (4, asked)
        assert results["overall"]["hes"] == pytest.approx(0.8)


def test_an_end_of_text_as_the_only_allowed_token_is_an_answer(bench):
    bench.model.chat = lambda body: ok(choice("") | {"usage": {"completion_tokens": 1}})
    service = Service(Endpoint(bench.model.url, "m", bench.model.key))
    assert service.chat([], lambda reply: reply, max_tokens=1).cut_off


def test_empty_replies_are_scored_only_when_asked_for(bench):
    bench.model.chat = lambda body: "" if "-4" in text_of(body) else GOOD
    assert bench.run("--weights", "v1", "--allow-empty")["overall"]["hes"] == pytest.approx(0.8)
    bench.model.chat = lambda body: GOOD
    assert bench.run("--weights", "v1")["overall"]["hes"] == pytest.approx(1)


def test_content_in_parts_and_half_an_emoji(bench):
    parts = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
        {"type": "text", "text": "\ud83d "},
        {"type": "text", "text": GOOD},
    ]
    bench.model.chat = lambda body: ok(choice(parts))
    assert bench.run()["overall"]["hes"] == bench.run("--eval-only")["overall"]["hes"] == pytest.approx(1)
    row = bench.lines("predictions.jsonl")[0]
    assert (row["prediction"], row["thinking"]) == (f"\N{REPLACEMENT CHARACTER} {GOOD}", "Hm.")
    path = bench.out / "predictions.jsonl"
    path.write_text(path.read_text().replace("\N{REPLACEMENT CHARACTER}", "\\ud83d"))
    assert bench.run("--eval-only")["overall"]["hes"] == pytest.approx(1)


def test_a_thinking_judge_gets_more_tokens_and_its_drafts_do_not_count(bench):
    draft = json.dumps({"direction": "wrong", "quality": 1})
    bench.judge.chat = lambda body: rating(body) if body["max_tokens"] > 3000 else (f"Perhaps {draft}, or", "length")
    assert bench.run("--workers", 1)["overall"]["hes"] == pytest.approx(1)
    assert [body["max_tokens"] for body in bench.judge.chats] == [400] + [4096] * QUESTIONS
    bench.run("--judge-extra-body", '{"max_tokens": 500}', expect=1)
    assert "--judge-extra-body" in bench.printed.stderr
    assert len(bench.judge.chats) == QUESTIONS, "none is asked twice alike"


def as_a_reasoning_model(answer):
    def chat(body):
        if "max_tokens" in body:
            message = (
                "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'"
            )
            return refusal(400, "unsupported_parameter", message)
        if body.get("temperature", 1) != 1:
            message = "Unsupported value: 'temperature' does not support 0 with this model. Only the default (1) is."
            return refusal(400, "unsupported_value", message)
        return answer(body) if body["max_completion_tokens"] > 1000 else ("", "length")

    return chat


def test_a_reasoning_model_answers_and_judges(bench):
    bench.model.chat, bench.judge.chat = as_a_reasoning_model(lambda body: GOOD), as_a_reasoning_model(rating)
    assert bench.run()["overall"]["hes"] == pytest.approx(1)
    assert bench.model.chats[-1]["max_completion_tokens"] == 2048
    assert bench.printed.stderr.count("refuses the temperature") == 2


def test_an_extra_body_goes_to_its_own_service_and_into_the_caches_keys(bench):
    bench.run("--weights", "v1", VLM_EXTRA_BODY='{"top_k": 5, "temperature": null}', JUDGE_EXTRA_BODY='{"seed": 1}')
    assert bench.model.chats[0].keys() == {"model", "messages", "max_tokens", "top_k"}
    assert bench.judge.chats[0].keys() == {"model", "messages", "max_tokens", "temperature", "seed"}
    bench.run("--weights", "v1", "--extra-body", '{"top_k": 6, "temperature": null}')
    assert (len(bench.model.chats), len(bench.judge.chats)) == (QUESTIONS, QUESTIONS)


def test_dashscopes_open_qwen3_is_told_not_to_think(bench):
    message = "parameter.enable_thinking must be set to false for non-streaming calls"
    bench.judge.chat = lambda body: (
        rating(body) if body.get("enable_thinking") is False else refusal(400, "invalid_parameter_error", message)
    )
    assert bench.run()["overall"]["hes"] == pytest.approx(1)
    bench.run("--judge-extra-body", '{"enable_thinking": true}', expect=1)
    assert message in bench.printed.stderr


@pytest.fixture
def socks(bench, monkeypatch):
    """A SOCKS5 server that notes each host that is asked for, and leads only to the model's server."""
    hosts = []

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            client = self.request
            client.recv(256)
            client.sendall(b"\5\0")
            hosts.append(client.recv(512)[5:-2].decode())
            with socket.create_connection(("127.0.0.1", urlsplit(bench.model.url).port)) as server, suppress(OSError):
                client.sendall(b"\5\0\0\1" + bytes(6))
                while (ready := select.select([client, server], [], [], 10)[0]) and (data := ready[0].recv(65536)):
                    (server if ready[0] is client else client).sendall(data)

    for name in PROXIES:
        monkeypatch.delenv(name, raising=False)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{proxy.server_address[1]}", hosts
        proxy.shutdown()


def test_a_socks_proxy_carries_all_but_the_calls_to_this_machine(bench, socks):
    address, hosts = socks
    results = bench.run("--workers", 2, VLM_BASE_URL="http://model.invalid/v1", all_proxy=f"socks5://{address}")
    assert (results["overall"]["hes"], set(hosts)) == (pytest.approx(1), {"model.invalid"})
    bench.run(expect=2, VLM_BASE_URL="http://model.invalid/v1", all_proxy=f"socks://me:secret@{address}")
    assert "socks5://HOST:PORT" in bench.printed.stderr
    assert "secret" not in bench.printed.stderr


@pytest.mark.parametrize("variable", ["VLM_BASE_URL", "JUDGE_BASE_URL", "EMBEDDING_BASE_URL"])
@pytest.mark.parametrize(
    "url", ["http://127.0.0.1:8ooo/v1", "http://127.0.0.1:80000/v1", "http://[::1/v1", "127.0.0.1:8000", "http://:80"]
)
def test_a_mistyped_address_is_named(bench, variable, url):
    bench.run(expect=2, **{variable: url})
    assert "must look like" in bench.printed.stderr
    assert bench.model.chats == []


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"VLM_API_KEY": "sk-密钥"}, "characters that no key has"),
        ({"VLM_EXTRA_BODY": "enable_thinking=false"}, "takes a JSON object"),
        ({"JUDGE_EXTRA_BODY": '{"stream": true}'}, "cannot set 'stream'"),
    ],
)
def test_a_mistyped_setting_is_named(bench, variables, message):
    bench.run(expect=2, **variables)
    assert message in bench.printed.stderr
