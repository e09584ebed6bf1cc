"""The tape's operations, reduced to the few that each arithmetic encloses in its own way."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from flint import arb, arb_mat

from .balls import EITHER_WAY, FRACTION, HALF, ZERO
from .form import Form, combine
from .program import Program
from .series import SERIES, Series

if TYPE_CHECKING:
    from ...core.tape import Node

_MOST_KNOTS = 256  # of a table under one enclosure; beyond that, only their least and greatest values are used


class Undefined(Exception):
    """A value may be undefined, or has no enclosure of the kind that is needed."""


class _Hinges(NamedTuple):
    """A position along one axis of a table."""

    anchor: int  # the nearest knot
    offset: Form  # from it
    hinges: list[Form]  # how far past each knot, going away from the anchor


class Arithmetic(ABC):
    def __init__(self) -> None:
        self.place = 0  # names the operation in hand, whatever the enclosures so far have been

    @abstractmethod
    def reach(self, a: Form) -> arb:
        """At least the distance of the value from its centre."""

    @abstractmethod
    def anywhere(self, ball: arb) -> Form:
        """A value of which only its range is known."""

    @abstractmethod
    def product(self, a: Form, b: Form) -> Form: ...

    @abstractmethod
    def smooth(self, series: Series, a: Form) -> Form: ...

    @abstractmethod
    def kink(self, a: Form, place: Hashable) -> Form:
        """max(a, 0), where a may have either sign."""

    @abstractmethod
    def switch(self, a: Form, place: int) -> Form:
        """Either a or 0."""

    def bounds(self, a: Form) -> tuple[arb, arb]:
        reach = self.reach(a)
        return a.centre.lower() - reach, a.centre.upper() + reach

    def run(self, program: Program, inputs: Sequence[Form]) -> list[Form]:
        values: dict[int, Any] = dict(enumerate(inputs))  # None for one that may be undefined
        for operation, indexes, results in program.steps:
            args = [values[i] for i in indexes]
            self.place += 1
            try:
                if isinstance(operation, arb_mat):
                    values.update(zip(results, combine(operation, _defined(args)), strict=True))
                else:
                    values[results[0]] = self._apply(operation, args)
            except Undefined:
                values.update(dict.fromkeys(results))
        return _defined([values[i] for i in program.outputs])

    def clip(self, a: Form, low: arb | None, high: arb | None) -> Form:
        self.place += 2
        if low is not None:
            a = self._larger(a, Form(low), self.place - 1)
        if high is not None:
            a = -self._larger(-a, Form(-high), self.place)
        return a

    def _apply(self, node: Node, args: list[Any]) -> Form:
        if node.op == "where":
            return self._where(*args)
        a, *rest = _defined(args)
        match node.op:
            case "mul":
                return self.product(a, rest[0])
            case "max":
                return self._larger(a, rest[0], self.place)
            case "abs":
                return self._larger(a, -a, self.place)
            case "root":
                return self.root(a)
            case "floor":
                low, high = self.bounds(a)
                low, high = low.lower().floor(), high.upper().floor()
                return Form(low) if low == high else self.anywhere(low.union(high))
            case "table" if node.table is not None:
                return self._table(node.table.values, args)
        return self.smooth(SERIES[node.op], a)

    def _where(self, test: Any, a: Any, b: Any) -> Form:
        low, high = self.bounds(*_defined([test]))
        if low > 0 or high <= 0:
            return _defined([a if low > 0 else b])[0]
        a, b = _defined([a, b])
        return b + self.switch(a - b, self.place)

    def _larger(self, a: Form, b: Form, place: Hashable) -> Form:
        low, high = self.bounds(excess := a - b)
        return a if low >= 0 else b if high <= 0 else b + self.kink(excess, place)

    def root(self, a: Form) -> Form:
        low, high = self.bounds(a)
        if high <= 0:
            return Form(ZERO)
        if low > high / 64:  # nearer to 0, the bend is too sharp to be of use
            return self.smooth(SERIES["sqrt"], a)
        return self.anywhere(FRACTION * high.upper().sqrt())

    def _table(self, values: np.ndarray, positions: list[Form]) -> Form:
        knots = []
        for size, position in zip(values.shape, positions, strict=True):
            low, high = self.bounds(position)
            first, last = _index(low.lower().floor(), size), _index(high.upper().ceil(), size)
            knots.append(slice(first, last + 1))
        block = values[tuple(knots)]
        if block.size > _MOST_KNOTS:
            least, most = arb(float(block.min())), arb(float(block.max()))
            return self.anywhere((least + most) * HALF + (most - least) * HALF * EITHER_WAY)
        axes = [self._hinges(axis, *pair) for axis, pair in enumerate(zip(knots, positions, strict=True))]
        return self._interpolate(block, axes)

    def _hinges(self, axis: int, knots: slice, position: Form) -> _Hinges:
        anchor = max(_index((position.centre + HALF).mid().floor(), knots.stop), knots.start)
        hinges = []
        for knot in range(knots.start, knots.stop):
            side = 1 if knot >= anchor else -1
            past = position.plus(arb(-knot)).times(arb(side))
            hinges.append(self._larger(past, Form(ZERO), (self.place, axis, knot, side)))
        return _Hinges(anchor - knots.start, position.plus(arb(-anchor)), hinges)

    def _interpolate(self, block: Any, axes: list[_Hinges]) -> Form:
        """Along each axis, the line that arrives at the anchor, bent at each knot. Beyond the edges it is flat."""
        if not axes:
            return Form(arb(float(block)))
        (anchor, offset, hinges), layers = axes[0], [self._interpolate(layer, axes[1:]) for layer in block]
        slopes = [Form(ZERO), *(b - a for a, b in pairwise(layers)), Form(ZERO)]
        bends = (self.product(hinge, b - a) for hinge, (a, b) in zip(hinges, pairwise(slopes), strict=True))
        return sum(bends, layers[anchor] + self.product(offset, slopes[anchor]))


def _index(whole: arb, size: int) -> int:
    return 0 if whole <= 0 else size - 1 if whole >= size - 1 else int(whole.unique_fmpz())


def _defined(values: list[Any]) -> list[Form]:
    if not all(value is not None and value.centre.is_finite() for value in values):
        raise Undefined
    return values
