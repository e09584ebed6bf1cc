"""Where a controller is proved to work, and what it costs there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, in_blocks, named, rows
from ..core.errors import ProblemError
from ..model.controller import Controller
from ..model.problem import Problem
from ..model.shown import Shown
from .ellipsoid import Ellipsoid
from .tree import Tree

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .explanation import Explanation
    from .optimum import LowerBound

_CHUNK = 2**15  # states looked up at a time, so that their arrays stay in the cache


def percent(share: float) -> str:
    """Rounded down, since it is a lower bound."""
    return _digits(100 * share, ROUND_FLOOR, 3) + "%"


def rounded_up(bound: float) -> str:
    return _digits(bound, ROUND_CEILING)


def ranges(names: tuple[str, ...], box: Floats) -> str:
    """Rounded outward."""
    return ", ".join(
        f"{name} from {_digits(low, ROUND_FLOOR)} to {_digits(high, ROUND_CEILING)}"
        for name, (low, high) in zip(names, box, strict=True)
    )


def _digits(number: float, rounding: str, count: int = 5) -> str:
    return f"{float(Context(count, rounding).create_decimal(number)):g}"


def _about_the_extension(problem: Problem) -> list[str]:
    extension, plant = problem.extension, problem.plant
    fitted = extension.moves[extension.n :].any()
    sentences = {
        "The law is given the true parameters.": plant.parameters,
        "The trim in the law and in the cost is the recorded function of the parameters and setpoints.": fitted,
        f"An input acts {plant.delay} sample{'s' * (plant.delay != 1)} after it is commanded.": plant.delay,
        "x0 alone stands for a run that `start` begins there"
        + ", with the trim as the input before it" * bool(extension.slots)
        + ". For any other memory, ask with x0 followed by that memory.": extension.memory,
        "The inputs before the run are within their limits.": extension.slots,
        "The cost bound also covers the integrals' own terms in the cost.": problem.integrators,
        f"The law reads only {', '.join(plant.outputs)}, through its observer; x0 is the true state.": problem.observer,
        f"The plant is exactly periodic{', and so are its sensors' * bool(plant.measure)}.": (
            problem.periodic if problem.observer else extension.moves[list(problem.periodic)].any()
        ),
    }
    return [sentence for sentence, applies in sentences.items() if applies]


class Effort(NamedTuple):
    """How the search went. None of this is part of the claim."""

    stopped: str  # "finished", "work", "time", "memory" or "interrupted"
    cell_steps: int
    longest_run: int  # steps that the slowest simulated run took to reach the ellipsoid
    simulated_share: float | None  # of the box, from which simulated runs come home
    outlook: float | None  # an estimate of the share that ten times the work would prove
    integration_error: float | None  # of one sample in the region at worst, in half-widths of the box


@dataclass(frozen=True, eq=False, repr=False)
class Certificate(Shown):
    """A proof for `controller`, whose `claim` holds under its `assumptions`."""

    controller: Controller
    ellipsoid: Ellipsoid
    settling: Floats | None  # `settles_in` in terms of e
    tree: Tree
    effort: Effort

    @cached_property
    def flat(self) -> Certificate:
        """As a proof for `controller.flat`, which is what the ellipsoid and the tree are about."""
        return self if self.controller.flat is self.controller else replace(self, controller=self.controller.flat)

    def contains(self, x: ArrayLike, p: Any = None, *, setpoint: Any = None) -> Any:
        """Whether the claim holds from x: a bool, or shape (N,). False means not proved, not unsafe.

        This is an entry test. A run may leave the region on its way home, so ask once and latch; and again
        before a step in the setpoint. Where the law has a memory, x alone stands for a run that starts there from the
        trim. During a run, pass x followed by `running.memory`.
        """
        return self.cost_bound(x, p, setpoint=setpoint) < np.inf

    def cost_bound(self, x: ArrayLike, p: Any = None, *, setpoint: Any = None) -> Any:
        """At least the total cost from x, and inf outside the region: a float, or shape (N,)."""
        doubt = self.flat.controller.problem.error_doubt
        return self._looked_up(
            *self.controller.problem.extension.with_memory(x, p, setpoint),
            lambda e: np.minimum(self.ellipsoid.cost_bound(e, doubt), self.tree.cost_bound(e)),
            np.inf,
        )

    def optimum_bound(self, x: ArrayLike) -> Any:
        """At most what any inputs could cost that bring x to the goal within the limits, with no disturbance.

        So the law is within cost_bound(x) / optimum_bound(x) of optimal. It needs a plant of one or two states,
        and is proved at the first call, which takes seconds.
        """
        if self.flat is not self:
            raise ProblemError("optimum_bound is for problems with no parameters, setpoints or memory.")
        return self._looked_up(*rows(x, len(self.tree.box), "x"), self._optimum, 0.0)

    @cached_property
    def _optimum(self) -> LowerBound:
        from .optimum import prove_optimum

        return prove_optimum(self.controller.problem)

    def _looked_up(self, states: Floats, one: bool, of_error: Callable[[Floats], Floats], outside: float) -> Any:
        def looked_up(block: Floats) -> Floats:
            errors, searched = self.controller.problem.extension.flat_errors(block)
            found = np.full(len(block), outside)
            found[searched] = of_error(errors[searched])
            return found

        result = in_blocks(looked_up, _CHUNK, states)
        return float(result[0]) if one else result

    def explain(self, x: ArrayLike, p: Any = None, *, setpoint: Any = None) -> Explanation:
        """Whether x is certified, has a counterexample or is undecided, with the reason and the run from it."""
        from .explanation import explain

        extension = self.controller.problem.extension
        state, one = extension.with_memory(x, p, setpoint)
        if not (one and np.isfinite(state[:, : extension.n]).all()):
            raise ProblemError(f"explain takes one finite state, not {x!r:.80}.")
        if not np.isfinite(state[:, : extension.n + extension.memory]).all():
            raise ProblemError(f"The memory is not determined at {x!r:.80}. Pass x followed by running.memory.")
        if self.flat is self:
            return explain(self, state[0])
        extension.in_range(state[:, extension.n + extension.memory :])
        return explain(self.flat, self.flat.controller.problem.goal + extension.flat_errors(state)[0][0])

    @property
    def settles_in(self) -> Floats | None:
        """The box, shape (n, 2), that the state enters and stays in; None if it converges. Periodic states wrap.

        A goal that moves takes the box with it. This one is for the parameters and setpoints mid-range.
        """
        extension = self.controller.problem.extension
        goal = extension.targets_at(extension.ranges.mean(axis=1)[None])[0, : extension.n]
        return None if self.settling is None else self._settles_round(goal)

    def _settles_round(self, goal: Floats) -> Floats:
        assert self.settling is not None
        box = self.settling[: len(goal)]
        if self.controller.problem.observer:  # the state is its estimate, less the estimate's error
            box = np.nextafter(box - self.settling[-len(goal) :, ::-1], [-np.inf, np.inf])
        return np.nextafter(goal[:, None] + box, [-np.inf, np.inf])

    @property
    def volume(self) -> float:
        """A proven lower bound on the region's volume, in the units of the states and of any memory.

        With parameters or setpoints, it is the mean over their ranges.
        """
        widths = np.diff(self.tree.box[len(self.ellipsoid.factor) :])
        factor, level, _ = self.ellipsoid
        # `contains` takes the doubt off the ellipsoid's radius.
        doubt = np.linalg.norm(np.abs(factor) @ self.flat.controller.problem.error_doubt[: len(factor)])
        kept = max(1 - float(doubt) / level**0.5, 0) ** len(factor)
        return max(self.tree.volume / float(np.prod(widths)), self.ellipsoid.volume * kept)

    @property
    def box_fraction(self) -> float:
        """A proven lower bound on the region's share of the domain. Within the limits, a moving goal widens that."""
        return self.volume / float(np.prod(self.flat.controller.problem.widths)) * (1 - 1e-12)

    @property
    def claim(self) -> str:
        problem, extension = self.controller.problem, self.controller.problem.extension
        names, moving = problem.plant.states, extension.moves[: extension.n].any()
        given = "x0" + ", p" * bool(problem.plant.parameters) + ", setpoint" * bool(extension.setpoints)
        limits = "state and input limits" + ", its constraints" * bool(problem.constraints)
        limits += ", its limits on the inputs' rates" * (problem.rate_bounds is not None)
        start = f"From every state x0 with contains({given}), "
        if problem.schedule:
            each = zip(extension.constant_names, extension.ranges.tolist(), strict=True)
            values = ", ".join(f"{name} from {low} to {high}" for name, (low, high) in each)
            start = f"For every constant value of {values}: f{start[1:]}"
        if problem.uncertainty:
            start += "and for all disturbances within the uncertainty, "
        start += f"the sampled model under this controller keeps its {limits} at every sample"
        if self.settles_in is None:
            goal = "its goal" if moving else f"the goal ({named(names, problem.goal)})"
            return f"{start}, converges to {goal}, and costs at most cost_bound({given}) in total."
        box = f"settles_in ({ranges(names, self.settles_in)})"
        if moving:
            box = f"a box round its goal (errors in {ranges(names, self._settles_round(0 * problem.goal))})"
        return (
            f"{start}. From some sample on it stays in {box}, and until that sample it costs at most "
            f"cost_bound({given})."
        )

    @property
    def assumptions(self) -> tuple[str, ...]:
        problem = self.controller.problem
        plant, flat = problem.plant, problem.flat
        disturbed = f"no disturbance and {'exact readings' if plant.measure else 'an exactly known state'}."
        if bounds := problem.uncertainty:
            disturbed = (
                f"and errors of at most ({named(plant.states, bounds.per_step)}) in each step, "
                f"({named(plant.outputs, bounds.measurement)}) in each reading and "
                f"({named(plant.inputs, bounds.actuator)}) in each input. The input limits and the cost apply to "
                "the input as commanded; x0 is the true state."
            )
        said = [
            f"The plant is the recorded model, with constant parameters, {disturbed}",
            "The model and the law run in real arithmetic, with their stored constants.",
            "contains is an entry test: a run may leave the region on its way home.",
        ]
        if plant.is_continuous:
            error = self.effort.integration_error
            said.append(
                f"A sample is {plant.substeps} Runge-Kutta step{'s' * (plant.substeps != 1)} over dt = {plant.dt:g}, "
                "with the input held. Nothing is claimed between samples, or for the exact flow."
                + (
                    ""
                    if error is None
                    else f" A sample's error in the region is estimated at {error:.2g} half-widths of the box or less."
                )
            )
        said += _about_the_extension(problem)
        if flat.residual.any():
            said.append(
                "So that the goal is an exact equilibrium, each step subtracts step(goal, trim) - goal, "
                f"which is at most {named(flat.plant.states, flat.residual)}."
            )
        if flat.cost_residual:
            said.append(
                f"Up to {flat.cost_residual:.2g} a step, which rounding leaves in Q at the goal, is not counted."
            )
        said += [
            f"{plant.states[i]} wraps with period {problem.period[i]:.17g}, to within half a period of the goal."
            for i in problem.periodic
        ]
        return tuple(said)

    def plot(self, kind: str = "region") -> Figure:
        """The "region", that beside "lqr", some "responses", the "bound" against the cost, or a controller's plot."""
        from ..output.plots import plot_certificate

        return plot_certificate(self, kind)

    def __repr__(self) -> str:
        outlook = self.effort.outlook
        worthwhile = outlook is not None and outlook > 1.02 * self.box_fraction
        more = f"; about {100 * (outlook or 0):.2g}% with ten times as long" if worthwhile else ""
        return f"<Certificate: {percent(self.box_fraction)} of the box proved, volume {self.volume:.5g}{more}>"
