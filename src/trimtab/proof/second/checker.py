"""A certificate's claims, each put as runs to follow."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import islice, product
from typing import TYPE_CHECKING

import numpy as np
from flint import arb, ctx

from ...core.errors import ProofError
from .arithmetic import Undefined
from .balls import HALF, ZERO, balls, length, matrix
from .form import Form, combine
from .inner import Inner
from .loop import Limits, Loop, shifted
from .runs import Claim, Disturbances, Failure, Follower
from .subdivision import Subdivision, verdict
from .zonotope import from_box

if TYPE_CHECKING:
    from ...model.controller import Controller
    from ..ellipsoid import Ellipsoid

_BITS, _GOAL_BITS = 128, 1024  # at the goal, sums of products of floats should cancel exactly
_RATIO = 0.999  # by which V must fall from the shell; any fixed one below 1 gives convergence
_SMALLEST = 2.0**-44  # piece, as a share of the domain or of the inner ellipsoid
_FIRST = 1 / 32  # sampled piece, as a share of the domain or of its distance from the goal
_MOST_CORNERS = 16


class Checker:
    """Each check returns if its claim is proved, and else raises ProofError: "is refuted" or "cannot be confirmed".

    A box's claim ends in the ellipsoid, so it is worth only as much as `check_ellipsoid`. `cost_residual` is how much
    of a function Q may go uncounted at each step next to the goal. With `disturbances`, the share must be inf.
    If the goal `drifts`, nothing is subtracted to make it an equilibrium.
    """

    def __init__(
        self,
        controller: Controller,
        ellipsoid: Ellipsoid,
        disturbances: Disturbances | None = None,
        settles_in: np.ndarray | None = None,
        *,
        cost_residual: float = 0.0,
        drifts: bool = False,
    ) -> None:
        problem, factor = controller.problem, np.asarray(ellipsoid.factor, dtype=float)
        self._level, self._share = float(ellipsoid.level), float(ellipsoid.share)
        if not (1e-200 < self._level < math.inf and self._share > 0):
            raise ProofError("The ellipsoid cannot be confirmed: its level or its share is out of range.")
        if not (disturbances is None) == (settles_in is None) == (self._share < math.inf):
            raise ProofError("The ellipsoid cannot be confirmed: disturbances, settles_in and share = inf go together.")
        self._names, self._cost_residual = problem.plant.states, cost_residual
        self._settles_in = None if settles_in is None else np.asarray(settles_in, dtype=float)
        self._sides = problem.box[:, 1] - problem.box[:, 0]
        # Rounded as a certificate's box is. `contains` tests x itself, which keeps out what the rounding adds.
        self._starts = np.where(
            problem.period[:, None] > 0, [-np.inf, np.inf], problem.x_bounds - problem.goal[:, None]
        )
        with ctx.workprec(_GOAL_BITS):
            try:
                self._loop = Loop(controller, drifts)
            except Undefined:
                raise ProofError("The ellipsoid cannot be confirmed: the loop may be undefined at the goal.") from None
            self._inverse = matrix(factor).inv(nonstop=True)
            if not all(entry.is_finite() for entry in self._inverse.entries()):
                raise ProofError("The ellipsoid cannot be confirmed: its factor has no inverse.")
            self._follower = Follower(self._loop, self._names, factor, self._share, disturbances)

    def check_ellipsoid(self, samples: int | None, random: np.random.Generator) -> None:
        """Its limits and its inner part whole; the rest whole too, or round this many random points."""
        n, inner = len(self._names), 0.0
        with ctx.workprec(_GOAL_BITS):
            limits = self._ellipsoid_limits()
            if self._settles_in is None:
                inner = Inner(self._loop, self._follower.factor, self._share, self._cost_residual).level(self._level)
        if inner == self._level:
            return
        # Pieces are boxes in y = factor e, where the ellipsoid is a ball.
        radius = math.nextafter(math.sqrt(self._level), math.inf)
        hole, cube = math.sqrt(inner) or radius * _FIRST, np.tile([-radius, radius], (n, 1))
        errors = partial(np.linalg.solve, self._follower.metric)
        pieces = Subdivision("The ellipsoid", partial(self._shell, inner, limits), errors, np.full(n, hole * _SMALLEST))
        with ctx.workprec(_BITS):
            if samples is None:
                return pieces.prove_all(cube, np.r_[np.eye(n), -np.eye(n)] * radius * (1 - 1e-9))
            for sample in range(samples):
                # Most of the volume is near the edge, but each scale down to the inner part matters as much.
                least, direction = hole / radius, random.normal(size=n)
                shrink = least ** random.random() if sample % 2 else random.uniform(least**n, 1) ** (1 / n)
                point = direction / np.linalg.norm(direction) * radius * shrink
                pieces.prove_near(cube, point, np.full(n, 4 * radius * shrink * _FIRST))

    def check_box(self, box: np.ndarray, bound: np.ndarray) -> None:
        """All of a box of errors, shape (n, 2), with the cost at most bound[0] + bound[1:] . e."""
        box = np.asarray(box, dtype=float)
        pieces = self._box_pieces(box, bound)
        with ctx.workprec(_BITS):
            pieces.prove_all(box, map(np.array, islice(product(*box), _MOST_CORNERS)))

    def check_near(self, box: np.ndarray, bound: np.ndarray, point: np.ndarray) -> np.ndarray:
        """A piece of the box that holds the error `point`. Returns that piece."""
        box, point = np.asarray(box, dtype=float), np.asarray(point, dtype=float)
        pieces = self._box_pieces(box, bound)
        if not ((box[:, 0] <= point) & (point <= box[:, 1])).all():
            raise ValueError(f"The point {point.tolist()} is not in the box {box.tolist()}.")
        with ctx.workprec(_BITS):
            return pieces.prove_near(box, point, self._sides * _FIRST)

    def _ellipsoid_limits(self) -> Limits:
        """The limits for runs from the ellipsoid, once it is shown to be within them itself."""
        loop = self._loop
        limits = list(loop.state_limits)
        stated = shifted(self._settles_in, [ZERO] * len(limits)) if self._settles_in is not None else limits
        for i, (name, period, row) in enumerate(zip(self._names, loop.periods, self._inverse.tolist(), strict=True)):
            reach, seam = length(row) * arb(self._level).sqrt(), period * HALF
            if period > 0 and not reach < seam:
                raise ProofError(f"The ellipsoid cannot be confirmed: it reaches the seam of {name}.")
            for what, (low, high) in (("the limits", limits[i]), ("settles_in", stated[i])):
                for room in (None if low is None else -low, high):
                    if room is not None and not reach <= room:
                        certain = reach > room * (1 + arb(2) ** -60)
                        raise verdict("The ellipsoid", certain, f": it reaches outside {what} in {name}.")
            low, high = stated[i]
            if period > 0 and not ((low is None or low <= -seam) and (high is None or high >= seam)):
                limits[i] = (-seam, seam * (1 - 2.0**-52))  # so that these limits are on the wrapped error
            elif period > 0:
                continue
            limits[i] = (_tighter(arb.max, limits[i][0], low), _tighter(arb.min, limits[i][1], high))
        return limits

    def _shell(self, inner: float, limits: Limits, piece: np.ndarray) -> Failure | None:
        nearest = sum((side * side for side in balls(np.clip(0, *piece.T))), ZERO)
        farthest = sum((side * side for side in balls(np.abs(piece).max(axis=1))), ZERO)
        if nearest > self._level or (inner and farthest <= inner):
            return None
        y = from_box(piece)
        start, level = combine(self._inverse, y), arb(self._level)
        if self._settles_in is not None:
            return self._follower.failure(Claim(start, None, level, limits, least_steps=1))
        # V is convex, so it is above its tangent.
        tangent = sum((form.times(2 * form.centre).plus(-form.centre * form.centre) for form in y), Form(ZERO))
        target = (nearest * _RATIO).lower().max(arb(inner)).min(level)
        failure = self._follower.failure(Claim(start, tangent.times(self._follower.price), target, limits, 1))
        return failure and failure._replace(certain=failure.certain and farthest <= level)

    def _box_pieces(self, box: np.ndarray, bound: np.ndarray) -> Subdivision:
        subject, n = f"The box {box.tolist()}", len(self._names)
        if not (box.shape == (n, 2) and np.isfinite(box).all() and (box[:, 0] <= box[:, 1]).all()):
            raise ProofError(f"{subject} cannot be confirmed: it needs a finite (low, high) for each state.")
        if not (np.shape(bound) == (n + 1,) and np.isfinite(bound).all()):
            raise ProofError(f"{subject} cannot be confirmed: its bound needs {n + 1} finite numbers.")
        if not (inside := (self._starts[:, 0] <= box[:, 0]) & (box[:, 1] <= self._starts[:, 1])).all():
            raise verdict(subject, True, f": it reaches outside the limits of {self._names[inside.argmin()]}.")
        row = matrix([np.roll(bound, -1)])

        def attempt(piece: np.ndarray) -> Failure | None:
            start = from_box(piece)
            claim = Claim(start, combine(row, start)[0], arb(self._level), self._loop.state_limits)
            return self._follower.failure(claim)

        return Subdivision(subject, attempt, np.asarray, self._sides * _SMALLEST)


def _tighter(choose: Callable[[arb, arb], arb], a: arb | None, b: arb | None) -> arb | None:
    return b if a is None else a if b is None else choose(a, b)
