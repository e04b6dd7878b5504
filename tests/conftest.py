import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings

import harness
from htsr_npu.datasets.toy_task import write_verdict_task

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")
# A background job ignores Ctrl-C, and so would the processes that the tests end with it.
signal.signal(signal.SIGINT, signal.default_int_handler)
# For the tests that import verl themselves.
os.environ.update(VERL_PLATFORM="cpu", VERL_USE_EXTERNAL_MODULES="htsr_npu.verl_ext.plugin")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("launch"):
            item.add_marker(pytest.mark.timeout(2 * harness.LAUNCH_SECONDS))
    items.sort(key=lambda item: item.get_closest_marker("launch") is not None)


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("HTSR_TEST_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder)
    stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return stop("HTSR_TEST_DATA does not name the folder of public test data")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from htsr_npu.models.tiny import build_tiny_model

    folder = tmp_path_factory.mktemp("models") / "tiny 模型, v1"
    build_tiny_model(folder)
    return folder


@pytest.fixture(scope="session")
def smolvlm():
    from htsr_npu.models.hub import model_folder

    return model_folder("HuggingFaceTB/SmolVLM-256M-Instruct")


@pytest.fixture(scope="session")
def verdict_task(tmp_path_factory):
    return write_verdict_task(tmp_path_factory.mktemp("data") / "泵 data, [v1]=it's")


@pytest.fixture(scope="session")
def pump(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "pump"
    harness.htsr(
        "data", "simulate", "--out", folder, "--series", 12, "--seed", 3, "--machine", "pump", "--language", "en"
    )
    return folder


@pytest.fixture(scope="session")
def skab(tmp_path_factory, test_data):
    folder = tmp_path_factory.mktemp("data") / "skab"
    harness.htsr("data", "import", test_data / "public/SKAB", "--out", folder, "--preset", "skab", "--no-inject")
    return folder


@pytest.fixture(scope="session")
def learned(tmp_path_factory, tiny_model, verdict_task):
    """One real run that several tests look at: its folder, and what it printed."""
    folder = tmp_path_factory.mktemp("runs") / "运行 one, [a]"
    result = harness.train(
        *harness.LEARNING,
        "trainer.save_freq=2",
        "htsr.profile_steps=[3]",
        DATA_DIR=verdict_task,
        MODEL_PATH=tiny_model,
        RUN_DIR=folder,
        SEED=7,
        MAX_PIXELS=6144,
    )
    return folder, result


@pytest.fixture(scope="module")
def servers():
    """A model and a judge."""
    from services import remote

    with remote("sk-model-secret") as model, remote("sk-judge-secret") as judge:
        yield model, judge


@pytest.fixture
def bench(tmp_path, servers):
    from small_benchmark import Bench

    return Bench(tmp_path, *servers)


@pytest.fixture
def room(tmp_path):
    """pytest would keep the gigabytes."""
    (tmp_path / "room").mkdir()
    yield tmp_path / "room"
    shutil.rmtree(tmp_path / "room")


@pytest.fixture(scope="session")
def vllm_environment(tmp_path_factory):
    python = harness.ROOT / ".venv-vllm" / "bin" / "python"
    assert python.exists(), "tests/run.sh makes the vLLM environment"
    # verl looks for a distribution that is named vllm.
    site = tmp_path_factory.mktemp("site")
    info = site / "vllm-0.24.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: vllm\nVersion: 0.24.0+cpu\n")
    (info / "entry_points.txt").write_text("[vllm.general_plugins]\nreloadable = reloadable_weights:register\n")
    shutil.copy(harness.ROOT / "tests" / "support" / "vllm_cpu" / "reloadable_weights.py", site)
    return {
        "HTSR_PYTHON": python,
        "PYTHONPATH": site,
        "VLLM_CPU_KVCACHE_SPACE": 1,
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "TORCHDYNAMO_DISABLE": 1,
    }
