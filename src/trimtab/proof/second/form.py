"""The values that both of the checker's arithmetics compute with, and their linear operations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from flint import arb, arb_mat

from .balls import ONE, ZERO


@dataclass(slots=True)
class Form:
    """centre + terms . symbols, with missing terms 0. The arithmetic says what the symbols are.

    Each true value is this for some members of the balls, which may differ from one state to the next.
    """

    centre: arb
    terms: list[arb] = field(default_factory=list)
    jumps: bool = False  # near the goal only: the centre's member is not known to be the same for every state

    def __add__(self, other: Form) -> Form:
        terms = [a + b for a, b in zip_longest(self.terms, other.terms, fillvalue=ZERO)]
        return Form(self.centre + other.centre, terms, self.jumps or other.jumps)

    def __sub__(self, other: Form) -> Form:
        terms = [a - b for a, b in zip_longest(self.terms, other.terms, fillvalue=ZERO)]
        return Form(self.centre - other.centre, terms, self.jumps or other.jumps)

    def __neg__(self) -> Form:
        return self.times(-ONE)

    def times(self, factor: arb) -> Form:
        return Form(self.centre * factor, [term * factor for term in self.terms], self.jumps)

    def plus(self, constant: arb) -> Form:
        return Form(self.centre + constant, self.terms, self.jumps)

    def padded(self, width: int) -> list[arb]:
        return self.terms + [ZERO] * (width - len(self.terms))


def combine(weights: arb_mat, forms: Sequence[Form]) -> list[Form]:
    """weights @ forms. If `weights` has one column more, that is a bias."""
    width = max((len(form.terms) for form in forms), default=0)
    rows = [[form.centre, *form.padded(width)] for form in forms]
    if weights.ncols() > len(forms):
        rows.append([ONE] + [ZERO] * width)
    jumps = any(form.jumps for form in forms)
    return [Form(row[0], row[1:], jumps) for row in (weights * arb_mat(rows)).tolist()]
