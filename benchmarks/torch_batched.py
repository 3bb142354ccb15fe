"""The expert's baseline: many runs in one batched program, under torch.compile, on one thread.

The runs of a seed share their batch, as ours do. The linear model's and the MLP's gradients are
written by hand, and checked against autograd. Each time is that of the best of a few batch widths.
"""

import itertools
import time

import numpy as np
import torch
from torch.nn import functional

WIDTHS = {"linear": (20,), "mlp": (5, 10, 20), "game": (1, 4)}
BATCH, CANDIDATES, VOCABULARY, LENGTH, HIDDEN, EMBEDDING = 128, 10, 10, 3, 128, 32


def adam(params, gradients, moments, rates, step) -> None:
    """In place. Every array has the run first, and so have the rates and the weight decays."""
    for param, gradient, (first, second) in zip(params, gradients, moments, strict=True):
        rate, decay = (values.view(-1, *[1] * (param.ndim - 1)) for values in rates)
        gradient = gradient + decay * param
        first.lerp_(gradient, 0.1)
        second.lerp_(gradient * gradient, 0.001)
        size = (second / (1 - 0.999**step)).sqrt() + 1e-8
        param.sub_(rate / (1 - 0.9**step) * first / size)


def linear_problem(runs: int, x: np.ndarray, y: np.ndarray):
    """Logistic regression on all rows of x[E, N, D]. The labels are folded into the rows' signs."""
    inputs = torch.tensor(np.concatenate([x, np.ones_like(x[..., :1])], -1)).flatten(0, 1)
    signed = (1 - 2 * torch.tensor(y).flatten().float())[:, None] * inputs
    columns = signed.T.contiguous()

    def loss(params):
        return functional.softplus(params[0] @ columns).mean(1).sum()

    def gradients(params):
        return [torch.sigmoid(params[0] @ columns) @ signed / len(signed)]

    return [0.1 * torch.randn(runs, inputs.shape[1])], tuple, loss, gradients


def mlp_problem(runs: int, environments, hidden: tuple[int, int], batch_size: int):
    """Two hidden layers. Weights are [run, out, in], so that the first layer is one product."""
    x, y = (torch.tensor(np.concatenate(column)) for column in zip(*environments, strict=True))
    y = functional.one_hot(y.long()).float()
    sizes = torch.tensor([len(labels) for _, labels in environments])[:, None]
    starts, widths = sizes.cumsum(0) - sizes, [x.shape[1], *hidden, y.shape[1]]
    params = []
    for inputs, outputs in itertools.pairwise(widths):
        params += [torch.randn(runs, outputs, inputs) / inputs**0.5, torch.zeros(runs, outputs, 1)]

    def sample():
        chosen = (starts + (torch.rand(len(sizes), batch_size) * sizes).long()).flatten()
        return x[chosen], y[chosen]

    def forward(params, rows):
        w1, b1, w2, b2, w3, b3 = params
        first = ((w1.flatten(0, 1) @ rows.T).view(runs, hidden[0], -1) + b1).relu()
        second = (w2 @ first + b2).relu()
        return first, second, w3 @ second + b3

    def loss(params, rows, labels):
        return -(forward(params, rows)[2].log_softmax(1) * labels.T).sum() / len(rows)

    def gradients(params, rows, labels):
        first, second, logits = forward(params, rows)
        g3 = (logits.softmax(1) - labels.T) / len(rows)
        g2 = (params[4].mT @ g3) * (second > 0)
        g1 = (params[2].mT @ g2) * (first > 0)
        weights = (g1.flatten(0, 1) @ rows).view_as(params[0]), g2 @ first.mT, g3 @ second.mT
        biases = (g.sum(2, keepdim=True) for g in (g1, g2, g3))
        return [one for pair in zip(weights, biases, strict=True) for one in pair]

    return params, sample, loss, gradients


