"""The sampled model of a plant."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, positive, rows, whole
from ..core.errors import ProblemError
from ..core.sampling import spread
from ..core.symbols import Recorder, Symbol, build
from ..core.tape import Tape
from ..core.tracing import compare, trace
from .shown import Shown

MAX_STATES, MAX_INPUTS, MAX_SUBSTEPS = 32, 8, 1024

Names = int | Sequence[str]


@dataclass(frozen=True, eq=False, repr=False)
class Plant(Shown):
    """A recorded model. Make one with `Plant.continuous` or `Plant.discrete`."""

    tape: Tape  # (x, u) to dx/dt, or to the next state
    states: tuple[str, ...]
    inputs: tuple[str, ...]
    dt: float | None
    is_continuous: bool
    substeps: int | None  # None until a Problem has chosen them for its box
    source: Callable[..., Any] | None = field(default=None, compare=False)  # not saved

    @classmethod
    def continuous(
        cls, f: Callable[..., Any], *, dt: float, states: Names, inputs: Names, substeps: int | None = None
    ) -> Plant:
        """The plant dx/dt = f(x, u), sampled every `dt` with the input held.

        `states` and `inputs` are counts or names. A sample is `substeps` steps of classical Runge-Kutta;
        by default each Problem picks enough of them to be accurate in its box.
        """
        if substeps is not None and whole(substeps, "substeps", 1) > MAX_SUBSTEPS:
            raise ProblemError(f"substeps is {substeps}; the limit is {MAX_SUBSTEPS}.")
        return cls._record(f, states, inputs, positive(dt, "dt"), True, substeps and int(substeps))

    @classmethod
    def discrete(cls, f: Callable[..., Any], *, states: Names, inputs: Names, dt: float | None = None) -> Plant:
        """The plant whose next state is f(x, u). `dt` only labels time."""
        return cls._record(f, states, inputs, None if dt is None else positive(dt, "dt"), False, 1)

    @classmethod
    def _record(
        cls, f: Any, states: Names, inputs: Names, dt: float | None, continuous: bool, substeps: int | None
    ) -> Plant:
        x, u = _names(states, "states", "x", MAX_STATES), _names(inputs, "inputs", "u", MAX_INPUTS)
        if repeated := [name for name in x + u if (x + u).count(name) > 1]:
            raise ProblemError(f"The name {repeated[0]!r} is used twice among the states and inputs.")
        plant = cls(trace(f, (len(x), len(u)), len(x), "the plant"), x, u, dt, continuous, substeps, f)
        plant.check_recording(spread(np.tile([-1.0, 1.0], (len(x + u), 1)), 4))
        return plant

    def check_recording(self, points: Floats) -> None:
        """Raise unless the tape agrees with the user's function at these rows of (x, u)."""
        if self.source is not None:
            compare(self.tape, self.source, (len(self.states), len(self.inputs)), points, "the plant")

    @cached_property
    def substep(self) -> Tape:
        """(x, u) to x. A sample is this, `substeps` times over."""
        return build(self.tape.inputs, self._runge_kutta) if self.is_continuous else self.tape

    def _runge_kutta(self, recorder: Recorder, inputs: list[Symbol]) -> Any:
        x, u = np.array(inputs[: len(self.states)], dtype=object), inputs[len(self.states) :]
        h = recorder.lift(self.dt) / self.substeps

        def rate(state: Any) -> Any:
            return np.array(recorder.inline(self.tape, [*state, *u]), dtype=object)

        k1 = rate(x)
        k2 = rate(x + k1 * (h / 2))
        k3 = rate(x + k2 * (h / 2))
        k4 = rate(x + k3 * h)
        return x + (k1 + k2 * 2 + k3 * 2 + k4) * (h / 6)

    def with_substeps(self, substeps: int) -> Plant:
        if substeps not in self._variants:
            self._variants[substeps] = replace(self, substeps=substeps)
        return self._variants[substeps]

    @cached_property
    def _variants(self) -> dict[int, Plant]:
        return {}

    def step(self, x: ArrayLike, u: ArrayLike) -> Floats:
        """The state one sample later, for one state or a batch. Angles are not wrapped.

        `problem.plant.step` is the model that gets certified. While `substeps` is None, they are
        doubled here until the result settles.
        """
        states, one_state = rows(x, len(self.states), "x")
        inputs, one_input = rows(u, len(self.inputs), "u")
        if len(states) != len(inputs) and not (one_state or one_input):
            raise ProblemError(f"x has {len(states)} rows but u has {len(inputs)}.")
        count = len(inputs) if one_state else len(states)
        states, inputs = (np.broadcast_to(a, (count, a.shape[1])) for a in (states, inputs))
        after = self.advance(states, inputs)
        return after[0] if one_state and one_input else after

    def advance(self, x: Floats, u: Floats) -> Floats:
        """`step` on batches that are already checked."""
        if self.substeps is None:
            return self._advance_until_settled(x, u)
        for _ in range(self.substeps):
            x = self.substep(np.hstack([x, u]))
        return x

    @np.errstate(all="ignore")
    def _advance_until_settled(self, x: Floats, u: Floats) -> Floats:
        after, unsettled = self.with_substeps(1).advance(x, u), np.arange(len(x))
        substeps = 1
        while len(unsettled) and substeps < MAX_SUBSTEPS:
            substeps *= 2
            finer = self.with_substeps(substeps).advance(x[unsettled], u[unsettled])
            moved = np.abs(finer - x[unsettled]) + 1e-6 * np.abs(finer)
            settled = (np.abs(finer - after[unsettled]) <= 1e-6 * moved).all(axis=1)
            after[unsettled] = finer
            unsettled = unsettled[~settled]
        return after

    def __reduce__(self) -> Any:
        return Plant, (self.tape, self.states, self.inputs, self.dt, self.is_continuous, self.substeps)

    def __repr__(self) -> str:
        kind = "continuous" if self.is_continuous else "discrete"
        return f"<Plant: {kind}, states {list(self.states)}, inputs {list(self.inputs)}, dt {self.dt}>"


def _names(given: Any, what: str, letter: str, limit: int) -> tuple[str, ...]:
    given = [given] if isinstance(given, str) else given
    listed = isinstance(given, Sequence) or np.ndim(given) == 1
    count = len(given) if listed else whole(given, what, 1)
    if not 1 <= count <= limit:
        raise ProblemError(f"The plant has {count} {what}; it must have from 1 to {limit}, the limit.")
    if not listed:
        return tuple(f"{letter}{i + 1}" for i in range(count))
    if not all(isinstance(name, str) and name for name in given):
        raise ProblemError(f"{what} must be a count or a list of names, not {given!r:.80}.")
    return tuple(map(str, given))
