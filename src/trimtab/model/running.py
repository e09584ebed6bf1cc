"""A controller at work, with its memory."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, named, vector
from ..core.errors import ProblemError
from ..core.sampling import within
from .shown import Shown

if TYPE_CHECKING:
    from .controller import Controller


class Running(Shown):
    """`running(y)` gives this sample's input and updates the memory. Call it once a sample, with y0 first.

    y is what the sensors give: x, unless the plant has `measure`. `p` and `setpoint` hold until they are given again.
    """

    def __init__(self, controller: Controller, y0: ArrayLike, u0: ArrayLike | None, p: Any, setpoint: Any) -> None:
        problem = controller.problem
        self.controller, self._extension, self._outputs = controller, problem.extension, len(problem.plant.outputs)
        self._count = len(problem.plant.parameters)
        self._constants = self._extension.one_constants(p, setpoint)
        self._targets = self._extension.targets_once(self._constants)
        u = np.array(self._targets[self._extension.n :]) if u0 is None else vector(u0, len(problem.trim), "u0")
        if not within(u, problem.u_bounds):
            raise ProblemError(f"u0 has {named(problem.plant.inputs, u)}, outside u_bounds.")
        start = np.r_[vector(y0, self._outputs, "y0"), u, self._constants]
        self._memory = self._extension.first(start[None])[0].tolist() if self._extension.memory else []

    @property
    def memory(self) -> Floats:
        """The inputs not yet forgotten (oldest first), the integrals, then the estimate of the state."""
        return np.array(self._memory)

    def __call__(self, y: ArrayLike, p: Any = None, *, setpoint: Any = None) -> Floats:
        if p is not None or setpoint is not None:
            now, count = self._constants, self._count
            p, setpoint = now[:count] if p is None else p, now[count:] if setpoint is None else setpoint
            self._follow(self._extension.one_constants(p, setpoint))
        return self._sample(self._reading(y))

    def sample(self, y: list[float], constants: list[float]) -> Floats:
        """For `simulate`, which has checked both."""
        self._follow(constants)
        return self._sample(y)

    def _follow(self, constants: list[float]) -> None:
        if constants != self._constants:
            self._constants, self._targets = constants, self._extension.targets_once(constants)

    def _reading(self, y: Any) -> list[float]:
        plain = type(y) is np.ndarray and y.shape == (self._outputs,) and y.dtype == float
        return values if plain and math.isfinite(sum(values := y.tolist())) else vector(y, self._outputs, "y").tolist()

    def _sample(self, y: list[float]) -> Floats:
        u, self._memory = self.decide(y, self._memory)
        return np.array(u)

    def decide(self, y: list[float], memory: list[float]) -> tuple[list[float], list[float]]:
        """The input and the next memory, with nothing changed."""
        extension = self._extension
        u = self.controller.input_once(extension.known_state(y, memory) + self._constants, self._targets)
        if memory:
            memory = extension.staged_update.one(y + memory + u + self._constants)
            if not math.isfinite(sum(memory)):
                raise ProblemError(f"The observer is undefined or has diverged, at y = {y}. Start it again.")
        return u, memory

    def __repr__(self) -> str:
        return f"<Running: {named(self._extension.memory_names, self._memory) or 'no memory'}>"
