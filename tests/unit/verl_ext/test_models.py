"""The tower cache and the sampler against plain transformers, on each kind of tower."""

import asyncio
import shutil

import pytest
import torch
from transformers import AutoProcessor

from engine import families
from htsr_npu._base.errors import HtsrError
from htsr_npu.datasets.toy_task import picture
from htsr_npu.models.loading import load_model, pixel_budget_settings
from htsr_npu.verl_ext.group_engine.tower_cache import TowerCache, pictures_of
from htsr_npu.verl_ext.group_engine.tower_store import TowerStore
from htsr_npu.verl_ext.rollout.sampler import Answer, Sampler


@pytest.fixture(scope="module")
def tiny_moe(tmp_path_factory):
    return families.build("qwen3_vl_moe", tmp_path_factory.mktemp("moe") / "model")


@pytest.fixture(scope="module", params=["tiny_model", "tiny_moe", "smolvlm"])
def family(request):
    folder = request.getfixturevalue(request.param)
    model, processor = load_model(folder, torch.float32), AutoProcessor.from_pretrained(folder)
    if request.param == "smolvlm":
        # Two blocks of the tower show as much as twelve.
        del model.model.vision_model.encoder.layers[2:]

    def encode(text, *images):
        content = [*({"type": "image"} for _ in images), {"type": "text", "text": text}]
        prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        budget = pixel_budget_settings(processor.image_processor, 128 * 128)
        return dict(processor(text=[prompt], images=[list(images)], return_tensors="pt", **budget))

    return model.requires_grad_(False), encode


def test_cached_features_give_the_same_logits(family):
    model, encode = family
    cache = TowerCache(model)
    one, two = encode("A", picture(1)), encode("B", picture(2), picture(3, (64, 128)))
    for inputs, encoded in [(one, 1), (two, 2), (one, 2), (two, 2)]:
        pictures = pictures_of(inputs)
        with cache.serving([pictures], [cache.key(pictures)]):
            cached = model(**inputs).logits
        torch.testing.assert_close(cached, model(**inputs).logits, atol=1e-4, rtol=1e-4)
        assert cache.encoded == encoded


def test_a_batch_with_repeats_encodes_each_picture_once(family):
    model, encode = family
    cache = TowerCache(model)
    rows = [encode("A", picture(seed)) for seed in (1, 2, 1)]
    batch = {name: torch.cat([row[name] for row in rows]) for name in rows[0]}
    pictures = [pictures_of(row) for row in rows]
    for must_run, encoded in [(False, 2), (False, 2), (True, 3)]:
        with cache.serving(pictures, [cache.key(each) for each in pictures], must_run=must_run):
            cached = model(**batch).logits
        assert cache.encoded == encoded
    torch.testing.assert_close(cached, model(**batch).logits, atol=1e-3, rtol=1e-4)


@pytest.mark.slow
def test_greedy_answers_of_unequal_length_match_generate(family):
    model, encode = family
    prompts = [encode("What?", picture(1)), encode("And what are these two?", picture(2), picture(3))]
    sampler = Sampler(model, stop_tokens=[])
    answers = [
        Answer(sampler.prefill(inputs["input_ids"][0].tolist(), pictures_of(inputs)), 0, length, temperature=0)
        for inputs, length in zip(prompts, (70, 3), strict=True)
    ]
    sampler.decode(answers)
    for inputs, answer in zip(prompts, answers, strict=True):
        options = {"do_sample": False, "eos_token_id": None, "output_logits": True, "return_dict_in_generate": True}
        expected = model.generate(**inputs, max_new_tokens=answer.max_tokens, **options)
        assert answer.tokens == expected.sequences[0, -answer.max_tokens :].tolist()
        assert answer.log_probs == pytest.approx(
            [float(row.log_softmax(-1).max()) for row in expected.logits], abs=1e-3
        )


