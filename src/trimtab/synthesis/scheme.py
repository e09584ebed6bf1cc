"""What the driver asks of each kind of critic."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.arrays import Floats
from ..core.tape import Tape
from ..model.controller import Controller
from ..model.problem import Problem
from .bellman import System

FEW_STATES = 3  # up to here a proof covers nearly all of a basin; above, only its easier part


class Setup(NamedTuple):
    problem: Problem  # as the user posed it
    start: Controller  # an admissible law, for `problem.known`
    start_is_lqr: bool
    system: System
    method: str
    lookahead: int | None  # None leaves it, and every other shortcut, to the scheme
    samples: Floats | None  # the user's own states z
    random: np.random.Generator
    provable: bool = False  # whether to give up a little cost for a law that is easier to prove
    deadline: float | None = None  # on time.monotonic's clock
    preview: Callable[[Tape], None] | None = None  # may be shown a law of the shape that is to come


class Scheme(ABC):
    """A value V and a law, in the scaled terms of `System`."""

    system: System
    samples: Floats  # where the errors are measured
    advice: str  # the likely cause, should it diverge or stall
    settled = 1e-4  # the relative change in V at which `solve` stops
    is_unbounded = False  # whether V ignores the cost of failure as its ceiling
    done: float | None = None  # how far through a planned schedule it is, if it does not run until V settles
    pace = 1  # how fast it goes through that schedule

    @abstractmethod
    def evaluate_start(self, tolerance: float) -> None:
        """Set V to the cost of the starting law, summing until a step adds no more than `tolerance`."""

    @abstractmethod
    def assign(self, value: Callable[[Floats], Floats] | None) -> None:
        """Set V to this function, or to 0."""

    @abstractmethod
    def improve(self) -> None:
        """Make the law greedy for V."""

    @abstractmethod
    def update(self) -> None:
        """Back V up under the law: to convergence in policy iteration, else by the look-ahead."""

    def practise(self, z: Floats) -> bool:
        """Work a little more on these starts, from which the law fails. Returns whether it can."""
        return False

    def smoother(self, weight: float) -> "Scheme | None":
        """A copy, trained on with this weight on the law's roughness; None if it has no such setting."""
        return None

    @abstractmethod
    def value(self, z: Floats) -> Floats: ...

    @abstractmethod
    def inputs(self) -> Floats:
        """The law at `samples`."""

    @abstractmethod
    def value_tape(self) -> Tape: ...

    @abstractmethod
    def law_tape(self) -> Tape: ...
