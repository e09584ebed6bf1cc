"""Sampled checks that a problem is what its author meant. No proof relies on them."""

import numpy as np

from ..core.arrays import Floats, named
from ..core.errors import ProblemError
from .plant import Plant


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
            read = sorted({i for step in determinant.nodes for i in step.args if i < len(home)})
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
