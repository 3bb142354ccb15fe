import flax.linen as nn
import jax
import numpy as np
import pytest
from compiling import quick_jit
from flax.errors import ScopeParamShapeError
from scipy.special import expit

from ood_jax import nets
from ood_jax.nets.recurrent import Cell

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
SIZES = (6, 4, 1)
MASK = np.arange(6) < np.array(SIZES)[:, None]
UPPER = np.triu(RNG.random((3, 6, 6)) < 0.5, 1) & MASK[:, None] & MASK[..., None]
GRAPHS = nets.Graphs(RNG.normal(size=(3, 6, 5)).astype("f"), UPPER | UPPER.swapaxes(1, 2), MASK)


def by_loop(kind, pooling, params, nodes, adjacency):
    layers = iter(params[name] for name in sorted(params))

    def dense(x):
        layer = next(layers)
        return np.maximum(x @ layer["kernel"] + layer["bias"], 0)

    h, around = nodes, [np.flatnonzero(row) for row in adjacency]
    for _ in range(2):
        sent, rows = dense(h) if kind == "pool" else h, []
        for i, js in enumerate(around):
            if kind == "kipf":
                norms = np.sqrt([(len(js) + 1) * (len(around[j]) + 1) for j in (i, *js)])
                rows.append((h[[i, *js]] / norms[:, None]).sum(axis=0))
            elif kind == "gcn":
                rows.append(h[[i, *js]].mean(axis=0))
            else:
                reduce = np.max if kind == "pool" else np.mean
                rows.append([*h[i], *(reduce(sent[js], axis=0) if len(js) else 0 * h[i])])
        h = dense(np.array(rows))
    return getattr(np, pooling)(h, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "pooling"),
    [("kipf", "sum"), ("kipf", "max"), ("mean", "mean"), ("pool", "sum"), ("gcn", "max")],
)
def test_graph_encoders_equal_a_loop_in_both_layouts_and_ignore_the_order_of_nodes(kind, pooling):
    encoder = nets.GCN(7, 2, pooling) if kind == "kipf" else nets.GraphSAGE(7, 2, pooling, kind)
    variables = jax.tree.map(lambda x: np.asarray(x) + 0.1, quick_jit(encoder.init)(KEY, GRAPHS))
    expected = [
        by_loop(kind, pooling, variables["params"], nodes[:n], adjacency[:n, :n])
        for nodes, adjacency, n in zip(*GRAPHS[:2], SIZES, strict=True)
    ]
    order = RNG.permutation(6)
    moved = nets.Graphs(
        GRAPHS.nodes[:, order], GRAPHS.adjacency[:, order][..., order], MASK[:, order]
    )
    for graphs in (GRAPHS, moved, GRAPHS.to_jraph(), moved.to_jraph()):
        found = quick_jit(encoder.apply)(variables, graphs)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_directed_graphs_survive_jraph_and_convolve_alike_in_both_layouts():
    directed = GRAPHS._replace(nodes=GRAPHS.nodes * MASK[..., None], adjacency=UPPER)
    jax.tree.map(
        np.testing.assert_array_equal, nets.Graphs.from_jraph(directed.to_jraph()), directed
    )
    apply = quick_jit(lambda graphs: nets.GCN(4).init_with_output(KEY, graphs)[0])
    np.testing.assert_allclose(apply(directed), apply(directed.to_jraph()), atol=1e-5)


@pytest.mark.slow
def test_only_the_summed_bag_ignores_order_and_the_shuffled_one_keeps_its_words():
    nodes = np.tile(GRAPHS.nodes[:1, :3], (200, 1, 1))
    streams = {"params": KEY, "shuffle": KEY}

    def encode(encoder, x):
        return np.asarray(quick_jit(encoder.init_with_output)(streams, x)[0])

    summed, sequence = nets.BagOfWords(4, shuffled=False), nets.SequenceEncoder(4)
    np.testing.assert_allclose(encode(summed, nodes), encode(summed, nodes[:, ::-1]), atol=1e-5)
    assert not np.allclose(encode(sequence, nodes), encode(sequence, nodes[:, ::-1]), atol=1e-3)
    assert len(np.unique(encode(nets.BagOfWords(4), nodes).round(3), axis=0)) == 6
    padded_first = GRAPHS._replace(nodes=np.roll(GRAPHS.nodes, 2, 1), mask=np.roll(MASK, 2, 1))
    for graphs in (GRAPHS, padded_first):
        expected = encode(sequence, GRAPHS.nodes[1:2, :4])[0]
        np.testing.assert_allclose(encode(sequence, graphs)[1], expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gru", "lstm", "rnn"])
@pytest.mark.parametrize("steps", [1, 3, 7])
def test_cells_follow_pytorchs_equations(kind, steps):
    class Reader(nn.Module):
        @nn.compact
        def __call__(self, x):
            cell = Cell.within(self, kind, 5, 4)
            return cell.read(x, cell.project)

    x = RNG.normal(size=(steps, 5)).astype("f")
    found, variables = quick_jit(Reader().init_with_output)(KEY, x[:, None])
    p, h, c = jax.device_get(variables["params"]), np.zeros(4), np.zeros(4)
    for step in range(steps):
        a = (p["input_kernel"] @ x[step] + p["input_bias"]).reshape(-1, 4)
        b = (p["kernel"] @ h + p["bias"]).reshape(-1, 4)
        gates = expit(a + b)
        if kind == "gru":
            h = (1 - gates[1]) * np.tanh(a[2] + gates[0] * b[2]) + gates[1] * h
        elif kind == "lstm":
            c = gates[1] * c + gates[0] * np.tanh(a[2] + b[2])
            h = gates[3] * np.tanh(c)
        else:
            h = np.tanh(a[0] + b[0])
        np.testing.assert_allclose(found[step, 0], h, atol=1e-5)


@pytest.mark.slow
def test_weights_of_another_width_are_refused():
    sequences = np.ones((2, 3, 4))
    variables = nets.SequenceEncoder(width=8).init(jax.random.key(0), sequences)
    with pytest.raises(ScopeParamShapeError, match="input_kernel"):
        nets.SequenceEncoder(width=6).apply(variables, sequences)
