"""A vLLM plugin for the tests. vLLM's CPU backend repacks and frees linear weights, which then cannot be updated."""

import itertools
import os
from pathlib import Path


def register():
    import torch
    from vllm.model_executor.layers import utils

    def keep_weights(layer, remove_weight):
        layer.cpu_linear = torch.nn.functional.linear

    utils.dispatch_cpu_unquantized_gemm = keep_weights
    if folder := os.environ.get("WATCHED_SYNC"):
        watch_sync(Path(folder))


def watch_sync(folder):
    """Write down what vLLM holds after each sync. The sync of step BROKEN_SYNC loads nothing."""
    import torch
    from verl.workers.rollout.vllm_rollout.utils import vLLMColocateWorkerExtension as Extension

    receive, steps = Extension.update_weights_from_ipc, itertools.count()

    def update_weights_from_ipc(self, *args, **kwargs):
        if (step := str(next(steps))) == os.environ.get("BROKEN_SYNC"):
            self._update_weights = lambda *_, **__: None
        receive(self, *args, **kwargs)
        torch.save(dict(self.get_model().state_dict()), folder / f"{step}.pt")

    Extension.update_weights_from_ipc = update_weights_from_ipc
