"""The quicker forms of attention, LoRA and a CPU's layers give what the plain ones do."""

import copy
from itertools import pairwise

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from engine import families
from htsr_npu.models.loading import load_model
from htsr_npu.stack.devices import DeviceKind, kind_named
from htsr_npu.verl_ext.cpu.kernels import store_narrow, use_cpu_kernels
from htsr_npu.verl_ext.group_engine import lora
from htsr_npu.verl_ext.group_engine.attention import FusedLayout, GroupLayout, group_attention

CPU = torch.device("cpu")
GROUPS = [(12, [3, 5, 1]), (0, [4, 2]), (2, [7])]
TOKENS = sum(prompt + sum(answers) for prompt, answers in GROUPS)


class PlainKernel(DeviceKind):
    """What `fused_attention` promises, written out."""

    def fused_attention(self, query_ends, key_ends, device):
        def attend(query, key, value, scale):
            parts = []
            for (a, b), (c, d) in zip(pairwise([0, *query_ends]), pairwise([0, *key_ends]), strict=True):
                sees = torch.ones(b - a, d - c, dtype=torch.bool).tril(d - c - (b - a))
                states = (each.transpose(0, 1) for each in (query[a:b], key[c:d], value[c:d]))
                parts.append(
                    torch.nn.functional.scaled_dot_product_attention(*states, sees, scale=scale, enable_gqa=True)
                )
            return torch.cat(parts, 1).transpose(0, 1)

        return attend


def test_the_fused_layout_gives_the_portable_ones_states_and_gradient(tiny_model):
    model, found = load_model(tiny_model, torch.float32), []
    embeddings, weights = torch.randn(1, TOKENS, 64, requires_grad=True), torch.randn(TOKENS, 64)
    for groups in ([GroupLayout(*group, CPU) for group in GROUPS], FusedLayout(GROUPS, PlainKernel(), CPU)):
        with group_attention(model):
            hidden = model.get_decoder()(inputs_embeds=embeddings, groups=groups, use_cache=False).last_hidden_state
        found.append((hidden, *torch.autograd.grad((hidden * weights).sum(), embeddings)))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_cudas_kernel_takes_our_arguments_and_has_a_gradient():
    """On tensors without values, so this holds the call to torch's schema and says nothing of the results."""
    meta = torch.device("meta")
    query, key, value = (
        torch.empty(TOKENS, heads, 128, dtype=torch.bfloat16, device=meta, requires_grad=True) for heads in (32, 8, 8)
    )
    output = FusedLayout(GROUPS, kind_named("cuda"), meta).attend(query, key, value, 0.1)
    assert output.shape == query.shape
    assert torch.autograd.grad(output.sum(), key)[0].shape == key.shape


def test_a_recomputed_block_leaves_out_its_last_large_product(tmp_path):
    import peft

    model = load_model(families.build("llama", tmp_path / "model"), torch.float32)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    policy = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)).train()
    ids, gradients, counted = torch.randint(256, (1, 20)), [], []
    in_place = {torch.ops.aten.addmm_: lambda _, left, right, **__: 2 * left[0] * left[1] * right[1]}
    for layers in ([], lora.plain_layers(policy)):
        policy.zero_grad()
        with lora.adding_in_place(layers, True), FlopCounterMode(display=False, custom_mapping=in_place) as counter:
            policy(ids, labels=ids, use_cache=False).loss.backward()
        gradients.append([each.grad for each in policy.parameters() if each.requires_grad])
        counted.append(counter.get_total_flops())
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)
    down_proj = 2 * 20 * 96 * 64
    assert counted[0] - counted[1] == pytest.approx(2 * down_proj, rel=0.1), "one in each of the two blocks"


@pytest.mark.parametrize("family", ["smolvlm", "qwen3_vl", "qwen3"])
@pytest.mark.parametrize("exact", [True, False], ids=["from bfloat16", "from float32"])
def test_a_cpus_kernels_and_narrow_storage_change_no_result(family, exact, tmp_path):
    from PIL import Image
    from transformers import AutoProcessor

    folder = families.build(family, tmp_path / family)
    plain = load_model(folder, torch.float32).requires_grad_(False)
    for weight in plain.parameters() if exact else ():
        weight.copy_(weight.bfloat16())
    inputs = {"input_ids": torch.randint(256, (1, 9))}
    if family != "qwen3":
        processor, chat = AutoProcessor.from_pretrained(folder), [{"role": "user", "content": [{"type": "image"}]}]
        image = Image.radial_gradient("L").convert("RGB")
        inputs = processor(text=[processor.apply_chat_template(chat)], images=[image], return_tensors="pt")
    use_cpu_kernels(quick := copy.deepcopy(plain))
    store_narrow(quick, quick.get_decoder().layers)
    found = []
    for model in (plain, quick):
        norm = model.get_decoder().layers[0].input_layernorm.weight.requires_grad_()
        logits = model(**inputs).logits
        found.append((logits, *torch.autograd.grad(logits.square().mean(), norm)))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
    before, after = (sum(weight.nbytes for weight in model.parameters()) for model in (plain, quick))
    assert quick.dtype == torch.float32
    assert (after < 0.9 * before) if exact else (after == before)
