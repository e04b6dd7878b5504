"""What we rely on in verl, vLLM and torch, tried on the installed packages. test_verl_pins.py pins verl's names."""

import asyncio
import json
import logging
import sys
from unittest.mock import AsyncMock, MagicMock

import pytest

from harness import run
from htsr_npu.config.compose import compose_config
from htsr_npu.config.trainer_settings import GROUP_MANAGER
from htsr_npu.stack.devices import load_profile

# Looks each of our names up as verl does, while the modules in its arguments cannot be imported.
LOOK_UPS = """
import json, sys
sys.modules.update(dict.fromkeys(f"htsr_npu.verl_ext.{name}" for name in sys.argv[1:]))
import verl
assert "verl.workers.engine" not in sys.modules
from verl.checkpoint_engine import CheckpointEngineRegistry
from verl.experimental.agent_loop import agent_loop
from verl.experimental.reward_loop.reward_manager import get_reward_manager_cls
from verl.trainer.ppo.v1 import get_trainer_cls
from verl.workers.engine import EngineRegistry
from verl.workers.rollout.base import get_rollout_class
from verl.workers.rollout.replica import get_rollout_replica_class

look_ups = {
    "replica": lambda: get_rollout_replica_class("transformers"),
    "rollout": lambda: get_rollout_class("transformers"),
    "agent loop": lambda: agent_loop._agent_loop_registry["htsr_group"]["_target_"],
    "tool loop": lambda: agent_loop._agent_loop_registry["htsr_tools"]["_target_"],
    "reward": lambda: get_reward_manager_cls("htsr"),
    "transport": lambda: CheckpointEngineRegistry.get("gloo"),
    "engine": lambda: EngineRegistry.get_engine_cls("language_model", "fsdp2"),
    "critic": lambda: EngineRegistry.get_engine_cls("value_model", "fsdp2"),
    **{mode: lambda mode=mode: get_trainer_cls(mode) for mode in ("htsr_sync", "htsr_separate", "online_dpo")},
}
found = {}
for name, look_up in look_ups.items():
    try:
        found[name] = "htsr_npu.verl_ext." in str(look_up())
    except ImportError:
        found[name] = False
print(json.dumps(found))
"""


@pytest.mark.parametrize(("device", "vendor"), [("cpu", "cpu"), ("cuda", "nvidia"), ("npu", "huawei")])
def test_our_engine_is_chosen_on_every_device(device, vendor, monkeypatch):
    from verl.workers.engine import EngineRegistry

    from htsr_npu.verl_ext.group_engine.engine import GroupEngine

    monkeypatch.setenv("VERL_ENGINE_DEVICE", device)
    monkeypatch.setenv("VERL_ENGINE_VENDOR", vendor)
    assert EngineRegistry.get_engine_cls("language_model", "fsdp2") is GroupEngine


@pytest.mark.parametrize("name", ["cpu", "cuda", "a2", "a3"])
def test_a_profile_agrees_with_verls_platform(name):
    from verl.plugin.platform.platform_manager import PlatformRegistry

    profile = load_profile(name)
    platform = PlatformRegistry.get(profile.env["VERL_PLATFORM"])()
    assert (platform.device_name, platform.communication_backend_name()) == (profile.kind, profile.backend)


def test_a_module_that_cannot_be_imported_stops_only_what_uses_it():
    broken = ["task.tool_loop", "trainer.critic", "cpu.gloo_transport"]
    plugin = {"VERL_PLATFORM": "cpu", "VERL_USE_EXTERNAL_MODULES": "htsr_npu.verl_ext.plugin"}
    found = json.loads(run([sys.executable, "-c", LOOK_UPS, *broken], **plugin).stdout.splitlines()[-1])
    assert [name for name, is_ours in found.items() if not is_ours] == ["tool loop", "transport", "critic"]


def test_the_optional_modules_register_the_names_that_the_plugin_offers():
    from verl.checkpoint_engine import CheckpointEngineRegistry
    from verl.experimental.agent_loop import agent_loop
    from verl.utils.import_utils import load_class_from_fqn
    from verl.workers.engine import EngineRegistry

    assert agent_loop._agent_loop_registry["htsr_tools"]["_target_"].startswith("htsr_npu.")
    assert CheckpointEngineRegistry.get("gloo").__module__.startswith("htsr_npu.")
    assert EngineRegistry.get_engine_cls("value_model", "fsdp2").__name__ == "CriticEngine"
    assert load_class_from_fqn(GROUP_MANAGER).__name__ == "GroupManager"
    with pytest.raises(KeyError):
        agent_loop._agent_loop_registry["nobodys"]


