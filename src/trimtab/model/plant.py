"""The sampled model of a plant."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.algebra import vector_of, with_last_fixed
from ..core.arrays import Floats, aligned, in_blocks, positive, rows, whole
from ..core.errors import ProblemError
from ..core.sampling import spread
from ..core.stages import Staged, fits, is_wide
from ..core.symbols import Recorder, Symbol, build
from ..core.tape import Tape
from ..core.tracing import compare, trace
from . import arguments
from .shown import Shown

MAX_STATES, MAX_INPUTS, MAX_SUBSTEPS = 32, 8, 1024
MAX_CONSTANTS = 6  # parameters and setpoints together
_SETTLED_TOGETHER = 2**15  # rows of a batch

Names = int | Sequence[str]
Ranges = Mapping[str, ArrayLike]
Measure = Callable[..., Any] | Sequence[str | int]


@dataclass(frozen=True, eq=False, repr=False)
class Plant(Shown):
    """A recorded model. Make one with `Plant.continuous` or `Plant.discrete`."""

    tape: Tape  # (x, u, p) to dx/dt, or to the next state
    states: tuple[str, ...]
    inputs: tuple[str, ...]
    dt: float | None
    is_continuous: bool
    substeps: int | None  # None until a Problem has chosen them for its box
    parameters: tuple[str, ...] = ()
    parameter_bounds: Floats = field(default_factory=lambda: np.zeros((0, 2)))
    delay: int = 0  # samples from an input's command to its effect
    measure: Tape | None = None  # x to what the sensors give; None if they give x
    source: Callable[..., Any] | None = field(default=None, compare=False)  # not saved

    @classmethod
    def continuous(
        cls,
        f: Callable[..., Any],
        *,
        dt: float,
        states: Names,
        inputs: Names,
        substeps: int | None = None,
        parameters: Ranges | None = None,
        delay: int = 0,
        measure: Measure | None = None,
    ) -> Plant:
        """The plant dx/dt = f(x, u), sampled every `dt` with the input held.

        `states` and `inputs` are counts or names. A sample is `substeps` steps of classical Runge-Kutta;
        by default each Problem picks enough of them to be accurate in its box.

        With `parameters`, {name: (low, high)}, it is f(x, u, p). An input acts `delay` samples after it is commanded.
        `measure`, a function of x or a list of states, is what the sensors give.
        """
        if substeps is not None and whole(substeps, "substeps", 1) > MAX_SUBSTEPS:
            raise ProblemError(f"substeps is {substeps}; the limit is {MAX_SUBSTEPS}.")
        dt = positive(dt, "dt")
        plant = cls._record(f, states, inputs, parameters, delay, measure)
        return replace(plant, dt=dt, is_continuous=True, substeps=substeps and int(substeps))

    @classmethod
    def discrete(
        cls,
        f: Callable[..., Any],
        *,
        states: Names,
        inputs: Names,
        dt: float | None = None,
        parameters: Ranges | None = None,
        delay: int = 0,
        measure: Measure | None = None,
    ) -> Plant:
        """The plant whose next state is f(x, u). `dt` labels time and scales rates. The rest is as for `continuous`."""
        dt = None if dt is None else positive(dt, "dt")
        return replace(cls._record(f, states, inputs, parameters, delay, measure), dt=dt)

    @staticmethod
    def linear(A: Any, B: Any, *, continuous: bool, dt: Any = None, **settings: Any) -> Plant:
        """The plant whose dx/dt, or next state, is Ax + Bu. The matrices may be as `scipy.io.loadmat` gives them.

        `settings` go to `Plant.continuous` or `Plant.discrete`.
        """
        from .foreign.matrices import linear_plant

        return linear_plant(A, B, continuous, dt, settings)

    @staticmethod
    def from_control(system: Any, dt: float | None = None, **settings: Any) -> Plant:
        """A python-control system, with its time base, params and signal names. A continuous one needs `dt`.

        `settings` go to `Plant.continuous` or `Plant.discrete`. The names in `parameters` are those of its params.
        """
        from .foreign.python_control import plant_from

        return plant_from(system, dt, settings)

    @staticmethod
    def from_sympy(
        equations: Any,
        states: Any = None,
        inputs: Any = (),
        *,
        dt: float | None = None,
        constants: Mapping[Any, Any] | None = None,
        mass_matrix: Any = None,
        continuous: bool = True,
        **settings: Any,
    ) -> Plant:
        """The plant mass_matrix @ dx/dt = equations, or a KanesMethod, LagrangesMethod or System, with states (q, u).

        `states` and `inputs` list symbols, and `constants` maps the others to numbers. Unless `continuous`, the
        equations give the next state. `settings` go to `Plant.continuous` or `Plant.discrete`.
        """
        from .foreign.equations import plant_from

        return plant_from(equations, states, inputs, constants or {}, mass_matrix, continuous, dt, settings)

    def to_control(self, **keywords: Any) -> Any:
        """The sampled model as a discrete python-control system. `keywords` go to `nlsys`."""
        from .foreign.python_control import system_of_plant

        return system_of_plant(self, keywords)

    @classmethod
    def _record(cls, f: Any, states: Names, inputs: Names, parameters: Any, delay: int, measure: Any) -> Plant:
        x, u = _names(states, "states", "x", MAX_STATES), _names(inputs, "inputs", "u", MAX_INPUTS)
        p, box = arguments.ranges(parameters, "parameters")
        if repeated := [name for name in x + u + p if (x + u + p).count(name) > 1]:
            raise ProblemError(f"The name {repeated[0]!r} is used twice among the states, inputs and parameters.")
        if len(x) + whole(delay, "delay", 0) * len(u) > MAX_STATES:
            raise ProblemError(f"Each sample of delay adds a state an input, and the limit is {MAX_STATES} states.")
        tape = trace(f, [len(names) for names in (x, u, p) if names], len(x), "the plant")
        plant = cls(tape, x, u, None, False, 1, p, box, int(delay), _sensors(measure, x), f)
        plant.check_recording(spread(np.r_[np.tile([-1.0, 1.0], (len(x + u), 1)), box], 4))
        return plant

    def check_recording(self, points: Floats) -> None:
        """Raise unless the tape agrees with the user's function at these rows of (x, u, p)."""
        if self.source is not None:
            sizes = [len(names) for names in (self.states, self.inputs, self.parameters) if names]
            compare(self.tape, self.source, sizes, points, "the plant")

    def at(self, p: Floats) -> Plant:
        """With its parameters fixed."""
        if not self.parameters:
            return self
        tape = with_last_fixed(self.tape, p)
        return replace(self, tape=tape, parameters=(), parameter_bounds=np.zeros((0, 2)), source=None)

    @cached_property
    def nominal(self) -> Plant:
        return self.at(self.parameter_bounds.mean(axis=1))

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of what the sensors give."""
        picked = range(len(self.states)) if self.measure is None else self.measure.outputs
        return tuple(self.states[i] if i < len(self.states) else f"y{place}" for place, i in enumerate(picked, 1))

    def sample(self, recorder: Recorder, x: Any, held: Any) -> list[Symbol]:
        """`advance` on symbols."""
        for _ in range(self.substeps or 1):
            x = recorder.inline(self.substep, [*x, *held])
        return x

    @cached_property
    def substep(self) -> Tape:
        """(x, u, p) to x. A sample is this, `substeps` times over."""
        return build(self.tape.inputs, self._runge_kutta) if self.is_continuous else self.tape

    def _runge_kutta(self, recorder: Recorder, inputs: list[Symbol]) -> Any:
        x, u = vector_of(inputs[: len(self.states)]), inputs[len(self.states) :]
        h = recorder.lift(self.dt) / self.substeps

        def rate(state: Any) -> Any:
            return vector_of(recorder.inline(self.tape, [*state, *u]))

        k1 = rate(x)
        k2 = rate(x + k1 * (h / 2))
        k3 = rate(x + k2 * (h / 2))
        k4 = rate(x + k3 * h)
        return x + (k1 + k2 * 2 + k3 * 2 + k4) * (h / 6)

    def with_substeps(self, substeps: int) -> Plant:
        if substeps not in self._variants:
            self._variants[substeps] = replace(self, substeps=substeps)
        return self._variants[substeps]

    @property
    def refined(self) -> Plant:
        """With four times the substeps, to estimate the integration's error."""
        return self.with_substeps(4 * (self.substeps or 1))

    @cached_property
    def _variants(self) -> dict[int, Plant]:
        return {}

    def step(self, x: ArrayLike, u: ArrayLike, p: Any = None) -> Floats:
        """The state one sample later, for one state or a batch. Angles are not wrapped, and u acts at once.

        `problem.plant.step` is the model that gets certified. While `substeps` is None, they are
        doubled here until the result settles.
        """
        batches, one = aligned(
            x=rows(x, len(self.states), "x"),
            u=rows(u, len(self.inputs), "u"),
            p=arguments.values_in(p, self.parameters, self.parameter_bounds, "p"),
        )
        states, inputs, parameters = batches
        after = self.advance(states, np.hstack([inputs, parameters]) if self.parameters else inputs)
        return after[0] if one else after

    def advance(self, x: Floats, u: Floats) -> Floats:
        """`step` on batches that are already checked. Each row of u ends with p."""
        if self.substeps is None:
            return in_blocks(self._advance_until_settled, _SETTLED_TOGETHER, x, u)
        if len(x) == 1 and self._staged:
            state, held = x[0].tolist(), u[0].tolist()
            for _ in range(self.substeps):
                state = self._staged.one(state + held)
            return np.array([state])
        return in_blocks(self._advance_block, self._on_batches.block, x, u)

    def _advance_block(self, x: Floats, u: Floats) -> Floats:
        substep = self._staged if self._staged and len(x) <= self._staged.few_rows else self._on_batches
        for _ in range(self.substeps or 1):
            x = substep(np.hstack([x, u]))
        return x

    @cached_property
    def _staged(self) -> Staged | None:
        return Staged(self.substep) if fits(self.substep) else None

    @cached_property
    def _on_batches(self) -> Staged | Tape:
        return (is_wide(self.substep) and self._staged) or self.substep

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
        return Plant, tuple(getattr(self, name) for name in STORED)

    def __repr__(self) -> str:
        kind = "continuous" if self.is_continuous else "discrete"
        return f"<Plant: {kind}, states {list(self.states)}, inputs {list(self.inputs)}, dt {self.dt}>"


STORED = tuple(each.name for each in fields(Plant) if each.name != "source")


def _sensors(measure: Any, states: tuple[str, ...]) -> Tape | None:
    if measure is None:
        return None
    if callable(measure):
        tape = trace(measure, (len(states),), None, "measure")
        compare(tape, measure, (len(states),), spread(np.tile([-3.0, 3.0], (len(states), 1)), 64), "measure")
    else:
        tape = Tape(len(states), (), arguments.state_indexes(measure, states, "measure"))
    if not 1 <= len(tape.outputs) <= MAX_STATES:
        raise ProblemError(f"measure gives {len(tape.outputs)} values; it must give from 1 to {MAX_STATES}, the limit.")
    return tape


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