def test_an_answer_does_not_depend_on_those_that_share_its_row(tiny_model):
    sampler = Sampler(load_model(tiny_model, torch.float32), stop_tokens=[])
    prefixes = [sampler.prefill(prompt, {}) for prompt in ([1, 2, 3], [4, 5, 6, 7, 8])]
    together, alone = ([Answer(prefixes[n % 2], n, 3 + n % 4, top_k=2) for n in range(12)] for _ in range(2))
    sampler.decode(together)
    for joint, single in zip(together, alone, strict=True):
        sampler.decode([single])
        assert joint.tokens == single.tokens
        assert joint.log_probs == pytest.approx(single.log_probs, abs=1e-4)
    assert 4 < len({tuple(answer.tokens[:3]) for answer in together}) < 12


@pytest.mark.parametrize("name", ["sliding", "recurrent", "qwen3_next", "gpt2"])
def test_any_causal_model_samples_with_its_adapter(name, tmp_path):
    import peft

    from htsr_npu.models.adapter import lora_updates

    model = load_model(families.build(name, tmp_path / name), torch.float32).requires_grad_(False)
    targets = "all-linear"
    if name == "qwen3_next":
        with_experts = peft.get_peft_model(
            load_model(tmp_path / name, torch.float32), peft.LoraConfig(target_modules=targets)
        )
        with pytest.raises(HtsrError, match="fused experts"):
            list(lora_updates(model, {k: v for k, v in with_experts.state_dict().items() if "lora_" in k}, 1))
        targets = ["in_proj_qkvz", "out_proj", "q_proj", "o_proj"]
    lora = peft.LoraConfig(target_modules=targets, init_lora_weights=False, lora_alpha=1)
    policy = peft.get_peft_model(load_model(tmp_path / name, torch.float32), lora).eval()
    for weight, update in lora_updates(model, {k: v for k, v in policy.state_dict().items() if "lora_" in k}, 1):
        weight.add_(update)
    sampler, prompts = Sampler(model, stop_tokens=[]), [list(range(1, 13)), [7, 8, 9]]
    prefixes = [sampler.prefill(prompt, {}) for prompt in prompts]
    answers = [Answer(prefixes[n % 2], n, 8 + n, top_k=3) for n in range(6)]
    sampler.decode(answers)
    for n, answer in enumerate(answers):
        ids = torch.tensor(prompts[n % 2] + answer.tokens)
        expected = policy(ids[None], use_cache=False).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
        assert answer.log_probs == pytest.approx(expected[-8 - n :].tolist(), abs=1e-3)


def test_an_update_smaller_than_the_steps_of_bfloat16_survives_folding():
    from htsr_npu.models.adapter import store_rounded

    base = (1.1 + 0.8 * torch.rand(500, 500, generator=torch.Generator().manual_seed(0))).bfloat16()
    base[::2] *= -1
    folded = torch.empty_like(base)
    for update in (1e-3, -1e-3):
        assert torch.equal((base.float() + update).bfloat16(), base), "plain rounding loses all of it"
        store_rounded(folded, base.float() + update)
        change = folded.float() - base.float()
        assert [float(change[sign::2].mean()) for sign in (0, 1)] == pytest.approx([update] * 2, rel=0.05)
        assert change.abs().max() == 2**-7
    store_rounded(folded, base.float())
    assert torch.equal(folded, base)


def test_stored_features_serve_the_same_tower_and_no_other(tiny_model, tmp_path):
    model = load_model(tiny_model, torch.float32)
    pictures = {"pixel_values": torch.randn(16, 1536), "image_grid_thw": torch.tensor([[1, 4, 4]])}

    def features_and_runs(name):
        model.save_pretrained(tmp_path / name)
        cache = TowerCache(model)
        cache.store = TowerStore(tmp_path / "towers", tmp_path / name, torch.float32, "cpu")
        with cache.serving([pictures], [cache.key(pictures)]):
            return model.model.visual(pictures["pixel_values"]).pooler_output, cache.encoded

    first, runs = features_and_runs("base")
    assert runs == 1
    model.get_output_embeddings().weight.data += 1
    again, runs = features_and_runs("trained")
    assert (runs, torch.equal(first, again)) == (0, True)
    (stored,) = tmp_path.glob("towers/*/*")
    stored.write_bytes(stored.read_bytes()[:100])
    assert [features_and_runs("trained")[1] for _ in range(2)] == [1, 0]
    model.model.visual.merger.linear_fc2.bias.data += 1
    other, runs = features_and_runs("other")
    assert (runs, torch.equal(first, other)) == (1, False)


