"""Solving goal inequalities as they come, with finitely many corrections (Yakubovich, 1968)."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats, floats, positive, vector
from .errors import ProblemError, TrimtabWarning

RULES = ("R1", "R2", "R3", "R4")
_DEAD_ZONE = 0.8


class InequalityLearner:
    """Weights that change only when a goal is missed, and only finitely often, whatever the noise.

    The residual is gain * (features . weights) + offset. The gain is unknown but in (0, gain_bound]; it, the
    offset and the features may change at will. The goal is |residual| < tolerance, or with no tolerance,
    residual > 0. Some fixed weights must meet every goal with room to spare; the `rule` says how much.

    - "R1", the paper's: their residuals are within half of the tolerance.
    - "R2", the default: within (1 + dead_zone) / 2 of it. `dead_zone`, 0.8 by default, is best at their true share.
    - "R3": one-sided residuals are at least `margin`. R1 and R2 use it for any one-sided goals.
    - "R4": any room will do. The n-th correction overshoots by step / sqrt(n).

    `bounds`, one (low, high) a weight, are known to hold the true weights. `gain_bound` may differ from row to row.
    """

    def __init__(
        self,
        weights: ArrayLike,
        *,
        gain_bound: ArrayLike,
        rule: str | None = None,
        dead_zone: float | None = None,
        margin: float | None = None,
        step: float | None = None,
        bounds: ArrayLike | None = None,
    ) -> None:
        self.weights = vector(weights, floats(weights, "weights").size, "weights")
        self._gain_bounds = [positive(gain, "gain_bound") for gain in floats(gain_bound, "gain_bound").ravel().tolist()]
        self.rule = rule = "R2" if rule is None else rule
        if rule not in RULES:
            raise ProblemError(f"rule must be one of {list(RULES)}, not {rule!r}.")
        for name, value, rules in ("dead_zone", dead_zone, "R2"), ("margin", margin, "R1 R2 R3"), ("step", step, "R4"):
            if value is not None and rule not in rules:
                raise ProblemError(f"{name} has no meaning under rule {rule}.")
        self._dead_zone = _share(_DEAD_ZONE if dead_zone is None else dead_zone, "dead_zone") if rule == "R2" else 0.0
        self._margin = None if margin is None and rule != "R3" else positive(margin, "margin")
        self._step = positive(step, "step") if rule == "R4" else 0.0
        self._bounds = None if bounds is None else _bounds(bounds, self.weights)
        farthest = math.inf if self._bounds is None else np.abs(self._bounds - self.weights).max(axis=0)
        self._distance = float(np.linalg.norm(farthest))
        self._room = self._distance**2  # at least the squared distance to the true weights
        self.corrections = 0
        self.skipped = 0  # goals whose data were missing or not finite
        self.refuted: str | None = None  # why no weights can meet the assumptions, once the data show that

    def update(self, features: ArrayLike, residual: Any, tolerance: Any = None) -> bool:
        """Correct the weights if the goal is missed, and return whether it did.

        For several goals at once, give a row of features and a residual for each, and one tolerance or one each.
        Only the worst is corrected, since the others' residuals are then out of date.
        """
        rows = features if type(features) is np.ndarray and features.dtype == float else floats(features, "features")
        one_goal = rows.shape == self.weights.shape and len(self._gain_bounds) == 1
        if one_goal and isinstance(residual, float) and isinstance(tolerance, float | None):
            return self._miss(residual, tolerance) >= 1 and self._correct(rows, residual, tolerance, 0)
        residuals = floats([residual], "residual").ravel().tolist()
        tolerances = np.ravel(np.array(tolerance, dtype=object)).tolist()
        if rows.size != len(residuals) * self.weights.size or rows.shape[-1:] not in (self.weights.shape, ()):
            raise ProblemError(
                f"features has shape {rows.shape}; expected {self.weights.size} for each of {len(residuals)} residuals."
            )
        if {len(tolerances), len(self._gain_bounds)} - {1, len(residuals)}:
            raise ProblemError(f"tolerance and gain_bound must each be one number, or {len(residuals)}.")
        if not residuals:
            return False
        tolerances = [t if t is None else float(floats(t, "tolerance")) for t in tolerances]
        tolerances *= len(residuals) // len(tolerances)
        misses = [self._miss(*goal) for goal in zip(residuals, tolerances, strict=True)]
        rows = rows.reshape(len(residuals), -1)
        worst_first = sorted(range(len(misses)), key=misses.__getitem__, reverse=True)
        return any(self._correct(rows[i], residuals[i], tolerances[i], i) for i in worst_first if misses[i] >= 1)

    def _miss(self, residual: float, tolerance: float | None) -> float:
        """At least 1 if the goal is missed, and the more the worse."""
        if not math.isfinite(residual + (tolerance or 0)):
            self.skipped += 1
            return 0
        if tolerance is None:
            if self._margin is None and self.rule != "R4":
                raise ProblemError('A goal with no tolerance is residual > 0. That needs margin=, or rule="R4".')
            return 0 if residual > 0 else 1 - residual / (self._margin or self._step)
        if tolerance <= 0:
            raise ProblemError(f"tolerance must be positive, or None for the goal residual > 0, not {tolerance!r}.")
        if self.rule == "R3":
            raise ProblemError('Rule R3 is for goals with no tolerance. To mix both kinds, use "R2" with margin=.')
        return abs(residual) / tolerance

    def _correct(self, features: Floats, residual: float, tolerance: float | None, row: int) -> bool:
        size = math.hypot(*features.tolist())
        if not size < math.inf:
            self.skipped += 1
            return False
        if size == 0:
            return self._refute("a goal was missed although its features were all 0")
        # How far the residual is from its goal, from where this rule aims, and at least from the true weights' own.
        if tolerance is None:
            sign, excess = 1.0, -residual
            aim = sure = excess + (self._margin or 0)
        else:
            sign, excess = -math.copysign(1, residual), abs(residual) - tolerance
            aim, sure = (excess + (1 - self._dead_zone) * tolerance * share for share in (1, 0.5))
        per_unit = 1 / self._gain_bounds[row % len(self._gain_bounds)] / size
        move, gap = aim * per_unit, sure * per_unit
        if self.rule == "R4":
            gap = excess * per_unit
            move = gap + self._step / math.sqrt(self.corrections + 1)
        if not move / size < math.inf:
            self.skipped += 1
            return False
        weights = self.weights + features * (sign * move / size)
        if self._bounds is not None:
            furthest = np.where(sign * features > 0, self._bounds[1], self._bounds[0]) - self.weights
            self._room -= move * (2 * gap - move)
            if self._room < 0 or sign * (features @ np.where(features == 0, 0, furthest)) < gap * size * (1 - 1e-9):
                self._refute("no weights within the bounds meet all the goals so far with the room that is assumed")
            weights = np.minimum(np.maximum(weights, self._bounds[0]), self._bounds[1])
        self.weights = weights
        self.corrections += 1
        return True

    def _refute(self, reason: str) -> bool:
        if self.refuted is None:
            self.refuted = f"The data refute the assumptions of rule {self.rule}: {reason}."
            warnings.warn(self.refuted, TrimtabWarning, stacklevel=4)
        return False

    def most_corrections(
        self,
        feature_size: float,
        tolerance: float | None = None,
        *,
        share: float | None = None,
        margin: float | None = None,
        distance: float | None = None,
    ) -> float:
        """A bound on the corrections there will ever be. It says nothing of when the last one comes.

        `feature_size` is at least each |features|, and `tolerance` at most each tolerance. The true weights'
        residuals are within `share` of it, by default the dead zone, and one-sided ones are at least `margin`.
        They are within `distance` of the first weights, which by default follows from `bounds`.
        """
        per_unit = 1 / (max(self._gain_bounds) * positive(feature_size, "feature_size"))
        if distance is None and self._distance == math.inf:
            raise ProblemError("Give distance=, a bound on how far the true weights are from the first ones.")
        room = (self._distance if distance is None else positive(distance, "distance")) ** 2
        margin, eta = self._margin or (margin and positive(margin, "margin")), self._dead_zone
        gaps = [margin] if margin else []  # the least that a correction gains, before per_unit
        if tolerance is not None:
            rho = _share(eta if share is None and self.rule == "R2" else share, "share")
            squared = (1 - rho) ** 2 if self.rule == "R4" else max((1 - eta) * (1 + eta - 2 * rho), 0)
            gaps.append(positive(tolerance, "tolerance") * math.sqrt(squared))
        if not gaps:
            raise ProblemError("Give tolerance= for two-sided goals, or margin= for one-sided ones.")
        if not (gap := min(gaps) * per_unit):
            return math.inf
        if self.rule != "R4":
            return math.floor(room / gap**2 * (1 + 1e-12))
        # 4 step gap (sqrt(N + 1) - 1) <= room + step^2 (1 + ln N). From above, this falls to its largest root.
        count = 1e300
        for _ in range(200):
            count = ((room + self._step**2 * (1 + math.log(max(count, 1)))) / (4 * self._step * gap) + 1) ** 2 - 1
        return math.floor(count)


def _share(value: Any, name: str) -> float:
    if not isinstance(value, int | float) or not 0 <= value < 1:
        raise ProblemError(f"{name} must be at least 0 and below 1, not {value!r}.")
    return float(value)


def _bounds(given: ArrayLike, weights: Floats) -> Floats:
    """A row of lows, then a row of highs."""
    box = floats(given, "bounds")
    if box.shape != (len(weights), 2) and not (box.shape == (2,) and len(weights) == 1):
        raise ProblemError(
            f"bounds has shape {box.shape}; expected one (low, high) for each of {len(weights)} weights."
        )
    low, high = box = box.reshape(-1, 2).T
    if not ((low <= weights) & (weights <= high)).all():
        raise ProblemError(f"The first weights, {weights.tolist()}, must lie within their bounds, {box.T.tolist()}.")
    return box
