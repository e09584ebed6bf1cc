"""The extended state of a problem that has constants or a memory.

The controller's memory is the inputs not yet forgotten (oldest first), the integrals, and the observer's estimate.
The law reads the `known` state: x or its estimate, those inputs, the integrals, and the constants. Errors in it are
taken from targets that follow the constants. These functions take lists of floats, of columns or of symbols alike.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.algebra import vector_of, wrapped
from ..core.arrays import Bools, Floats, Ints, aligned, floats, named, rows, side_by_side
from ..core.errors import ProblemError
from ..core.sampling import within
from ..core.stages import Staged
from ..core.symbols import Recorder, Symbol, build
from ..core.tape import Tape
from .arguments import values_in

if TYPE_CHECKING:
    from .problem import Problem

_WHOLE_TURN = 1e-8  # of a period: a jump this close to whole turns is counted as noise
_ROUNDED_UP = 1 + 2.0**-40  # covers the rounding in a sum of positive products


def _but_periodic(problem: Problem, box: Floats) -> Floats:
    return np.where(problem.period[:, None] > 0, [-1e300, 1e300], box)


class Extension:
    def __init__(self, problem: Problem) -> None:
        plant, schedule, self.problem = problem.plant, problem.schedule, problem
        self.n, self.m, self.setpoints = len(plant.states), len(plant.inputs), schedule.setpoints if schedule else ()
        self.ranges = schedule.ranges if schedule else np.zeros((0, 2))
        self.slots = max(plant.delay, problem.rate_bounds is not None)  # of remembered inputs
        self.integrated = problem.integrators.states if problem.integrators else ()
        self.remembered = self.slots * self.m + len(self.integrated)  # the memory, but for the estimate
        self.memory = self.remembered + (self.n if problem.observer else 0)
        self._middle, self._ranges = self.ranges.mean(axis=1).tolist(), self.ranges.tolist()

    @property
    def constant_names(self) -> tuple[str, ...]:
        return self.problem.plant.parameters + tuple(f"{name} setpoint" for name in self.setpoints)

    @property
    def memory_names(self) -> tuple[str, ...]:
        plant = self.problem.plant
        return (
            *(f"{name}[-{age}]" for age in range(self.slots, 0, -1) for name in plant.inputs),
            *(f"{plant.states[i]} integral" for i in self.integrated),
            *(f"{name} estimate" for name in plant.states if self.problem.observer),
        )

    def constants(self, p: Any, setpoint: Any) -> tuple[Floats, bool]:
        """As rows, and whether they were one vector."""
        count = len(self.problem.plant.parameters)
        return side_by_side(
            p=values_in(p, self.problem.plant.parameters, self.ranges[:count], "p"),
            setpoint=values_in(setpoint, self.setpoints, self.ranges[count:], "setpoint"),
        )

    def one_constants(self, p: Any, setpoint: Any) -> list[float]:
        """One vector, within its ranges."""
        values, one = self.constants(p, setpoint)
        if not one:
            raise ProblemError(f"Expected one value for each of {list(self.constant_names)}, not a batch.")
        return self.in_range(values)[0].tolist()

    def in_range(self, constants: Floats) -> Floats:
        if not (inside := within(constants, self.ranges)).all():
            row = constants[inside.argmin()]
            i = int(((self.ranges[:, 0] <= row) & (row <= self.ranges[:, 1])).argmin())
            low, high = self._ranges[i]
            raise ProblemError(f"{named([self.constant_names[i]], [row[i]])} is outside its range ({low:g}, {high:g}).")
        return constants

    @cached_property
    def targets(self) -> Tape:
        schedule = self.problem.schedule
        return schedule.targets if schedule else build(0, lambda *_: self._fixed_targets)

    def targets_at(self, constants: Floats) -> Floats:
        """The goal and the trim, for rows of constants."""
        return self.targets(constants) if self.problem.schedule else np.tile(self._fixed_targets, (len(constants), 1))

    def targets_once(self, constants: list[float]) -> list[float]:
        return self._staged_targets.one(constants) if self.moves.any() else self._fixed_targets

    @cached_property
    def _staged_targets(self) -> Staged:
        return Staged(self.targets)

    @cached_property
    def _fixed_targets(self) -> list[float]:
        return [*self.problem.goal.tolist(), *self.problem.trim.tolist()]

    @cached_property
    def moves(self) -> Bools:
        """Which targets are anything but their values mid-range."""
        fixed = [self.targets.selecting([i]).nodes for i in self.targets.outputs]
        values = zip(fixed, self._fixed_targets, strict=True)
        return np.array([not (len(nodes) == 1 and not nodes[0].args and nodes[0].bias == at) for nodes, at in values])

    def origin(self, targets: list[Any]) -> list[Any]:
        """What the known state's errors are taken from."""
        return targets[: self.n] + targets[self.n :] * self.slots + [0.0] * len(self.integrated) + self._middle

    def known_state(self, y: list[Any], memory: list[Any]) -> list[Any]:
        """But for the constants."""
        return (memory[self.remembered :] if self.problem.observer else y) + memory[: self.remembered]

    def quick_state(self, x: Any, p: Any, setpoint: Any) -> list[float] | None:
        """One known state, if it comes as plain floats with nothing wrong. This spares a call most of its time."""
        sizes, state = (self.n + self.remembered, len(self.problem.plant.parameters), len(self.setpoints)), []
        for given, size in zip((x, p, setpoint), sizes, strict=True):
            values = given.tolist() if type(given) is np.ndarray and given.ndim == 1 else given
            values = [] if given is None else [values] if isinstance(values, float) else values
            if type(values) is not list or len(values) != size or not all(isinstance(v, float) for v in values):
                return None
            state += values
        inside = all(low <= c <= high for c, (low, high) in zip(state[sizes[0] :], self._ranges, strict=True))
        return state if inside and math.isfinite(sum(state)) else None

    def known_rows(self, x: Any, p: Any, setpoint: Any) -> tuple[Floats, Floats, bool]:
        """Checked rows of the known state, those of its constants, and whether x was one state."""
        x = floats(x, "x", copy=False)
        if self.remembered and x.shape[-1:] == (self.n,):
            raise ProblemError(f"This law has a memory, {list(self.memory_names)}: run it with controller.start(y0).")
        given = self.constants(p, setpoint)
        (states, constants), one = aligned(x=rows(x, self.n + self.remembered, "x"), constants=given)
        if not np.isfinite(states).all():
            raise ProblemError(f"x must be finite, not {states[np.isfinite(states).all(axis=1).argmin()].tolist()}.")
        self.in_range(given[0])
        return states, constants, one

    def known_errors(self, states: Floats, constants: Floats) -> tuple[Floats, Floats]:
        """From `known_rows`, to rows of errors and of trims."""
        targets = self.targets_at(constants)
        errors = self.problem.known.error(np.hstack([states, constants]), self.origin(list(targets.T)))
        return errors, targets[:, self.n :]

    def with_memory(self, x: Any, p: Any, setpoint: Any) -> tuple[Floats, bool]:
        """Rows of the true state, the memory and the constants. Without a memory, x has the one that `start` makes.

        That is for an exact reading, and is NaN where `first_noise` does not cover the others.
        """
        x, whole = floats(x, "x", copy=False), self.n + self.memory
        size = whole if whole in x.shape[-1:] or x.shape == (whole, 1) != (whole, self.n) else self.n
        state, one = side_by_side(x=rows(x, size, "x"), constants=self.constants(p, setpoint))
        if size < whole:
            x, constants, measure = state[:, :size], state[:, size:], self.problem.plant.measure
            y, targets = measure(x) if measure else x, self.targets_at(constants)
            memory = self.first(np.c_[y, targets[:, size:], constants])
            memory[self._may_jump(y, targets[:, :size])] = np.nan
            state = np.c_[x, memory, constants]
        return state, one

    @cached_property
    def first_noise(self) -> tuple[Floats, Ints]:
        """How far noise moves the first estimate. Also the readings for which that fails across their seam."""
        problem, observer, noise = self.problem, self.problem.observer, self.problem.disturbances[1]
        if not observer:
            return np.zeros(self.n), np.zeros(0, int)
        turns = observer.first_gain * observer.periods * (noise > 0)
        jumps = np.abs(problem.error(turns.T, [0.0] * self.n))
        small = (jumps <= _WHOLE_TURN * problem.x_scale).all(axis=1)
        moved = np.abs(observer.first_gain) @ noise + jumps[small].sum(axis=0)
        return moved * _ROUNDED_UP, np.flatnonzero(~small)

    @np.errstate(all="ignore")
    def _may_jump(self, y: Floats, goals: Floats) -> Bools:
        """The rows in which noise may carry such a reading across its seam."""
        problem, observer, risky = self.problem, self.problem.observer, self.first_noise[1]
        if not (len(risky) and observer and problem.plant.measure):
            return np.zeros(len(y), bool)
        periods, noise = observer.periods[risky], problem.disturbances[1][risky]
        to_seam = np.abs((y - problem.plant.measure(goals))[:, risky] % periods - periods / 2)
        return np.asarray((to_seam <= noise + _WHOLE_TURN * periods).any(axis=1))

    @np.errstate(all="ignore")
    def flat_errors(self, state: Floats) -> tuple[Floats, Bools]:
        """From rows of `with_memory`. Also which of them a proof can be about."""
        problem, n, whole = self.problem, self.n, self.n + self.memory
        if problem.flat is problem:
            return problem.error(state), within(state, _but_periodic(problem, problem.domain))
        x, memory, constants = np.hsplit(state, [n, whole])
        known = np.array(self.known_state(list(x.T), list(memory.T)) + list(constants.T)).T
        e = problem.known.error(known, self.origin(list(self.targets_at(constants).T)))
        if problem.observer:
            estimate = known[:, :n]
            turns = problem.error(problem.error(estimate), list(problem.error(x).T))
            gap = np.where(problem.period > 0, turns, estimate - x)
            e = np.insert(e, [n + self.remembered] * n, gap, axis=1)
        limits, box = _but_periodic(problem, problem.x_bounds), _but_periodic(problem.flat, problem.flat.box)
        return e, within(x, limits) & within(constants, self.ranges) & within(e, box)

    def remembering(self, recorder: Recorder, y: Any, memory: Any, u: Any, constants: Any) -> list[Symbol]:
        """The next memory. An angle in y must be on the same turn as its estimate."""
        problem, plant, inputs = self.problem, self.problem.plant, self.slots * self.m
        after = [*memory[:inputs], *u][self.m :] if self.slots else []
        if problem.integrators:
            goal = recorder.inline(self.targets, constants)
            errors = [y[plant.outputs.index(plant.states[i])] - goal[i] for i in self.integrated]
            after += problem.integrators.after(problem, memory[inputs : self.remembered], errors)
        if problem.observer:
            held = [*self.acting(memory, u), *constants[: len(plant.parameters)]]
            after += recorder.inline(problem.observer.step, [*memory[self.remembered :], *y, *held])
        return after

    def acting(self, memory: Any, u: Any) -> Any:
        """The input that moves the plant now."""
        return memory[: self.m] if self.problem.plant.delay else u

    @cached_property
    def first(self) -> Tape:
        """(y, u, constants) to the memory of a run that starts there."""
        problem, count = self.problem, len(self.problem.plant.outputs)

        def body(recorder: Recorder, inputs: list[Symbol]) -> Any:
            y, u, constants = inputs[:count], inputs[count : count + self.m], inputs[count + self.m :]
            memory = [*u * self.slots, *[0.0] * len(self.integrated)]
            if problem.observer:
                goal = recorder.inline(self.targets, constants)[: self.n]
                surprise = self._surprise(recorder, y, goal)[0]
                memory += list(vector_of(goal) + vector_of(recorder.layer(problem.observer.first_gain, surprise)))
            return memory

        return build(count + self.m + len(self.ranges), body)

    @cached_property
    def update(self) -> Tape:
        """(y, memory, u, constants) to the next memory, with angles on any turn."""
        return build(len(self.problem.plant.outputs) + self.memory + self.m + len(self.ranges), self.updating)

    def updating(self, recorder: Recorder, inputs: list[Symbol], wrap: Any = wrapped) -> list[Symbol]:
        problem, ends = self.problem, np.cumsum([len(self.problem.plant.outputs), self.memory, self.m])
        y, memory, u, constants = map(list, np.split(vector_of(inputs), ends))
        if not problem.observer:
            return self.remembering(recorder, y, memory, u, constants)
        goal = recorder.inline(self.targets, constants)
        for i in problem.periodic:
            memory[self.remembered + i] = goal[i] + wrap(memory[self.remembered + i] - goal[i], problem.period[i])
        surprise, expected = self._surprise(recorder, y, memory[self.remembered :], wrap)
        return self.remembering(recorder, vector_of(expected) + vector_of(surprise), memory, u, constants)

    @cached_property
    def staged_update(self) -> Staged:
        return Staged(self.update)

    def _surprise(self, recorder: Recorder, y: Any, estimate: Any, wrap: Any = wrapped) -> tuple[list[Symbol], ...]:
        """y less what the estimate would give, wrapped; and that."""
        observer, measure = self.problem.observer, self.problem.plant.measure
        assert observer and measure
        expected = recorder.inline(measure, estimate)
        return [wrap(a - b, period) for a, b, period in zip(y, expected, observer.periods, strict=True)], expected
