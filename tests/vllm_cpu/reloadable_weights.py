"""A vLLM plugin for the tests. vLLM's CPU backend repacks and frees linear weights, which then cannot be updated."""


def register():
    import torch
    from vllm.model_executor.layers import utils

    def keep_weights(layer, remove_weight):
        layer.cpu_linear = torch.nn.functional.linear

    utils.dispatch_cpu_unquantized_gemm = keep_weights
