"""The private names of verl, vLLM and torch that we use or replace."""

import ast
import inspect
from pathlib import Path

import pytest

from harness import ROOT
from htsr_npu.stack.devices import load_profile


def parameters(function):
    return list(inspect.signature(function).parameters)


def source_of(package, file, name):
    """A class's text, for modules that import vLLM and so cannot be imported here."""
    text = (package / file).read_text()
    (found,) = (node for node in ast.parse(text).body if isinstance(node, ast.ClassDef) and node.name == name)
    return ast.unparse(found)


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


def test_the_trainers_hooks():
    from verl.single_controller.base import WorkerGroup
    from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer
    from verl.trainer.ppo.v1.trainer_base import PPOTrainer

    assert parameters(PPOTrainer._balance_batch)[:3] == ["self", "batch", "metrics"]
    for hook in (PPOTrainer._compute_old_log_prob, PPOTrainer._compute_advantage, PPOTrainer._update_actor):
        assert parameters(hook) == ["self", "batch", "metrics"]
    assert '"no_lora_adapter"' in inspect.getsource(PPOTrainer._compute_ref_log_prob)
    assert "self.poll_interval" in inspect.getsource(ReplayBuffer._wait_for_next_poll)
    assert "self._dispatch_info" in inspect.getsource(WorkerGroup.__init__)


def test_the_hooks_of_saving_and_resuming():
    from verl.trainer.ppo.v1.trainer_base import PPOTrainer
    from verl.workers.engine.fsdp.transformer_impl import FSDPEngine

    from htsr_npu.verl_ext.trainer.durable import RETENTION

    loop = inspect.getsource(PPOTrainer.fit).partition("self.on_train_begin()")[2]
    order = ["on_step_begin()", "self.step(", "_save_checkpoint()", "_validate()", "_compute_metrics(", "logger.log("]
    assert sorted(order, key=loop.index) == order
    assert all(key in inspect.getsource(PPOTrainer._save_checkpoint) for key in RETENTION)
    assert parameters(PPOTrainer._compute_metrics) == [
        "self",
        "batch",
        "metrics",
        "timing_raw",
        "global_steps",
        "epoch",
    ]
    assert parameters(PPOTrainer._submit_batch_to_rollout) == ["self", "batch"]
    assert parameters(FSDPEngine.load_checkpoint)[:2] == ["self", "local_path"]


def test_the_agent_loops_keys_and_error_message():
    from verl.trainer.ppo.v1 import agent_loop_tq

    from htsr_npu.stack.log_patterns import SWALLOWED_ERROR

    source = inspect.getsource(agent_loop_tq)
    assert SWALLOWED_ERROR in source
    assert 'f"{uid}_{session_id}_{i}"' in source


def test_the_agent_workers_hooks():
    from verl.trainer.ppo.v1.agent_loop_tq import AgentLoopManagerTQ, AgentLoopWorkerTQ

    worker = AgentLoopWorkerTQ.__ray_actor_class__
    assert "asyncio.create_task" in inspect.getsource(worker._run_prompt)
    assert parameters(worker._compute_multi_modal_inputs)[:3] == ["self", "output", "input_ids"]
    assert parameters(worker._agent_loop_postprocess) == ["self", "output", "validate", "_ray_trace_ctx", "kwargs"]
    assert "self.agent_loop_workers_class" in inspect.getsource(AgentLoopManagerTQ._init_agent_loop_workers)


def test_the_engines_hooks():
    from verl.workers.engine.fsdp.transformer_impl import FSDPEngine

    assert parameters(FSDPEngine._gradient_sync_context) == ["self", "is_last_micro_batch"]
    assert "self._autocast_dtype = param_dtype" in inspect.getsource(FSDPEngine._build_fsdp_module)


def test_the_datasets_hooks():
    from verl.utils.dataset.rl_dataset import RLHFDataset

    assert parameters(RLHFDataset._build_messages) == ["self", "example", "key"]
    assert "self._read_files_and_tokenize()" in inspect.getsource(RLHFDataset.__init__)


def test_the_rollout_is_registered():
    from verl.workers.rollout.base import get_rollout_class

    from htsr_npu.verl_ext.rollout.transformers_rollout import TransformersRollout

    assert get_rollout_class("transformers") is TransformersRollout


def test_the_replacements_reach_their_callers():
    from verl.workers import engine_workers
    from verl.workers.config import model

    from htsr_npu.verl_ext import replacements

    assert model.hf_processor is replacements._processor
    assert engine_workers.initialize_global_process_group_ray.keywords == {"backend": "cpu:gloo"}


@pytest.mark.parametrize("lengths", [(9, 7, 9), (9, 9, 9), (9,)])
def test_positions_survive_rows_of_equal_length(lengths):
    import torch
    from tensordict import TensorDict
    from verl.workers import engine_workers
    from verl.workers.engine import base

    rows = [torch.arange(4 * length).view(4, length) + row for row, length in enumerate(lengths)]
    columns = {"input_ids": [row[0] for row in rows], "position_ids": rows}
    # As verl's transfer queue joins them.
    batch = {name: torch.nested.as_nested_tensor(each, layout=torch.jagged) for name, each in columns.items()}
    batch = TensorDict(batch, len(rows))
    for caller in (engine_workers, base):
        caller.maybe_fix_3d_position_ids(batch)
        assert [row.tolist() for row in batch["position_ids"].unbind()] == [row.tolist() for row in rows]


