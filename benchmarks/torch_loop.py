"""The baseline: one run at a time in plain PyTorch, on one thread."""

import time

import numpy as np
import torch
from torch.nn import functional

LOSSES = {"squared": functional.mse_loss, "logistic": functional.binary_cross_entropy_with_logits}


def make_step(algorithm: str, loss: str, x: np.ndarray, y: np.ndarray, layer: torch.nn.Linear):
    """One full-batch update of `layer` on x[E, N, D] and y[E, N], at default hyperparameters."""
    inputs, targets = torch.tensor(x), torch.tensor(y).float()[..., None]
    environments = list(zip(inputs, targets, strict=True))
    pooled_inputs, pooled_targets = inputs.flatten(0, 1), targets.flatten(0, 1)
    risk, params = LOSSES[loss], list(layer.parameters())
    adam = torch.optim.Adam(params, lr=1e-3)

    def erm():
        return risk(layer(pooled_inputs), pooled_targets)

    def irm_v1():
        scale, offset = torch.ones(1, requires_grad=True), torch.zeros(1, requires_grad=True)
        total = 0.0
        for rows, labels in environments:
            value = risk(layer(rows) * scale + offset, labels)
            by_scale, by_offset = torch.autograd.grad(value, [scale, offset], create_graph=True)
            total = total + 0.1 * value / len(environments) + 0.9 * (by_scale**2 + by_offset**2)
        return total

    def risks_and_gradients(differentiable: bool):
        values = [risk(layer(rows), labels) for rows, labels in environments]
        slopes = [torch.autograd.grad(v, params, create_graph=differentiable) for v in values]
        return values, [
            torch.stack(per_environment) for per_environment in zip(*slopes, strict=True)
        ]

    def iga():
        values, gradients = risks_and_gradients(differentiable=True)
        spread = sum((g - g.mean(0)).square().sum() for g in gradients)
        return sum(values) / len(values) + 1000 * spread

    def and_mask_step():
        _, (by_weight, by_bias) = risks_and_gradients(differentiable=False)
        unit = by_weight / by_weight.norm(dim=-1, keepdim=True)
        with torch.no_grad():
            for param, g in zip(params, (unit, by_bias), strict=True):
                param -= 1e-3 * (g.sign().sum(0).abs() > 0.9 * len(g)) * g.mean(0)

    if algorithm == "and_mask":
        return and_mask_step
    objective = {"erm": erm, "oracle": erm, "irm_v1": irm_v1, "iga": iga}[algorithm]

    def adam_step():
        adam.zero_grad()
        objective().backward(inputs=params)
        adam.step()

    return adam_step


def cpu_seconds(algorithm: str, loss: str, x: np.ndarray, y: np.ndarray, steps: int):
    """The CPU time of one update, after a warm-up."""
    torch.set_num_threads(1)
    step = make_step(algorithm, loss, x, y, torch.nn.Linear(x.shape[-1], 1))
    for _ in range(steps // 10 + 1):
        step()
    began = time.process_time()
    for _ in range(steps):
        step()
    return (time.process_time() - began) / steps
