"""Checks that a problem is what its author meant. Where they sample, no proof relies on them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..core.arrays import Floats, named
from ..core.errors import ProblemError
from ..core.tape import Tape
from . import arguments
from .arguments import LARGEST
from .plant import Plant

if TYPE_CHECKING:
    from .problem import Problem


def check_boxes(problem: Problem) -> None:
    for i, name in enumerate(problem.plant.states):
        (low, high), (floor, ceiling) = problem.domain[i], problem.x_bounds[i]
        if max(-low, high) > LARGEST:
            raise ProblemError(f"{name} is unbounded. Pass domain=, a finite box to learn and prove on.")
        if low < floor or high > ceiling:
            raise ProblemError(f"The domain of {name}, ({low:g}, {high:g}), goes outside its x_bounds.")
        if i in problem.periodic and (low, high) != (floor, ceiling):
            raise ProblemError(f"{name} is periodic, so its x_bounds and domain must both be one period.")
    check_goal(problem, problem.goal)


def check_goal(problem: Problem, goal: Floats) -> None:
    for i, (name, (low, high)) in enumerate(zip(problem.plant.states, problem.domain, strict=True)):
        if i in problem.periodic:
            if not low <= goal[i] <= high:
                raise ProblemError(f"The goal has {name} = {goal[i]:g}, outside ({low:g}, {high:g}).")
        elif not low < goal[i] < high:
            raise ProblemError(
                f"The goal has {name} = {goal[i]:g}, which is not strictly inside its limits "
                f"({low:g}, {high:g}). Pass goal=, or widen the bounds."
            )
    if problem.constraints and not ((values := problem.constraints(goal[None])[0]) < 0).all():
        raise ProblemError(f"Each constraint must be below 0 at the goal, but they give {values.tolist()}.")


def check_extension(problem: Problem) -> None:
    if isinstance(problem.Q, Tape) and problem.extension.moves[: len(problem.goal)].any():
        raise ProblemError("A function Q cannot follow a goal that moves. Give Q as a matrix.")
    if problem.flat is not problem and not problem.flat.constants:
        check_residual(problem.flat)


def check_residual(problem: Problem) -> None:
    if not (problem.residual <= problem.rounding_level).all():
        raise ProblemError(
            "The goal is not an equilibrium of the sampled model, even to rounding: a step may move it by "
            f"{named(problem.plant.states, problem.residual)}."
        )


def check_cost(problem: Problem, states: Floats) -> None:
    """The least stage cost over all inputs must not be negative."""
    if isinstance(problem.Q, Tape):
        costs = problem.Q(states)[:, 0]
        size = np.median(np.nan_to_num(np.abs(costs))) + 1e-300
        if (wrong := ~(costs >= -1e-9 * size)).any():
            at = int(wrong.argmax())
            raise ProblemError(f"Q must not be negative, but is {costs[at]:.4g} at {states[at].tolist()}.")
        if not problem.cost_residual <= 1e-11 * size or not np.isfinite(problem.quadratic_cost).all():
            raise ProblemError(
                "Q must be 0 at the goal, and grow no faster than a quadratic near it. It is a function "
                f"of x, not of x - goal, and gives {problem.Q(problem.goal[None])[0, 0]:.4g} there."
            )
    if problem.N.any() and arguments.least_eigenvalue(problem.quadratic_cost) < -arguments.ROUNDING:
        raise ProblemError("N is too large: the joint cost [[Q, N], [N', R]] is indefinite.")


def check_invertible(plant: Plant, points: Floats, home: Floats) -> None:
    """Refuse a matrix whose determinant changes sign between `home` and one of these rows of (x, u, p)."""
    for node in plant.tape.nodes:
        if not node.inverts_matrix:
            continue
        determinant = plant.tape.selecting(node.args)
        sign = np.sign(determinant(home[None])[0, 0])
        flipped = points[sign * determinant(points)[:, 0] <= 0]
        if len(flipped):
            near, far = home, flipped[0]
            for _ in range(60):
                between = (near + far) / 2
                near, far = (between, far) if sign * determinant(between[None])[0, 0] > 0 else (near, between)
            read = determinant.inputs_read
            names = [(plant.states + plant.inputs + plant.parameters)[i] for i in read]
            raise ProblemError(
                f"A matrix that the plant inverts is singular inside the box, at {named(names, far[read])}. "
                "Check its entries, or narrow the box."
            )


@np.errstate(all="ignore")
def check_periodic(plant: Plant, index: int, box: Floats, goal: Floats, points: Floats) -> None:
    """Refuse a plant that tells apart two values of this state a period apart."""
    n, width = len(goal), box[:, 1] - box[:, 0]
    period = width[index]
    seam = points.copy()
    seam[:, index] = goal[index] + period / 2
    here = np.r_[seam, points[np.abs(points[:, index] - goal[index]) > period / 2]]
    there = here.copy()
    there[:, index] -= period * np.sign(here[:, index] - goal[index])
    first = plant.tape(here)
    gap = first - plant.tape(there)
    if not plant.is_continuous:
        gap[:, index] -= period * np.round(gap[:, index] / period)
    typical = np.median(np.nan_to_num(np.abs(first)), axis=0)
    if (differs := np.abs(gap) > 1e-6 * (np.abs(first) + typical) + 1e-12 * width).any():
        row, column = np.argwhere(differs)[0]
        name = plant.states[index]
        raise ProblemError(
            f"The plant is not periodic in {name} with period {period:.10g}, the width of its bounds: at "
            f"{named(plant.states, here[row, :n])}, one period changes the equation for {plant.states[column]} "
            f"by {gap[row, column]:.3g}. An angle's bounds must be 2 * np.pi apart."
        )
