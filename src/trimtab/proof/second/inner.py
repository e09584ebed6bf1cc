"""The inner ellipsoid, on which V falls strictly, and by `share` times the stage cost, at every step."""

from collections.abc import Hashable

import numpy as np
from flint import arb, arb_mat

from ...core.errors import ProofError
from .arithmetic import Undefined
from .balls import ZERO, below, floats, identity, is_positive_definite, length
from .expansion import Expansion, Slopes
from .form import Form
from .loop import Loop

_SMALL, _LEAST = 28, 64  # halvings of the radius
_MOST_TRIALS = 1500
_FINEST_SLOPES = 2.0**-16


class Inner:
    """In the coordinates y = factor e, in which V is |y|^2."""

    def __init__(self, loop: Loop, factor: arb_mat, share: float, cost_residual: float) -> None:
        self.loop, self.factor, self.share, self.cost_residual = loop, factor, arb(share), arb(cost_residual)
        self.errors = [Form(ZERO, row) for row in factor.inv().tolist()]

    def level(self, outer: float) -> float:
        """A proven level, at most `outer`. The caller checks that this ellipsoid keeps clear of limits and seams."""
        try:  # not the least size at first, where a kink that is off the goal by rounding would go unseen
            cases, proved = self._cases(outer * 4.0**-_SMALL), _SMALL
        except ProofError:
            cases, proved = self._cases(outer * 4.0**-_LEAST), _LEAST
        failed = -1
        while proved - failed > 1:
            halvings = (failed + proved) // 2
            if all(self._holds(outer * 4.0**-halvings, slopes) for slopes in cases):
                proved = halvings
            else:
                failed = halvings
        return outer * 4.0**-proved

    def _cases(self, level: float) -> list[Slopes]:
        """Ranges of the kinks' slopes that cover all of them, each narrow enough for the proof at this level.

        A kink at the goal stays as sharp however small the ellipsoid is, so its slope is split instead.
        """
        proved, trials = [], 0
        waiting: list[Slopes] = [{}]
        try:
            while waiting:
                slopes = waiting.pop()
                falls, kinks = self._falls(level, slopes)
                if all(map(is_positive_definite, falls)):
                    proved.append(slopes)
                    continue
                ranges = {place: slopes.get(place, (0.0, 1.0)) for place in kinks}
                middles = {place: (a + b) / 2 for place, (a, b) in ranges.items() if b - a > _FINEST_SLOPES}
                trials += 2 + len(middles)
                if not middles or trials > _MOST_TRIALS:
                    raise _unconfirmed("V is not shown to fall at each step by its share of the cost")
                place = max(middles, key=lambda at: self._margin(level, {**slopes, at: (middles[at],) * 2}))
                (low, high), middle = ranges[place], middles[place]
                waiting += [{**slopes, place: half} for half in ((low, middle), (middle, high))]
        except Undefined as error:
            raise _unconfirmed(str(error) or "the loop may be undefined") from None
        return proved

    def _holds(self, level: float, slopes: Slopes) -> bool:
        try:
            return all(map(is_positive_definite, self._falls(level, slopes)[0]))
        except Undefined:
            return False

    def _margin(self, level: float, slopes: Slopes) -> float:
        return float(np.linalg.eigvalsh(np.nan_to_num(floats(below(self._falls(level, slopes)[0][1]))))[0])

    def _falls(self, level: float, slopes: Slopes) -> tuple[tuple[arb_mat, arb_mat], list[Hashable]]:
        """The matrices of V's fall and of its fall less the share of the cost; and the kinks that were met."""
        loop, e = self.loop, self.errors
        near = Expansion(len(e), arb(level).sqrt().upper(), slopes)
        v = loop.clip(near, e, _changes(near.run(loop.law, e)))
        if not all(form.centre.is_zero() for form in v):
            raise Undefined("the trim is outside the input limits")
        if not loop.keeps_constraints(near, e):
            raise Undefined("a constraint may be broken")
        motion = self.factor * arb_mat([near.secant(form).entries() for form in _changes(loop.step(near, e, v))])
        joint = arb_mat([near.secant(form).entries() for form in e + v])
        cost = joint.transpose() * loop.weights * joint
        if loop.q:
            (q,) = near.run(loop.q, loop.states(e))
            if not abs(q.centre) + length(near.gradient(q).entries()) * near.radius <= self.cost_residual:
                raise Undefined("Q has a constant or a linear term above the stated residual")
            cost += near.curvature(q)
        fall = identity(len(e)) - motion.transpose() * motion
        return (fall, fall - cost * self.share), near.kinks


def _changes(forms: list[Form]) -> list[Form]:
    """Less their values at the goal, exactly."""
    if any(form.jumps for form in forms):
        raise Undefined("the loop may jump")
    return [Form(ZERO, form.terms) for form in forms]


def _unconfirmed(reason: str) -> ProofError:
    return ProofError(f"The ellipsoid cannot be confirmed next to the goal: {reason}.")