@pytest.mark.parametrize(("mode", "verls"), [("htsr_sync", "sync"), ("htsr_separate", "separate_async")])
@pytest.mark.parametrize("by_hand", [False, True])
def test_a_trainer_leaves_a_final_config_alone_and_completes_one_given_by_hand(mode, verls, by_hand, tmp_path):
    from omegaconf import OmegaConf
    from verl.trainer.ppo.v1 import get_trainer_cls

    from htsr_npu.config.overrides import join
    from htsr_npu.config.trainer_settings import trainer_overrides

    given = [f"trainer.v1.trainer_mode={mode}", "trainer.max_actor_ckpt_to_keep=2", "data.train_batch_size=256"]
    given += [f"trainer.default_local_dir={tmp_path}/checkpoints", "trainer.v1.separate_async.parameter_sync_step=1"]
    given += [f"actor_rollout_ref.{each}" for each in ("actor.strategy=fsdp2", "rollout.nnodes=1")]
    given += ["actor_rollout_ref.rollout.checkpoint_engine.backend=gloo"]
    final = join(given, trainer_overrides(compose_config("ppo_trainer", given), True))
    config = compose_config("ppo_trainer", given if by_hand else final)
    trainer = get_trainer_cls(mode)(config=config)
    recorded = OmegaConf.to_container(compose_config("ppo_trainer", final))
    assert OmegaConf.to_container(config) == recorded
    recorded["trainer"]["v1"]["trainer_mode"] = verls
    assert OmegaConf.to_container(trainer.config) == recorded
    assert (trainer.trainer_mode, trainer.options.checkpoints_to_keep, trainer.run.path) == (verls, 2, tmp_path)


def test_verl_logs_the_words_that_we_look_for_when_it_swallows_an_agent_loops_error(monkeypatch, caplog):
    from verl.trainer.ppo.v1 import agent_loop_tq

    from htsr_npu.stack.log_patterns import SWALLOWED_ERROR

    monkeypatch.setattr(agent_loop_tq, "tq", AsyncMock())
    worker = MagicMock(_run_agent_loop=AsyncMock(side_effect=ValueError("a broken loop")))
    worker.config.actor_rollout_ref.rollout.n = 1
    run_prompt = agent_loop_tq.AgentLoopWorkerTQ.__ray_actor_class__._run_prompt
    with caplog.at_level(logging.ERROR):
        asyncio.run(run_prompt(worker, {"uid": "a"}, {}, {"validate": False}))
    assert SWALLOWED_ERROR in caplog.text


def test_the_replacements_reach_their_callers():
    from verl.workers import engine_workers
    from verl.workers.config import model

    from htsr_npu.verl_ext import replacements

    assert model.hf_processor is replacements._processor
    assert engine_workers.initialize_global_process_group_ray.keywords == {"backend": "cpu:gloo"}


def test_torch_loads_with_the_table_that_it_hands_out(tmp_path):
    from unittest.mock import patch

    import torch
    from torch._weights_only_unpickler import _get_allowed_globals

    torch.save(torch.device("meta"), tmp_path / "saved")
    with patch.dict(_get_allowed_globals(), {"torch.device": lambda *_: torch.device("cpu")}):
        assert torch.load(tmp_path / "saved", weights_only=True).type == "cpu"
    assert torch.load(tmp_path / "saved", weights_only=True).type == "meta"


@pytest.mark.slow
def test_where_vllm_keeps_an_adapters_factors(vllm_environment):
    """Our checksums read slot 0 of each of these stacks."""
    script = """
import torch
from types import SimpleNamespace
from vllm.config import LoRAConfig
from vllm.lora.layers.base_linear import BaseLinearLayerWithLoRA as Layer
from vllm.model_executor.layers.linear import ReplicatedLinear
from vllm.v1.worker.gpu_worker import Worker
base = object.__new__(ReplicatedLinear)
layer = SimpleNamespace(base_layer=base, input_size=5, output_size=7, n_slices=1, device="cpu")
Layer.create_lora_weights(layer, 2, LoRAConfig(max_lora_rank=8, lora_dtype=torch.float32))
print([list(each[0].shape) for each in (layer.lora_a_stacked, layer.lora_b_stacked)], callable(Worker.get_model))
"""
    printed = run([vllm_environment["HTSR_PYTHON"], "-c", script]).stdout
    assert printed.splitlines()[-1] == "[[2, 1, 8, 5], [2, 1, 7, 8]] True"
