"""Following cells through the closed loop until each lands or fails.

A fixed number of lanes step together, and a lane that finishes takes the next cell. A cell's result does
not depend on its lane or its neighbours, so a search can be cut into tasks in any way.
"""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.arrays import Floats
from ..core.xla import compiled, on_cpu, stored
from . import tube
from .atlas import Chart
from .device import check_device
from .forms import LARGEST, Forms, total
from .rules import ROUNDING, ends
from .tube import Loop, Region

_SPREAD = 0.35  # of the cost so far: how much the atlas's bound may vary over a cell that lands in it
_RUNG = 0.15  # and the most that a rung's bound may be, since that is several times the true cost
_GPU_SLOPES = 2**26  # numbers in the slopes of all lanes, at most
_GPU_LANES, _GPU_DEPTH = 13, 16


class Outcome(IntEnum):
    UNDECIDED = 0
    LANDED = 1
    ESCAPES = 2  # every state of the cell breaks a limit
    LINGERS = 3  # it held together, but had not landed when its steps ran out


class Cells(NamedTuple):
    """What is asked of each cell, a row each. The cell is centre + axes @ s +- padding, s in [-1, 1].

    It lands at the first step k where V(x_k) <= level, with all limits kept at steps 1 to k, and with
    cost so far + V(x_k) / share <= budget + budget_slope . s. It may also land in the
    chart, whatever its level, if that is within its budget apart from rounding.
    """

    centre: Any  # (N, n)
    axes: Any  # (N, n, n)
    padding: Any  # (N, n)
    level: Any  # (N,)
    budget: Any  # (N,)
    budget_slope: Any  # (N, n)


class Results(NamedTuple):
    outcome: Any
    steps: Any
    bound: Any  # for a cell that landed: its whole cost is at most bound + bound_slope . s
    bound_slope: Any
    slack: Any  # roughly how much of the bound is the enclosure's width
    blame: Any  # the axis most worth halving


class _Lanes(NamedTuple):
    """The batch is the last axis."""

    cell: Array
    now: Region
    steps: Array
    spent: Array
    spent_slope: Array
    estimate: Array
    blame: Array
    safe: Array  # no limit may have been broken so far
    side: Array  # which sides of the seams this pass is on
    other_sides: Forms


def _choose(condition: Array, a: Any, b: Any) -> Any:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), a, b)


def _asked(cells: Cells, index: Array) -> Cells:
    return stored(Cells(*(jnp.moveaxis(part.at[index].get(mode="clip"), 0, -1) for part in cells)))


def _fresh(loop: Loop, cells: Cells, index: Array) -> _Lanes:
    cell, n, m = _asked(cells, index), len(loop.scale), loop.offset.shape[1]
    now = Region.of(cell.centre, cell.axes, tube.diagonal(n * cell.padding**2))
    zero, zeros, none = jnp.zeros(len(index)), jnp.zeros_like(cell.centre), jnp.zeros_like(index)
    rows = jnp.zeros((n + 2, len(index)))
    nothing = Forms(rows, jnp.zeros((n + 2, n + m, len(index))), rows)
    return _Lanes(index, now, none, zero, zeros, zero, zeros, none == 0, none, nothing)


def _pass(loop: Loop, chart: Chart, cells: Cells, steps: Array, lanes: _Lanes) -> tuple[_Lanes, Array, Results]:
    """Every lane a step on (or to the seam's other side), which of them finish, and how."""
    now, n, asked = lanes.now, len(loop.scale), _asked(cells, lanes.cell)
    forms = tube.step(loop, now, lanes.side)
    seams = tube.seams_crossed(loop, now)
    side = (lanes.side - seams) & seams  # counts through the subsets of `seams`, back to 0
    if loop.periodic:
        forms = stored(_choose(lanes.side == 0, forms, tube.either_side(loop, lanes.other_sides, forms)))

    (cost, value), (cost_slope, value_slope) = tube.ceiling(now, forms.rows(slice(n, None)))
    so_far = jnp.abs(lanes.spent) + total(jnp.abs(lanes.spent_slope), 0)
    highest = value + total(jnp.abs(value_slope), 0)
    rounding = ROUNDING * (so_far + loop.tail_weight * (jnp.abs(value) + highest))
    bound = lanes.spent + loop.tail_weight * value + rounding
    bound_slope = lanes.spent_slope + loop.tail_weight * value_slope
    affordable = bound + total(jnp.abs(bound_slope - asked.budget_slope), 0) * (1 + ROUNDING) <= asked.budget
    # Wider than half a period, a cell could cross two seams of one state.
    narrow = ((loop.period == 0) | (now.extent + loop.measurement < loop.period / 4)).all(0)
    in_ellipsoid = narrow & (highest <= asked.level) & affordable
    most, least = stored(chart.read(now.centre, now.extent))
    rung = stored(jnp.where(narrow, chart.rung(highest), jnp.inf))
    # Each landing loosens the bound, so it must be worth it against the cost since the last, or within a budget.
    earned = jnp.where(asked.budget < jnp.inf, jnp.inf, lanes.estimate)
    most = jnp.where(most - least <= _SPREAD * earned, most, jnp.inf)
    most = jnp.minimum(most, jnp.where(rung <= _RUNG * lanes.estimate, rung, jnp.inf))
    spare = asked.budget - lanes.spent - total(jnp.abs(lanes.spent_slope - asked.budget_slope), 0)
    in_atlas = (most < jnp.inf) & (most <= spare)
    landed = lanes.safe & (in_ellipsoid | in_atlas) & (lanes.steps >= steps[0])
    bound = jnp.where(in_ellipsoid, bound, lanes.spent + most + ROUNDING * (so_far + most))
    bound_slope = jnp.where(in_ellipsoid, bound_slope, lanes.spent_slope)

    after = tube.advanced(loop, now, forms.rows(slice(n)))
    low, high = ends(after.centre, after.extent)
    floor, ceiling = loop.state_limits
    kept = (low >= floor) & (high <= ceiling)
    inside = kept.all(0)
    centre_inside = ((after.centre >= floor) & (after.centre <= ceiling)).all(0)
    whole = narrow & (after.extent < 4 * loop.scale).all(0) & (cost < LARGEST)
    escapes = whole & ((high < floor) | (low > ceiling)).any(0)
    # A cell whose centre is out may yet be shown to leave whole, which saves splitting it.
    undecided = ~whole | (centre_inside & ~(inside & lanes.safe))
    lingers = lanes.steps >= steps[1]
    outcome = jnp.where(undecided, Outcome.UNDECIDED, Outcome.LINGERS)
    outcome = jnp.where(landed, Outcome.LANDED, jnp.where(escapes, Outcome.ESCAPES, outcome))

    blame = stored(lanes.blame + _blame(loop, now, forms) + total(jnp.where(kept[:, None], 0, jnp.abs(after.axes)), 0))
    estimate = lanes.estimate + jnp.where(in_ellipsoid, loop.tail_weight * forms.centre[n + 1], most)
    results = Results(outcome, lanes.steps + 1, bound, bound_slope, bound - estimate, blame.argmax(0))
    stepped = lanes._replace(
        now=after,
        steps=lanes.steps + 1,
        spent=lanes.spent + cost + ROUNDING * so_far,
        spent_slope=lanes.spent_slope + cost_slope,
        estimate=lanes.estimate + forms.centre[n],
        blame=blame,
        safe=lanes.safe & inside,
    )
    if loop.periodic:
        stepped = _choose(side == 0, stepped, lanes)._replace(side=side, other_sides=forms)
    return stepped, stored((side == 0) & (landed | escapes | undecided | lingers)), results


