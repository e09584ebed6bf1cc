"""Giving up a little cost for a law that is far easier to prove.

Cells multiply with each state, so above three the law is smoothed for as long as that stays cheap.
"""

import time
from dataclasses import replace

import numpy as np

from ..core.arrays import Floats
from ..core.errors import ProblemError
from ..core.progress import Progress
from ..core.sampling import spread
from ..model.controller import Controller
from ..model.evaluation import compare, costs
from .scheme import FEW_STATES, Scheme, Setup

_STATES = range(FEW_STATES + 1, 9)  # beyond, no law is smooth enough
_PREMIUM, _MOST_PREMIUM = 0.01, 0.03  # in mean cost, for each state above three and in all
_KEPT = 0.8  # of the starts that come home
_FIRST_WEIGHT, _TRIES, _STARTS = 0.1, 4, 1024


def traded(setup: Setup, scheme: Scheme, progress: Progress) -> Scheme:
    """The smoothest scheme found whose law is within the premium of this one's, and no worse than the start."""
    problem = setup.start.problem
    if len(problem.goal) not in _STATES:
        return scheme
    allowed = min(_PREMIUM * (len(problem.goal) - FEW_STATES), _MOST_PREMIUM)
    starts = spread(problem.box, _STARTS)
    starts[::8] /= 3  # in case few in the box can be saved

    def law_of(candidate: Scheme) -> Controller:
        return replace(setup.start, law=candidate.law_tape())

    def costs_of(candidate: Scheme) -> Floats:
        try:
            return costs(law_of(candidate), starts).cost
        except ProblemError:
            return np.full(len(starts), np.inf)

    reference, weight, took = costs_of(scheme), _FIRST_WEIGHT, 0.0
    cheap, dear = 0.0, np.inf  # the highest weight within the premium, and the lowest beyond it
    for tries in range(_TRIES):
        progress("Smoothing", tries / _TRIES, "for the proof")
        if (began := time.monotonic()) + took > (setup.deadline or np.inf) or not (smooth := scheme.smoother(weight)):
            break
        new, took = costs_of(smooth), time.monotonic() - began
        both = (new < np.inf) & (reference < np.inf)
        premium = np.mean(new[both] / reference[both]) - 1 if both.any() else np.inf
        affordable = premium <= allowed and (new < np.inf).sum() >= _KEPT * (reference < np.inf).sum()
        if affordable and compare(law_of(smooth), setup.start, np.random.default_rng(0)).is_no_worse(provable=True):
            scheme, cheap = smooth, weight
        else:
            dear = weight
        # The premium grows about as fast as the weight.
        weight *= np.clip(0.9 * allowed / max(premium, 1e-9), 0.25, 4)
        if not 1.1 * cheap < weight < dear / 1.1:
            weight = (cheap * dear) ** 0.5 if cheap and dear < np.inf else cheap * 1.25 or dear / 2
    return scheme
