"""The baseline of benchmarks/domains.py: one run at a time, updated as DomainBed does it."""

import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional


def mlp(inputs: int, hidden: tuple[int, ...], classes: int) -> nn.Module:
    sizes = [inputs, *hidden]
    layers = [
        part for a, b in zip(sizes, hidden, strict=False) for part in (nn.Linear(a, b), nn.ReLU())
    ]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], classes))


def cnn(
    channels: int, hidden: tuple[int, ...], strides: tuple[int, ...], classes: int
) -> nn.Module:
    layers = []
    for before, width, stride in zip([channels, *hidden], hidden, strides, strict=False):
        layers += [
            nn.Conv2d(before, width, 3, stride, padding=1),
            nn.ReLU(),
            nn.GroupNorm(8, width),
        ]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(hidden[-1], classes)
    return nn.Sequential(*layers, *head)


def make_objective(algorithm: str, network: nn.Module, n_envs: int):
    """A function from each environment's (x, y) to the scalar to descend."""
    weights = torch.ones(n_envs)

    def erm(batches):
        x, y = (torch.cat(column) for column in zip(*batches, strict=True))
        return functional.cross_entropy(network(x), y)

    def irm_v1(batches):
        total = 0.0
        outputs = network(torch.cat([x for x, _ in batches])).chunk(n_envs)
        for logits, (_, y) in zip(outputs, batches, strict=True):
            scale = torch.ones((), requires_grad=True)
            halves = [functional.cross_entropy(logits[k::2] * scale, y[k::2]) for k in (0, 1)]
            even, odd = (torch.autograd.grad(h, scale, create_graph=True)[0] for h in halves)
            total = total + functional.cross_entropy(logits, y) + even * odd
        return total / n_envs

    def group_dro(batches):
        risks = torch.stack([functional.cross_entropy(network(x), y) for x, y in batches])
        weights.mul_((0.01 * risks.detach()).exp()).div_(weights.sum())
        return risks @ weights

    return {"erm": erm, "irm_v1": irm_v1, "group_dro": group_dro}[algorithm]


def cpu_seconds(
    algorithm: str,
    model: tuple,
    environments: list[tuple[np.ndarray, np.ndarray]],
    batch_size: int,
    steps: int,
) -> float:
    """On one thread. Batches are indexed from tensors, which is faster than any DataLoader."""
    torch.set_num_threads(1)
    kind, *sizes = model
    network = {"mlp": mlp, "cnn": cnn}[kind](*sizes)
    data = [(torch.tensor(x), torch.tensor(y).long()) for x, y in environments]
    objective = make_objective(algorithm, network, len(data))
    adam = torch.optim.Adam(network.parameters(), lr=1e-3, weight_decay=1e-4)

    def train(count: int) -> float:
        began = time.process_time()
        for _ in range(count):
            chosen = [torch.randint(len(y), (batch_size,)) for _, y in data]
            value = objective([(x[i], y[i]) for (x, y), i in zip(data, chosen, strict=True)])
            adam.zero_grad()
            value.backward()
            adam.step()
        return (time.process_time() - began) / count

    train(max(steps // 10, 2))
    return train(steps)
