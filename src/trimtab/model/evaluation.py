"""What a law costs, by running it."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core import polynomials, tracing
from ..core.algebra import vector_of
from ..core.arrays import Bools, Floats, named
from ..core.errors import ProblemError, TrimtabWarning
from ..core.sampling import spread
from ..core.symbols import Recorder, Symbol, build
from .controller import Controller
from .local import LocalLoop, local_loop
from .problem import Problem
from .rollout import Runs, run_home

_NEAR = 3e-3  # half-widths of the box
_FRESH = 512
_ROUGH = 0.02  # an integration error, in half-widths of the box, that calls for a warning


def admissible(controller: Controller) -> LocalLoop:
    """The law's loop at the goal. Raises, saying why, if its cost is not finite near the goal."""
    problem, gain = controller.problem, controller.K
    if not np.isfinite(gain).all():
        raise ProblemError(
            "The law is not admissible: it is undefined, discontinuous or infinitely steep at the goal "
            f"({named(problem.plant.states, problem.goal)})."
        )
    if (loop := local_loop(problem.linear, gain, 1e-6)) is None:
        a, b = problem.linearisation
        raise ProblemError(
            f"The law is not admissible: it does not stabilise the goal. With its slope there, K = {gain.tolist()}, "
            f"the linearised loop has a pole of size {np.abs(np.linalg.eigvals(a - b @ gain)).max():.6g}. "
            "The convention is u = trim - K (x - goal)."
        )
    if problem.constants:
        places = polynomials.nodes(problem.constants, 0) * problem.x_scale[problem.order :]
        for place, linear, gain in zip(places, problem.linear_at(places), controller.gains_at(places), strict=True):
            if (there := local_loop(linear, gain, 1e-6)) is None:
                raise ProblemError(
                    f"The law is not admissible: with {problem.named_constants(place)} it does not stabilise the goal."
                )
            loop = loop._replace(radius=max(loop.radius, there.radius))
    return loop


def settling_steps(controller: Controller) -> int:
    """Ample for the linearised loop to settle."""
    return int(8 * admissible(controller).time_constant) + 20


def recorded_law(problem: Problem, policy: Controller | Callable[..., Any]) -> Controller:
    """The user's law as a controller for this problem, with no value yet.

    It takes the known state, then p and the setpoints if there are any.
    """
    known, extension = problem.known, problem.extension
    if isinstance(policy, Controller):
        own = policy.problem.known
        if not all(np.array_equal(getattr(own, name), getattr(known, name)) for name in ("goal", "trim", "period")):
            raise ProblemError(
                "The starting controller was made for another goal, trim, memory, ranges or set of periodic states."
            )
        return Controller(problem, policy.law, policy.critic)
    sizes = [size for size in (known.order, len(problem.plant.parameters), len(extension.setpoints)) if size]
    tape = tracing.trace(policy, sizes, extension.m, "the law")
    tracing.compare(tape, policy, sizes, known.goal + spread(known.box, 2048), "the law")

    def body(recorder: Recorder, e: list[Symbol]) -> Any:
        constants = list(vector_of(e[known.order :]) + known.goal[known.order :])
        origin = extension.origin(recorder.inline(extension.targets, constants))
        return recorder.inline(tape, [a + b for a, b in zip(e, origin, strict=True)])

    law = build(len(known.goal), body) if problem.schedule else known.of_error(tape)
    e = np.pad(spread(known.box[known.order :], 16 if problem.schedule else 1), ((0, 0), (known.order, 0)))
    trims = extension.targets_at((known.goal + e)[:, known.order :])[:, extension.n :]
    closeness = 1e-4 if extension.moves[extension.n :].any() else 1e-11  # a trim that moves is only fitted
    for at_goal, trim in zip(law(e), trims, strict=True):
        if not (np.abs(at_goal - trim) <= closeness * (np.abs(trim) + problem.input_scale)).all():
            raise ProblemError(
                f"The law is not admissible: at the goal it gives {named(problem.plant.inputs, at_goal)}, but only "
                f"the trim, {trim.tolist()}, holds the goal. It is a function of x that returns the whole input."
            )
    return Controller(problem, law, build(law.inputs, lambda recorder, e: [0.0]))


