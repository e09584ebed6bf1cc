"""A tape near one point, enclosed in Arb's ball arithmetic.

For y in a ball round 0, each value f obeys f(y) = f(0) + S y for some S in `slope`. Unlike a Jacobian, a
slope about a fixed point needs no continuity elsewhere, so sign(v) * v**2 has one at v = 0. A value that
jumps or is infinitely steep there has a slope that is not finite.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from flint import arb, arb_mat, fmpq

from .arrays import Floats
from .atoms import ONE, Combination, collapse
from .table import Table, rises
from .tape import Tape

UNDEFINED = arb("nan")
UNIT = arb(0, 1)
PINPOINT = 2.0**-40  # the radius of a ball so small that slopes over it are those at its centre


class Local(NamedTuple):
    """One value. On request, also f(y) = f(0) + g y + y'Hy for some g in `gradient`, H in `curvature`."""

    centre: arb  # f(0)
    span: arb  # every f(y); not finite if f may be undefined
    slope: arb_mat  # one row
    gradient: Any = None
    curvature: Any = None


def _sqrt(a: arb) -> tuple[arb, arb, arb]:
    root = a.sqrt()
    return root, 1 / (2 * root), -1 / (4 * root * a)


def _root(a: arb) -> tuple[arb, arb, arb]:
    if a > 0:
        return _sqrt(a)
    return arb(0).union(a.upper().max(arb(0)).sqrt()), UNDEFINED, UNDEFINED


def _tanh(a: arb) -> tuple[arb, arb, arb]:
    t = a.tanh() if a.rad() < 1 else a.lower().tanh().union(a.upper().tanh())  # Arb's own blows up on a wide ball
    return t, 1 - t * t, -2 * t * (1 - t * t)


def _floor(a: arb) -> tuple[arb, arb, arb]:
    low, high = a.lower().floor(), a.upper().floor()
    return (low, arb(0), arb(0)) if low == high else (low.union(high), UNDEFINED, UNDEFINED)


# Each function with its first two derivatives.
_SMOOTH: dict[str, Callable[[arb], tuple[arb, arb, arb]]] = {
    "recip": lambda a: (1 / a, -1 / (a * a), 2 / (a * a * a)),
    "sqrt": _sqrt,
    "root": _root,
    "exp": lambda a: (a.exp(),) * 3,
    "log": lambda a: (a.log(), 1 / a, -1 / (a * a)),
    "sin": lambda a: (a.sin(), a.cos(), -a.sin()),
    "cos": lambda a: (a.cos(), -a.sin(), -a.cos()),
    "tanh": _tanh,
    "atan": lambda a: (a.atan(), 1 / (1 + a * a), -2 * a / ((1 + a * a) * (1 + a * a))),
    "floor": _floor,
}


def _sum(weights: Sequence[Any], matrices: Sequence[Any]) -> Any:
    """An exactly zero weight removes its term, even one that is not finite."""
    total = arb_mat(matrices[0].nrows(), matrices[0].ncols())
    for weight, matrix in zip(weights, matrices, strict=True):
        if not weight == 0:  # noqa: SIM201 - a ball can be neither equal nor unequal
            total += matrix * weight
    return total


def _hull(a: Any, b: Any) -> Any:
    if a is None:
        return None
    return arb_mat(a.nrows(), a.ncols(), [x.union(y) for x, y in zip(a.entries(), b.entries(), strict=True)])


def _chain(
    centre: arb, span: arb, args: Sequence[Local], over: Sequence[Any], at: Sequence[Any], bend: Any = 0
) -> Local:
    """The chain rule, from partial slopes `over` the ball, derivatives `at` its centre, and a `bend`."""
    slope = _sum(over, [a.slope for a in args])
    if args[0].gradient is None:
        return Local(centre, span, slope)
    product = args[0].slope.transpose() * args[-1].slope
    curvature = _sum([*at, bend], [*(a.curvature for a in args), product])
    return Local(centre, span, slope, _sum(at, [a.gradient for a in args]), curvature)


def _linear(weights: Sequence[Any], args: Sequence[Local], bias: Any = 0) -> Local:
    centre = sum((a.centre * w for w, a in zip(weights, args, strict=True)), arb(bias))
    span = sum((a.span * w for w, a in zip(weights, args, strict=True)), arb(bias))
    defined = all(a.span.is_finite() for a in args)
    return _chain(centre, span if defined else UNDEFINED, args, weights, weights)


def _ball(number: Fraction) -> arb:
    return arb(fmpq(number.numerator, number.denominator))


def _either(centre: arb, a: Local, b: Local, joined: bool) -> Local:
    """A value that is a or b, and which moves from its centre as one of them does if they are `joined`."""
    span = a.span.union(b.span) if a.span.is_finite() and b.span.is_finite() else UNDEFINED
    if not joined:
        return _chain(centre, span, [a], [UNDEFINED], [UNDEFINED])
    return Local(centre, span, *(_hull(x, y) for x, y in zip(a[2:], b[2:], strict=True)))