def game_problem(runs: int, objects: np.ndarray):
    """The game of torch_games.py, with its candidates encoded once. Its rounds are drawn ahead."""
    layers = {"to_logits": (HIDDEN, VOCABULARY)}
    for agent in ("speaker", "listener"):
        layers |= {f"{agent}_sees": (3, HIDDEN), f"{agent}_embeds": (VOCABULARY, EMBEDDING)}
        layers |= {
            f"{agent}_input": (EMBEDDING, 3 * HIDDEN),
            f"{agent}_state": (HIDDEN, 3 * HIDDEN),
        }
    params = [0.01 * torch.randn(runs, 1, EMBEDDING)]
    for inputs, outputs in layers.values():
        params += [torch.randn(runs, inputs, outputs) / inputs**0.5, torch.zeros(runs, 1, outputs)]
    assert sum(param.numel() for param in params) == runs * 127_466
    places = {name: 1 + 2 * place for place, name in enumerate(layers)}
    drawn = torch.rand(16, runs, BATCH, len(objects)).topk(CANDIDATES).indices
    rounds = torch.tensor(objects)[drawn]

    def sample():
        noise = -(-torch.rand(LENGTH, runs, BATCH, VOCABULARY).clamp(1e-9).log()).log()
        return rounds[np.random.randint(len(rounds))].clone(), noise

    def loss(params, candidates, noise):
        def dense(name, x):
            return torch.baddbmm(params[places[name] + 1], x, params[places[name]])

        def cell(agent, x, state):
            given = dense(f"{agent}_input", x).chunk(3, -1)
            if state is None:  # No product is spent on a state of zeros.
                state, held = 0, params[places[f"{agent}_state"] + 1].chunk(3, -1)
            else:
                held = dense(f"{agent}_state", state).chunk(3, -1)
            reset, keep = (given[0] + held[0]).sigmoid(), (given[1] + held[1]).sigmoid()
            return (1 - keep) * (given[2] + reset * held[2]).tanh() + keep * state

        state, x, symbols = dense("speaker_sees", candidates[:, :, 0]).tanh(), params[0], []
        for position in range(LENGTH):
            state = cell("speaker", x, state)
            symbols.append((dense("to_logits", state) + noise[position]).softmax(-1))
            x = dense("speaker_embeds", symbols[-1])
        symbols.append(torch.eye(VOCABULARY)[0].expand(runs, 1, -1))
        seen = dense("listener_sees", candidates.flatten(1, 2)).tanh().unflatten(1, (BATCH, -1))
        state, total, remaining = None, 0, 1
        for symbol in symbols:
            state = cell("listener", dense("listener_embeds", symbol), state)
            costs = -(seen * state[:, :, None]).sum(-1).log_softmax(-1)[..., 0]
            total = total + remaining * symbol[..., 0] * costs
            remaining = remaining * (1 - symbol[..., 0])
        return total.mean(1).sum()

    return params, sample, loss, torch.func.grad(loss)


PROBLEMS = {"linear": linear_problem, "mlp": mlp_problem, "game": game_problem}
_compiled = {}


def make_step(kind: str, runs: int, *arguments):
    """A function that updates all runs once."""
    params, sample, loss, gradients = PROBLEMS[kind](runs, *arguments)
    batch = sample()
    torch.testing.assert_close(gradients(params, *batch), torch.func.grad(loss)(params, *batch))
    moments = [(torch.zeros_like(param), torch.zeros_like(param)) for param in params]
    rates, count = (torch.full((runs,), 1e-3), torch.full((runs,), 1e-5)), torch.zeros(())

    @torch.compile(fullgraph=True, dynamic=False, options={"cpp_wrapper": True})
    def update(*batch):
        count.add_(1)
        adam(params, gradients(params, *batch), moments, rates, count)

    before = loss(params, *batch)
    for _ in range(30):
        update(*sample())
    assert loss(params, *batch) < before
    return lambda: update(*sample())


def cpu_seconds(kind: str, steps: int, *arguments) -> float:
    """Of one run's update, at the best width."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    times = []
    for runs in WIDTHS[kind]:
        if (kind, runs) not in _compiled:
            _compiled[kind, runs] = make_step(kind, runs, *arguments)
        began = time.process_time()
        for _ in range(steps):
            _compiled[kind, runs]()
        times.append((time.process_time() - began) / (steps * runs))
    return min(times)