def costs(
    controller: Controller,
    e: Floats,
    tolerance: float = np.inf,
    within_limits: bool = True,
    tick: Callable[[], None] = lambda: None,
    longest_run: int = 0,
) -> Runs:
    """Each start's total cost, inf if it does not come home.

    This is the paper's policy evaluation, V_{j+1}(x) = U + V_j(x+) from V_0 = 0, which sums the run, and its
    test: stop when V_{j+1} - V_j <= tolerance. That alone stops too early where Q is semidefinite or the
    loop slow, so the run must also be near the goal, and the linearised loop's cost is added for the rest.
    Where runs are known to be slow, it waits `longest_run` steps more before it gives one up.
    """
    problem, loop = controller.problem, admissible(controller)

    def is_home(errors: Floats) -> Bools:
        home: Any = (np.abs(errors) <= _NEAR * problem.x_scale)[:, : problem.order].all(axis=1)
        if tolerance < np.inf and home.any():
            home[home] = problem.cost(np.c_[errors[home], controller.act(errors[home])])[:, 0] <= tolerance
        return home

    patience = int(min((10 if tolerance == np.inf else 25) * loop.time_constant + 50, 50_000))
    runs = run_home(controller, e, is_home, patience + longest_run, tick, within_limits)
    runs.cost[~runs.home] = np.inf
    runs.cost[runs.home] += ((runs.last[runs.home, : problem.order] @ loop.factor.T) ** 2).sum(axis=1)
    return runs


class Comparison(NamedTuple):
    states: int
    home: int
    start_home: int
    cost_ratio: float  # of the mean costs, where both come home
    homing: Floats  # the starts from which the learned law does
    lost: Floats  # and those from which only the start does

    def is_no_worse(self, provable: bool) -> bool:
        # A law for `design` is judged by its certificate, so a sliver at the basin's edge does not rule it out.
        keeps_starts = self.home >= self.start_home * (0.99 if provable else 1)
        # The start's cost is infinite where it fails, which outweighs a small saving where it does not.
        far_wider = self.home >= 1.1 * self.start_home
        return keeps_starts and self.cost_ratio <= (1.1 if far_wider else 1)


def compare(learned: Controller, start: Controller, random: np.random.Generator) -> Comparison:
    """On fresh states. A quarter are drawn towards the goal, in case few in the box can be saved."""
    box = learned.problem.box
    e = random.uniform(box[:, 0], box[:, 1], (_FRESH, len(box)))
    e[::4] *= random.random((len(e[::4]), 1))
    new, old = costs(learned, e), costs(start, e)
    both = new.home & old.home
    ratio = new.cost[both].sum() / old.cost[both].sum() if old.cost[both].any() else 1.0
    return Comparison(
        _FRESH, int(new.home.sum()), int(old.home.sum()), float(ratio), e[new.home], e[old.home & ~new.home]
    )


def integration_error(controller: Controller, e: Floats) -> float | None:
    """One sample's worst error in half-widths of the box, over the first steps from these starts.

    An optimiser will use a bad integrator if that pays, so a large error gets a warning.
    """
    problem = controller.problem
    plant, worst = problem.plant, 0.0
    if (finer := problem.finer_plant) is None or not len(e):
        return None
    with np.errstate(all="ignore"):
        for _ in range(8):
            x, u = problem.goal + e, controller.act(e)
            after = plant.advance(x, u)
            errors = np.abs(after - finer.advance(x, u)) / problem.x_scale
            worst = max(worst, float(np.nan_to_num(errors, nan=1e300).max(initial=0)))
            e = problem.error(after)
    if worst > _ROUGH:
        warnings.warn(
            f"With these substeps, one sample is off by up to {worst:.2g} half-widths of the box on runs "
            "that come home. The result holds for that sampled model, not for the plant: raise substeps.",
            TrimtabWarning,
            stacklevel=3,
        )
    return worst
