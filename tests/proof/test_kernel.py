"""Whole steps and landings against Arb, where the slack of a finished certificate cannot hide a lost term."""

from functools import cache, partial
from itertools import islice

import exact
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flint import arb
from plants import box, continuous, discrete, law, upright

import trimtab as tt
from trimtab.core.xla import compiled
from trimtab.proof import goal, kernel, settling, tube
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


def test_an_ellipsoids_bound_allows_for_cancellation_and_doubt():
    ellipsoid = Ellipsoid(np.array([[1e6, -1e6 / 3], [0, 1e-9]]), 1e9, 0.9)
    e = np.random.default_rng(0).uniform(1, 2, (CELLS, 1)) * [1, 3.00000001]
    with exact.precisely():
        for doubt in (0.0, 1e-9):
            for (a, b), bound in zip(e.tolist(), ellipsoid.cost_bound(e, np.array([0, doubt])), strict=True):
                y = ellipsoid.factor.astype(object) @ [arb(a), arb(b) + doubt]
                assert y @ y / 0.9 <= arb(bound)


def test_the_atlas_keeps_its_gap_its_edges_and_a_price_that_single_precision_rounds_down():
    atlas, centre = Atlas(np.array([[0.0, 1]])), np.linspace(-0.05, 1.05, CELLS)
    atlas.add(np.array([[[0, 0.5]], [[0.75, 1]]]), np.array([[0.7, 0], [0.7, 0]]))
    read = compiled(lambda chart, c, r: chart.read(c, r)[0])
    highest = np.asarray(read(atlas.chart(), centre[None], np.full((1, CELLS), 0.02)))
    proved = (abs(centre - 0.25) < 0.23) | (abs(centre - 0.875) < 0.105)
    assert np.array_equal(highest < np.inf, proved) and (highest >= 0.7).all()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("limit", ["u_bounds", "x_bounds"])
def test_the_first_ellipsoid_stops_at_the_nearer_limit(limit, sign):
    """x+ = 1.25 x + u is lost from 1 away, if the input that would bring it back is at most 0.25."""
    near = {"u_bounds": 0.25, "x_bounds": 1}[limit]
    problem = discrete(lambda x, u: 1.25 * x + u, **{limit: sorted((near * sign, -9 * sign))})
    ellipsoid = goal.prove_near_goal(law(problem, lambda x: -0.75 * x))
    assert 0.1 < np.sqrt(ellipsoid.level) / abs(ellipsoid.factor[0, 0]) <= 1


def test_the_first_ellipsoid_must_pay_for_the_cost():
    """The whole cost is 5 x^2 / 3, and V / share is x^2 / share."""
    halving = law(discrete(lambda x, u: x + u), lambda x: -x / 2)
    assert goal.prove_within(halving, Ellipsoid(np.eye(1), 1, 0.59))
    assert not goal.prove_within(halving, Ellipsoid(np.eye(1), 1, 0.61))


def followed(cells, chart, most_steps, least_steps=0, *, loop):
    """The kernel on at most CELLS cells, uncompiled, which for one state and a few steps is far quicker."""
    count = len(cells.centre)
    with jax.enable_x64(True), jax.disable_jit():
        padded = kernel.Cells(*(jnp.asarray(np.resize(part, (CELLS, *part.shape[1:]))) for part in cells))
        results = kernel._follow(loop, chart, padded, count, np.array([least_steps, most_steps]))
    return kernel.Results(*(np.asarray(part)[:count] for part in results))


def check_landings(controller, centre, half, level, budget=np.inf, least_steps=0):
    """All that `Cells` promises of those that land, for x+ = x + u and V / share = 8 x^2."""
    problem, ones = controller.problem, np.ones((CELLS, 1))
    (low, high), period = problem.limits[0].tolist(), float(problem.period[0])
    half, budget = half * ones[:, 0], budget * ones[:, 0]
    axes, padding = 0.75 * half[:, None, None], 0.25 * half[:, None]
    cells = kernel.Cells(centre[:, None], axes, padding, level * ones[:, 0], budget, 0 * ones)
    loop = tube.Loop.of(controller, Ellipsoid(np.eye(1), level, 0.125))
    results = followed(cells, Atlas.blank(problem.box), 3, least_steps, loop=loop)
    landed = np.flatnonzero(results.outcome == kernel.Outcome.LANDED)
    assert len(landed) > 10

    def wrapped(x):
        return x - period * (x / period + 0.5).floor() if period else x

    with exact.precisely():
        for i in landed:
            for s in (-1, 1):
                x, spent = wrapped(arb(centre[i]) + (arb(axes[i, 0, 0]) + arb(padding[i, 0])) * s), arb(0)
                for _ in range(results.steps[i] - 1):
                    (u,) = exact.evaluate(controller.law, [x])
                    x, spent = wrapped(x + u), spent + exact.evaluate(problem.cost, [x, u])[0]
                    assert low <= x <= high
                bound = arb(results.bound[i]) + arb(results.bound_slope[i, 0]) * s
                assert results.steps[i] > least_steps and x * x <= level
                assert spent + 8 * x * x <= bound.min(arb(min(budget[i], 1e300)))


def overshooting(sign=1):
    """From beyond about 1.5 sign, its first step breaks the limit on the other side, and its second is back."""
    problem = discrete(lambda x, u: x + u, x_bounds=sorted((-sign, 4 * sign)))
    return law(problem, lambda x: -1.5 * x - sign * x**2 / 8)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_cell_lands_only_within_the_limits_and_the_level(sign):
    check_landings(overshooting(sign), sign * np.linspace(0, 2, CELLS), 0.15, level=1.7)


def test_a_cell_lands_only_within_its_budget():
    centre = np.linspace(0.3, 1, CELLS)
    check_landings(overshooting(), centre, 0.01, level=4.0, budget=6 * centre**2)


def test_a_cell_lands_only_after_its_least_steps():
    check_landings(overshooting(), np.linspace(0, 1, CELLS), 0.01, level=4.0, least_steps=1)


@pytest.mark.parametrize("widest", [0.2, 3.3])
def test_a_cell_across_one_seam_or_two_pays_for_the_far_side(widest):
    """The cost is high just below pi, and low just above -pi."""

    def q(x):
        return 1e-3 * x[0] ** 2 + np.maximum(x[0] - 1, 0)

    problem = discrete(lambda x, u: x + u, Q=q, R=1e-3, x_bounds=box(np.pi), periodic=[0])
    half = np.resize([0.01, widest], CELLS)
    centre = half - np.pi - 0.1 + np.linspace(0, 0.05, CELLS)
    check_landings(law(problem, lambda x: -x), np.maximum(centre, -3.14), half, level=0.1)


@pytest.mark.parametrize(("reach", "holds"), [(1.1, False), (3, True)])
def test_the_settling_box_must_hold_a_run_from_deep_within_the_ellipsoid(reach, holds):
    """The state goes from 0.5 to 1.3 and then to 0. From the ellipsoid's edge it goes straight to 0."""
    problem = discrete(lambda x, u: x + u)
    ellipsoid = Ellipsoid(np.eye(1), 1.0, np.inf)
    run = partial(followed)  # in place of a Runner, which would compile the kernel
    run.loop = tube.Loop.of(law(problem, lambda x: 1.3 * np.maximum(1 - 4 * abs(x - 0.5), 0) - x), ellipsoid)
    rounds = settling.returns(problem, ellipsoid, np.array(box(reach), float), run, 2)
    assert any(islice(rounds, 6)) == holds
