"""A run stops, and says why, if its weights are damaged or its sampler does not hold its policy."""

import math
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from harness import LEARNING, UNVALIDATED, steps_of, train
from htsr_npu._base.errors import UsageError
from htsr_npu.config.options import RecipeOptions
from htsr_npu.models.adapter import StochasticRounder
from htsr_npu.runs.metrics import SAMPLER_CHANGED, SAMPLER_HOLDS, SAMPLER_KL, WEIGHTS_INTACT
from htsr_npu.verl_ext.rollout import checksums, drift

LIMIT = RecipeOptions().max_sampler_kl
SHORT = [*LEARNING, *UNVALIDATED, "actor_rollout_ref.actor.optim.lr=1e-5", "trainer.total_training_steps=6"]
MERGED = ["++actor_rollout_ref.model.lora.merge=True", "actor_rollout_ref.rollout.dtype=bfloat16"]
FAULTS = """
import os
from htsr_npu.verl_ext.group_engine.engine import GroupEngine
from htsr_npu.verl_ext.rollout.transformers_rollout import TransformersRollout
from htsr_npu.verl_ext.group_engine.agent_loop import _GroupClient

fault = os.environ["FAULT"]
send, move, generate = TransformersRollout.update_weights, GroupEngine.to, _GroupClient.generate

async def update_weights(self, weights, global_steps, **options):
    if fault == "silent sync" and global_steps:
        [each async for each in weights] if hasattr(weights, "__aiter__") else list(weights)
    else:
        await send(self, weights, global_steps=global_steps, **options)

def to(self, device, **options):
    move(self, device, **options)
    if fault == "offload" and self.optimizer.state:
        self.module.get_input_embeddings().weight.data[-1] = 0

async def wrong_kernel(self, *args, **kwargs):
    output = await generate(self, *args, **kwargs)
    if fault.startswith("gap ") and output.extra_fields["global_steps"] >= int(fault.split()[-1]):
        output.log_probs = [each + float(fault.split()[1]) for each in output.log_probs]
    return output

TransformersRollout.update_weights, GroupEngine.to, _GroupClient.generate = update_weights, to, wrong_kernel
"""


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@given(st.integers(0, 3 * checksums.ROW_BYTES), st.floats(0, 1))
def test_a_checksum_is_the_exact_sum_of_its_parts(size, cut):
    values = torch.full((size,), -1, dtype=torch.int16)
    parts = values.tensor_split([int(cut * size)])
    assert checksums.checksum(values) == sum(map(checksums.checksum, parts)) == 2 * 255 * size


