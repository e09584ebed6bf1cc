"""Expansions about the goal: centre + g . y + y'Hy for |y| <= radius, with g and then H as a form's terms.

g and H are balls whose members may change with y. The centre always holds the value at the goal, and unless the
form `jumps`, that is its member for every y.
"""

from collections.abc import Hashable, Mapping

from flint import arb, arb_mat

from .arithmetic import Arithmetic, Undefined
from .balls import EITHER_WAY, FRACTION, ZERO, length
from .form import Form
from .series import Series

Slopes = Mapping[Hashable, tuple[float, float]]


class Expansion(Arithmetic):
    """It holds for those y at which the hinges named in `slopes` have their secants from the goal in those ranges."""

    def __init__(self, size: int, radius: arb, slopes: Slopes) -> None:
        super().__init__()
        self.size, self.radius, self.slopes = size, radius, slopes
        self.kinks: list[Hashable] = []  # the places at which a narrower slope would have been used

    def gradient(self, a: Form) -> arb_mat:
        return arb_mat([a.padded(self.size)[: self.size]])

    def curvature(self, a: Form) -> arb_mat:
        return arb_mat(self.size, self.size, a.padded(self.size * (self.size + 1))[self.size :])

    def secant(self, a: Form) -> arb_mat:
        """A row s with value = centre + s . y."""
        if len(a.terms) <= self.size:
            return self.gradient(a)
        rest = [length(row) * self.radius * EITHER_WAY for row in self.curvature(a).tolist()]
        return self.gradient(a) + arb_mat([rest])

    def reach(self, a: Form) -> arb:
        if not (reach := length(self.secant(a).entries()) * self.radius).is_finite():
            raise Undefined
        return reach.upper()

    def anywhere(self, ball: arb) -> Form:
        return Form(ball, [], jumps=True)

    def product(self, a: Form, b: Form) -> Form:
        result = a.times(b.centre) + Form(ZERO, b.terms).times(a.centre)
        if a.terms and b.terms:
            result += self._outer(a, b)
        # A jump vanishes with a factor that is 0 at the goal, as in sign(v) * v**2.
        return Form(result.centre, result.terms, (a.jumps or b.jumps) and not result.centre.is_exact())

    def smooth(self, series: Series, a: Form) -> Form:
        value, slope, _, _ = series(a.centre)
        if not a.terms:
            return Form(value, [], a.jumps)
        values, _, bend, _ = series(a.centre + self.reach(a) * EITHER_WAY)
        if not (values.is_finite() and bend.is_finite()):
            raise Undefined
        return Form(value, (a.times(slope) + self._outer(a, a).times(bend)).terms, a.jumps)

    def kink(self, a: Form, place: Hashable) -> Form:
        slope = FRACTION if a.jumps else self._slope(place)
        return Form(a.centre.max(ZERO), a.times(slope).terms, a.jumps)

    def switch(self, a: Form, place: int) -> Form:
        if a.centre.is_zero():
            return Form(ZERO, a.times(self._slope(place)).terms)
        return self.product(self.anywhere(FRACTION), a)

    def root(self, a: Form) -> Form:
        if a.centre.is_zero() and all(entry.is_zero() for entry in a.terms[: self.size]):  # as in hypot
            return Form(ZERO, [length(a.terms).sqrt() * EITHER_WAY] * self.size)
        return super().root(a)

    def _slope(self, place: Hashable) -> arb:
        self.kinks.append(place)
        low, high = self.slopes.get(place, (0.0, 1.0))
        return arb(low).union(arb(high))

    def _outer(self, a: Form, b: Form) -> Form:
        """The product of the two changes from their centres."""
        return Form(ZERO, [ZERO] * self.size + (self.secant(a).transpose() * self.secant(b)).entries())
