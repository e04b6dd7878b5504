"""A reward model behind verl's router gets from us the request that verl itself would send."""

import asyncio

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

from htsr_npu.models.tiny import tiny_tokenizer

QUESTION, ANSWER = [{"role": "user", "content": "Why?"}], "So."


def scored_by_verl(router, tokenizer):
    from verl import DataProto
    from verl.experimental.reward_loop.reward_loop import RewardLoopWorker

    # Its constructor would load a reward function and the tokenizers from their folders.
    worker = object.__new__(RewardLoopWorker)
    worker.config = OmegaConf.create({"reward": {"reward_model": {"model_path": "judge", "rollout": {"name": "vllm"}}}})
    worker.reward_router_address, worker.input_tokenizer, worker.reward_model_tokenizer = router, tokenizer, tokenizer
    answer = torch.tensor([[*tokenizer.encode(ANSWER, add_special_tokens=False), tokenizer.eos_token_id]])
    row = DataProto.from_dict(
        {"responses": answer, "attention_mask": torch.ones_like(answer)}, {"raw_prompt": np.array([QUESTION])}
    )
    return asyncio.run(worker.compute_score_disrm(row))["reward_score"]


@pytest.mark.parametrize("first_token", [None, "<|im_start|>"])
def test_a_served_reward_model_is_asked_as_verl_asks_it(first_token, httpserver):
    from htsr_npu.verl_ext.task.reward_model import ServedRewardModel

    tokenizer, router = tiny_tokenizer(), f"{httpserver.host}:{httpserver.port}"
    tokenizer.bos_token = first_token
    httpserver.expect_request("/classify").respond_with_json({"data": [{"probs": [7, 8]}, {"probs": [9, -1.5]}]})
    with_a_plot = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Why?"}]}]
    model = ServedRewardModel(router, "judge", tokenizer)

    assert scored_by_verl(router, tokenizer) == model(QUESTION, ANSWER) == model(with_a_plot, ANSWER) == -1.5
    verls, *ours = ((request.method, request.path, request.json) for request, _ in httpserver.log)
    assert ours == [verls, verls]
