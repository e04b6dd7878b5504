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


def test_a_recomputed_block_leaves_out_its_last_large_product(tmp_path, monkeypatch):
    import peft

    model = load_model(families.build("llama", tmp_path / "model"), torch.bfloat16)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    adapter = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    policy = peft.get_peft_model(model, adapter, autocast_adapter_dtype=False).train()
    # The counter does not know oneDNN's product.
    monkeypatch.setattr(lora, "product", torch.nn.functional.linear)
    ids, gradients, counted = torch.randint(256, (1, 20)), [], []
    for layers in ([], lora.plain_layers(policy)):
        policy.zero_grad()
        lora.add_before_rounding(layers)
        with FlopCounterMode(display=False) as counter:
            policy(ids, labels=ids, use_cache=False).loss.backward()
        gradients.append(torch.cat([each.grad.flatten().float() for each in policy.parameters() if each.requires_grad]))
        counted.append(counter.get_total_flops())
    assert (gradients[0] - gradients[1]).norm() < 0.05 * gradients[0].norm()
    down_proj = 2 * 20 * (96 + adapter.r) * 64
    assert counted[0] - counted[1] == pytest.approx(2 * down_proj, rel=0.1), "one in each of the two blocks"


@pytest.mark.parametrize("family", ["qwen2_5_vl", "gpt2"], ids=["with biases", "with transposed weights"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
def test_our_lora_layer_gives_pefts_logits_and_gradients(family, dtype, tolerance, tmp_path):
    import peft

    model = load_model(families.build(family, tmp_path / "model"), dtype)
    adapter = peft.LoraConfig(target_modules="all-linear", exclude_modules=".*visual.*", init_lora_weights=False)
    policy = peft.get_peft_model(model, adapter, autocast_adapter_dtype=False).eval()
    ids, found = torch.randint(256, (2, 20)), []
    layers = lora.plain_layers(policy)
    assert layers
    for ours in ([], layers):
        lora.add_before_rounding(ours)
        logits = policy(input_ids=ids).logits.float()
        gradients = torch.autograd.grad(logits.square().mean(), [w for w in policy.parameters() if w.requires_grad])
        found.append((logits, torch.cat([each.flatten().float() for each in gradients])))
    for pefts, ours in zip(*found, strict=True):
        assert (ours - pefts).norm() < tolerance * pefts.norm()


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
