import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ood_jax import data, nets, ops
from ood_jax.data.tasks.worlds import rewired
from ood_jax.errors import InputError

KEY = jax.random.key(0)
graph_hash = jax.jit(ops.graph_hash)


def canonical(graph):
    orders = map(list, itertools.permutations(range(len(graph))))
    return min(graph[order][:, order].tobytes() for order in orders)


def test_a_tree_has_an_empty_root_and_a_leaf_for_each_concept():
    world = data.tree_world([2, 3])
    assert world.meanings.tolist() == [[a, b] for a in range(2) for b in range(3)]
    assert (1 * world.objects.nodes[5]).tolist() == [[0] * 5, [1, 0, 0, 1, 0], [0, 1, 0, 0, 1]]
    assert (1 * world.objects.adjacency[5]).tolist() == [[0, 1, 1], [1, 0, 0], [1, 0, 0]]


@given(st.integers(0, 10**6))
def test_the_hash_ignores_the_order_of_nodes_but_not_an_edge_or_a_colour(seed):
    rng = np.random.default_rng(seed)
    upper, order = np.triu(rng.random((9, 9)) < 0.5, 1), rng.permutation(9)
    graph, colours = upper | upper.T, rng.integers(0, 2, 9)
    own = graph_hash(graph, colours).tolist()
    assert graph_hash(graph[order][:, order], colours[order]).tolist() == own
    assert graph_hash(graph, colours ^ (np.arange(9) == 0)).tolist() != own
    graph[[0, 1], [1, 0]] ^= True
    assert graph_hash(graph, colours).tolist() != own


@pytest.mark.slow
def test_the_34_graphs_of_five_nodes_are_found_once_each_and_a_35th_is_refused():
    world = data.graph_world(KEY, 34, 5)
    assert len({canonical(graph) for graph in world.objects.adjacency}) == 34
    np.testing.assert_array_equal(world.objects.nodes.argmax(-1), world.objects.adjacency.sum(-1))
    with pytest.raises(InputError, match="only 34 different ones, and objects is 35"):
        data.graph_world(KEY, 35, 5)


def test_rewiring_draws_all_graphs_with_the_given_degrees_equally_often():
    edges = np.array([*itertools.product((False, True), repeat=15)])
    upper = np.zeros((len(edges), 6, 6), bool)
    upper[:, *np.triu_indices(6, 1)] = edges
    every = upper | upper.swapaxes(1, 2)
    every = every[(every.sum(axis=-1) == [3, 3, 2, 2, 1, 1]).all(axis=-1)]
    drawn, counts = np.unique(rewired(KEY, every[0], 5000), axis=0, return_counts=True)
    np.testing.assert_array_equal(drawn, np.unique(every, axis=0))
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.slow
@pytest.mark.parametrize("degrees", ["same", "shuffled"])
def test_graphs_of_one_degree_sequence_are_not_isomorphic_and_only_some_encoders_see_it(degrees):
    world = data.graph_world(jax.random.key(1), 8, 7, degrees=degrees)
    graphs, counted = world.objects, world.objects.adjacency.sum(axis=-1)
    assert len({canonical(graph) for graph in graphs.adjacency}) == 8
    assert len({tuple(sorted(own)) for own in counted}) == 1
    np.testing.assert_array_equal(graphs.nodes.argmax(axis=-1), counted)
    assert world.meanings is None

    def told_apart(encoder):
        vectors = np.asarray(jax.jit(encoder.init_with_output)(KEY, graphs)[0])
        is_alike = np.abs(vectors[:, None] - vectors).max(axis=-1) < 1e-4
        return len(np.unique(is_alike, axis=0))

    assert told_apart(nets.GCN(32)) == 8
    assert told_apart(nets.BagOfWords(32, shuffled=False)) == 1
    assert told_apart(nets.SequenceEncoder(32)) == {"same": 1, "shuffled": 8}[degrees]


def test_random_graphs_are_undirected_with_the_share_of_edges_asked_for():
    graphs = np.asarray(data.random_graphs(KEY, 500, 10, 0.2))
    assert (graphs == graphs.swapaxes(1, 2)).all()
    assert not graphs.diagonal(axis1=1, axis2=2).any()
    assert graphs.sum() / (500 * 90) == pytest.approx(0.2, abs=0.01)


def test_a_users_isomorphic_graphs_are_one_object_unless_their_features_differ():
    path = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
    graphs = np.stack([path, path[[1, 0, 2]][:, [1, 0, 2]], path + np.eye(3, dtype=int)])
    assert data.adjacency_world(graphs).size == 1
    marked = np.array([[1, 0, 0], [0, 1, 0], [0, 1, 0]])[..., None]
    world = data.adjacency_world(nets.Graphs(marked, graphs))
    assert world.objects.nodes.tolist() == marked[:2].tolist()