def _tabulated(table: Table, args: Sequence[Local]) -> Local:
    """By the mean value theorem, from the entry nearest to the centre."""
    values = table.values
    entry = [
        int(np.clip(round(float(a.centre.mid())), 0, size - 1)) for a, size in zip(args, values.shape, strict=True)
    ]

    def slopes(ranges: list[arb]) -> list[arb]:
        cells = []
        for span, index, size in zip(ranges, entry, values.shape, strict=True):
            first, last = np.clip(np.floor([-above(-span), above(span)]), -1, size - 1).astype(int) + 1
            cells.append(slice(min(first, index + 1), max(last, index) + 1))
        ends = [rises(values, axis) for axis in range(len(args))]
        hulls = [arb(low[*cells].min()).union(arb(high[*cells].max())) for low, high in ends]
        return [hull * arb(1, 2.0**-50) for hull in hulls]

    offsets = [a.centre - index for a, index in zip(args, entry, strict=True)]
    centre = sum((s * d for s, d in zip(slopes([a.centre for a in args]), offsets, strict=True)), arb(values[*entry]))
    span = arb(values.min()).union(arb(values.max()))
    return _chain(centre, span, args, slopes([a.span for a in args]), [UNDEFINED] * len(args))


class Neighbourhood:
    """The ball |y| <= radius, in `size` dimensions."""

    def __init__(self, size: int, radius: float, second_order: bool = False) -> None:
        self.size, self.radius, self.second_order = size, arb(radius), second_order

    def affine(self, centre: Any, slope: Sequence[Any]) -> Local:
        row = arb_mat(1, self.size, list(slope))
        second = (row, arb_mat(self.size, self.size)) if self.second_order else (None, None)
        return Local(arb(centre), self._reach(arb(centre), row), row, *second)

    def anywhere_in(self, low: float, high: float) -> Local:
        """A constant that is only known to lie in this range. What is enclosed then holds for each of its values."""
        return self.affine(arb(low).union(arb(high)), [0] * self.size)

    def about(self, centres: Floats, scales: Floats) -> list[Local]:
        """centres + scales * y."""
        return [self.affine(float(c), row.tolist()) for c, row in zip(centres, np.diag(scales), strict=True)]

    def enclose(self, tape: Tape, inputs: Sequence[Local]) -> list[Local]:
        atoms, values = collapse(tape), list(inputs)
        for op, args in atoms.definitions:
            values.append(self._tightened(self._apply(op, [self._combined(arg, values) for arg in args])))
        return [self._combined(output, values) for output in atoms.outputs]

    def moved(self, value: Local, centre: float) -> Local:
        """The value, less the constant that makes it exactly `centre` at y = 0."""
        span = value.span - value.centre + centre
        return self._tightened(value._replace(centre=arb(centre), span=span))

    def _reach(self, centre: arb, slope: arb_mat) -> arb:
        sizes = [entry.abs_upper() for entry in slope.entries()]
        return centre + UNIT * (self.radius * sum((s * s for s in sizes), arb(0)).upper().sqrt())

    def _tightened(self, value: Local) -> Local:
        reach = self._reach(value.centre, value.slope)
        if value.span.is_finite() and reach.is_finite() and reach.rad() < value.span.rad():
            return value._replace(span=reach)
        return value

    def _combined(self, combination: Combination, values: Sequence[Local]) -> Local:
        bias, read = _ball(combination.get(ONE, Fraction(0))), [i for i in combination if i != ONE]
        if not read:
            return self.affine(bias, [0] * self.size)
        return self._tightened(_linear([_ball(combination[i]) for i in read], [values[i] for i in read], bias))

    def _apply(self, op: str | Table, args: list[Local]) -> Local:
        a, b = args[0], args[-1]
        if not all(arg.span.is_finite() for arg in (args[:1] if op == "where" else args)):
            return _chain(UNDEFINED, UNDEFINED, [a], [UNDEFINED], [UNDEFINED])
        if isinstance(op, Table):
            return _tabulated(op, args)
        if op == "copy":
            return a
        if op in ("mul", "square"):
            if not all(entry.is_finite() for entry in b.slope.entries()):
                a, b = b, a  # so that this slope is multiplied by the other's centre, which may be 0
            centres = [b.centre, a.centre]
            return _chain(a.centre * b.centre, a.span * b.span, [a, b], [b.centre, a.span], centres, 1)
        if op in ("abs", "relu"):
            b = _linear([-1 if op == "abs" else 0], [a])
            if a.span > 0 or a.span < 0:
                return a if a.span > 0 else b
            kink = _either(a.centre.max(b.centre), a, b, joined=True)
            if kink.gradient is None or a.centre == 0:
                return kink
            return kink._replace(gradient=kink.slope, curvature=arb_mat(self.size, self.size))
        if op == "where":
            test, a, b, gap = args
            if test.span > 0 or test.span <= 0:
                return a if test.span > 0 else b
            centre = a.centre if test.centre > 0 else b.centre if test.centre <= 0 else a.centre.union(b.centre)
            return _either(centre, a, b, joined=gap.centre == 0)
        centre, at, _ = _SMOOTH[op](a.centre)
        span, over, second = _SMOOTH[op](a.span)
        return _chain(centre, span, [a], [over], [at], second / 2)


def stacked(rows: Sequence[Any]) -> arb_mat:
    return arb_mat([row.entries() for row in rows])


def middle(matrix: Any) -> Floats:
    """Midpoints, NaN where an entry is not finite."""
    entries = [float(entry.mid()) if entry.is_finite() else np.nan for entry in matrix.entries()]
    return np.reshape(entries, (matrix.nrows(), matrix.ncols()))


def above(value: arb) -> float:
    """A float that is at least the whole ball."""
    if not value.is_finite():
        return np.inf
    return 0.0 if value == 0 else float(np.nextafter(float(value.upper()), np.inf))
