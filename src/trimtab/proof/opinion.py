"""Putting pieces of a certificate to the second checker, which takes one value of any constants at a time."""

import numpy as np

from ..core.arrays import Floats
from ..core.errors import ProofError
from ..core.progress import Progress
from ..core.sampling import within
from ..model.controller import Controller
from .certificate import Certificate
from .ranges import Tile
from .second import Checker, Refuted

Piece = tuple[Floats, Floats, Floats | None]  # a cell, its bound, and a point in it or None for all of it


def second_opinion(
    posed: Controller,
    flat: Certificate,
    tiles: list[Tile],
    pieces: list[Piece],
    samples: int | None,
    random: np.random.Generator,
    progress: Progress,
) -> int:
    """Returns how many pieces it could not follow, which is allowed only under disturbances."""
    problem, unfollowed = flat.controller.problem, 0
    order, first = problem.order, np.array(random.uniform(*problem.box[problem.order :].T))
    checker = _checker(posed, flat, tiles, first)
    checker.check_ellipsoid(samples, random)
    for done, (box, bound, point) in enumerate(pieces):
        progress("Checking in Arb", done / len(pieces), "")
        if problem.constants and point is not None:
            checker = _checker(posed, flat, tiles, point[order:])
            checker.check_ellipsoid(0, random)
            bound = np.r_[bound[0] + bound[1 + order :] @ point[order:], bound[1 : 1 + order]]
        try:
            if point is None:
                checker.check_box(box, bound)
            else:
                checker.check_near(box[:order], bound, point[:order])
        except ProofError as error:
            # Disturbances spread even one state, and the second checker cannot cut that set up on its way.
            if problem.uncertainty is None or isinstance(error, Refuted):
                raise
            unfollowed += 1
    return unfollowed


def _checker(posed: Controller, flat: Certificate, tiles: list[Tile], constants: Floats) -> Checker:
    controller, ellipsoid, drifts = flat.controller, flat.ellipsoid, flat.controller.problem.drifts
    if len(constants):
        ranges, count = posed.problem.extension.ranges, len(posed.problem.plant.parameters)
        values = np.clip(ranges.mean(axis=1) + constants, *ranges.T)
        controller = posed.at(values[:count], setpoint=values[count:]).flat
        ellipsoid = next((tile.ellipsoid for tile in tiles if within(constants, tile.box)), ellipsoid)
    problem, returns = controller.problem, ellipsoid.share == np.inf
    return Checker(
        controller,
        ellipsoid,
        problem.disturbances if returns else None,
        flat.settling if returns else None,
        cost_residual=problem.cost_residual,
        drifts=drifts and returns,
    )
