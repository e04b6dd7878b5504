"""Stand-ins for remote services, with DashScope's documented limits and errors, and a way to run commands at them."""

import io
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from types import SimpleNamespace

import pytest
from pytest_httpserver import HTTPServer
from werkzeug import Response

from htsr_npu.cli import main
from htsr_npu.inference import service

MOST_INPUTS, MOST_TOKENS = 10, 8192
SETTINGS = ("BASE_URL", "API_KEY", "MODEL", "EXTRA_BODY")
VARIABLES = [f"{name}_{what}" for name in ("VLM", "JUDGE", "EMBEDDING") for what in SETTINGS]


def refusal(status, code, message, **headers):
    body = {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": code}}
    return Response(json.dumps(body), status, headers, content_type="application/json")


def ok(body):
    return Response(json.dumps(body), content_type="application/json")


def text_of(body):
    contents = [message["content"] for message in body["messages"]]
    return "\n".join(
        each if isinstance(each, str) else "".join(part.get("text", "") for part in each) for each in contents
    )


def pictures_of(body):
    return [part["image_url"]["url"] for part in body["messages"][-1]["content"] if "image_url" in part]


class Remote:
    """An endpoint that records its requests.

    `chat` gives the answer's text, its text and finish reason, or a whole response. `embed` gives a vector.
    """

    def __init__(self, server, key):
        self.url, self.key = server.url_for("/v1"), key
        self.chat, self.embed = None, None
        self.chats, self.embeddings, self.keys_seen, self.times = [], [], set(), []
        server.expect_request("/v1/chat/completions").respond_with_handler(self._guarded(self._chat))
        server.expect_request("/v1/embeddings").respond_with_handler(self._guarded(self._embed))

    def _guarded(self, handle):
        def guarded(request):
            key = request.headers["Authorization"].removeprefix("Bearer ")
            self.keys_seen.add(key)
            self.times.append(time.monotonic())
            if key != self.key:
                return refusal(401, "invalid_api_key", f"Incorrect API key provided: {key}.")
            result = handle(request.get_json())
            return (
                result
                if isinstance(result, Response)
                else Response(json.dumps(result), content_type="application/json")
            )

        return guarded

    def _chat(self, body):
        self.chats.append(body)
        answer = self.chat(body)
        if isinstance(answer, Response):
            return answer
        text, reason = answer if isinstance(answer, tuple) else (answer, "stop")
        return {"choices": [{"index": 0, "finish_reason": reason, "message": {"role": "assistant", "content": text}}]}

    def _embed(self, body):
        self.embeddings.append(texts := body["input"])
        if len(texts) > MOST_INPUTS:
            return refusal(400, "InvalidParameter", "batch size is invalid, it should not be larger than 10.")
        if not all(0 < len(text) <= MOST_TOKENS for text in texts):
            return refusal(400, "InvalidParameter", "Range of input length should be [1, 8192]")
        vectors = list(map(self.embed, texts))
        if isinstance(vectors[0], Response):
            return vectors[0]
        return {"data": [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)][::-1]}


@contextmanager
def remote(key):
    with HTTPServer("127.0.0.1", threaded=True) as server:
        yield Remote(server, key)


def isolate(patch):
    """No endpoint comes from the developer's environment, and retries are quick."""
    patch.setattr(service, "FIRST_WAIT", 0.001)
    for name in VARIABLES:
        patch.delenv(name, raising=False)


def command(*arguments, expect=0, **variables):
    """Run `htsr-npu` in this process, where retries can be made quick."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        isolate(patch)
        patch.setattr(sys, "argv", ["htsr-npu", *map(str, arguments)])
        for name, value in variables.items():
            patch.setenv(name, value)
        try:
            main()
        except SystemExit as stop:
            code = stop.code
    assert code == expect, err.getvalue()
    return SimpleNamespace(stdout=out.getvalue(), stderr=err.getvalue())


def interrupted(server, answers, *arguments):
    """Run a command until the server has given so many answers and hangs, and press Ctrl-C."""
    answer, hanging, released = server.chat, threading.Event(), threading.Event()
    server.chats.clear()

    def chat(body):
        if len(server.chats) > answers:
            hanging.set()
            released.wait(60)
        return answer(body)

    server.chat = chat
    env = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    child = subprocess.Popen(
        [sys.executable, "-m", "htsr_npu", *map(str, arguments), "--workers", "1"],
        env=env | {"VLM_BASE_URL": server.url, "VLM_API_KEY": server.key},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        assert hanging.wait(60)
        child.send_signal(signal.SIGINT)
        stdout, stderr = child.communicate(timeout=3)
    finally:
        child.kill()
        released.set()
        server.chat = answer
    assert (child.returncode, "Traceback" in stderr) == (130, False), stderr
    return SimpleNamespace(stdout=stdout, stderr=stderr)
