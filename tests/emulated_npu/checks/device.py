"""The emulator computes as the CPU does, and refuses what an NPU refuses. pytest runs this on dies of 256 MiB."""

import io

import pytest
import torch

MISTAKES = {
    "a host operand": lambda x: x + torch.ones(4),
    "a host tensor in a list": lambda x: torch.cat([x, torch.ones(4)]),
    "another die's operand": lambda x: x + x.to("npu:1"),
    "a host index": lambda x: x.index_select(0, torch.tensor([1])),
    "a host tensor indexed from the die": lambda x: torch.ones(4)[x.long()],
    "numpy": lambda x: x.numpy(),
    "the host's generator": lambda x: x.uniform_(generator=torch.Generator()),
    "an absent die": lambda x: x.to("npu:7"),
    "freed storage": lambda x: (x.untyped_storage().resize_(0), x + 1),
}


def test_autograd_matches_the_cpu():
    def gradient(device):
        torch.manual_seed(0)
        layers = torch.nn.Conv3d(3, 8, 2), torch.nn.Flatten(), torch.nn.LayerNorm(8), torch.nn.Linear(8, 4)
        model = torch.nn.Sequential(*layers).to(device)
        model(torch.randn(5, 3, 2, 2, 2).to(device)).log_softmax(-1)[:, 0].sum().backward()
        return model[0].weight.grad.cpu()

    assert torch.equal(gradient("npu"), gradient("cpu"))


def test_views_and_outs_share_memory():
    whole, out = torch.zeros(4, 4, device="npu"), torch.empty(0, device="npu")
    whole.t()[1].add_(2)
    torch.sum(whole, 0, out=out)
    assert out.tolist() == [0, 8, 0, 0]


@pytest.mark.parametrize("mistake", MISTAKES)
def test_it_refuses(mistake):
    with pytest.raises((RuntimeError, TypeError)):
        MISTAKES[mistake](torch.ones(4, device="npu"))


def test_host_scalars_and_indices_are_allowed():
    assert (torch.arange(4, device="npu")[torch.tensor([1, 2])] * torch.tensor(2)).tolist() == [2, 4]


def test_autocast():
    x = torch.ones(2, 2, device="npu")
    with torch.autocast("npu", torch.bfloat16):
        assert ((x @ x).dtype, (x @ x).softmax(-1).dtype) == (torch.bfloat16, torch.float32)


def test_memory_is_counted_and_runs_out():
    before = torch.npu.memory_allocated()
    kept = torch.ones(40 << 20, device="npu")
    assert torch.npu.memory_allocated() - before == kept.nbytes
    with pytest.raises(RuntimeError, match="NPU out of memory"):
        kept + 1
    assert torch.ones(40 << 20, device="npu:1")[0] == 1, "the other die has its own memory"
    del kept
    assert torch.npu.memory_allocated() == before


def test_a_non_blocking_copy_arrives_late():
    copy = torch.ones(4, device="npu").to("cpu", non_blocking=True)
    assert copy.isnan().all()
    torch.npu.synchronize()
    assert copy.tolist() == [1] * 4


def test_random_state_and_saving():
    state = torch.npu.get_rng_state()
    first = torch.rand(4, device="npu")
    torch.npu.set_rng_state(state)
    torch.save(torch.rand(4, device="npu"), file := io.BytesIO())
    assert torch.equal(first, torch.load(io.BytesIO(file.getvalue())))


def test_jagged_tensors():
    rows = torch.nested.as_nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged).to("npu")
    assert [len(row) for row in rows.unbind()] == [2, 3]
    assert rows.to_padded_tensor(0.0).sum().item() == 5


WAITS = {
    "a product": (lambda x: x @ x, 0),
    "a scalar": (lambda x: x.sum().item(), 1),
    "a copy to the host": (lambda x: x.cpu(), 1),
    "a mask": (lambda x: x[x > 0], 1),
    "a plain copy to the die": (lambda x: torch.ones(4).to(x.device), 1),
    "a copy from pageable memory": (lambda x: torch.ones(4).to(x.device, non_blocking=True), 1),
    "a queued copy": (lambda x: torch.ones(4).pin_memory().to(x.device, non_blocking=True), 0),
}


@pytest.mark.parametrize("call", WAITS)
def test_waits_and_bytes_are_counted(call):
    from _emulated_npu import counts

    x, (work, waits) = torch.ones(4, device="npu"), WAITS[call]
    before = counts()
    work(x)
    found = {name: total - before[name] for name, total in counts().items()}
    assert found["waits"] == waits
    assert found["to_device_bytes"] + found["to_host_bytes"] == 16 * ("copy" in call)