def test_sampling_follows_the_distribution_and_the_limits(tiny_model):
    sampler = Sampler(load_model(tiny_model, torch.float32), stop_tokens=[])
    prefix = sampler.prefill([1, 2, 3], {})
    scores, tokens = (prefix.logits / 0.5).topk(4)
    sampler.banned_tokens, sampler.stop_tokens = [int(tokens[0])], set(tokens.tolist())
    answers = [Answer(prefix, seed, 5, temperature=0.5, top_k=3) for seed in range(2000)]
    sampler.decode(answers)
    shares = [sum(answer.tokens == [token] for answer in answers) / 2000 for token in tokens[1:].tolist()]
    assert sum(shares) == pytest.approx(1)
    assert shares == pytest.approx(scores[1:].softmax(0).tolist(), abs=0.04)


def test_the_rollout_server_prefills_once_for_a_group(tiny_model):
    from omegaconf import OmegaConf

    from htsr_npu.verl_ext.rollout.transformers_server import RolloutServer

    config = OmegaConf.create({"dtype": "float32", "ignore_eos": True, "seed": 1, "response_length": 5})
    model = {"path": str(tiny_model), "override_config": {"attn_implementation": "sdpa"}}
    server = RolloutServer(config, OmegaConf.create(model))
    widths = []
    server.model.register_forward_pre_hook(lambda _, __, kw: widths.append(kw["input_ids"].shape), with_kwargs=True)

    async def group():
        sampling = {"temperature": 1.0, "top_p": 1.0, "top_k": -1, "logprobs": True}
        return await asyncio.gather(*(server.generate([5, 6, 7], sampling, str(index)) for index in range(8)))

    assert len({tuple(output.token_ids) for output in asyncio.run(group())}) == 8
    assert [width for _, width in widths] == [3, 1, 1, 1, 1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_rollout_server_folds_each_adapter_into_the_same_base(dtype, tiny_model, tmp_path):
    """The checkpoint is in bfloat16, so that a float32 server keeps its base in that type."""
    import peft
    import safetensors.torch
    from omegaconf import OmegaConf

    from htsr_npu.verl_ext.rollout.transformers_server import RolloutServer

    folder = shutil.copytree(tiny_model, tmp_path / "model")
    load_model(tiny_model, torch.bfloat16).save_pretrained(folder)
    config = OmegaConf.create({"dtype": str(dtype).removeprefix("torch."), "ignore_eos": True})
    model = {"path": str(folder), "lora_rank": 8, "override_config": {"attn_implementation": "sdpa"}}
    server, ids = RolloutServer(config, OmegaConf.create(model)), torch.arange(20)[None]
    for step in (1, 2):
        settings = peft.LoraConfig(target_modules=["q_proj", "up_proj"], init_lora_weights=False)
        policy = peft.get_peft_model(load_model(folder, torch.float32), settings)
        adapter = safetensors.torch.save(peft.get_peft_model_state_dict(policy))
        asyncio.run(server.load_adapter(adapter, settings.lora_alpha, step))
        expected = policy(input_ids=ids).logits
        error = (server.model(input_ids=ids).logits - expected).norm() / expected.norm()
        assert error < (1e-5 if dtype == torch.float32 else 0.03)
    assert {weight.dtype for weight in server.model.get_decoder().layers.parameters()} == {dtype}
