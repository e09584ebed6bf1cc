"""The smooth operations, each as its first four Taylor coefficients over a ball.

Where the ball leaves the operation's domain, the first of them is not finite.
"""

from collections.abc import Callable

from flint import arb

from .balls import ONE, ZERO

Series = Callable[[arb], tuple[arb, arb, arb, arb]]

_WIDE = arb(2.0**-10)


def _by_ends(monotone: Callable[[arb], arb], x: arb) -> arb:
    """Arb's own enclosure is loose for a wide ball."""
    return monotone(x) if x.rad() < _WIDE else monotone(x.lower()).union(monotone(x.upper()))


def _recip(x: arb) -> arb:
    return _by_ends(ONE.__truediv__, x) if x > 0 or x < 0 else arb.nan()


SERIES: dict[str, Series] = {
    "square": lambda x: (x * x, 2 * x, ONE, ZERO),
    "recip": lambda x: (r := _recip(x), -(s := r * r), s * r, -s * s),
    "sqrt": lambda x: (x.sqrt(), (r := x.rsqrt()) / 2, -(c := r * r * r) / 8, c * r * r / 16),
    "exp": lambda x: (e := _by_ends(arb.exp, x), e, e / 2, e / 6),
    "log": lambda x: (x.log(), r := _recip(x), -r * r / 2, r * r * r / 3),
    "sin": lambda x: (s := x.sin(), c := x.cos(), -s / 2, -c / 6),
    "cos": lambda x: (c := x.cos(), -(s := x.sin()), -c / 2, s / 6),
    "tanh": lambda x: (t := _by_ends(arb.tanh, x), d := 1 - t * t, -t * d, d * (2 - 3 * d) / 3),
    "atan": lambda x: (x.atan(), d := 1 / (1 + x * x), -x * d * d, d * d * (3 - 4 * d) / 3),
}
