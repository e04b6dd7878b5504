"""PPO steps of one of verl's engines on several ranks, and the same steps in plain transformers.

The ranks are forked after the imports, which cost more than the work. So do no arithmetic before `on_ranks`: torch's
threads do not survive a fork.
"""

import multiprocessing
import os
import tempfile
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from tensordict import TensorDict
from transformers import AutoModelForCausalLM
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_name

# Of each prompt and its answer. Few are a multiple of a number of ranks.
LENGTHS = [(5, 6), (9, 3), (4, 9), (7, 7), (3, 2), (6, 11)]
STEPS, RATE = 3, 1e-4


def on_ranks(count, work, *arguments):
    """Call `work` on each of `count` ranks, and give the first result that is not None."""
    with tempfile.TemporaryDirectory() as name:
        folder, children = Path(name), []
        for rank in range(count):
            if not (child := os.fork()):
                os._exit(_as_rank(rank, count, folder, work, arguments))
            children.append(child)
        statuses = [os.waitpid(child, 0)[1] for child in children]
        assert not any(statuses), "a rank failed"
        results = (torch.load(folder / f"{rank}.pt") for rank in range(count))
        return next((each for each in results if each is not None), None)


def _as_rank(rank, count, folder, work, arguments):
    try:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count))
        backend = "gloo"
        if get_device_name() == "npu":
            torch.npu.set_device(rank)
            backend = "cpu:gloo,npu:hccl"
        dist.init_process_group(backend, f"file://{folder}/store", timedelta(seconds=180), count, rank)
        torch.save(work(*arguments), folder / f"{rank}.pt")
        dist.barrier()
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        # Megatron's save leaves one, which os._exit would not end.
        for child in multiprocessing.active_children():
            child.terminate()
    return 0


def samples():
    """Each one's tokens, the length of its prompt, and its answer's advantages."""
    generator = torch.Generator().manual_seed(1)
    for prompt, answer in LENGTHS:
        ids = torch.randint(1, 16, (prompt + answer,), generator=generator)
        yield ids, prompt, torch.randn(answer, generator=generator)


def batch(old, micro_batch):
    """The samples in verl's form. `old` has each answer's old log-probabilities, or its old values."""
    rows = [
        {"input_ids": ids, "position_ids": torch.arange(len(ids)), "prompts": ids[:prompt], "responses": ids[prompt:]}
        | dict.fromkeys(("loss_mask", "response_mask"), torch.ones_like(ids[prompt:]))
        | {"advantages": advantages, "returns": advantages, "old_log_probs": before, "values": before}
        for (ids, prompt, advantages), before in zip(samples(), old, strict=True)
    ]
    columns = {
        name: torch.nested.as_nested_tensor([row[name] for row in rows], layout=torch.jagged) for name in rows[0]
    }
    data = TensorDict(columns, len(rows))
    sizes = {"micro_batch_size_per_gpu": micro_batch, "global_batch_size": len(rows)}
    tu.assign_non_tensor(data, temperature=1.0, use_remove_padding=True, use_dynamic_bsz=False, **sizes)
    return data


def plain_steps(folder):
    """transformers alone, in float32: the `old` log-probabilities, each step's gradient norm, and the last weights."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    old = [each.detach() for each in _answer_log_probs(model)]
    optimizer, norms = torch.optim.AdamW(model.parameters(), RATE, weight_decay=0), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        _ppo_loss(model, old).backward()
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        optimizer.step()
    return {"old": old, "norms": norms, "weights": model.state_dict()}


def errors(found, expected):
    """The largest relative error of a gradient norm, and the largest error of a weight."""
    norms = zip(found["norms"], expected["norms"], strict=True)
    return {
        "norms": max(abs(ours / theirs - 1) for ours, theirs in norms),
        "weights": max(
            (found["weights"][name] - each).abs().max().item() for name, each in expected["weights"].items()
        ),
    }


def _answer_log_probs(model):
    return [
        model(ids[None], use_cache=False).logits[0, prompt - 1 : -1].log_softmax(-1).gather(1, ids[prompt:, None])[:, 0]
        for ids, prompt, _ in samples()
    ]


def _ppo_loss(model, old):
    """PPO's clipped loss, with verl's dual clip."""
    ratio = (torch.cat(_answer_log_probs(model)) - torch.cat(old)).exp()
    gain = torch.cat([advantages for *_, advantages in samples()])
    loss = torch.maximum(-gain * ratio, -gain * ratio.clamp(0.8, 1.2))
    return torch.where(gain < 0, torch.minimum(loss, -3 * gain), loss).mean()
