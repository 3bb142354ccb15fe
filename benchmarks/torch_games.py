"""The baseline of benchmarks/games.py: EGG's objects game as a bare PyTorch loop."""

import time

import torch
from torch import nn
from torch.nn import functional

BATCH, CANDIDATES, VOCABULARY, LENGTH, HIDDEN, EMBEDDING = 128, 10, 10, 3, 128, 32


class Pair(nn.Module):
    """As in EGG, the listener encodes the candidates after every symbol."""

    def __init__(self) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(nn.Linear(3, HIDDEN) for _ in range(2))
        self.cells = nn.ModuleList(nn.GRUCell(EMBEDDING, HIDDEN) for _ in range(2))
        self.embeddings = nn.ModuleList(nn.Linear(VOCABULARY, EMBEDDING) for _ in range(2))
        self.to_logits = nn.Linear(HIDDEN, VOCABULARY)
        self.start = nn.Parameter(0.01 * torch.randn(EMBEDDING))

    def forward(self, candidates: torch.Tensor, temperature: float) -> torch.Tensor:
        state, x = self.encoders[0](candidates[:, 0]).tanh(), self.start.expand(BATCH, -1)
        symbols = []
        for _ in range(LENGTH):
            state = self.cells[0](x, state)
            symbols.append(functional.gumbel_softmax(self.to_logits(state), temperature))
            x = self.embeddings[0](symbols[-1])
        first = torch.zeros(BATCH, dtype=torch.long)
        symbols.append(functional.one_hot(first, VOCABULARY).float())
        state, loss, remaining = None, 0, 1
        for symbol in symbols:
            state = self.cells[1](self.embeddings[1](symbol), state)
            seen = self.encoders[1](candidates).tanh()
            costs = functional.cross_entropy(
                (seen @ state[..., None])[..., 0], first, reduction="none"
            )
            loss, remaining = (
                loss + remaining * symbol[:, 0] * costs,
                remaining * (1 - symbol[:, 0]),
            )
        return loss.mean()


def cpu_seconds(objects, steps: int) -> float:
    """On one thread. The rounds are drawn beforehand, and nothing is logged."""
    torch.set_num_threads(1)
    pair, objects = Pair(), torch.tensor(objects)
    assert sum(weights.numel() for weights in pair.parameters()) == 127_466
    adam = torch.optim.Adam(pair.parameters(), 1e-3)
    rounds = objects[torch.rand(steps, BATCH, len(objects)).topk(CANDIDATES).indices]

    def train(count: int) -> float:
        began = time.process_time()
        for step in range(count):
            adam.zero_grad()
            pair(rounds[step], max(0.9 ** (step // 200), 0.1)).backward()
            adam.step()
        return (time.process_time() - began) / count

    train(10)
    return train(steps)
