"""What the stage cost is at least: 0 within the limits, and more beyond the domain or for a large input."""

from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb

from ..core.arrays import Floats
from ..core.errors import ProofError
from ..core.slopes import Neighbourhood
from ..core.symbols import Recorder, Symbol, build
from ..core.tape import Tape
from ..model.problem import Problem
from .boxes import ranges_over
from .forms import Program
from .lattice import corners
from .rules import ROUNDING

_BATCH, _MOST_BOXES = 1024, 500_000


def _least(form: Any, kept: list[int]) -> Any:
    """The quadratic form in the kept variables that is left when all others minimise it. It is exact."""
    form = np.vectorize(Fraction, otypes=[object])(form)
    for i in sorted(set(range(len(form))) - set(kept)):
        if form[i, i] > 0:
            form = form - np.outer(form[i], form[i]) / form[i, i]
        elif form[i].any():
            raise ProofError(
                "The optimal cost has no lower bound that can be proved: as rounded, the stage cost is slightly "
                "negative in some direction. Add a small multiple of the identity to Q."
            )
    return form[np.ix_(kept, kept)]


def _weights(form: Floats, variables: int) -> Floats:
    """For each of the first variables z, a weight such that the form is at least weight * z^2."""
    return np.array([float(_least(form, [i])[0, 0]) for i in range(variables)]) * (1 - ROUNDING)


def _refund(problem: Problem) -> Floats:
    """N inv(R) N', whose form in e is the most that an input can take off the stage cost."""
    n = len(problem.goal)
    return -_least(np.block([[np.zeros((n, n)), problem.N], [problem.N.T, problem.R]]), list(range(n))).astype(float)


def exit_costs(problem: Problem) -> Floats:
    """Shape (2, n): the least total cost from beyond the domain's low and high faces."""
    n = len(problem.goal)
    weights = np.zeros(n) if isinstance(problem.Q, Tape) else _weights(problem.quadratic_cost, n)
    closed = problem.domain == problem.x_bounds
    return np.where(closed.T, np.inf, weights * problem.box.T**2 * (1 - ROUNDING))


def input_range(problem: Problem, farthest: Floats, ceiling: Floats) -> Floats:
    """Shape (2, m, cells): ends such that, for |e| <= farthest, an allowed input beyond them costs the ceiling or more.

    With w = v + inv(R) N'e, the stage cost is w'Rw plus its least value, which is not negative.
    """
    shift = np.sqrt((farthest * (np.abs(_refund(problem)) @ farthest)).sum(axis=0))
    reach = (np.sqrt(ceiling) + shift) / np.sqrt(_weights(problem.R, len(problem.R)))[:, None]
    trim = problem.trim[:, None]
    reach += ROUNDING * (reach + np.abs(trim))
    return np.clip([trim - reach, trim + reach], *problem.u_bounds.T[:, :, None])


def input_weights(problem: Problem) -> Floats:
    """A diagonal that is at most R, by Gershgorin's discs."""
    diagonal = np.diag(problem.R)
    widest = (np.abs(problem.R) / np.outer(diagonal**0.5, diagonal**0.5)).sum(axis=1).max()
    return diagonal * max(2 - widest - ROUNDING, 0)


def prove_non_negative(problem: Problem) -> None:
    """Raise unless the certified stage cost is at least 0 for every state within the limits, and any input."""
    if not isinstance(problem.Q, Tape):
        _least(problem.quadratic_cost, [])
        return
    if not problem.N.any() and not problem.cost_residual and _is_sum_of_squares(problem.Q):
        return
    least = _least_over_inputs(problem, problem.Q)
    box = np.where(problem.period[:, None] > 0, problem.box, problem.limits * (1 + ROUNDING))
    radii = 2.0 ** -np.arange(21)
    proved = next((r for r in radii if _curves_up(problem, least, r)), None)
    if proved is None or not np.isfinite(box).all() or not _positive_outside(problem, least, box, proved):
        raise ProofError(
            "The optimal cost has no lower bound that can be proved, since Q may be negative somewhere within "
            "x_bounds. Write Q as a sum of squares; or make x_bounds finite, and Q positive away from the goal "
            "and positive definite at it."
        )


def _is_sum_of_squares(q: Tape) -> bool:
    """Or of anything else that its very form keeps from being negative."""
    recorder = Recorder(q.inputs, Symbol)
    return recorder.inline(q, recorder.inputs)[0].index in recorder.non_negative


def _least_over_inputs(problem: Problem, q: Tape) -> Tape:
    refund = _refund(problem)
    refund += np.diag(ROUNDING * np.abs(refund).sum(axis=1))

    def body(recorder: Recorder, e: list[Symbol]) -> Any:
        products = [a * b for a in e for b in e]
        return [recorder.linear([1, *-refund.ravel()], [*recorder.inline(problem.of_error(q), e), *products])]

    return build(q.inputs, body)


def _curves_up(problem: Problem, least: Tape, size: float) -> bool:
    """Without the terms that rounding leaves at the goal, it is not negative for |e / x_scale| <= size."""
    near = Neighbourhood(least.inputs, size, second_order=True)
    (cost,) = near.enclose(least, near.about(0 * problem.goal, problem.x_scale))
    leftover = abs(cost.centre) + size * sum((abs(g) for g in cost.gradient.entries()), arb(0))
    form = cost.curvature + cost.curvature.transpose()
    definite = form[0, 0] > 0 and (least.inputs == 1 or form[0, 0] * form[1, 1] > form[0, 1] * form[1, 0])
    return cost.span.is_finite() and leftover <= problem.cost_residual and definite


def _positive_outside(problem: Problem, least: Tape, box: Floats, hole: float) -> bool:
    """Bisect the box until each piece is in the hole round the goal, or above what rounding leaves in Q."""
    program, scale = Program.of(least), problem.x_scale[:, None]
    upper = np.array(corners(least.inputs), dtype=bool).T[:, :, None]
    low, high = box.T[:, :, None]
    for _ in range(_MOST_BOXES // _BATCH):
        batch = np.arange(_BATCH) % low.shape[1]
        a, b = low[:, batch], high[:, batch]
        distance = np.hypot.reduce(np.maximum(-a, b) / scale, initial=0) * (1 + ROUNDING)
        lowest = np.asarray(ranges_over(program, a, b)[0])[0]
        passed = (distance <= hole) | (lowest > problem.cost_residual * (1 + distance))
        failed = np.unique(batch[~passed])
        a, b = low[:, None, failed], high[:, None, failed]
        middle = (a + b) / 2
        low = np.c_[low[:, _BATCH:], np.where(upper, middle, a).reshape(len(box), -1)]
        high = np.c_[high[:, _BATCH:], np.where(upper, b, middle).reshape(len(box), -1)]
        if not low.size:
            return True
    return False
