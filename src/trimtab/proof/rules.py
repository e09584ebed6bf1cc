"""A line through each operation, and a bound on the operation's distance from it.

A rule is given each argument's centre and radius. For all arguments within those,

    |op(args) - value - sum(slope * (arg - centre))| <= error,

apart from rounding of relative size ROUNDING in these terms, which `forms` adds.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ..core import series
from ..core.xla import stored

# 8192 units of rounding. It covers a sum of a few thousand terms in any order, with or without fused
# multiply-adds, and elementary functions that are hundreds of units off.
ROUNDING = 2.0**-40

# How far a function strays from its parabola through -1, 0 and 1, for each unit of third derivative:
# max |d (d*d - 1)| / 6 = 0.06415. The rest allows for the middle node being off centre by rounding.
_CUBIC = 0.065


class Line(NamedTuple):
    value: Array
    slopes: tuple[Any, ...]
    error: Any
    defined: Any = True


Rule = Callable[[list[Array], list[Array]], Line]


def ends(centre: Array, radius: Array) -> tuple[Array, Array]:
    """The interval, rounded outward."""
    reach = radius + ROUNDING * (jnp.abs(centre) + radius)
    return centre - reach, centre + reach


def _nearest_zero(low: Array, high: Array) -> Array:
    return jnp.maximum(jnp.maximum(low, -high), 0)


def _smooth(
    function: Callable[[Array], Array],
    third: Callable[..., Any],
    defined: Callable[[Array, Array], Any] = lambda low, high: True,
    monotone: bool = True,
) -> Rule:
    """The secant, shifted half-way to the function. `third` bounds |f'''| from the ends and f there."""

    def rule(centres: list[Array], radii: list[Array]) -> Line:
        centre, radius = centres[0], radii[0]
        low, high = ends(centre, radius)
        reach = (high - low) / 2
        left, middle, right = stored(function(jnp.stack([low, centre, high])))
        chord = (left + right) / 2
        bulge = (middle - chord) / 2
        error = jnp.abs(bulge) + _CUBIC * third(low, high, left, right) * reach * reach * reach
        if not monotone:  # a sine is taken at an angle that has been rounded
            error += ROUNDING * (jnp.abs(centre) + reach)
        # Over a wide range a constant is closer. This also catches a `third` that overflowed.
        level, spread = (chord, jnp.abs(right - left) / 2) if monotone else (0.0, 1.0)
        sloped = error < spread
        return Line(
            jnp.where(sloped, chord + bulge, level),
            (jnp.where(sloped, (right - left) / (2 * reach), 0),),
            jnp.where(sloped, error, spread) + ROUNDING * (jnp.abs(left) + jnp.abs(middle) + jnp.abs(right)),
            defined(low, high),
        )

    return rule


def _sine(lead: float) -> Callable[[Array], Array]:
    # Stored, so that the sign and the series cannot see two roundings of the angle.
    return lambda angle: series.sine(stored(angle / jnp.pi + lead))


def _tanh(centres: list[Array], radii: list[Array]) -> Line:
    """The closest line, since a network's errors decide the size of the cells.

    tanh(x) - slope * x is extreme at an end, or at +-turn, where tanh is +-height.
    """
    centre = centres[0]
    low, high = ends(centre, radii[0])
    left, right = stored(jnp.tanh(jnp.stack([low, high])))
    slope = stored(jnp.clip((right - left) / (high - low), 1e-200, 1))
    height = stored(jnp.sqrt(1 - slope))
    turn = stored(series.log1p(2 * height * (1 + height) / slope) / 2)
    at_low, at_high = left - slope * (low - centre), right - slope * (high - centre)
    peak = jnp.where((low < turn) & (turn < high), height - slope * (turn - centre), at_low)
    trough = jnp.where((low < -turn) & (-turn < high), slope * (turn + centre) - height, at_low)
    most, least = jnp.maximum(jnp.maximum(at_low, at_high), peak), jnp.minimum(jnp.minimum(at_low, at_high), trough)
    return Line((most + least) / 2, (slope,), (most - least) / 2 + 4 * ROUNDING * (jnp.abs(left) + jnp.abs(right)))


def _inverse_power(scale: float, base: Array, power: int) -> Array:
    # Far from 0 this must not underflow, since the cube of a wide radius multiplies it.
    return scale / jnp.minimum(base, 1e30) ** power


def _sqrt_third(low: Array, *_: Array) -> Array:
    return jnp.where(low > 0, _inverse_power(0.375, jnp.sqrt(low), 5), jnp.inf)


def _mul(centres: list[Array], radii: list[Array]) -> Line:
    return Line(centres[0] * centres[1], (centres[1], centres[0]), radii[0] * radii[1])


def _square(centres: list[Array], radii: list[Array]) -> Line:
    bulge = radii[0] * radii[0] / 2
    return Line(centres[0] * centres[0] + bulge, (2 * centres[0],), bulge)


def _abs(centres: list[Array], radii: list[Array]) -> Line:
    slope = jnp.clip(centres[0] / radii[0], -1, 1)
    bulge = radii[0] * (1 - slope * slope) / 2
    return Line(slope * centres[0] + bulge, (slope,), bulge + ROUNDING * radii[0])


def _relu(centres: list[Array], radii: list[Array]) -> Line:
    size = _abs(centres, radii)
    return Line((centres[0] + size.value) / 2, ((1 + size.slopes[0]) / 2,), size.error / 2)


def _floor(centres: list[Array], radii: list[Array]) -> Line:
    low, high = map(jnp.floor, ends(centres[0], radii[0]))
    return Line((low + high) / 2, (0.0,), (high - low) / 2)


def _where(centres: list[Array], radii: list[Array]) -> Line:
    """The arguments are the test, a, b and a - b. An undecided test gives the hull of a and b."""
    low, high = ends(centres[0], radii[0])
    first, second = low > 0, high <= 0
    share = jnp.where(first, 1.0, jnp.where(second, 0.0, 0.5))
    value = jnp.where(first, centres[1], jnp.where(second, centres[2], (centres[1] + centres[2]) / 2))
    error = jnp.where(first | second, 0, (jnp.abs(centres[3]) + radii[3]) / 2)
    return Line(value, (0.0, share, 1 - share, 0.0), error)


def clip(centre: Array, radius: Array, floor: Array, ceiling: Array) -> Line:
    """Both of an input's limits at once, which is tighter than one after the other."""
    low, high = ends(centre, radius)
    left, right = jnp.clip(low, floor, ceiling), jnp.clip(high, floor, ceiling)
    slope = (right - left) / (high - low)
    # clip(x) - slope * x is extreme at an end or at a limit; the two ends give the same.
    gaps = [
        jnp.clip(x, floor, ceiling) - slope * (x - centre)
        for x in (low, jnp.clip(floor, low, high), jnp.clip(ceiling, low, high))
    ]
    least, most = jnp.minimum(gaps[0], gaps[2]), jnp.maximum(gaps[0], gaps[2])
    least, most = jnp.minimum(least, gaps[1]), jnp.maximum(most, gaps[1])
    return Line((least + most) / 2, (slope,), (most - least) / 2 + ROUNDING * (jnp.abs(left) + jnp.abs(right)))


RULES: dict[str, Rule] = {
    "copy": lambda centres, radii: Line(centres[0], (1.0,), 0.0),
    "mul": _mul,
    "square": _square,
    "abs": _abs,
    "relu": _relu,
    "floor": _floor,
    "where": _where,
    "sin": _smooth(_sine(0.0), lambda *_: 1.0, monotone=False),
    "cos": _smooth(_sine(0.5), lambda *_: 1.0, monotone=False),
    "tanh": _tanh,
    "exp": _smooth(jnp.exp, lambda low, high, left, right: right),
    "log": _smooth(jnp.log, lambda low, *_: _inverse_power(2, low, 3), lambda low, high: low > 0),
    "sqrt": _smooth(jnp.sqrt, _sqrt_third, lambda low, high: low >= 0),
    "root": _smooth(lambda a: jnp.sqrt(jnp.maximum(a, 0)), _sqrt_third),
    "atan": _smooth(
        jnp.arctan, lambda low, high, *_: _inverse_power(2, jnp.sqrt(1 + _nearest_zero(low, high) ** 2), 3)
    ),
    "recip": _smooth(
        jnp.reciprocal,
        lambda low, high, *_: _inverse_power(6, _nearest_zero(low, high), 4),
        lambda low, high: (low > 0) | (high < 0),
    ),
}
