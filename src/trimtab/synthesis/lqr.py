"""The linear-quadratic regulator of the linearised plant, with its gain following any parameters and setpoints."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..core import polynomials
from ..core.algebra import vector_of
from ..core.arrays import Floats
from ..core.errors import ProblemError
from ..core.symbols import Recorder, Symbol, build
from ..model.controller import Controller
from ..model.problem import Problem, check_problem
from ..model.riccati import riccati


class Regulator(NamedTuple):
    """For a flat problem, in its units. The matrices have columns of zeros for its constants."""

    gain: Floats  # with the constants in the middle of their ranges
    cost: Floats
    changes: Floats  # (monomials, m, n): what each monomial of the scaled constants adds to the gain


def lqr(problem: Problem) -> Controller:
    """The LQR law at the goal, clipped to the input limits. Its `value` is the Riccati solution e'Pe."""
    check_problem(problem)
    known = problem.known
    gain, cost, changes = regulator(known)

    def law(recorder: Recorder, e: list[Symbol]) -> Any:
        constants = [value * (1 / scale) for value, scale in zip(e, known.x_scale, strict=True)][known.order :]
        return vector_of(recorder.layer(-gain, e)) - scheduled(changes, constants, vector_of(e)[:, None])[:, 0]

    def value(recorder: Recorder, e: list[Symbol]) -> Any:
        return [sum(a * b for a, b in zip(e, recorder.layer(cost, e), strict=True))]

    linear = build(len(cost), law if known.constants else lambda recorder, e: recorder.layer(-gain, e))
    return Controller(problem, linear, build(len(cost), value))


def scheduled(changes: Any, constants: Any, e: Any) -> Any:
    """What the constants add to K e, for columns of e. Each error is multiplied once, which keeps a tape short."""
    terms = polynomials.monomials(list(constants), _degree(len(constants)))
    gain: Any = sum(change[..., None] * term for change, term in zip(changes, terms, strict=True))
    return sum(gain[:, i] * e[i] for i in range(changes.shape[2] - len(constants)))


def _degree(constants: int) -> int:
    return max(2, 5 - constants)


@lru_cache(maxsize=4)
def regulator(problem: Problem) -> Regulator:
    count, (gain, cost) = problem.constants, riccati(problem.linear)
    changes = np.zeros((0, *gain.shape))
    if count:
        points, gains = polynomials.nodes(count, 16 * count), []
        places = points * problem.x_scale[problem.order :]
        for place, linear in zip(places, problem.linear_at(places), strict=True):
            try:
                gains.append(riccati(linear)[0] - gain)
            except ProblemError as error:
                raise ProblemError(f"With {problem.named_constants(place)}: {error}") from None
        changes = polynomials.fitted(points, np.reshape(gains, (len(points), -1)), _degree(count))[0]
    columns = (0, 0), (0, count)
    return Regulator(
        np.pad(gain, columns), np.pad(cost, (0, count)), np.pad(changes.reshape(-1, *gain.shape), ((0, 0), *columns))
    )
