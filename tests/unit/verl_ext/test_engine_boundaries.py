"""Where our code meets verl and Ray: what it imports, when it reads its switch, and which errors it records."""

import asyncio
import os
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from omegaconf import OmegaConf

from harness import dry_run
from htsr_npu._base.errors import HtsrError
from htsr_npu.config.compose import compose_config
from htsr_npu.runs.events import METRICS_VARIABLE, EventKind, EventReader

WITHOUT_VERL = [
    *(f"group_engine.{name}" for name in ("packed_model", "micro_batches", "tower_cache", "tower_store")),
    "rollout.sampler",
    "rollout.decoding",
]
USER_CODE = """
from htsr_npu import HtsrError

def refuse():
    "Always fails."
    raise HtsrError("No such sensor.")
"""


@pytest.fixture(scope="module")
def launched():
    return compose_config("ppo_trainer", dry_run("grpo_cpu"))


@pytest.fixture
def config(launched):
    config = launched.copy()
    OmegaConf.set_struct(config, False)
    return config


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """Gives the kinds and messages of the events so far."""
    monkeypatch.setenv(METRICS_VARIABLE, str(tmp_path / "metrics.jsonl"))
    return lambda: [(event.kind, event.message) for event in EventReader(tmp_path).new_events()]


def test_the_kernels_and_the_sampler_import_where_there_is_no_verl():
    code = "import sys; sys.modules.update(dict.fromkeys(['verl', 'ray', 'pydantic', 'omegaconf', 'tensordict']))\n"
    code += "".join(f"import htsr_npu.verl_ext.{name}\n" for name in WITHOUT_VERL)
    code += "from htsr_npu.models.families import all_families; all_families()"
    outside_a_run = {name: value for name, value in os.environ.items() if not name.startswith("VERL_")}
    subprocess.run([sys.executable, "-c", code], env=outside_a_run, check=True, timeout=300)


def test_the_switch_is_read_when_an_engine_is_made(monkeypatch):
    from verl.workers.engine import EngineRegistry
    from verl.workers.engine.fsdp.transformer_impl import FSDPEngine

    from htsr_npu.verl_ext.group_engine.engine import GroupEngine

    built = []
    monkeypatch.setattr(FSDPEngine, "__init__", lambda self, **options: built.append((self, options)))
    for word in ("1", "0", "1"):
        monkeypatch.setenv("HTSR_GROUP_ENGINE", word)
        engine = EngineRegistry.new("language_model", "fsdp2", model_config=word)
        assert (type(engine), engine.uses_groups) == (GroupEngine, word == "1")
        assert (built.pop(), built) == ((engine, {"model_config": word}), [])


def test_forking_leaves_the_overrides_alone_and_reaches_ray_past_verls_default(config, monkeypatch):
    from ray._private.worker import _maybe_modify_runtime_env

    from htsr_npu.verl_ext.cpu import forked_main

    seen = []
    monkeypatch.setattr(forked_main, "PRELOADED", ())
    monkeypatch.setattr(forked_main.ray_constants, "SETUP_WORKER_FILENAME", "")
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr("os.fork", lambda: 1)
    monkeypatch.setattr("runpy.run_module", lambda *_, **__: seen.extend(sys.argv))
    monkeypatch.setattr("sys.argv", ["main", "data.seed=1"])
    from_verl = OmegaConf.to_container(config.ray_kwargs.ray_init.runtime_env)
    with patch.dict(os.environ):
        forked_main.main()
        ours, users = (_maybe_modify_runtime_env(each, False) for each in (from_verl, {"py_executable": "mine"}))
    assert seen == ["main", "data.seed=1"]
    assert "fork_client.py" in ours["py_executable"]
    assert (ours | {"py_executable": None}, users) == (from_verl, {"py_executable": "mine"})


def make_dataset(kind, config, model, data):
    from verl.utils import hf_processor, hf_tokenizer

    from htsr_npu.verl_ext.task.dataset import PromptDataset
    from htsr_npu.verl_ext.task.sft_dataset import SftDataset

    dataset_class = {"grpo": PromptDataset, "sft": SftDataset}[kind]
    return dataset_class(str(data / "train.parquet"), hf_tokenizer(model), config.data, hf_processor(model))


