"""A multilinear function on a cell that is under stage cost + W(next state), for every input of a move.

W is replaced by one multilinear patch that is under it in the move's box. That loses only second-order terms
where W is smooth, and lowers only the top of a cliff. Values are kept in lists, since XLA does not vectorise
a loop that stacks them.
"""

from collections.abc import Iterable
from functools import reduce
from itertools import product
from typing import Any

import jax.numpy as jnp
from jax import Array

from ..core.xla import compiled, stored
from .forms import FLOOR, Forms
from .lattice import corners
from .moves import WINDOW, Move
from .rules import ROUNDING

# How far a patch may dip below all that it lies under, as a share of the stage cost. With none, smooth slopes
# turn into terraces. With much, the foot of a cliff becomes a ditch that runs can follow cheaply.
_DIP = 1 / 16


@compiled
def backed_up(pyramid: Array, move: Move) -> list[Array]:
    """The function's values at the cell's corners. They are not negative, and are inf if no input is allowed."""
    n, cost = len(move.nodes), move.cost.rows(0)
    signs = [[2 * side - 1 for side in corner] for corner in corners(n)]
    base = stored(_least_in_bowl(cost.slope[n:], move.bowl) - cost.error)
    paid = [_at(cost, corner) + base for corner in signs]
    least = stored(_lowest(paid))
    # 0 is a bound too, but only at all corners at once: a patch through the larger of the two would be too high.
    paid, least = stored(([jnp.where(least >= 0, p, 0) for p in paid], jnp.maximum(least, 0)))

    patch = _read(pyramid, move.nodes)
    rounding = stored(ROUNDING * reduce(jnp.maximum, patch) + FLOOR)
    for low, high in zip(*move.box[:, ::-1], strict=True):  # each pass moves the last axis to the front
        lines = [patch[i : i + WINDOW + 1] for i in range(0, len(patch), WINDOW + 1)]
        ends = [_line_under(line, low, high, _DIP * least) for line in lines]
        patch = stored([pair[side] for side in (0, 1) for pair in ends])

    bottom = stored(jnp.maximum(_lowest(patch) - rounding, 0))
    level = [p + bottom for p in paid]
    tilted = stored(_composed(move, patch, signs, rounding))
    # Any blend of the two is a bound. Take as much of the tilted one as digs no pit.
    floor = bottom + least / 2
    pairs = list(zip(level, tilted, strict=True))
    share = stored(_lowest(jnp.where(b < floor, jnp.clip((a - floor) / (a - b + FLOOR), 0, 1), 1) for a, b in pairs))
    inside = [jnp.where(move.lands, jnp.maximum((1 - share) * a + share * b, 0), jnp.inf) for a, b in pairs]
    return [jnp.minimum(bound, p + move.exit_cost) * (1 - ROUNDING) for bound, p in zip(inside, paid, strict=True)]


def _lowest(values: Iterable[Any]) -> Array:
    return reduce(jnp.minimum, values)


def _at(form: Forms, corner: list[int]) -> Array:
    """The form's middle at a corner of the cell."""
    return form.centre + sum(sign * form.slope[j] for j, sign in enumerate(corner))


def _least_in_bowl(slopes: Iterable[Array], bowl: Array) -> Any:
    """The least of sum(slope * s + weight * s^2), for each s from -1 to 1."""
    terms = []
    for slope, weight in zip(slopes, bowl, strict=True):
        s = jnp.clip(-slope / (2 * weight + FLOOR), -1, 1)
        terms.append((slope + weight * s) * s)
    return sum(terms)


def _read(pyramid: Array, nodes: Array) -> list[Array]:
    places = (reduce(lambda i, j: i * len(pyramid) + j, node) for node in product(*map(list, nodes)))
    return stored([pyramid.ravel().at[i].get(mode="promise_in_bounds", wrap_negative_indices=False) for i in places])


def _line_under(values: list[Array], low: Array, high: Array, dip: Array) -> tuple[Array, Array]:
    """The ends of a line that is under the broken line through these values, from position low <= 1 to high."""

    def between(i: int, position: Array) -> Array:
        return (i + 1 - position) * values[i] + (position - i) * values[i + 1]

    right = between(0, high)
    for i in range(1, WINDOW):
        right = jnp.where(high > i, between(i, high), right)
    left, right = stored((between(0, low), right))
    rising, lower, upper = left <= right, jnp.minimum(left, right), jnp.maximum(left, right)
    # Each bend's value, and its share of the way from the lower end to the upper.
    bends = [
        (
            jnp.where(high > i, values[i], upper),
            jnp.where(high > i, jnp.where(rising, i - low, high - i) / (high - low), 1),
        )
        for i in range(1, WINDOW)
    ]
    least = _lowest([lower, *(value for value, _ in bends)])
    sag = reduce(jnp.maximum, (lower + way * (upper - lower) - value for value, way in bends))
    foot = stored(jnp.clip(lower - sag, least - dip, least))
    top = stored(_lowest([upper, *(jnp.where(way > 0, foot + (value - foot) / way, upper) for value, way in bends)]))
    return jnp.where(rising, foot, top), jnp.where(rising, top, foot)


def _composed(move: Move, patch: list[Array], signs: list[list[int]], rounding: Array) -> list[Array]:
    """At each corner of the cell, a bound on cost + patch(p) over the inputs, where p is the next state.

    The patch is mean + slopes . p + twist * p[0] * p[1]. For one input and one value of each error, the sum is
    multilinear in the cell's symbols but for their squares, which `bend` covers.
    """
    n, symbols = move.after.slope.shape[:2]
    cost, rows = move.cost.rows(0), [move.after.rows(axis) for axis in range(n)]

    def moment(*axes: int) -> Any:
        return (
            sum(reduce(lambda v, axis: v * s[axis], axes, value) for s, value in zip(signs, patch, strict=True)) / 2**n
        )

    slopes, twist = [moment(axis) for axis in range(n)], moment(0, 1) if n == 2 else 0.0
    play = [row.error + sum(jnp.abs(row.slope[n:])) for row in rows]
    sizes = [1 + abs(row.centre) + sum(jnp.abs(row.slope[:n])) + p for row, p in zip(rows, play, strict=True)]
    bend = sum(jnp.maximum(twist * rows[0].slope[j] * rows[-1].slope[j], 0) for j in range(n))
    base = moment() - bend - abs(twist) * play[0] * play[-1] - rounding * sizes[0] * sizes[-1] - cost.error
    base, slopes, twist = stored((base, slopes, twist))

    bounds = []
    for corner in signs:
        p = [_at(row, corner) for row in rows]
        gradient = [slope + twist * other for slope, other in zip(slopes, reversed(p), strict=True)]
        bound = base + _at(cost, corner) + twist * p[0] * p[-1]
        bound += sum(slopes[a] * p[a] - abs(gradient[a]) * rows[a].error for a in range(n))
        in_inputs = [cost.slope[j] + sum(gradient[a] * rows[a].slope[j] for a in range(n)) for j in range(n, symbols)]
        bounds.append(bound + _least_in_bowl(in_inputs, move.bowl))
    return bounds
