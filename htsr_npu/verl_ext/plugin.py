"""Register with verl, in every process of a run.

vLLM's workers import this too, so it must not import verl's engines: they load MindSpeed where that is installed, and
MindSpeed turns `torch.compile` off. Our engines and trainers register when verl first looks one up.
"""

# ruff: noqa: F401, I001
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from types import ModuleType
from typing import Any

from wrapt import when_imported

# The platform comes first: verl's other modules look it up as they are imported.
import htsr_npu.verl_ext.cpu.platform
import htsr_npu.verl_ext.replacements
import htsr_npu.verl_ext.rendezvous
import htsr_npu.verl_ext.rollout.transformers_rollout
import htsr_npu.verl_ext.group_engine.agent_loop
import htsr_npu.verl_ext.task.tool_loop
import htsr_npu.verl_ext.task.reward_manager
import htsr_npu.verl_ext.cpu.gloo_transport

ENGINE_MODULES = ("htsr_npu.verl_ext.group_engine.engine", "htsr_npu.verl_ext.trainer.critic")
TRAINER_MODULES = ("htsr_npu.verl_ext.trainer.adapter", "htsr_npu.verl_ext.trainer.online_dpo")


def _importing_first(modules: tuple[str, ...], look_up: Callable[..., type]) -> Callable[..., type]:
    @wraps(look_up)
    def look_up_ours_too(*args: Any, **kwargs: Any) -> type:
        for name in modules:
            import_module(name)
        return look_up(*args, **kwargs)

    return look_up_ours_too


@when_imported("verl.workers.engine.base")
def _offer_engines(module: ModuleType) -> None:
    registry = module.EngineRegistry
    registry.get_engine_cls = staticmethod(_importing_first(ENGINE_MODULES, registry.get_engine_cls))


@when_imported("verl.trainer.ppo.v1.trainer_base")
def _offer_trainers(module: Any) -> None:
    module.get_trainer_cls = _importing_first(TRAINER_MODULES, module.get_trainer_cls)
