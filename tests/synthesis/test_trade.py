"""The choice of smoothing, with a stand-in whose cost premium is known."""

import numpy as np
import pytest
from plants import box, discrete, law

from trimtab.core.progress import silent
from trimtab.synthesis.solve import set_up
from trimtab.synthesis.trade import traded


class Detuned:
    """x+ = x + u under u = -gain x costs (1 + gain^2) / (1 - (1 - gain)^2) x^2. Smoothing lowers the gain."""

    def __init__(self, problem, weight=0.0):
        self.problem, self.gain = problem, (5**0.5 - 1) / 2 / (1 + weight**0.5 / 2)
        self.cost = (1 + self.gain**2) / (1 - (1 - self.gain) ** 2)

    def smoother(self, weight):
        return Detuned(self.problem, weight)

    def law_tape(self):
        return law(self.problem, lambda x: -self.gain * np.asarray(x)).law


@pytest.mark.parametrize(("states", "premium"), [(2, 0), (4, 0.01), (6, 0.03)])
def test_it_spends_most_of_the_premium_and_no_more(states, premium):
    problem = discrete(lambda x, u: x + u, states, states, x_bounds=box(*[1] * states))
    first = Detuned(problem)
    chosen = traded(set_up(problem, "stabilizing", lambda x: -0.2 * x, 0), first, silent)
    assert 0.6 * premium <= chosen.cost / first.cost - 1 <= premium


def test_it_never_trades_below_the_start():
    problem = discrete(lambda x, u: x + u, 4, 4, x_bounds=box(1, 1, 1, 1))
    assert traded(set_up(problem, "stabilizing", None, 0), first := Detuned(problem), silent) is first
