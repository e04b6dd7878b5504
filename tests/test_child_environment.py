"""What each of our child processes is started with, on stand-ins for the vendors' tools."""

import json
import os
import platform

import pytest

from harness import SCRIPTS, USER_VARIABLES, dry_run, htsr
from htsr_npu.devices import load_profile
from htsr_npu.errors import HtsrError
from htsr_npu.launcher import warm_start
from htsr_npu.runs.folder import RunFolder
from htsr_npu.verl_config import compose_config
from smi_samples import a3, machine


@pytest.fixture
def ascend_root(tmp_path, monkeypatch):
    """An A3 card, with CANN and NNAL in a folder of the user's own, and neither sourced."""
    root = tmp_path / "my Ascend"
    for script, variable in {"ascend-toolkit": "ASCEND_HOME_PATH", "nnal/atb": "ATB_HOME_PATH"}.items():
        (root / script).mkdir(parents=True)
        (root / script / "set_env.sh").write_text(f"export {variable}='{root / script}'")
        monkeypatch.delenv(variable, raising=False)
    info = root / "ascend-toolkit" / f"{platform.machine()}-linux" / "ascend_toolkit_install.info"
    info.parent.mkdir()
    info.write_text("version=9.1.0\n")
    for name in USER_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", machine(tmp_path, npu=a3([0]))["PATH"])
    monkeypatch.setenv("HTSR_ASCEND_ROOT", str(root))
    return root


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for name in ("config.json", "tokenizer_config.json", "model.safetensors"):
        (folder / name).write_text("{}")
    return folder


def test_the_warm_start_does_not_make_verl_ask_ray_for_a_device(ascend_root, pump, model, tmp_path, monkeypatch):
    from verl.utils.ray_utils import ray_noset_visible_devices

    given = {}
    monkeypatch.setenv("RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.setattr(warm_start, "supervise", lambda command, env, *_, **__: given.update(env))
    warm_start.warm_start(pump, RunFolder(tmp_path / "run"), str(model), 1, 4096, 1, [])
    assert not ray_noset_visible_devices(given)
    assert given["VERL_PLATFORM"] == "huawei"


def test_nnal_is_sourced_where_only_the_toolkit_is(ascend_root):
    env = load_profile("a3").with_toolkit({"PATH": os.environ["PATH"], "ASCEND_HOME_PATH": "/mine"})
    assert (env["ASCEND_HOME_PATH"], env["ATB_HOME_PATH"]) == ("/mine", str(ascend_root / "nnal/atb"))


def test_only_vllm_needs_nnal(ascend_root):
    (ascend_root / "nnal/atb/set_env.sh").unlink()
    assert "ASCEND_HOME_PATH" in load_profile("a3").with_toolkit(os.environ)
    with pytest.raises(HtsrError, match=r"(?s)ATB_HOME_PATH is not set.*HTSR_ASCEND_ROOT"):
        load_profile("a3").with_toolkit(os.environ, for_vllm=True)


def test_doctor_sees_the_toolkit_that_a_run_would_get(ascend_root):
    def cann():
        findings = json.loads(htsr("doctor", "--json", expect=1).stdout)["findings"]
        return next(finding for finding in findings if finding["id"] == "cann")

    assert cann()["message"] == "CANN 9.1.0"
    (ascend_root / "nnal/atb/set_env.sh").unlink()
    assert (cann()["level"], "ATB_HOME_PATH" in cann()["message"]) == ("error", True)


@pytest.mark.parametrize("name", [*SCRIPTS, "grpo_qwen3next_80b_a3"])
def test_ray_has_the_cpus_that_verl_books_whatever_the_cores(name):
    from verl.single_controller.ray.base import ResourcePoolManager

    config = compose_config("ppo_trainer", dry_run(name))
    queue = config.transfer_queue.backend.SimpleStorage.num_data_storage_units + 1
    booked = ResourcePoolManager.max_colocate_count * config.trainer.n_gpus_per_node + queue
    assert config.ray_kwargs.ray_init.num_cpus > booked
    assert config.ray_kwargs.ray_init.runtime_env.env_vars.RAY_prestart_worker_first_driver == "0"
