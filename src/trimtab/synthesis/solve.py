"""The driver: one loop for every method and critic."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, floats, rows, whole
from ..core.errors import ProblemError, SolveError, TrimtabWarning
from ..core.machine import one_blas_thread
from ..core.progress import Progress, silent
from ..model.controller import Controller, Iteration
from ..model.evaluation import Comparison, compare, integration_error, recorded_law
from ..model.problem import Problem
from .bellman import System
from .critics import Critic, Network
from .estimates import Monitor
from .lqr import lqr
from .scheme import Scheme, Setup
from .trade import traded

METHODS = ("stabilizing", "value", "policy")
_MOST_ITERATES = 20_000
_REVIEWS = (3, 8, 16)  # iterates after which the law so far is run, to see how learning is going

Law = Controller | Callable[..., Any]


def solve(
    problem: Problem,
    *,
    method: str = "stabilizing",
    critic: Critic | None = None,
    start: Law | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Controller:
    """A controller of least cost.

    `method` is "stabilizing" or plain "value" iteration, or "policy" iteration. `critic` is Network(), Grid,
    Polynomial or Basis. `start` is a stabilizing Controller or function of x, by default saturated LQR.
    The result is no worse than the start on fresh states; if learning diverges or stalls, it raises SolveError.
    """
    return learn(set_up(problem, method, start, seed), critic, progress)


def iterate(
    problem: Problem,
    *,
    method: str = "stabilizing",
    critic: Critic | None = None,
    start: Law | None = None,
    lookahead: int = 1,
    initial_value: Callable[..., Any] | None = None,
    samples: ArrayLike | None = None,
    iterations: int | None = None,
    seed: int = 0,
) -> Iterator[Controller]:
    """Every iterate as it is, even a diverging one: V_i as `value`, and the law that is greedy for it.

    Each backup follows the law for `lookahead` steps; the paper's is 1. `initial_value(x)` replaces V_0,
    and `samples`, of shape (N, n), are the states to fit on. It yields V_0 first, and ends after
    `iterations` backups, or else once V settles or overflows.
    """
    setup = set_up(problem, method, start, seed)._replace(lookahead=whole(lookahead, "lookahead", 1))
    if samples is not None:
        problem = problem.known
        states = floats(samples, "samples")
        states = rows(
            states[:, None] if states.ndim == 1 == len(problem.goal) else states, len(problem.goal), "samples"
        )[0]
        if not (states.size and np.isfinite(states).all()):
            raise ProblemError("samples must hold at least one state, and be finite.")
        setup = setup._replace(samples=setup.system.scaled(problem.error(states)))
    if initial_value is not None and not callable(initial_value):
        raise ProblemError(f"initial_value must be a function of x, not {initial_value!r:.60}.")
    scheme = scheme_of(setup, critic)
    if iterations is not None:
        count, settled = whole(iterations, "iterations", 0), -1.0
    else:
        count, settled = (100 if isinstance(critic, Network | None) else _MOST_ITERATES), 1e-9
    histories = itertools.islice(iterates(setup, scheme, settled, initial_value), count + 1)
    return (controller_of(setup, scheme, history) for history in histories)


def set_up(problem: Problem, method: str, start: Law | None, seed: int) -> Setup:
    if method not in METHODS:
        raise ProblemError(f"method must be one of {list(METHODS)}, not {method!r}.")
    default, random = lqr(problem), np.random.default_rng(whole(seed, "seed", 0))
    law, system = (default if start is None else recorded_law(problem, start)).known, System.of(problem.known)
    return Setup(problem, law, law.law == default.law, system.above_costs_of(law), method, None, None, random)


def scheme_of(setup: Setup, critic: Critic | None) -> Scheme:
    if not isinstance(critic, Critic | None):
        raise ProblemError(
            f"critic must be Network(), Grid(points), Polynomial(degree) or Basis(features), not {critic!r:.60}."
        )
    with np.errstate(all="ignore"):
        return (critic or Network()).scheme(setup)


def iterates(
    setup: Setup, scheme: Scheme, settled: float, initial_value: Callable[..., Any] | None = None
) -> Iterator[list[Iteration]]:
    """The history so far, each time that the scheme holds a new iterate."""

    def given(z: Floats) -> Floats:
        assert initial_value is not None
        values = floats([initial_value(x) for x in setup.system.errors(z) + setup.system.goal.T], "initial_value(x)")
        if values.size != z.shape[1] or np.isnan(values).any():
            raise ProblemError("initial_value must give one number for each state, and not NaN.")
        return values.ravel() / setup.system.unit

    history: list[Iteration] = []
    with np.errstate(all="ignore"):
        if initial_value is None and setup.method != "value":
            scheme.evaluate_start(1e-12 if setup.lookahead else 1e-3)
        else:
            scheme.assign(None if initial_value is None else given)
        monitor = Monitor(setup, scheme)
    while True:
        with np.errstate(all="ignore"):
            if history:
                scheme.update()
                if not (np.abs(scheme.value(scheme.samples)) < 1e100).all():
                    return
            scheme.improve()
            history.append(monitor.measure())
        yield history
        if history[-1].change <= settled if scheme.done is None else scheme.done >= 1 - 1e-9:
            return


def controller_of(setup: Setup, scheme: Scheme, history: list[Iteration]) -> Controller:
    with np.errstate(all="ignore"):
        return Controller(setup.problem, scheme.law_tape(), scheme.value_tape(), tuple(history))


def learn(setup: Setup, critic: Critic | None, progress: Progress) -> Controller:
    """`solve`, from its setup."""
    with one_blas_thread:
        return _learn(setup, critic, progress)


def _learn(setup: Setup, critic: Critic | None, progress: Progress) -> Controller:
    progress("Learning", 0.0, "compiling")
    scheme = scheme_of(setup, critic)
    for history in itertools.islice(iterates(setup, scheme, scheme.settled), _MOST_ITERATES):
        change = history[-1].change
        if len(history) in _REVIEWS and not scheme.is_unbounded and setup.method != "value":
            with suppress(ProblemError):  # an iterate that is not admissible has no costs to go by
                _review(setup, scheme, replace(setup.start, law=scheme.law_tape()))
        done = scheme.done if scheme.done is not None else math.log(change + 1e-300) / math.log(scheme.settled)
        progress("Learning", min(max(0.0, done), 1.0), f"iterate {len(history) - 1}")
        if len(history) > 200 and change >= min(row.change for row in history[1:-100]) and scheme.done is None:
            break
    with np.errstate(all="ignore"):
        values = scheme.value(scheme.samples)
    if not (np.abs(values) < 1e100).all() or (scheme.is_unbounded and values.min() < -abs(values).mean()):
        raise SolveError(f"The value diverged after {len(history)} iterations. {scheme.advice}")
    if scheme.done is None and not history[-1].change <= 1e-2:
        raise SolveError(
            f"The value stalled: after {len(history)} iterations it still changes by {history[-1].change:.1%}. "
            + scheme.advice
        )
    if setup.provable:
        scheme = traded(setup, scheme, progress)
    for tries_left in (2, 1, 0):
        learned = controller_of(setup, scheme, history)
        try:
            result = compare(learned.known, setup.start, setup.random)
        except ProblemError:
            raise SolveError(f"The learned law does not stabilise the goal. {scheme.advice}") from None
        if result.home >= result.start_home or not (tries_left and scheme.practise(setup.system.scaled(result.lost))):
            break
    return _no_worse(learned, result, setup, scheme.advice)


def _review(setup: Setup, scheme: Scheme, law: Controller) -> None:
    """Keep failure dear, and spend less on a problem whose start turns out to be nearly optimal."""
    scheme.system = scheme.system.above_costs_of(law)
    if scheme.done is not None and scheme.done > 0.1 and scheme.pace == 1:
        result = compare(law, setup.start, setup.random)
        if abs(result.home - result.start_home) <= 0.01 * result.start_home and abs(result.cost_ratio - 1) < 0.03:
            scheme.pace = 3
        elif setup.preview:  # this law is unlikely to be dropped for the start
            setup.preview(law.law)


def _no_worse(learned: Controller, result: Comparison, setup: Setup, advice: str) -> Controller:
    """The learned law, or the start where that is as good already."""
    if result.is_no_worse(setup.provable):
        if not setup.provable:  # else the proof reports it
            integration_error(learned.known, result.homing)
        return learned
    summary = (
        f"On {result.states} fresh states the learned law brings {result.home} home to the starting law's "
        f"{result.start_home}, at {result.cost_ratio:.4g} times the cost."
    )
    if result.home < 0.97 * result.start_home or result.cost_ratio > 1.03:
        raise SolveError(f"Learning made the law worse. {summary} {advice}")
    if result.cost_ratio < 0.999 or result.home > 1.01 * result.start_home:
        warnings.warn(f"{summary} The starting law is kept.", TrimtabWarning, stacklevel=5)
    return replace(learned, law=setup.start.law)


def evaluate_policy(problem: Problem, policy: Law, critic: Critic | None, tolerance: float, seed: int) -> Controller:
    """`Controller.from_policy`."""
    setup = set_up(problem, "policy", policy, seed)._replace(lookahead=1)
    scheme = scheme_of(setup, critic)
    with np.errstate(all="ignore"):
        scheme.evaluate_start(tolerance)
        return replace(setup.start, problem=problem, critic=scheme.value_tape())
