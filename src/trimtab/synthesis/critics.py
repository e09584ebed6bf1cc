"""The kinds of critic: how the value function is represented."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import whole
from ..core.errors import ProblemError
from ..core.tracing import trace
from .basis import MAX_FEATURES, BasisScheme, monomial_count, monomials
from .grid import GridScheme
from .scheme import Scheme, Setup


class Critic(ABC):
    @abstractmethod
    def scheme(self, setup: Setup) -> Scheme: ...


def _levels(setup: Setup) -> int:
    """How many values of each input to try, before Newton's method."""
    return {1: 41, 2: 9, 3: 5}.get(len(setup.system.trim), 3 if len(setup.system.trim) < 6 else 2)


@dataclass(frozen=True)
class Network(Critic):
    """A small tanh network, with another as the law. The default, and the only one for many states.

    `width` and `depth` size the law, and `steps` is the count of gradient steps. Each is chosen from the
    number of states unless it is given.
    """

    width: int | None = None
    depth: int | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        for name, most in (("width", 256), ("depth", 8), ("steps", 10**8)):
            if getattr(self, name) is not None and whole(getattr(self, name), name, 1) > most:
                raise ProblemError(f"{name} is {getattr(self, name)}; the limit is {most}.")

    def scheme(self, setup: Setup) -> Scheme:
        from .neural import NeuralScheme  # only this critic needs JAX

        return NeuralScheme(setup, self.width, self.depth, self.steps)


@dataclass(frozen=True)
class Grid(Critic):
    """Tables with `points` nodes a state (one count, or one for each), trying `inputs` values of each input.

    For up to three states. It finds the global optimum, to the grid's resolution.
    """

    points: int | Sequence[int]
    inputs: int | None = None

    def __post_init__(self) -> None:
        for count in np.ravel(self.points).tolist():
            whole(count, "points", 3)
        if self.inputs is not None:
            whole(self.inputs, "inputs", 2)

    def scheme(self, setup: Setup) -> Scheme:
        n, points = len(setup.system.goal), tuple(np.ravel(self.points).tolist())
        if len(points) not in (1, n):
            raise ProblemError(f"points has {len(points)} entries; expected one count, or {n}.")
        return GridScheme(setup, points * (n // len(points)), self.inputs or _levels(setup))


@dataclass(frozen=True)
class Polynomial(Critic):
    """All monomials of the error from degree 2 to `degree`. For smooth problems, whose state limits do not bind."""

    degree: int

    def __post_init__(self) -> None:
        whole(self.degree, "degree", 2)

    def scheme(self, setup: Setup) -> Scheme:
        _check_size(monomial_count(setup.system, self.degree) - len(setup.system.goal))
        return BasisScheme(setup, monomials(setup.system, 2, self.degree), _levels(setup))


@dataclass(frozen=True)
class Basis(Critic):
    """V(x) = w . (features(x) - features(goal)), where `features` is written like a plant."""

    features: Callable[..., Any]

    def scheme(self, setup: Setup) -> Scheme:
        problem = setup.start.problem
        features = problem.of_error(trace(self.features, (len(problem.goal),), None, "the features"))
        _check_size(len(features.outputs))
        return BasisScheme(setup, features, _levels(setup))


def _check_size(features: int) -> None:
    if not 1 <= features <= MAX_FEATURES:
        raise ProblemError(f"The critic has {features} features; it must have from 1 to {MAX_FEATURES}, the limit.")