def _blame(loop: Loop, now: Region, forms: Forms) -> Array:
    """Each starting axis's share of the cell's size, weighted by this step's relative error."""
    n = len(loop.scale)
    sizes = total(jnp.abs(now.axes) * (now.extent / loop.scale)[:, None], 0)
    error = total((forms.error[:n] + total(jnp.abs(forms.slope[:n, n:]), 1)) / loop.scale, 0)
    return sizes / total(sizes, 0) * jnp.minimum(error / total(now.extent / loop.scale, 0), 0.1)


@compiled
def _follow(loop: Loop, chart: Chart, cells: Cells, count: Array, steps: Array) -> Results:
    capacity, width = len(cells.centre), lane_count(loop)

    def body(state: Any) -> Any:
        lanes, taken, results = state
        lanes, finished, new = _pass(loop, chart, cells, steps, lanes)
        finished &= lanes.cell < count
        rows = jnp.where(finished, lanes.cell, capacity)
        results = jax.tree.map(lambda old, part: old.at[rows].set(part.T, mode="drop"), results, new)
        counted = (jnp.tri(width) @ finished.astype(float)).astype(int) if on_cpu() else finished.cumsum()
        following = stored(taken + counted)
        return _choose(finished, _fresh(loop, cells, following - 1), lanes), following[-1], results

    whole, real = jnp.zeros(capacity, int), jnp.zeros(capacity)
    results = Results(whole, whole, real, jnp.zeros_like(cells.centre), real, whole)
    state = (_fresh(loop, cells, jnp.arange(width)), jnp.asarray(width), results)
    return jax.lax.while_loop(lambda state: (state[0].cell < count).any(), body, state)[2]


def lane_count(loop: Loop) -> int:
    """On a CPU, few enough for a step's arrays to stay in the cache. On a GPU, enough to fill it, if they fit."""
    if on_cpu():
        return 64
    rows = sum(bias.size for program in (loop.law, loop.motion, loop.prices) for _, bias, _ in program.weights)
    n, m = len(loop.scale), loop.offset.shape[1]
    return 2 ** int(np.clip(np.log2(_GPU_SLOPES / ((rows + 16 * n) * (n + m))), 6, _GPU_LANES))


def capacity(loop: Loop) -> int:
    """The most cells in one task."""
    return (128 if on_cpu() else _GPU_DEPTH) * lane_count(loop)


@cache
def _padding(rows: int) -> Callable[[Cells], Cells]:
    return compiled(
        lambda cells: Cells(*(jnp.zeros((rows, *part.shape[1:])).at[: len(part)].set(part) for part in cells))
    )


_ONE_AT_A_TIME = threading.Lock()


def follow(loop: Loop, chart: Chart, cells: Cells, most_steps: int, least_steps: int = 0) -> Results:
    """One task, of at most `capacity(loop)` cells."""
    count, steps, full = len(cells.centre), np.array([least_steps, most_steps]), capacity(loop)
    # Copying to a GPU is slow, so most of the padding is added there. Each size of copy is compiled once.
    copied = full if on_cpu() else max(lane_count(loop), 1 << (count - 1).bit_length())

    def filled(part: Floats) -> Floats:
        whole = np.zeros((copied, *part.shape[1:]))
        whole[:count] = part
        return whole

    padded = Cells(*map(filled, cells))
    padded = padded if on_cpu() else _padding(full)(padded)
    with _ONE_AT_A_TIME:
        check_device()
        _follow(loop, chart, padded, 0, steps)  # no work, so that threads do not each compile the kernel
    with nullcontext() if on_cpu() else _ONE_AT_A_TIME:  # one call fills a GPU, and more would only take its memory
        return Results(*(np.asarray(part)[:count] for part in _follow(loop, chart, padded, count, steps)))
