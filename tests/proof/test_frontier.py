"""The frontier against a plain list of its cells, and the work on rows that it spreads over the cores."""

import numpy as np
import pytest

from trimtab.proof import frontier
from trimtab.proof.atlas import Atlas
from trimtab.proof.frontier import Frontier, Open
from trimtab.proof.rows import by_rows


def cells(nodes):
    """Each one's box and size follow from its node."""
    ones, no = np.ones(len(nodes)), np.zeros(len(nodes), bool)
    return Open(nodes, nodes[:, None, None] + np.array([[0.0, 1]]), 1.5 + np.sin(nodes), ones, ones, no, no, no)


@pytest.mark.parametrize("most", [8, 40_000])
def test_each_cell_comes_out_once_and_unchanged(most):
    made = 30 * most if most < 100 else 3 * most
    open_cells, taken = Frontier(cells(np.arange(made))), []
    while len(open_cells):
        taken.append(open_cells.take(most // 2, most))
        if len(taken) < 6:
            open_cells.add(cells(np.arange(made, made := made + most)))
    for part in taken:
        assert len(part.nodes) <= most and all(map(np.array_equal, part, cells(part.nodes)))
    assert np.array_equal(np.sort(np.concatenate([part.nodes for part in taken])), np.arange(made))
    assert open_cells.gain == 0


def test_a_full_frontier_keeps_the_best_by_the_latest_judgement(monkeypatch):
    monkeypatch.setattr(frontier, "_KEPT", 50)
    open_cells = Frontier(cells(np.arange(200)))
    open_cells.sort(4, lambda some: some._replace(promise=some.nodes / some.size))
    assert len(open_cells) == 50 and open_cells.gain == pytest.approx(sum(range(150, 200)))
    assert open_cells.take(4, 4).nodes.tolist() == [196, 197, 198, 199]


def test_chunks_of_rows_come_back_in_order():
    x = np.arange(100.0)
    total, same = by_rows(lambda a, b: (a + b.size, b), x, cells(x), size=7)
    assert np.array_equal(total, x + (1.5 + np.sin(x))) and all(map(np.array_equal, same, cells(x)))


def test_a_chart_is_redrawn_only_after_enough_work():
    atlas, work = Atlas(np.array([[0.0, 1]])), [0]
    charts = atlas.charts(lambda: work[0])
    assert next(charts).gaps[-1] == atlas.pixels
    atlas.add(np.array([[[0.0, 1]]]), np.array([[1.0, 0]]))
    assert next(charts).gaps[-1] == atlas.pixels
    work[0] = atlas.pixels
    assert next(charts).gaps[-1] == 0
