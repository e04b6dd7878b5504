"""A stand-in for Transformer Engine's Adam, which counts steps by group. With torch's own, Megatron cannot resume."""

import torch


class FusedAdam(torch.optim.Optimizer):
    def __init__(self, params, lr, betas, eps, weight_decay, adam_w_mode, **_):
        assert adam_w_mode
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self):
        for group in (each for each in self.param_groups if each["params"]):
            step = group["step"] = group.get("step", 0) + 1
            first, second = group["betas"]
            for weight in (each for each in group["params"] if each.grad is not None):
                state = self.state[weight]
                mean = state.setdefault("exp_avg", torch.zeros_like(weight)).lerp_(weight.grad, 1 - first)
                square = state.setdefault("exp_avg_sq", torch.zeros_like(weight)).lerp_(weight.grad**2, 1 - second)
                scale = (square / (1 - second**step)).sqrt() + group["eps"]
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.addcdiv_(mean, scale, value=-group["lr"] / (1 - first**step))
