"""Provoke verl 0.9.1's own faults, in the verl on PYTHONPATH, and print what happened."""

import asyncio
import builtins
import json
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from unittest.mock import MagicMock, patch

import torch
import transformers
from omegaconf import OmegaConf
from verl.trainer.ppo.v1.trainer_base import PPOTrainer
from verl.utils.checkpoint.checkpoint_manager import BaseCheckpointManager, find_latest_ckpt_path
from verl.utils.model import load_valuehead_model
from verl.utils.tracking import FileLogger

FOLDER = Path(sys.argv[1])


class Killed(BaseException):
    pass


def logged_steps():
    os.environ["VERL_FILE_LOGGER_PATH"] = str(FOLDER / "metrics.jsonl")
    for step in (1, 2):
        FileLogger("project", "run").log({}, step)
    return [json.loads(line)["step"] for line in (FOLDER / "metrics.jsonl").read_text().splitlines()]


def saver(name, keep):
    """verl's own save, with a worker that writes no weights and keeps checkpoints by verl's own rule."""
    manager = object.__new__(BaseCheckpointManager)
    manager.previous_saved_paths = []

    def save_checkpoint(path, _, __, max_ckpt_to_keep):
        manager.ensure_checkpoint_capacity(max_ckpt_to_keep)
        Path(path).mkdir(parents=True)
        manager.register_checkpoint(path, max_ckpt_to_keep)

    trainer = MagicMock(use_critic=False, trainer_mode="sync")
    settings = {"default_local_dir": str(FOLDER / name), "default_hdfs_dir": None, "max_actor_ckpt_to_keep": keep}
    trainer.config = OmegaConf.create({"trainer": settings, "actor_rollout_ref": {"actor": {}}})
    trainer.actor_rollout_wg.save_checkpoint = save_checkpoint
    trainer.train_dataloader.state_dict.return_value = {}

    def save(step):
        trainer.global_steps = step
        PPOTrainer._save_checkpoint(trainer)

    return save


def resumes_after_kill(name, keep, opened_first):
    save, real_open = saver(name, keep), builtins.open

    def open_or_die(path, mode="r", *arguments, **options):
        if "latest_checkpointed" not in str(path) or "w" not in mode:
            return real_open(path, mode, *arguments, **options)
        if opened_first:
            real_open(path, mode).close()
        raise Killed

    save(1)
    with patch("builtins.open", open_or_die), suppress(Killed):
        save(2)
    try:
        return Path(find_latest_ckpt_path(str(FOLDER / name)), "actor").is_dir()
    except ValueError:
        return False


def kept_checkpoints():
    save = saver("kept", 1)
    for step in (1, 2, 3):
        save(step)
    return [int(path.parent.name.rpartition("_")[2]) for path in (FOLDER / "kept").glob("*/actor")]


def failed_weight_load():
    # By its path, because its package imports vLLM.
    import runpy

    import verl

    transfer = runpy.run_path(f"{verl.__path__[0]}/workers/rollout/vllm_rollout/bucketed_weight_transfer.py")
    address, outcomes = f"ipc://@htsr-test-{os.getpid()}", ["hangs", "hangs"]

    def refuse(weights, is_last):
        raise ValueError("bad shape")

    def send():
        sender = transfer["BucketedWeightSender"](address, bucket_size_mb=1, use_shm=True)
        asyncio.run(sender.async_send_weights(iter([("weight", torch.ones(4))])))

    def receive():
        transfer["BucketedWeightReceiver"](address, torch.device("cpu"), use_shm=True).receive_weights(refuse)

    def note(index, side):
        try:
            side()
        except Exception as error:
            outcomes[index] = type(error).__name__ + (": bad shape" if "bad shape" in str(error) else "")

    threads = [threading.Thread(target=note, args=each, daemon=True) for each in enumerate([send, receive])]
    for thread in threads:
        thread.start()
    threads[1].join(60)
    threads[0].join(5)
    return outcomes


def value_head():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=10, **sizes)).save_pretrained(FOLDER / "model")
    config = transformers.AutoConfig.from_pretrained(FOLDER / "model", attn_implementation="sdpa", num_labels=1)
    try:
        return load_valuehead_model(str(FOLDER / "model"), torch.float32, config, False).config._attn_implementation
    except RuntimeError as error:
        return "refused" if "FlashAttention" in str(error.__cause__) else repr(error.__cause__)


found = {
    "steps logged over a resume": logged_steps(),
    "resumes after a kill before the tracker moves": resumes_after_kill("order", 1, opened_first=False),
    "resumes after a kill while the tracker is written": resumes_after_kill("tracker", None, opened_first=True),
    "checkpoints kept": kept_checkpoints(),
    "after a failed weight load": failed_weight_load(),
    "value head": value_head(),
}
print(json.dumps(found), flush=True)
# The sender that hangs would keep the interpreter from ending.
os._exit(0)
