"""A region's operations against Arb. Sets are compared by how far they reach in a direction, which is exact."""

from itertools import product

import exact
import jax
import numpy as np
import pytest
from flint import arb
from plants import discrete, law

import trimtab as tt
from trimtab.core.xla import compiled
from trimtab.proof import tube
from trimtab.proof.ellipsoid import Ellipsoid
from trimtab.proof.forms import Forms
from trimtab.proof.tube import Loop, Region

LANES = 64

region_of, ceiling, advanced = map(compiled, (Region.of, tube.ceiling, tube.advanced))


def lanes(*arrays):
    """Each lane's part of the arrays, in Arb."""
    return zip(*(np.moveaxis(np.frompyfunc(arb, 1, 1)(np.asarray(a)), -1, 0) for a in arrays), strict=True)


def blur_reach(blur, direction):
    return (direction @ blur @ direction).nonnegative_part().sqrt()


def some(random, *shape):
    """Half of the lanes are 0, so that each term is at times the only one."""
    return random.normal(size=(*shape, LANES)) * (random.random(LANES) < 0.5)


def flat_region(random):
    """Its blur is exactly the segment between +-segment. Across that, g' blur g is all rounding."""
    segment = some(random, 2).astype(np.float32).astype(float)
    return (some(random, 2), some(random, 2, 2), segment[:, None] * segment), segment


def some_forms(random, region, segment):
    """Two rows over the states and an input. In every other lane, they look almost across the segment."""
    slope = np.concatenate([random.normal(size=(2, 2, LANES)), some(random, 2, 1)], axis=1)
    across = np.array([segment[1], -segment[0] * (1 + 1e-9)]) * np.asarray(region.extent)
    slope[:, :2, ::2] = (random.normal(size=(2, 1, LANES)) * across)[..., ::2]
    return Forms(some(random, 2), slope, np.abs(some(random, 2)))


def test_a_regions_extent_holds_it():
    (centre, axes, blur), _ = flat_region(np.random.default_rng(0))
    with exact.precisely():
        for a, b, extent in lanes(axes, blur, region_of(centre, axes, blur).extent):
            assert all(abs(a[i]).sum() + b[i, i].sqrt() <= extent[i] for i in range(2))


def test_the_ceiling_is_above_the_forms_throughout_the_region():
    random = np.random.default_rng(1)
    given, segment = flat_region(random)
    now = region_of(*given)
    forms = some_forms(random, now, segment)
    with exact.precisely():
        for axes, half, extent, centre, slope, error, top, top_slope in lanes(
            given[1], segment, now.extent, *forms, *ceiling(now, forms)
        ):
            in_states = slope[:, :2] / extent
            untracked = abs(in_states @ half) + abs(slope[:, 2]) + error
            assert (centre + untracked + abs(in_states @ axes - top_slope).sum(axis=1) <= top).all()


def test_the_next_region_holds_the_old_errors_and_the_new():
    """For each s apart, since the cost bound is a function of s."""
    random = np.random.default_rng(2)
    given, segment = flat_region(random)
    now = region_of(*given)
    forms = some_forms(random, now, segment)
    loop = Loop.of(law(discrete(lambda x, u: x / 2 + u[0], n=2), lambda x: -x[0] / 4), Ellipsoid(np.eye(2), 1, 1))
    directions = np.r_[np.eye(2), random.normal(size=(8, 2))].astype(object)
    with exact.precisely():
        for axes, blur, centre, slope, error, new_centre, extent, new_axes, new_blur in lanes(
            now.axes, now.blur, *forms, *advanced(loop, now, forms)
        ):
            for g in directions:
                carried = g @ slope[:, :2]
                moved = abs(g @ (centre - new_centre)) + abs(carried @ axes - (g * extent) @ new_axes).sum()
                errors = blur_reach(blur, carried) + abs(g @ slope[:, 2]) + abs(g) @ error
                assert moved + errors <= blur_reach(new_blur, g * extent)


@pytest.mark.parametrize("disturbance", ["none", "per_step", "measurement", "actuator"])
def test_a_step_holds_the_next_state_and_the_prices(disturbance):
    sizes = {name: 0.125 * (name == disturbance) for name in ("per_step", "measurement", "actuator")}
    problem = discrete(lambda x, u: x + u, u_bounds=(-2, 3), uncertainty=tt.Uncertainty(**sizes))
    loop = Loop.of(law(problem, lambda x: -1.5 * x - x**2 / 8), Ellipsoid(np.eye(1), 1, 1))
    random = np.random.default_rng(3)
    centre, half = random.uniform(-3, 3, (1, LANES)), 10 ** random.uniform(-3, 0, (1, 1, LANES))
    with jax.enable_x64(True), jax.disable_jit():  # quicker than compiling it
        now = Region.of(centre, half, 0 * half)
        forms = tube.step(loop, now, np.zeros(LANES, int))
    with exact.precisely():
        for (start,), (extent,), middle, slope, error in lanes(now.centre, now.extent, *forms):
            for s, sign in product((-1, 0, 1), (-1, 1)):
                push, noise, slip = (sign * size for size in sizes.values())
                x = start + extent * s
                u = (-1.5 * (x + noise) - (x + noise) ** 2 / 8).max(arb(-2)).min(arb(3))
                truth = np.array([x + u + slip + push, x * x + u * u, x * x])
                assert (abs(truth - middle - slope[:, 0] * s) <= abs(slope[:, 1]) + error).all()
