"""Yakubovich's robot: a brain that is linear in features, playing games in a world whose constants it does not know."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Bools, Floats, Ints, floats, vector, whole
from ..core.errors import ProblemError
from ..core.inequalities import InequalityLearner

_MOST_HATS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class World:
    """x is the robot's own state and s its environment's, each of any type; t counts a game's steps.

    A game of `kind` "A" is won if the goal is positive after every step, and one of kind "B" if it is from some
    step to the end.
    """

    start: Callable[[Any, np.random.Generator], tuple[Any, Any]]  # from the last x, or None, to a new game's x and s
    sensors: Callable[[Any, Any], Any]  # of x and s
    motor: Callable[[Any, Any], Any]  # from x and u to the next x
    playing: Callable[[Any, Any, int], bool]  # of x, s and t: the game signal
    goal: Callable[[Any, Any], float]  # of x and s
    kind: str
    environment: Callable[[Any, Any], Any] = lambda s, x: s  # the next s. Both move at once

    def __post_init__(self) -> None:
        if self.kind not in ("A", "B"):
            raise ProblemError(f'kind must be "A" or "B", not {self.kind!r}.')


class Brain:
    """The control v = features(sensors) @ weights, of shape (q,) from (q, N), or a number from (N,).

    `inequalities(v, sensors, next_sensors)` gives the step's residuals and their tolerances. Residual h must be
    gain * (directions[h] . v) + offset; by default there is one for each entry of v. The motor gets
    `control(v, sensors)`, by default v. With `constant`, each direction is one more feature, so that no goal's
    features are ever all 0; the learner then needs a weight for each.
    """

    def __init__(
        self,
        learner: InequalityLearner,
        features: Callable[[Any], ArrayLike],
        inequalities: Callable[[Any, Any, Any], tuple[Any, Any]],
        *,
        directions: ArrayLike | None = None,
        control: Callable[[Any, Any], Any] = lambda v, sensors: v,
        constant: bool = False,
    ) -> None:
        self.learner, self._features, self._inequalities = learner, features, inequalities
        self._directions = None if directions is None else np.atleast_2d(floats(directions, "directions"))
        self._control, self._constant = control, constant
        self._last: tuple[Any, Any, Floats] | None = None

    def __call__(self, sensors: Any) -> Any:
        """The motor's input."""
        given = floats(self._features(sensors), "features(sensors)")
        matrix = np.atleast_2d(given)
        if self._directions is not None and self._directions.shape[1] != len(matrix):
            raise ProblemError(f"Each direction needs {len(matrix)} entries, one for each row of the features.")
        if self._constant:
            matrix = np.c_[matrix, np.eye(len(matrix)) if self._directions is None else self._directions.T]
        if matrix.shape[1:] != self.learner.weights.shape:
            raise ProblemError(
                f"There are {matrix.shape[-1]} features{', the constant ones included,' * self._constant} but the "
                f"learner has {len(self.learner.weights)} weights."
            )
        v = matrix @ self.learner.weights
        self._last = v if given.ndim == 2 else float(v[0]), sensors, matrix
        return self._control(self._last[0], sensors)

    def learn(self, sensors: Any) -> bool:
        """From the sensors one step after the last call. Returns whether the weights were corrected."""
        if self._last is None:
            raise ProblemError("There is no step to learn from. Call the brain, move, and then learn once.")
        (v, before, matrix), self._last = self._last, None
        rows = matrix if self._directions is None else self._directions @ matrix
        return self.learner.update(rows[0] if len(rows) == 1 else rows, *self._inequalities(v, before, sensors))


class Games(NamedTuple):
    """An entry for each game."""

    won: Bools
    corrections: Ints
    steps: Ints
    paths: list[list[tuple[Any, Any]]]  # each step's x and s, for the first `keep` games

    def __repr__(self) -> str:
        return f"<Games: won {self.won.sum()} of {len(self.won)}, with {self.corrections.sum()} corrections>"


def play(world: World, brain: Brain, games: int, *, seed: int = 0, keep: int = 0, most_steps: int = 10**6) -> Games:
    """The brain and the robot's state carry over from game to game."""
    random, x = np.random.default_rng(whole(seed, "seed", 0)), None
    record = Games(np.zeros(whole(games, "games", 0), bool), np.zeros(games, int), np.zeros(games, int), [])
    for game in range(games):
        x, s = world.start(x, random)
        sensors, path, t = world.sensors(x, s), [(x, s)], 0
        won = world.kind == "A" or world.goal(x, s) > 0
        while world.playing(x, s, t):
            if t == most_steps:
                raise ProblemError(f"Game {game} has not ended after {t} steps. Check `playing`, or raise most_steps.")
            x, s, t = world.motor(x, brain(sensors)), world.environment(s, x), t + 1
            record.corrections[game] += brain.learn(sensors := world.sensors(x, s))
            won = world.goal(x, s) > 0 and (won or world.kind == "B")
            if game < keep:
                path.append((x, s))
        record.won[game], record.steps[game] = won, t
        if game < keep:
            record.paths.append(path)
    return record


def hats(box: ArrayLike, points: int) -> Callable[[ArrayLike], Floats]:
    """Features for a law of unknown form: weights are its values on a grid, `points` a side, over a box of sensors.

    They add up to 1, so they are never all 0, and with enough points they come as close as needed to any law of
    bounded slope. A reading outside the box counts as on its edge.
    """
    edges = np.atleast_2d(floats(box, "box"))
    if edges.shape[1:] != (2,) or not (np.isfinite(edges).all() and (edges[:, 0] < edges[:, 1]).all()):
        raise ProblemError(f"box must be one finite (low, high) a sensor, not {edges.tolist()}.")
    if whole(points, "points", 2) ** len(edges) > _MOST_HATS:
        raise ProblemError(
            f"{points} points on {len(edges)} sensors make more than {_MOST_HATS:,} features, the limit."
        )

    def features(sensors: ArrayLike) -> Floats:
        place = np.clip((vector(sensors, len(edges), "sensors") - edges[:, 0]) / np.diff(edges)[:, 0], 0, 1)
        return reduce(
            np.multiply.outer, np.maximum(1 - np.abs(place[:, None] * (points - 1) - range(points)), 0)
        ).ravel()

    return features
