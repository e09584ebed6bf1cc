"""Affine arithmetic: each symbol is somewhere in [-1, 1], and each operation's error gets a new one."""

from collections.abc import Hashable, Sequence
from functools import reduce

from flint import arb, arb_mat

from .arithmetic import Arithmetic, Undefined
from .balls import EITHER_WAY, FRACTION, HALF, ZERO, total
from .form import Form, combine
from .series import Series

_TOLERABLE, _NEGLIGIBLE = 2.0**-5, 2.0**-20  # an error, as a share of the value's spread and of the value
_PARTS = 8


class Affine(Arithmetic):
    def __init__(self, symbols: int) -> None:
        super().__init__()
        self.symbols = symbols  # in use so far

    def reach(self, a: Form) -> arb:
        if not (reach := total(a.terms)).is_finite():
            raise Undefined
        return reach

    def named(self, a: Form) -> Form:
        """With the centre's radius as a new symbol, so that it can cancel later."""
        terms = [*a.padded(self.symbols), a.centre.rad()]
        self.symbols += 1
        return Form(a.centre.mid(), terms) if a.centre.is_finite() else a

    def anywhere(self, ball: arb) -> Form:
        return self.named(Form(ball))

    def product(self, a: Form, b: Form) -> Form:
        if not (a.terms and b.terms):
            return a.times(b.centre) if a.terms else b.times(a.centre)
        linear = a.times(b.centre) + Form(ZERO, b.terms).times(a.centre)
        return self.named(linear.plus(self.reach(a) * self.reach(b) * EITHER_WAY))

    def smooth(self, series: Series, a: Form) -> Form:
        """A line, plus the range of what the function differs from it by. Any slope is sound."""
        value, slope, _, _ = series(a.centre)
        if not a.terms:
            return Form(value)
        reach, slope = self.reach(a), slope.mid()
        rest = _less_line(series, a.centre, reach, slope)
        if not rest.rad() <= reach * abs(slope) * _TOLERABLE + abs(value) * _NEGLIGIBLE:
            # Disturbances keep a value wide however the start is split: take the chord, and bound the rest in parts.
            chord = (series(a.centre + reach)[0] - series(a.centre - reach)[0]) / (2 * reach)
            slope = chord.mid() if chord.is_finite() else ZERO
            offsets = [reach * (2 * i + 1 - _PARTS) / _PARTS for i in range(_PARTS)]
            parts = [_less_line(series, a.centre + at, reach / _PARTS, slope) - slope * at for at in offsets]
            rest = reduce(arb.union, parts)
        return self.named(Form(rest, [slope * term for term in a.terms]))

    def kink(self, a: Form, place: Hashable) -> Form:
        """Less any line of slope in [0, 1] through 0, the hinge is convex and not negative: it peaks at an end."""
        low, high = self.bounds(a)
        low, high = low.lower().min(ZERO), high.upper().max(ZERO)
        slope = arb(min(1.0, max(0.0, float(high / (high - low)))))
        return self.named(a.times(slope).plus((high * (1 - slope)).max(-low * slope) * FRACTION))

    def switch(self, a: Form, place: int) -> Form:
        return self.named(either(a, Form(ZERO)))

    def condensed(self, forms: Sequence[Form], kept: int) -> list[Form]:
        """With one symbol each for all but the first `kept`. No other form may still use the later ones."""
        self.symbols = kept
        return [self.named(cut(form, kept)) for form in forms]


def _less_line(series: Series, centre: arb, reach: arb, slope: arb) -> arb:
    """f(centre + d) - slope d for |d| <= reach: by Taylor's theorem, or by f's range if that is narrower."""
    d = reach * EITHER_WAY
    value, tangent, bend, _ = series(centre)
    values, _, _, twist = series(centre + d)
    if not values.is_finite():
        raise Undefined
    taylor, crude = value + (tangent - slope) * d + reach * reach * (bend * FRACTION + twist * d), values - slope * d
    return taylor if taylor.is_finite() and taylor.rad() < crude.rad() else crude


def cut(a: Form, kept: int) -> Form:
    """With the later symbols moved into the centre's radius."""
    return Form(a.centre + total(a.terms[kept:]) * EITHER_WAY, a.terms[:kept])


def either(a: Form, b: Form) -> Form:
    half = (a - b).times(HALF)
    return (b + half).plus(total([half.centre, *half.terms]) * EITHER_WAY)


def least(a: Form) -> arb:
    return a.centre.lower() - total(a.terms)


def most(a: Form) -> arb:
    return a.centre.upper() + total(a.terms)


def quadratic(weights: arb_mat, forms: Sequence[Form]) -> Form:
    """forms' weights forms: its tangent at the centres, with the rest in the centre's radius."""
    centres = arb_mat([[form.centre for form in forms]])
    spread = arb_mat([[total(form.terms) * EITHER_WAY for form in forms]])
    (tangent,) = combine(centres * (weights + weights.transpose()), forms)
    value, rest = (row * weights * row.transpose() for row in (centres, spread))
    return Form(value[0, 0] + rest[0, 0], tangent.terms)