def test_the_recipes_hooks():
    from verl.utils.checkpoint.fsdp_checkpoint_manager import FSDPCheckpointManager
    from verl.workers.engine.fsdp.transformer_impl import FSDPEngine

    assert "CPUOffloadPolicy(pin_memory=True)" in inspect.getsource(FSDPEngine._build_fsdp_module)
    assert parameters(FSDPEngine._build_lora_module) == ["self", "module"]
    assert 'self.model_config.model_type == "language_model"' in inspect.getsource(FSDPEngine._build_module)
    assert '".adapter_" in k' in inspect.getsource(FSDPCheckpointManager.save_checkpoint)


def test_the_look_ups_that_the_plugin_wraps():
    from verl.trainer.ppo import v1
    from verl.workers.engine import EngineRegistry

    from htsr_npu.verl_ext.trainer.adapter import GroupTrainer

    assert parameters(EngineRegistry.get_engine_cls.__wrapped__) == ["model_type", "backend"]
    assert "cls.get_engine_cls(" in inspect.getsource(EngineRegistry.new)
    assert v1.get_trainer_cls is v1.trainer_base.get_trainer_cls
    assert v1.get_trainer_cls.__wrapped__("htsr_sync") is GroupTrainer


def test_torch_loads_with_the_table_that_it_hands_out(tmp_path):
    from unittest.mock import patch

    import torch
    from torch._weights_only_unpickler import _get_allowed_globals

    torch.save(torch.device("meta"), tmp_path / "saved")
    with patch.dict(_get_allowed_globals(), {"torch.device": lambda *_: torch.device("cpu")}):
        assert torch.load(tmp_path / "saved", weights_only=True).type == "cpu"
    assert torch.load(tmp_path / "saved", weights_only=True).type == "meta"


def test_the_engines_hooks_of_the_weight_sync():
    from verl.single_controller.ray.base import create_colocated_worker_cls
    from verl.workers.engine.fsdp.transformer_impl import FSDPEngine
    from verl.workers.engine_workers import ActorRolloutRefWorker, TrainingWorker

    assert parameters(FSDPEngine.get_per_tensor_param)[:3] == ["self", "layered_summon", "base_sync_done"]
    assert 'self.model_config.lora.get("merge"' in inspect.getsource(FSDPEngine.get_per_tensor_param)
    assert "self.actor.engine.get_per_tensor_param(" in inspect.getsource(ActorRolloutRefWorker.update_weights)
    assert parameters(FSDPEngine._build_fsdp_module) == ["self", "module"]
    assert "self._uses_fsdp2_cpu_offload_policy =" in inspect.getsource(FSDPEngine.__init__)
    assert "self.worker_dict[key] =" in inspect.getsource(create_colocated_worker_cls)
    assert "self.ref = " in inspect.getsource(ActorRolloutRefWorker.init_model)
    assert "self.engine: BaseEngine =" in inspect.getsource(TrainingWorker.__init__)


def test_the_trainers_hooks_of_the_weight_sync():
    from verl.checkpoint_engine import CheckpointEngineManager
    from verl.trainer.ppo.v1.trainer_base import PPOTrainer
    from verl.trainer.ppo.v1.trainer_separate_async import PPOTrainerSeparateAsync
    from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync

    for hook in ("on_init_end", "on_step_end"):
        assert "self.checkpoint_manager.update_weights(" in inspect.getsource(getattr(PPOTrainerSync, hook))
        separate = inspect.getsource(getattr(PPOTrainerSeparateAsync, hook))
        assert "self.standalone_checkpoint_manager.update_weights(" in separate
    loop = inspect.getsource(PPOTrainer.fit)
    assert loop.index("self.on_step_end()") < loop.index("self.logger.log(data=metrics")
    assert "self.local_trigger_step =" in inspect.getsource(PPOTrainer.step)
    assert "self.replicas =" in inspect.getsource(CheckpointEngineManager.__init__)


def test_the_hooks_of_verls_vllm_server():
    import verl
    from verl.workers.rollout.replica import RolloutReplicaRegistry

    from htsr_npu.verl_ext.trainer import checked

    folder = Path(verl.__file__).parent / "workers/rollout/vllm_rollout"
    server = source_of(folder, "vllm_async_server.py", "vLLMHttpServer")
    assert "'worker_extension_cls': self._get_worker_extension_cls()" in server
    assert "self.engine.collective_rpc(" in server
    assert "self.server_class.options(" in source_of(folder, "vllm_async_server.py", "vLLMReplica")
    assert "def _update_weights(" in source_of(folder, "utils.py", "vLLMColocateWorkerExtension")
    assert RolloutReplicaRegistry._registry["vllm"] is checked._vllm_replica


@pytest.mark.usefixtures("vllm_environment")
def test_where_vllm_keeps_its_weights():
    (vllm,) = ROOT.glob(".venv-vllm/lib/*/site-packages/vllm")
    layer = source_of(vllm, "lora/layers/base_linear.py", "BaseLinearLayerWithLoRA")
    for factor in ("a", "b"):
        assert f"self.lora_{factor}_stacked = tuple((torch.zeros(max_loras, 1, " in layer
    assert "def get_model(self)" in source_of(vllm, "v1/worker/gpu_worker.py", "Worker")
