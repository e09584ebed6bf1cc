"""The merged tree against the cells that were proved."""

import itertools

import exact
import numpy as np
import pytest
from flint import arb

from trimtab.proof import ledger
from trimtab.proof.ledger import Ledger
from trimtab.proof.tree import Tree, halves


def searched(n, random, bound_of):
    """A made-up search that proves most of the left of the box. Some proved cells are refined, in part."""
    box = np.tile([-0.3, 1.1], (n, 1))
    record, nodes, boxes, proofs = Ledger(box), np.zeros(1, int), box[None], []
    for depth in range(14):
        proved = (boxes[:, 0, 1] < 0.7) & (random.random(len(boxes)) < (0.9 if depth > 9 else 0.1))
        split = (~proved | (random.random(len(boxes)) < 0.3)) & (random.random(len(boxes)) < 0.99) & (depth < 13)
        axes, bounds = random.integers(n, size=split.sum()), bound_of(boxes[proved])
        proofs.append((boxes[proved], bounds))
        nodes = record.add(nodes[split], axes, nodes[proved], boxes[proved], bounds)
        boxes = halves(boxes[split], axes)
    return record, *map(np.concatenate, zip(*proofs, strict=True))


@pytest.mark.parametrize("most_numbers", [10**6, 100])
@pytest.mark.parametrize("n", [1, 2, 4])
def test_the_tree_holds_just_the_proved_cells_and_never_underprices(n, most_numbers, monkeypatch):
    monkeypatch.setattr(ledger, "_MOST_NUMBERS", most_numbers)
    monkeypatch.setattr(ledger, "CHUNK", 64)
    random = np.random.default_rng(n)

    def tangents(boxes):
        centres = boxes.mean(axis=2) * random.uniform(0.99, 1.01, boxes.shape[:2])
        return np.c_[10 - (centres**2).sum(axis=1), 2 * centres]

    record, boxes, bounds = searched(n, random, tangents)
    tree, e = record.tree(1.0), random.uniform(-0.3, 1.1, (1500, n))
    inside = ((boxes[..., 0] <= e[:, None]) & (e[:, None] < boxes[..., 1])).all(axis=2)
    own, found = bounds[:, 0] + e @ bounds[:, 1:].T, tree.cost_bound(e)
    proved = inside.any(axis=1)
    assert np.array_equal(found < np.inf, proved) and 0.3 < proved.mean() < 0.8
    assert (found >= np.where(inside, own, np.inf).min(axis=1))[proved].all()
    assert tree.volume / 1.4**n == pytest.approx(proved.mean(), abs=0.04)
    assert len(tree.axes) < record.splits and tree.bounds.size <= most_numbers + n + 1
    if most_numbers > 100:
        assert (found <= 1.021 * np.where(inside, own, 0).max(axis=1))[proved].all()


def test_a_search_that_proved_nothing():
    record = Ledger(np.array([[0.0, 1]]))
    record.add(np.array([0]), np.array([0]), np.zeros(0, int), np.zeros((0, 1, 2)), np.zeros((0, 2)))
    assert record.tree(1.0).volume == 0 and record.tree(1.0).cost_bound(np.array([[0.5]])) == np.inf


def test_a_stored_bound_is_nowhere_below_the_proved_one_in_exact_arithmetic():
    box, none = np.array([[-0.3, 1.1]]), np.zeros(0, int)
    for proved in np.random.default_rng(0).uniform([5, -1], [6, 1], (20, 2)):
        record = Ledger(box)
        record.add(none, none, np.zeros(1, int), box[None], proved[None])
        (kept,) = record.tree(1.0).bounds
        with exact.precisely():
            assert all(arb(kept[0]) + arb(kept[1]) * e >= arb(proved[0]) + arb(proved[1]) * e for e in map(arb, box[0]))


def test_a_tree_is_connected_only_if_every_node_is_made_before_it_is_read():
    for size in range(1, 10):
        for cuts in itertools.product([0, -1], repeat=size):
            waiting = 1 + np.cumsum(2 * np.array(cuts) + 1)
            tree = Tree(np.array([[0.0, 1]]), np.array(cuts), np.zeros(0, int), np.zeros((0, 2)))
            assert tree.is_connected == (waiting[:-1].all() and not waiting[-1])
