"""Under torchrun: hccl and FSDP2 give one CPU's gradient. Prints whether each verl's offloading keeps the weights.

The arguments are copies of verl's `fsdp_utils.py`.
"""

import json
import os
import runpy
import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard


def build(rows):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(8, rows), torch.nn.GELU(), torch.nn.Linear(rows, 4))


def check_gradient(rows):
    inputs = torch.randn(dist.get_world_size(), 4, 8, generator=torch.Generator().manual_seed(1))
    plain, sharded = build(rows), fully_shard(build(rows))
    plain(inputs).square().mean().backward()
    sharded(inputs[dist.get_rank()].npu()).square().mean().backward()
    torch.testing.assert_close(sharded[0].weight.grad.full_tensor().cpu(), plain[0].weight.grad)


def is_intact(model, rows):
    return torch.equal(model[0].weight.to("npu").full_tensor().cpu(), build(rows)[0].weight)


def survives_offloading(verl, rows):
    model = fully_shard(build(rows))
    verl["offload_fsdp2_model_to_cpu"](model, empty_cache=False)
    verl["load_fsdp2_model_to_gpu"](model)
    return is_intact(model, rows)


def survives_loading_to_the_host(verl, rows):
    mesh, policy = init_device_mesh("npu", (dist.get_world_size(),)), CPUOffloadPolicy(pin_memory=False)
    model = fully_shard(build(rows), mesh=mesh, offload_policy=policy)
    verl["fsdp2_load_full_state_dict"](model, build(rows).state_dict(), mesh, policy)
    return is_intact(model, rows)


def main(files):
    torch.npu.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("cpu:gloo,npu:hccl")
    with pytest.raises(RuntimeError):
        dist.all_reduce(torch.ones(1), group=dist.new_group(backend="hccl"))
    # Even, uneven, and with a rank that holds nothing.
    for rows in (8, 9, 1):
        check_gradient(rows)
    found = []
    for verl in map(runpy.run_path, files):
        trials = survives_offloading, survives_loading_to_the_host
        kept = torch.tensor([[trial(verl, rows) for rows in (8, 9)] for trial in trials], dtype=torch.int32)
        dist.all_reduce(kept, dist.ReduceOp.MIN)
        found.append(kept.bool().tolist())
    if not dist.get_rank():
        print(json.dumps(found))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1:])
