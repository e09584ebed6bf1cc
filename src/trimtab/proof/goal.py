"""The first layer: an ellipsoid round the goal on which V falls at every step, proved in Arb.

Cells cannot do this, because the margin vanishes at the goal. With y = Ce, slopes give y+ = Ay and
stage cost = y'Hy for some members of interval matrices, and I - A'A - share * H is shown positive definite.
"""

import numpy as np
from flint import arb, arb_mat

from ..core.arrays import Floats
from ..core.errors import ProofError
from ..core.slopes import Neighbourhood, above, middle, stacked
from ..model.controller import Controller
from ..model.local import local_loop
from .ellipsoid import Ellipsoid

# The share of the stage cost by which V must fall, and V's padding. Later pairs give looser cost bounds,
# but leave room for a kink at the goal.
_ATTEMPTS = ((0.9, 0.03), (0.5, 0.3), (0.05, 3.0))


def prove_near_goal(controller: Controller) -> Ellipsoid:
    gain = controller.K
    for share, padding in _ATTEMPTS:
        if (loop := local_loop(controller.problem.linear, gain, padding)) is None:
            raise ProofError(
                f"The law does not stabilise the goal: with its slope there, K = {gain.tolist()}, the "
                "linearised loop has a pole on or outside the unit circle."
            )
        widest = Ellipsoid(loop.factor, highest_level(controller.problem.box, loop.factor), share)
        if proved := prove_within(controller, widest):
            return proved
    raise ProofError(
        "No neighbourhood of the goal could be proved, though the linearised loop is stable. The plant or "
        "the law may have a strong kink, a jump or a pole at the goal, or the loop may be too close to unstable."
    )


def prove_within(controller: Controller, widest: Ellipsoid) -> Ellipsoid | None:
    """At its level, or at the highest lower one that can be proved. It must lie within the box."""
    for shrunk in range(14):
        small = widest._replace(level=widest.level / 16**shrunk)
        if decreases(controller, small):
            larger = (small._replace(level=small.level * times) for times in (8, 4, 2) if shrunk)
            return next((e for e in larger if decreases(controller, e)), small)
    return None


def inverse(factor: Floats) -> arb_mat:
    return arb_mat(factor.tolist()).inv()


def highest_level(box: Floats, factor: Floats) -> float:
    """A level whose ellipsoid lies strictly within the box."""
    box = box[: len(factor)]
    room, rows = np.minimum(-box[:, 0], box[:, 1]), inverse(factor).tolist()
    if not (room > 0).all():
        return 0.0
    most = max(above(sum(x * x for x in row) / arb(float(r)) ** 2) for row, r in zip(rows, room, strict=True))
    return (1 - 1e-9) / most


def decreases(controller: Controller, ellipsoid: Ellipsoid, constants: Floats | None = None, margin: float = 0) -> bool:
    """For each value of the `constants` in a box, and with V falling by the share `margin` besides."""
    problem, n = controller.problem, len(ellipsoid.factor)
    radius = above(arb(ellipsoid.level).sqrt())
    near = Neighbourhood(n, radius)
    e = [near.affine(0, row) for row in inverse(ellipsoid.factor).tolist()]
    e += [] if constants is None else problem.goal_for(near, constants)[n:]
    u = [near.moved(v, float(trim)) for v, trim in zip(near.enclose(controller.law, e), problem.trim, strict=True)]
    if problem.limiter:
        asked, u = u, near.enclose(problem.limiter, e + u)
        if not all(a.centre == b.centre for a, b in zip(asked, u, strict=True)):
            return False
    if not all(v.span > low and v.span < high for v, (low, high) in zip(u, problem.clipping.tolist(), strict=True)):
        return False

    # The certified model subtracts its residual, so it maps the goal to itself and has these slopes.
    # A goal that drifts is for `ranges` to allow for.
    after = problem.enclose_step(near, e, u)
    a = arb_mat(ellipsoid.factor.tolist()) * stacked([x.slope for x in after[:n]])

    curved = Neighbourhood(n, radius, second_order=True)
    (cost,) = curved.enclose(problem.guarded_cost, [curved.affine(x.centre, x.slope.entries()) for x in e + u])
    leftover = abs(cost.centre) + radius * sum(abs(g) for g in cost.gradient.entries())
    if not all(x.span.is_finite() for x in [*after, cost]) or not leftover <= problem.cost_residual:
        return False
    fall = arb_mat(np.eye(n).tolist()) * (1 - arb(margin)) - a.transpose() * a
    return positive_definite(fall) and positive_definite(fall - cost.curvature * ellipsoid.share)


def positive_definite(matrix: arb_mat) -> bool:
    """Every member is, by Gershgorin's discs in a basis that makes the midpoint the identity."""
    matrix = matrix + matrix.transpose()
    centre = middle(matrix)
    if not np.isfinite(centre).all():
        return False
    sizes, directions = np.linalg.eigh(centre)
    if sizes[0] <= 0:
        return False
    basis = arb_mat((directions / np.sqrt(sizes)).tolist())
    rows = (basis.transpose() * matrix * basis).tolist()
    return all(row[i] > sum(abs(x) for j, x in enumerate(row) if j != i) for i, row in enumerate(rows))
