"""Print what the start-up check measures of a model in bfloat16, with sound attention kernels and with faulty ones."""

import json
import sys
from itertools import pairwise
from pathlib import Path

import torch
from verl.utils.distributed import initialize_global_process_group

sys.path.insert(0, str(Path(__file__).with_name("engine")))
from compare import DEFAULTS, make_engine

from htsr_npu.stack.devices import DeviceKind
from htsr_npu.verl_ext.group_engine import parity_check
from htsr_npu.verl_ext.group_engine.engine import GroupEngine


class Kernel(DeviceKind):
    """Attention written out, with its products in `dtype`."""

    def __init__(self, dtype):
        self.dtype = dtype

    def sees(self, query_ends, key_ends):
        spans = zip(pairwise([0, *query_ends]), pairwise([0, *key_ends]), strict=True)
        return torch.block_diag(*(torch.ones(b - a, d - c).tril(d - c - (b - a)) for (a, b), (c, d) in spans)).bool()

    def fused_attention(self, query_ends, key_ends, device):
        hidden = ~self.sees(query_ends, key_ends).to(device)

        def attend(query, key, value, scale):
            sharing = query.shape[1] // key.shape[1]
            q, k, v = (each.transpose(0, 1).to(self.dtype) for each in (query, key, value))
            k, v = (each.repeat_interleave(sharing, 0) for each in (k, v))
            with torch.autocast(device.type, enabled=False):
                weights = (q @ k.mT * scale).masked_fill(hidden, -torch.inf).softmax(-1)
                return (weights @ v).transpose(0, 1).to(value.dtype)

        return attend


class LeakingKernel(Kernel):
    """The second answer also sees the first."""

    def sees(self, query_ends, key_ends):
        sees = super().sees(query_ends, key_ends)
        sees[query_ends[1] :, key_ends[1] - (query_ends[1] - query_ends[0]) : key_ends[1]] = True
        return sees


KERNELS = {
    "float32": Kernel(torch.float32),
    "bfloat16": Kernel(torch.bfloat16),
    "leaking": LeakingKernel(torch.float32),
}


def measured(engine, kernel):
    engine.passes.fused_on = kernel
    return list(parity_check._compare(engine, engine.passes, engine._run_batch).metrics.values())


if __name__ == "__main__":
    initialize_global_process_group(timeout_second=120)
    engine = make_engine(GroupEngine, Path(sys.argv[1]), DEFAULTS | {"dtype": "bf16"})
    found = {"portable": list(engine.parity.metrics.values())}
    print(json.dumps(found | {name: measured(engine, kernel) for name, kernel in KERNELS.items()}))
    torch.distributed.destroy_process_group()
