"""Where a controller is proved to work, and what it costs there."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import ROUND_DOWN, Context
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import named, rows
from ..core.sampling import within
from ..model.controller import Controller
from .ellipsoid import Ellipsoid
from .tree import Tree

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CHUNK = 2**15  # states looked up at a time, so that their arrays stay in the cache


def percent(share: float) -> str:
    """Rounded down, since it is a lower bound."""
    return f"{float(Context(3, ROUND_DOWN).create_decimal(100 * share)):g}%"


class Effort(NamedTuple):
    """How the search went. None of this is part of the claim."""

    stopped: str  # "finished", "work", "time", "memory" or "interrupted"
    cell_steps: int
    longest_run: int  # steps that the slowest simulated run took to reach the ellipsoid
    simulated_share: float | None  # of the box, from which simulated runs come home
    integration_error: float | None  # of one sample in the region at worst, in half-widths of the box


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """A proof for `controller`, whose `claim` holds under its `assumptions`."""

    controller: Controller
    ellipsoid: Ellipsoid
    tree: Tree
    effort: Effort

    def contains(self, x: ArrayLike) -> Any:
        """Whether the claim holds from x: a bool, or shape (N,). False means not proved, not unsafe.

        This is an entry test. A run may leave the region on its way home, so ask once and latch.
        """
        return self.cost_bound(x) < np.inf

    def cost_bound(self, x: ArrayLike) -> Any:
        """At least the total cost from x, and inf outside the region: a float, or shape (N,)."""
        problem = self.controller.problem
        states, one = rows(x, len(problem.goal), "x")
        domain = np.where(problem.period[:, None] > 0, [-1e300, 1e300], problem.domain)
        result = np.full(len(states), np.inf)
        for start in range(0, len(states), _CHUNK):
            inside = start + np.flatnonzero(within(states[start : start + _CHUNK], domain))
            e = problem.error(states[inside])
            result[inside] = np.minimum(self.ellipsoid.cost_bound(e, problem.error_doubt), self.tree.cost_bound(e))
        return float(result[0]) if one else result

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
        return (
            "From every state x0 with contains(x0), the sampled model under this controller keeps its state and "
            f"input limits at every sample, converges to the goal ({named(problem.plant.states, problem.goal)}), "
            "and costs at most cost_bound(x0) in total."
        )

    @property
    def assumptions(self) -> tuple[str, ...]:
        problem = self.controller.problem
        plant = problem.plant
        said = [
            "The plant is the recorded model, with constant parameters, no disturbance and an exactly known state.",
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

    def plot(self) -> Figure:
        """The region and its cost bound, with a few runs. Above two states, slices through the goal."""
        from ..output.plots import plot_region

        return plot_region(self)

    def __repr__(self) -> str:
        return f"<Certificate: {percent(self.box_fraction)} of the box proved, volume {self.volume:.5g}>"
