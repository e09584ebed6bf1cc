"""Where a controller is proved to work, and what it costs there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, named, rows, vector
from ..core.sampling import within
from ..model.controller import Controller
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

    def contains(self, x: ArrayLike) -> Any:
        """Whether the claim holds from x: a bool, or shape (N,). False means not proved, not unsafe.

        This is an entry test. A run may leave the region on its way home, so ask once and latch.
        """
        return self.cost_bound(x) < np.inf

    def cost_bound(self, x: ArrayLike) -> Any:
        """At least the total cost from x, and inf outside the region: a float, or shape (N,)."""
        doubt = self.controller.problem.error_doubt
        return self._looked_up(
            x, lambda e: np.minimum(self.ellipsoid.cost_bound(e, doubt), self.tree.cost_bound(e)), np.inf
        )

    def optimum_bound(self, x: ArrayLike) -> Any:
        """At most what any inputs could cost that bring x to the goal within the limits, with no disturbance.

        So the law is within cost_bound(x) / optimum_bound(x) of optimal. It needs a plant of one or two states,
        and is proved at the first call, which takes seconds.
        """
        return self._looked_up(x, self._optimum, 0.0)

    @cached_property
    def _optimum(self) -> LowerBound:
        from .optimum import prove_optimum

        return prove_optimum(self.controller.problem)

    def _looked_up(self, x: ArrayLike, of_error: Callable[[Floats], Floats], outside: float) -> Any:
        problem = self.controller.problem
        states, one = rows(x, len(problem.goal), "x")
        domain = np.where(problem.period[:, None] > 0, [-1e300, 1e300], problem.domain)
        result = np.full(len(states), outside)
        for start in range(0, len(states), _CHUNK):
            inside = start + np.flatnonzero(within(states[start : start + _CHUNK], domain))
            result[inside] = of_error(problem.error(states[inside]))
        return float(result[0]) if one else result

    def explain(self, x: ArrayLike) -> Explanation:
        """Whether x is certified, has a counterexample or is undecided, with the reason and the run from it."""
        from .explanation import explain

        return explain(self, vector(x, len(self.controller.problem.goal), "x"))

    @property
    def settles_in(self) -> Floats | None:
        """With an uncertainty: the box, shape (n, 2), that the state enters and stays in. Periodic states wrap."""
        if self.settling is None:
            return None
        return np.nextafter(self.controller.problem.goal[:, None] + self.settling, [-np.inf, np.inf])

    @property
    def volume(self) -> float:
        """A proven lower bound on the region's volume, in the states' units."""
        return max(self.tree.volume, self.ellipsoid.volume)

    @property
    def box_fraction(self) -> float:
        """A proven lower bound on the region's share of the domain."""
        return self.volume / float(np.prod(2 * self.controller.problem.x_scale)) * (1 - 1e-12)

    @property
    def claim(self) -> str:
        problem = self.controller.problem
        if self.settles_in is not None:
            return (
                "From every state x0 with contains(x0), and for all disturbances within the uncertainty, the sampled "
                "model under this controller keeps its state and input limits at every sample. From some sample on it "
                f"stays in settles_in ({ranges(problem.plant.states, self.settles_in)}), "
                "and until that sample it costs at most cost_bound(x0)."
            )
        return (
            "From every state x0 with contains(x0), the sampled model under this controller keeps its state and "
            f"input limits at every sample, converges to the goal ({named(problem.plant.states, problem.goal)}), "
            "and costs at most cost_bound(x0) in total."
        )

    @property
    def assumptions(self) -> tuple[str, ...]:
        problem = self.controller.problem
        plant = problem.plant
        disturbed = "no disturbance and an exactly known state."
        if bounds := problem.uncertainty:
            disturbed = (
                f"and errors of at most ({named(plant.states, bounds.per_step)}) in each step, "
                f"({named(plant.states, bounds.measurement)}) in each reading and "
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
        if problem.residual.any():
            said.append(
                "So that the goal is an exact equilibrium, each step subtracts step(goal, trim) - goal, "
                f"which is at most {named(plant.states, problem.residual)}."
            )
        if problem.cost_residual:
            said.append(
                f"Up to {problem.cost_residual:.2g} a step, which rounding leaves in Q at the goal, is not counted."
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
