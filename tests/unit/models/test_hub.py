"""Fetching a model with the hubs' real clients, from stand-in servers."""

import hashlib
import re
import socket
import sys
from pathlib import Path

import pytest
from werkzeug import Response

from harness import run

FILES = {"config.json": b"{}", "tokenizer_config.json": b"{ }", "model.safetensors": b"weights", "onnx/m.onnx": b"no"}
COMMIT = "a" * 40
FETCH = """
import sys
from htsr_npu._base.errors import HtsrError
from htsr_npu._base.progress import reporting_to
from htsr_npu.models.hub import model_folder
try:
    with reporting_to(None):
        print(model_folder("plant/model"))
except HtsrError as error:
    sys.exit(str(error))
assert "torch" not in sys.modules, "torch loads torch_npu, which needs a sourced toolkit"
"""


def fetch(folder, **variables):
    caches = {"HOME": folder, "HF_HOME": folder / "hf", "MODELSCOPE_CACHE": folder / "ms", "NO_PROXY": "*"}
    return run([sys.executable, "-c", FETCH], timeout=60, **caches, **variables)


def serve_hugging_face(server, **more_headers):
    info = {"id": "plant/model", "sha": COMMIT, "siblings": [{"rfilename": name} for name in FILES]}
    tree = [{"type": "file", "path": name, "size": len(data), "oid": "b" * 40} for name, data in FILES.items()]
    server.expect_request(re.compile("/api/models/plant/model/tree/")).respond_with_json(tree)
    server.expect_request(re.compile("/api/models/plant/model")).respond_with_json(info)
    for name, data in FILES.items():
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(data).hexdigest(), **more_headers}
        server.expect_request(f"/plant/model/resolve/{COMMIT}/{name}").respond_with_data(data, headers=headers)
    return {"HF_ENDPOINT": server.url_for("").rstrip("/")}


def serve_modelscope(server):
    files = [
        {"Name": name, "Path": name, "Type": "blob", "Size": len(data), "Sha256": hashlib.sha256(data).hexdigest()}
        for name, data in FILES.items()
    ]
    api = "/api/v1/models/plant/model"
    server.expect_request(f"{api}/repo/files").respond_with_json({"Code": 200, "Data": {"Files": files}})
    server.expect_request(f"{api}/repo").respond_with_handler(lambda request: Response(FILES[request.args["FilePath"]]))
    server.expect_request(re.compile(api)).respond_with_json({"Code": 200, "Data": {}})
    return {"MODEL_HUB": "modelscope", "MODELSCOPE_ENDPOINT": server.url_for("").rstrip("/")}


@pytest.mark.parametrize("serve", [serve_hugging_face, serve_modelscope])
def test_a_model_is_fetched_once(serve, httpserver, tmp_path):
    variables = serve(httpserver)
    printed = fetch(tmp_path, **variables)
    assert printed.stderr == "", "the client's progress bars go to the callback"
    folder = Path(printed.stdout.removesuffix("\n"))
    assert (folder / "model.safetensors").read_bytes() == b"weights"
    assert not (folder / "onnx").exists()
    httpserver.clear()
    assert fetch(tmp_path, **variables).stdout == f"{folder}\n"
    assert httpserver.log == []


def test_a_mirror_serves_the_large_files_too(httpserver, tmp_path, monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_XET", raising=False)
    xet = {"X-Xet-Hash": "c" * 64, "X-Xet-Refresh-Route": httpserver.url_for("/xet-token")}
    httpserver.expect_request("/xet-token").respond_with_data(status=403)
    folder = Path(fetch(tmp_path, **serve_hugging_face(httpserver, **xet)).stdout.splitlines()[-1])
    assert (folder / "model.safetensors").read_bytes() == b"weights"
    assert "/xet-token" not in [request.path for request, _ in httpserver.log]


def test_a_silent_hub_fails_with_the_remedy(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        result = fetch(tmp_path, HF_ENDPOINT=f"http://{address}", expect=1)
    assert "MODEL_HUB=modelscope" in result.stderr
    assert address in result.stderr


def test_an_unknown_model(httpserver, tmp_path):
    httpserver.expect_request(re.compile("/")).respond_with_data(status=404, headers={"X-Error-Code": "RepoNotFound"})
    result = fetch(tmp_path, HF_ENDPOINT=httpserver.url_for("").rstrip("/"), expect=1)
    assert "plant/model is not a folder, and could not be fetched" in result.stderr
