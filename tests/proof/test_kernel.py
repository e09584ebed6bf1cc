"""Whole steps and landings against Arb, where the slack of a finished certificate cannot hide a lost term."""

from functools import cache

import exact
import numpy as np
import pytest
from flint import arb
from plants import box, continuous, discrete, law, upright

import trimtab as tt
from trimtab.core.xla import compiled
from trimtab.proof import kernel, tube
from trimtab.proof.atlas import Atlas
from trimtab.proof.ellipsoid import Ellipsoid
from trimtab.proof.tree import halves

CELLS = 64


@cache
def controller():
    problem = continuous(
        upright, 0.05, substeps=2, x_bounds=box(np.pi, 30), u_bounds=(-12, 15), periodic=[0], N=[0.2, 0]
    )
    return law(problem, lambda x: -18 * x[0] - 5 * np.tanh(x[1]) - x[1])


def exact_step(e):
    """The next error and the stage cost."""
    problem = controller().problem
    period = arb(float(problem.period[0]))
    e = [e[0] - period * (e[0] / period + 0.5).floor(), e[1]]
    u = [exact.evaluate(controller().law, e)[0].max(arb(-12)).min(arb(15))]
    cost = exact.evaluate(problem.cost, e + u)[0]
    for _ in range(2):
        e = exact.evaluate(problem.motion, e + u)
    return e, cost


@pytest.mark.parametrize("size", [1e-13, 1e-3, 0.03])
def test_a_landed_cells_bound_holds_at_its_corners(size):
    random = np.random.default_rng(0)
    centre = random.uniform([-np.pi, -4], [np.pi, 4], (CELLS, 2))
    centre[::4, 0] = np.pi - size * random.uniform(0, 0.5, CELLS // 4)  # across the seam
    axes, zeros = size * random.uniform(-1, 1, (CELLS, 2, 2)), np.zeros((CELLS, 2))
    target = Ellipsoid(np.eye(2), 0.5, 0.9)
    cells = kernel.Cells(centre, axes, zeros + size / 4, np.full(CELLS, 0.5), np.full(CELLS, np.inf), zeros)
    results = kernel.follow(tube.Loop.of(controller(), target), Atlas(controller().problem.box).chart(), cells, 150)
    landed = np.flatnonzero(results.outcome == kernel.Outcome.LANDED)
    assert len(landed) > 20 and results.steps[landed].max() > 16
    with exact.precisely():
        for i in landed:
            for s in random.choice([-1.0, 1.0], (3, 4)):
                e = [
                    arb(centre[i, j]) + sum(arb(axes[i, j, k]) * s[k] for k in (0, 1)) + size / 4 * s[2 + j]
                    for j in (0, 1)
                ]
                spent = arb(0)
                for _ in range(results.steps[i] - 1):
                    e, cost = exact_step(e)
                    spent += cost
                period = float(controller().problem.period[0])
                value = (e[0] - period * (e[0] / period + 0.5).floor()) ** 2 + e[1] ** 2
                assert value <= 0.5
                assert spent + value / 0.9 <= arb(results.bound[i]) + float(results.bound_slope[i] @ s[:2])


@pytest.mark.parametrize("n", [1, 2, 3])
def test_the_atlas_never_covers_a_gap_or_underprices(n):
    random = np.random.default_rng(n)
    domain = np.tile([-0.3, 1.1], (n, 1))
    boxes, leaves = domain[None], []
    for depth in range(12 * n):
        done = random.random(len(boxes)) < (0.5 if len(boxes) > 200 else 0.1 * (depth > 3))
        leaves.append(boxes[done])
        boxes = halves(boxes[~done], random.integers(n, size=(~done).sum()))
    leaves = np.concatenate([*leaves, boxes])
    gaps, proved = leaves[-5:], leaves[:-5]
    bounds = np.c_[random.uniform(5, 6, len(proved)), random.uniform(-1, 1, (len(proved), n))]
    atlas = Atlas(domain)
    atlas.add(proved, bounds)
    centre = np.r_[random.uniform(-0.4, 1.2, (500, n)), gaps.mean(axis=2)]
    extent = 10 ** random.uniform(-4, -1, centre.shape)
    highest = np.asarray(compiled(lambda chart, c, r: chart.read(c, r)[0])(atlas.chart(), centre.T, extent.T))
    assert np.isfinite(highest).sum() > 100
    for c, r, most in zip(centre, extent, highest, strict=True):
        if most < np.inf:
            assert (c - r >= -0.3).all() and (c + r <= 1.1).all()
            assert not ((gaps[..., 0] < c + r) & (gaps[..., 1] > c - r)).all(axis=1).any()
            overlap = np.stack([np.maximum(proved[..., 0], c - r), np.minimum(proved[..., 1], c + r)], axis=-1)
            highs = bounds[:, 0] + (overlap * bounds[:, 1:, None]).max(axis=2).sum(axis=1)
            assert highs[(overlap[..., 0] < overlap[..., 1]).all(axis=1)].max() <= most


def test_an_ellipsoids_volume_and_edge():
    ellipsoid = tt.certify(tt.lqr(discrete(lambda x, u: x / 2 + u, 2, 2)), seconds=1e-9).ellipsoid
    reach = np.sqrt(ellipsoid.level) / ellipsoid.factor[0, 0]
    assert ellipsoid.volume == pytest.approx(np.pi * reach**2) and reach < 10
    assert np.isfinite(ellipsoid.cost_bound(np.array([[0.999999, 0], [1, 0]]) * reach, np.zeros(2))).tolist() == [1, 0]
