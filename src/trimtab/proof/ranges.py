"""The first layer for a whole range of parameters and setpoints.

No one V need fall for all of them, so the range is cut into tiles, each with a V of its own. The certificate's
ellipsoid lies within every tile's, and its cost bound is above theirs.

Where the trim or the goal follows the constants, a step may move the goal by a small drift r. With y = Ce, each tile
shows |Ay|^2 + share * cost <= (1 - margin) |y|^2. Beyond |y| = 3 |Cr| / margin, V then still falls by a fixed ratio and
by share * cost; and a state within that radius stays within it.
"""

from typing import NamedTuple

import numpy as np
from flint import arb, arb_mat

from ..core.arrays import Floats, frozen
from ..core.errors import ProofError
from ..core.slopes import above
from ..model.controller import Controller
from ..model.local import local_loop
from .drift import drift
from .ellipsoid import Ellipsoid
from .goal import decreases, highest_level, inverse, positive_definite
from .rules import ROUNDING
from .tree import halves

_SHARE, _PADDING = 0.5, 1.0  # looser than for one plant, which allows wider tiles
_ROOM = 1.2  # in the stored claim, so that `recheck` can confirm it with tiles of its own
_MOST_TRIALS, _LOWEST = 20_000, 2.0**-60


class Tile(NamedTuple):
    box: Floats  # of the constants' errors
    ellipsoid: Ellipsoid
    margin: float
    ratio: float  # its V is at most this times the certificate's


def prove_for_ranges(controller: Controller) -> tuple[Ellipsoid, Floats | None]:
    """The ellipsoid, and if the goal drifts, the box of errors in which the state settles."""
    problem = controller.problem
    factor = _shape(controller, np.zeros(problem.constants))[0]
    level, tiles = cover(controller, factor, highest_level(problem.box, factor), may_shrink=True)
    ellipsoid = Ellipsoid(factor, level, least_share(tiles) / _ROOM)
    if (reach := settling_reach(controller, tiles)) is None:
        return ellipsoid, None
    return ellipsoid, frozen(np.outer(2 * _ROOM * reach, [-1, 1]))


def least_share(tiles: list[Tile]) -> float:
    return min(tile.ellipsoid.share / tile.ratio for tile in tiles) * (1 - ROUNDING)


def cover(controller: Controller, factor: Floats, level: float, may_shrink: bool) -> tuple[float, list[Tile]]:
    """Tiles whose ellipsoids hold the one at the level that is returned."""
    problem, to_error, top = controller.problem, inverse(factor), level
    whole = problem.box[problem.order :]
    waiting = [whole]
    tiles: list[Tile] = []
    for _ in range(_MOST_TRIALS):
        if not waiting:
            return level, tiles
        centre = (box := waiting.pop()).mean(axis=1)
        own, margin = _shape(controller, centre)
        ratio = _ratio(arb_mat(own.tolist()) * to_error)
        tile = Tile(box, Ellipsoid(own, level * ratio * (1 + ROUNDING), _SHARE), margin, ratio)
        if _holds(controller, tile):
            tiles.append(tile)
            continue
        point = tile._replace(box=np.c_[centre, centre], ellipsoid=Ellipsoid(own, 4 * tile.ellipsoid.level, _SHARE))
        if may_shrink and not _holds(controller, point):
            waiting.append(box)
            level /= 4
        else:
            waiting += list(halves(box[None], (np.diff(box) / np.diff(whole)).argmax(axis=0)))
        if level < _LOWEST * top or (np.diff(box) < 2.0**-20 * np.diff(whole)).all():
            break
    raise ProofError(
        f"No neighbourhood of the goal could be proved near {problem.named_constants(centre)}. The loop may be "
        "nearly unstable there, or have a kink at the goal, or the parameters' and setpoints' ranges may be too wide."
    )


def _holds(controller: Controller, tile: Tile) -> bool:
    ellipsoid = tile.ellipsoid
    inside = ellipsoid.level <= highest_level(controller.problem.box, ellipsoid.factor)
    return inside and decreases(controller, ellipsoid, tile.box, tile.margin)


def _shape(controller: Controller, constants: Floats) -> tuple[Floats, float]:
    """C for the linearised loop there, and a margin that leaves room for the rest."""
    problem = controller.problem
    (linear,), (gain,) = problem.linear_at(constants[None]), controller.gains_at(constants[None])
    if (loop := local_loop(linear, gain, _PADDING)) is None:
        raise ProofError(f"With {problem.named_constants(constants)}, the law does not stabilise the goal.")
    feedback = np.r_[np.eye(len(linear.a)), -gain] @ np.linalg.inv(loop.factor)
    closed = loop.factor @ np.c_[linear.a, linear.b] @ feedback
    fall = np.eye(len(closed)) - closed.T @ closed - _SHARE * feedback.T @ linear.joint @ feedback
    return loop.factor, max(np.linalg.eigvalsh(fall)[0], 0) / 4 * problem.drifts


def _ratio(change: arb_mat) -> float:
    """At least the square of the matrix's norm."""
    squared = change.transpose() * change
    ratio = 1.001 * np.linalg.eigvalsh([[float(x) for x in row] for row in squared.tolist()])[-1]
    if not positive_definite(arb_mat(np.diag([ratio] * change.nrows()).tolist()) - squared):
        raise ProofError("The linearised loops differ too much over the ranges for their costs to be compared.")
    return float(ratio)


def settling_reach(controller: Controller, tiles: list[Tile]) -> Floats | None:
    """How far from the goal each state may stay, or None if it converges."""
    if not controller.problem.drifts:
        return None
    moves, reach = drift(controller.problem), np.zeros(controller.problem.order)
    for _, (factor, level, _), margin, _ in tiles:
        radius = 3 * np.linalg.norm(np.abs(factor) @ moves) / (margin or np.nan) * (1 + ROUNDING)
        if not radius**2 <= level * (1 - ROUNDING):
            raise ProofError("The goal drifts too far over the ranges for the first layer.")
        sizes = [above(sum((x * x for x in row), arb(0)).sqrt()) for row in inverse(factor).tolist()]
        reach = np.maximum(reach, radius * np.array(sizes) * (1 + ROUNDING))
    return reach