def test_a_checksum_spans_chunks():
    values = noise(checksums.CHUNK_BYTES // 2 + 7)
    assert checksums.checksum(values) == int(values.view(torch.uint8).long().sum())


def trainer_weights():
    shapes = {"self_attn.q_proj": (8, 8), "self_attn.k_proj": (4, 8), "self_attn.v_proj": (4, 8), "mlp.gate": (2, 8)}
    shapes |= {f"mlp.experts.{n}.{part}_proj": (4, 8) for n in range(2) for part in ("gate", "up", "down")}
    weights = {f"layers.0.{name}": noise(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    weights["embed_tokens"] = noise(7, 8, seed=99)
    return {f"model.language_model.{name}.weight": weight.bfloat16() for name, weight in weights.items()}


def vllm_workers(weights, copy_keys=False):
    """Two ranks of tensor parallelism, which fuse, transpose, pad, shard and copy."""
    q, k, v, router, *experts, embedding = weights.values()
    embedding = torch.cat([embedding, torch.zeros(1, 8, dtype=torch.bfloat16)])
    workers = []
    for rank in range(2):
        keys = (k, v) if copy_keys else (k.chunk(2)[rank], v.chunk(2)[rank])
        held = {
            "layers.0.self_attn.qkv_proj.weight": torch.cat([q.chunk(2)[rank], *keys]),
            "layers.0.mlp.gate.weight": router,
            "layers.0.mlp.experts.w13_weight": torch.cat(experts[3 * rank : 3 * rank + 2])[None].mT,
            "layers.0.mlp.experts.w2_weight": experts[3 * rank + 2][None],
            "embed_tokens.weight": embedding.chunk(2)[rank],
        }
        workers.append(checksums.of_weights((f"language_model.model.{name}", each) for name, each in held.items()))
    return workers


@pytest.mark.parametrize("name", trainer_weights())
def test_one_wrong_bit_shows_in_any_layout(name):
    weights = trainer_weights()
    sent = checksums.of_weights(weights.items())
    assert checksums.compare([sent], vllm_workers(weights)) == checksums.Comparison(set(sent), set())
    weights[name].view(torch.int16)[0, 0] ^= 1
    assert len(checksums.compare([sent], vllm_workers(weights), comparable=sent).differing) == 1


def test_a_layout_that_cannot_be_compared_raises_no_alarm():
    weights = trainer_weights()
    sent = checksums.of_weights(weights.items())
    found = checksums.compare([sent], vllm_workers(weights, copy_keys=True))
    assert found == checksums.Comparison(set(sent) - {"layers.0.self_attn.qkv_proj (bfloat16)"}, set())
    in_float32 = checksums.of_weights((name, weight.float()) for name, weight in weights.items())
    assert checksums.compare([sent], [in_float32]) == checksums.Comparison(set(), set())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_small_update_survives_rounding(dtype):
    base = (1.1 + 0.8 * torch.rand(500, 500, generator=torch.Generator().manual_seed(1))).to(dtype).float()
    assert (base + 1e-4).to(dtype).float().equal(base), "plain rounding loses all of it"
    assert float((StochasticRounder(dtype)(base + 1e-4).float() - base).mean()) == pytest.approx(1e-4, rel=0.05)


def measured_kl(trainer, sampler, temperature, top_p, top_k):
    """From logits, with the sampler's log-probabilities taken after truncation, as vLLM gives them."""
    from transformers import TopKLogitsWarper, TopPLogitsWarper

    scores = TopKLogitsWarper(top_k)(None, sampler / temperature) if top_k > 0 else sampler / temperature
    theirs = TopPLogitsWarper(top_p)(None, scores).log_softmax(-1)
    tokens = torch.multinomial(theirs.exp(), 1, generator=torch.Generator().manual_seed(0))
    ours = (trainer / temperature).log_softmax(-1)
    allowance = drift.truncation_allowance(top_p, top_k, trainer.shape[-1])
    return drift.sampler_kl(ours.gather(1, tokens), theirs.gather(1, tokens), temperature, allowance)


@pytest.mark.parametrize("temperature", [0.05, 0.6, 1, 1.5])
@pytest.mark.parametrize(("top_p", "top_k"), [(1, -1), (0.5, -1), (1, 1), (0.9, 20)])
def test_the_kl_tells_rounding_from_another_model(temperature, top_p, top_k):
    logits = 4 * noise(256, 1000)
    # A KL of about 1e-2, as in a mixture of experts, and one token that went to other experts.
    rounded = logits + 0.15 * noise(256, 1000, seed=1)
    rounded[0] = 4 * noise(1000, seed=2)
    assert measured_kl(logits, rounded, temperature, top_p, top_k) < LIMIT / 2
    assert measured_kl(logits, 4 * noise(256, 1000, seed=3), temperature, top_p, top_k) > 10 * LIMIT


@pytest.mark.parametrize("value", [math.nan, -math.inf])
def test_log_probabilities_that_are_not_finite_count_as_drift(value):
    assert drift.sampler_kl(torch.zeros(3), torch.full((3,), value), 1.0) == drift.MOST_A_TOKEN


@pytest.mark.parametrize("limit", [0, -1, math.nan, "high"])
def test_a_limit_that_is_no_limit_is_refused(limit):
    with pytest.raises(UsageError, match=r"htsr\.max_sampler_kl"):
        RecipeOptions.of({"htsr": {"max_sampler_kl": limit}})


@pytest.mark.parametrize(
    ("settings", "replayed", "weights", "log_probs"),
    [
        ({}, False, None, None),
        ({}, True, None, "its answers are replayed"),
        ({"name": "sglang"}, False, "it samples with sglang", None),
        ({"quantization": "fp8"}, False, "quantization is set", None),
        ({"checkpoint_engine": {"backend": "delta_sharded"}}, False, "only their changes are sent", None),
        ({"calculate_log_probs": False}, False, None, "calculate_log_probs is off"),
        ({"temperature": 0}, False, None, "it samples greedily"),
        ({"logprobs_mode": "raw_logprobs"}, False, None, None),
        ({"logprobs_mode": "raw_logprobs", "temperature": 0.5}, False, None, "logprobs_mode is raw_logprobs"),
    ],
)
def test_a_check_that_cannot_be_made_has_its_reason(settings, replayed, weights, log_probs):
    import verl

    from htsr_npu.verl_ext.trainer.sampler_check import log_probs_obstacle, weights_obstacle

    defaults = OmegaConf.load(Path(verl.__file__).parent / "trainer/config/_generated_ppo_trainer.yaml")
    defaults.actor_rollout_ref.rollout.merge_with({"name": "vllm"} | settings)
    sampling = defaults.actor_rollout_ref.rollout
    reasons = weights_obstacle(sampling), log_probs_obstacle(sampling, replayed)
    assert [each and each.removeprefix("actor_rollout_ref.rollout.") for each in reasons] == [weights, log_probs]


@pytest.mark.launch
def test_a_sound_run_reports_its_checks(learned):
    steps = steps_of(learned[0])
    assert steps[0][WEIGHTS_INTACT] > 50
    assert all(step[SAMPLER_HOLDS] == 1 and step[SAMPLER_KL] < 1e-6 for step in steps)
    assert steps[-1][SAMPLER_CHANGED] == 1


@pytest.fixture
def faulty(tiny_model, verdict_task, tmp_path):
    (tmp_path / "faults_at_will.py").write_text(FAULTS)
    folders = {"DATA_DIR": verdict_task, "MODEL_PATH": tiny_model, "RUN_DIR": tmp_path / "run"}
    return folders | {"PYTHONPATH": tmp_path, "VERL_USE_EXTERNAL_MODULES": "faults_at_will"}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow, id=f"{values[0]} {values[1]}".strip())


@pytest.mark.launch
@pytest.mark.parametrize(
    ("fault", "recipe", "settings", "cause"),
    [
        pytest.param("silent sync", "", MERGED, "sync of step 1, sampler 0 holds its old values", id="silent sync"),
        slow("silent sync", "separate", [], "sync of step 1, sampler 0 holds its old values"),
        slow("offload", "", ["actor_rollout_ref.actor.fsdp_config.param_offload=True"], "policy's frozen weights"),
        slow("gap 0.5 from 1", "", [], "At step 4, the sampler has drifted"),
        slow("gap 3 from 0", "separate", [], "At step 1, the sampler has drifted"),
    ],
)
def test_a_fault_stops_the_run(fault, recipe, settings, cause, faulty):
    said = train(*SHORT, *settings, expect=1, FAULT=fault, RECIPE=recipe, **faulty).stderr
    assert cause in said.partition("a self-check failed:\n")[2].splitlines()[0], said


@pytest.mark.launch
@pytest.mark.slow
def test_a_run_without_checks_says_so_and_its_resume_with_them_stops(faulty):
    said = train(*SHORT, "htsr.self_check=False", FAULT="silent sync", **faulty).stderr
    steps = steps_of(faulty["RUN_DIR"])
    assert len(steps) == 6
    assert not [name for step in steps for name in step if name.startswith("self_check/")]
    assert "warning: This run cannot check itself" in said

    said = train(*SHORT, "trainer.total_training_steps=7", expect=1, FAULT="silent sync", **faulty).stderr
    assert "a self-check failed:\n  After the weight sync of step 6, sampler 0 had been given no weights" in said