@pytest.mark.parametrize("kind", ["grpo", "sft"])
def test_a_dataset_records_an_error_of_its_set_up_or_of_an_item(
    kind, config, tiny_model, verdict_task, recorded, monkeypatch
):
    dataset = make_dataset(kind, config, tiny_model, verdict_task)
    assert len(dataset[0]) > 3
    assert recorded() == []

    config.data.max_prompt_length = 2
    with pytest.raises(HtsrError, match="max_prompt_length is 2") as raised:
        make_dataset(kind, config, tiny_model, verdict_task)

    def refuse(*_):
        raise HtsrError("No such language.")

    monkeypatch.setattr("htsr_npu.verl_ext.task.dataset.at_depth", refuse)
    with pytest.raises(HtsrError):
        dataset[0]
    assert recorded() == [(EventKind.BAD_INPUT, str(raised.value)), (EventKind.BAD_INPUT, "No such language.")]


def test_the_rewards_record_an_error_of_their_set_up_or_of_a_score(config, tmp_path, recorded):
    import numpy as np
    import torch
    from verl import DataProto

    from htsr_npu.models.tiny import tiny_tokenizer
    from htsr_npu.verl_ext.task.reward_manager import WeightedRewards

    def refuse(**_):
        raise HtsrError("No such sensor.")

    columns = {"data_source": "htsr", "reward_model": {"ground_truth": ""}, "extra_info": {}}
    row = DataProto.from_dict(
        {"responses": torch.ones(1, 2, dtype=torch.long), "attention_mask": torch.ones(1, 2, dtype=torch.long)},
        {name: np.array([value], dtype=object) for name, value in columns.items()},
    )

    async def score():
        return await WeightedRewards(config, tiny_tokenizer(), refuse).run_single(row)

    with pytest.raises(HtsrError):
        asyncio.run(score())
    config.reward.reward_model.model_path = str(tmp_path / "no" / "model")
    with pytest.raises(HtsrError, match="model") as raised:
        asyncio.run(score())
    assert recorded() == [(EventKind.BAD_INPUT, "No such sensor."), (EventKind.BAD_INPUT, str(raised.value))]


def test_the_tool_loop_records_a_broken_tool_file_but_no_error_that_goes_back_to_the_model(config, tmp_path, recorded):
    from verl.workers.rollout.replica import TokenOutput

    from htsr_npu.verl_ext.task.tool_loop import ToolLoop

    told = []

    class Loop(ToolLoop):
        """With a model that always calls the tool, and without verl's tokenising."""

        def __init__(self):
            self.config, self.rollout_config = config, config.actor_rollout_ref.rollout
            self.server_manager, self.processor, self.response_length = self, None, 99
            call = '<tool_call>{"name": "refuse", "arguments": {}}</tool_call>'
            self.tokenizer = SimpleNamespace(decode=lambda *_, **__: call)

        def _get_mm_processor_kwargs(self):
            return {}

        async def process_multi_modal_info(self, messages):
            return {}

        async def ct_build_initial_tokens(self, messages, images):
            return [1]

        async def generate(self, *_, **__):
            return TokenOutput(token_ids=[2], extra_fields={"max_global_steps": 0})

        async def ct_merge_assistant_token(self, ids, tokens, mask, log_probs, sampled):
            return SimpleNamespace(token_ids=ids + tokens), [*mask, 1], log_probs + sampled

        async def ct_merge_context_msg(self, before, after, ids, mask, log_probs):
            told.append(after[-1]["content"])
            return SimpleNamespace(token_ids=ids), mask, log_probs

    def episode(name, code):
        (tmp_path / name).write_text(code)
        config.htsr = {"tool_files": [str(tmp_path / name)], "turns": 2}
        asyncio.run(Loop().run({}, uid="a", raw_prompt=[], extra_info={"dataset": str(tmp_path)}))

    episode("refusing.py", USER_CODE)
    assert "No such sensor." in told[0]
    assert recorded() == []
    with pytest.raises(HtsrError, match="defines no function") as raised:
        episode("empty.py", "")
    assert recorded() == [(EventKind.BAD_INPUT, str(raised.value))]