@pytest.mark.parametrize("is_directed", [False, True])
@pytest.mark.parametrize("features", ["degrees", "kinds", "amounts", "many", "padded"])
def test_permuting_nodes_changes_no_meaning(features, is_directed):
    rng = np.random.default_rng(0)
    edges = rng.random((20, 6, 6)) < 0.4
    edges = edges if is_directed else edges | edges.swapaxes(1, 2)
    nodes = rng.normal(size=(20, 6, 100 if features == "many" else 2))
    nodes = np.eye(3)[rng.integers(0, 3, (20, 6))] if features == "kinds" else nodes
    mask = np.arange(6) < rng.integers(2, 7, (20, 1)) if features == "padded" else None

    def meanings(order):
        graph = np.arange(20)[:, None]
        adjacency = edges[graph[..., None], order[..., None], order[:, None]]
        given = nets.Graphs(
            nodes[graph, order], adjacency, mask if mask is None else mask[graph, order]
        )
        return data.adjacency_world(adjacency if features == "degrees" else given).meanings

    order = np.tile(np.arange(6), (20, 1))
    np.testing.assert_array_equal(meanings(rng.permuted(order, axis=1)), meanings(order))
    assert len(np.unique(meanings(order), axis=0)) > 10


def test_the_distance_of_graphs_is_the_best_matching_of_degrees_and_of_each_feature():
    def matching(values):
        orders = map(list, itertools.permutations(range(5)))
        return min(np.abs(values[0] - values[1][order]).sum() for order in orders)

    plain, rng = data.graph_world(KEY, 34, 5), np.random.default_rng(0)
    degrees = plain.objects.adjacency.sum(axis=-1)
    assert np.abs(plain.meanings[0] - plain.meanings[1]).sum() == matching(degrees)
    amounts, flags = rng.normal(5, 9, (34, 5)), rng.integers(0, 2, (34, 5))
    world = data.adjacency_world(plain.objects._replace(nodes=np.stack([amounts, flags], -1)))
    expected = matching(degrees) + matching(amounts / amounts.std()) + matching(flags)
    assert np.abs(world.meanings[0] - world.meanings[1]).sum() == pytest.approx(expected, 1e-5)


def test_a_quantity_is_one_standardised_feature_of_its_leaf():
    world = data.attribute_world([[1, 2.5], [0, 0.5]], quantities=[False, True])
    assert world.meanings.tolist() == [[0, 0.5], [1, 2.5]]
    assert world.objects.nodes[0].tolist() == [[0] * 5, [1, 0, 1, 0, 0], [0, 1, 0, 0, -1]]


def test_directed_trees_are_told_apart_whichever_way_their_edges_point():
    trees = np.zeros((120, 6, 6), bool)
    for tree, parents in zip(trees, itertools.product(*map(range, range(1, 6))), strict=True):
        tree[range(1, 6), parents] = True
    # There are 20 rooted trees of six nodes.
    assert data.adjacency_world(trees).size == data.adjacency_world(trees.swapaxes(1, 2)).size == 20


def test_padding_makes_no_new_object_wherever_it_lies():
    nodes, mask = np.array([[1, 2, 0], [7, 1, 2]])[..., None], np.array([[1.0, 1, 0], [0, 1, 1]])
    graphs = nets.Graphs(nodes[::-1], np.ones((2, 3, 3)), mask[::-1])
    world = data.adjacency_world(graphs)
    assert (world.objects.nodes.tolist(), world.objects.adjacency.sum()) == ([[[1], [2], [0]]], 2)
    for wrong, message in ((mask[0], "mask must hold"), (0 * mask, "has no nodes")):
        with pytest.raises(InputError, match=message):
            data.adjacency_world(graphs._replace(mask=wrong))


def test_each_seed_holds_out_its_own_fifth():
    world, held_out = data.tree_world([4, 4, 4]), set()
    for seed in range(3):
        split = data.HoldOut()(jax.random.key(seed), world)
        ood, test = (split.evaluated[name].tolist() for name in ("ood", "test"))
        assert (len(ood), sorted(ood + test)) == (13, [*range(64)])
        assert test == split.train.tolist()
        held_out.add(frozenset(ood))
    assert len(held_out) == 3
    assert [*data.HoldOut(0.0)(KEY, world).evaluated] == ["test"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: data.tree_world([100] * 9), "limits are 1,000,000 objects"),
        (lambda: data.tree_world([4, 0]), "at least 1"),
        (lambda: data.graph_world(KEY, 10, 4, degrees="same"), "rewirings of a graph of 4 nodes"),
        (lambda: data.graph_world(KEY, 10, 5000), "200 nodes"),
        (lambda: data.graph_world(KEY, 10, 5, 1.0), "between 0 and 1"),
        (lambda: data.adjacency_world(np.full((2, 3, 3), 0.5)), "only 0 and 1"),
        (lambda: data.adjacency_world(np.zeros((3, 3))), r"\[graphs, nodes, nodes\]"),
        (lambda: data.attribute_world([[0.5]]), "whole numbers"),
    ],
)
def test_a_world_that_cannot_be_made_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
