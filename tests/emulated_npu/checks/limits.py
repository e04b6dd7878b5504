"""Our code keeps within the limits of the real torch_npu. pytest runs this on the emulator."""

import pytest
import torch
import torch.distributed as dist
import torch_npu

from htsr_npu.stack.devices import kind_named
from htsr_npu.verl_ext.group_engine.attention import FusedLayout, GroupLayout
from htsr_npu.verl_ext.group_engine.frozen_base import hidden_from_fsdp

DIE = torch.device("npu:0")


@pytest.fixture
def calls(monkeypatch):
    """The numbers of sequences and of keys in each call of the attention kernel."""
    found, kernel = [], torch_npu.npu_fusion_attention

    def counting(query, key, *arguments, **options):
        found.append((len(options["actual_seq_qlen"]), len(key)))
        return kernel(query, key, *arguments, **options)

    monkeypatch.setattr(torch_npu, "npu_fusion_attention", counting)
    return found


def test_attention_gets_at_most_1024_sequences_a_call(calls):
    groups = [(3, [1, 2]), (5, [1 + index % 3 for index in range(1023)])]
    tokens = sum(prompt + sum(lengths) for prompt, lengths in groups)
    states = [torch.randn(tokens, heads, 8, requires_grad=True) for heads in (4, 2, 2)]
    weights = torch.randn(tokens, 4, 8)

    layouts = [GroupLayout(*group, torch.device("cpu")) for group in groups]
    parts = [each.split([size for layout in layouts for size in layout.sizes]) for each in states]
    first, second = (layouts[at].attend(*(each[2 * at : 2 * at + 2] for each in parts), 0.3) for at in (0, 1))
    expected = torch.cat([*first, *second])
    found = FusedLayout(groups, kind_named("npu"), DIE).attend(*(each.to(DIE) for each in states), 0.3).cpu()

    assert [count for count, _ in calls] == [1024, 3]
    results = [(each, *torch.autograd.grad((each * weights).sum(), states)) for each in (found, expected)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_attention_gets_at_most_a_million_keys_a_call(calls):
    """Each answer has its own copy of the prompt's keys, so a short row can have that many."""
    query, key = torch.zeros(3, 1, 1, device=DIE), torch.zeros(1_200_000, 1, 1, device=DIE)
    value = torch.arange(3.0).repeat_interleave(400_000).view(-1, 1, 1).to(DIE)
    output = kind_named("npu").fused_attention([1, 2, 3], [400_000, 800_000, 1_200_000], DIE)(query, key, value, 1.0)
    assert calls == [(2, 800_000), (1, 400_000)]
    assert output.flatten().tolist() == pytest.approx([0, 1, 2], abs=1e-3)


def test_a_hidden_base_survives_the_conversion_of_its_layers(tmp_path):
    model = torch.nn.Sequential(torch.nn.Conv3d(3, 8, 2), torch.nn.Linear(8, 4)).requires_grad_(False)
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    dist.init_process_group("hccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    with hidden_from_fsdp(model):
        assert not model.state_dict()
        # As torch_npu's Module.to does with jit_compile on. A Conv3d's format needs its five dimensions.
        for layer in model:
            layer.weight.data = layer.weight.data.to(DIE)
        assert model[0].weight.dim() == 5
    dist.destroy_process_group()
    assert all(layer.weight is dict(layer.named_parameters())["weight"] for layer in model)
    torch.testing.assert_close({name: weight.cpu() for name, weight in model.state_dict().items()}, before)
