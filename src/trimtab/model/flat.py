"""A problem with constants or a memory, as an ordinary one on more states.

Its states are the known ones of `extension`, with the estimate's error before the constants if there is an observer.
States and inputs are shifted by how far their targets are from mid-range, so that its goal and trim stay put.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core.algebra import clipped, vector_of
from ..core.arrays import Floats
from ..core.errors import ProblemError
from ..core.rounding import rounding_error
from ..core.symbols import Recorder, Symbol, build
from ..core.tape import MAX_OPERATIONS, Tape
from .observer import check_periods
from .plant import MAX_STATES, Plant
from .uncertainty import Uncertainty

if TYPE_CHECKING:
    from .problem import Problem

_OPEN = np.array([-np.inf, np.inf])
_FAR = 1e60  # the prover takes any larger value as undefined
# A saved certificate opens only if its box is the one that these two give.
_GAP_SEEN, _GAP_UNSEEN = 1 / 16, 1 / 4  # half-widths of the box: how wrong a first estimate is searched for
_GAP_LIMIT = 0.9  # and how wrong it may become


class _Parts(NamedTuple):
    """A flat state's symbols, in the user's own terms."""

    x: Any
    seen: Any  # x, or its estimate
    memory: Any
    constants: Any
    goal_shift: Any
    trim_shift: Any


class Flattening:
    """With `observed` off, the law reads x itself: that is the problem to learn on."""

    def __init__(self, problem: Problem, observed: bool) -> None:
        self.problem, self.plant, self.observed = problem, problem.plant, observed
        self.extension = extension = problem.extension
        self.n, self.m, self.count = extension.n, extension.m, len(extension.ranges)
        self.inputs = slice(self.n, self.n + extension.slots * self.m)
        self.integrals = slice(self.inputs.stop, self.n + extension.remembered)
        self.gaps = slice(self.integrals.stop, self.integrals.stop + self.n * observed)
        self.size = self.gaps.stop + self.count
        # Whatever a file says, the box holds the domain, and passes no limit that is not a constraint.
        travel = problem.schedule.travel if problem.schedule else np.zeros(2)
        self.travel = np.where(extension.moves[:, None], np.clip(travel, [-np.inf, 0], [0, np.inf]), 0)
        if self.size > MAX_STATES:
            raise ProblemError(
                f"With its memory and constants the problem has {self.size} states; the limit is {MAX_STATES}."
            )
        if observed:
            check_periods(problem)

    def fields(self) -> dict[str, Any]:
        """For `Problem.restore`."""
        problem, extension, n, plant = self.problem, self.extension, self.n, self.plant
        still, wraps = ~extension.moves, problem.period[:, None] > 0
        # A limit that moves with the constants, or is on a state that is only estimated, becomes a constraint.
        boxed = (still[:n, None] & (not self.observed)) | wraps
        states = np.where(wraps, problem.domain, problem.domain - self.travel[:n, ::-1])
        inputs = problem.input_box - self.travel[n:, ::-1]
        caps = problem.integrators.caps if problem.integrators else np.zeros(0)
        seen = np.abs(problem.observer.first_gain).sum(axis=1) > 0 if problem.observer else np.zeros(n, bool)
        gaps = (np.where(seen, _GAP_SEEN, _GAP_UNSEEN) * problem.x_scale)[: n * self.observed]
        domain = np.r_[states, np.tile(inputs, (extension.slots, 1)), np.outer(np.r_[caps, gaps], [-1, 1])]
        limits = np.tile(_OPEN, (self.size, 1))
        limits[:n] = np.where(boxed, problem.x_bounds, _OPEN)
        limits[self.gaps] = np.outer(_GAP_LIMIT * problem.x_scale, [-1, 1])[: len(gaps)]
        origin = extension.origin([*problem.goal, *problem.trim])
        widths = np.diff(domain)[:, 0]
        if not self.observed:  # the box is wider by the goal's travel, but nothing past a limit is ever proved
            widths[:n] = np.minimum(widths[:n], np.diff(problem.x_bounds)[:, 0])
        return {
            "plant": self.flat_plant(plant),
            **self._cost(),
            "x_bounds": limits,
            "u_bounds": problem.u_bounds - self.travel[n:, ::-1],
            "domain": np.r_[domain, extension.ranges],
            "periodic": problem.periodic,
            "goal": np.insert(origin, [self.gaps.start] * len(gaps), 0.0),
            "trim": problem.trim,
            "uncertainty": self._uncertainty(),
            "constraints": self._constraints(boxed[:, 0]),
            "constants": self.count,
            "limiter": self._limiter(),
            "clipping": np.where(still[n:, None], problem.u_bounds, _OPEN),
            "widths": widths,
            "target_doubt": self._doubt(),
            "finer": lambda: self.flat_plant(problem.finer_plant) if problem.finer_plant else None,
        }

    def _parts(self, recorder: Recorder, state: list[Symbol]) -> _Parts:
        problem, n, constants = self.problem, self.n, state[self.gaps.stop : self.size]
        targets = vector_of(recorder.inline(self.extension.targets, constants))
        shift = np.where(self.extension.moves, targets - np.r_[problem.goal, problem.trim], 0.0)
        seen = vector_of(state[:n]) + shift[:n]
        inputs = vector_of(state[self.inputs]) + np.tile(shift[n:], self.extension.slots)
        memory = [*inputs, *state[self.integrals], *(seen if self.observed else ())]
        x = seen - vector_of(state[self.gaps]) if self.observed else seen
        return _Parts(x, seen, memory, constants, shift[:n], shift[n:])

    def flat_plant(self, plant: Plant) -> Plant:
        extension, n = self.extension, self.n
        flows = plant.is_continuous and not extension.remembered and not self.observed

        def body(recorder: Recorder, inputs: list[Symbol]) -> Any:
            x, _, memory, constants, goal_shift, trim_shift = self._parts(recorder, inputs)
            u = vector_of(inputs[self.size :]) + trim_shift
            held = [*extension.acting(memory, u), *constants[: len(plant.parameters)]]
            if flows:
                return [*recorder.inline(plant.tape, [*x, *held]), *[0.0] * self.count]
            y = recorder.inline(plant.measure, x) if plant.measure else x
            # Without the observer its step is given x for the estimate, and is then dropped.
            memory = vector_of(extension.remembering(recorder, y, [*memory, *x][: extension.memory], u, constants))
            x = vector_of(plant.sample(recorder, x, held))
            seen = memory[extension.remembered :] if self.observed else x
            memory[: extension.slots * self.m] -= np.tile(trim_shift, extension.slots)
            return [*seen - goal_shift, *memory[: extension.remembered], *(seen - x)[: n * self.observed], *constants]

        tape = build(self.size + self.m, body)
        if len(tape.nodes) > MAX_OPERATIONS:
            raise ProblemError(f"With its substeps written out, the plant takes over {MAX_OPERATIONS:,} operations.")
        estimates = extension.memory_names[extension.remembered :] if self.observed else ()
        states = (
            *(estimates or plant.states),
            *extension.memory_names[: extension.remembered],
            *(f"{name} error" for name in estimates),
            *extension.constant_names,
        )
        return Plant(tape, states, plant.inputs, plant.dt, flows, plant.substeps if flows else 1)

    def _cost(self) -> dict[str, Any]:
        problem, n = self.problem, self.n
        to_error, extra = np.eye(n, self.size), np.zeros(self.size)
        to_error[:, self.gaps] = -np.eye(n, n * self.observed)
        extra[self.integrals] = problem.integrators.weights if problem.integrators else 0
        if not isinstance(own := problem.Q, Tape):
            return {"Q": to_error.T @ own @ to_error + np.diag(extra), "R": problem.R, "N": to_error.T @ problem.N}

        def body(recorder: Recorder, state: list[Symbol]) -> Any:
            terms = recorder.inline(own, self._parts(recorder, state).x) + [z * z for z in state[self.integrals]]
            return [recorder.linear([1, *extra[self.integrals]], terms)]

        return {"Q": build(self.size, body), "R": problem.R, "N": to_error.T @ problem.N}

    def _constraints(self, boxed: Any) -> Tape | None:
        problem, plant = self.problem, self.plant

        def body(recorder: Recorder, state: list[Symbol]) -> Any:
            x, seen, _, _, goal_shift, _ = self._parts(recorder, state)
            angles = problem.periodic if self.observed else ()
            rows = self._on_its_turn(recorder, x, problem.goal + goal_shift, angles)
            for i in np.flatnonzero(~boxed):
                low, high = problem.x_bounds[i]
                rows += [low - x[i]] * bool(low > -np.inf) + [x[i] - high] * bool(high < np.inf)
            if self.observed and problem.observer and plant.measure:
                # The running observer wraps its surprise. Here it is shown never to need that.
                surprises = vector_of(recorder.inline(plant.measure, x)) - vector_of(
                    recorder.inline(plant.measure, seen)
                )
                for i in np.flatnonzero(problem.observer.periods):
                    room = 0.49 * problem.observer.periods[i] - problem.disturbances[1][i]
                    rows += [surprises[i] - room, -room - surprises[i]]
            return rows

        tape = build(self.size, body)
        return tape if tape.outputs else None

    def _on_its_turn(self, recorder: Recorder, x: Any, goal: Any, angles: tuple[int, ...]) -> list[Symbol]:
        """The user's constraints. Only an estimate is wrapped, so the state's angles may be past their seams."""
        problem = self.problem
        if not (problem.constraints and angles):
            return recorder.inline(problem.constraints, x) if problem.constraints else []
        i, period = angles[0], problem.period[angles[0]]
        turned = ([*x[:i], x[i] + turn, *x[i + 1 :]] for turn in (-period, 0.0, period))
        sides = (self._on_its_turn(recorder, each, goal, angles[1:]) for each in turned)
        before_top, past_bottom = period / 2 - (x[i] - goal[i]), -period / 2 - (x[i] - goal[i])
        return [
            before_top.apply("where", past_bottom.apply("where", raised, own), lowered)
            for lowered, own, raised in zip(*sides, strict=True)
        ]

    def _limiter(self) -> Tape | None:
        """The input's limits come last, so they hold whatever the remembered input is."""
        problem, moves = self.problem, self.extension.moves[self.n :]
        if problem.rate_bounds is None and not moves.any():
            return None

        def body(recorder: Recorder, inputs: list[Symbol]) -> Any:
            e, u = inputs[: self.size], inputs[self.size :]
            if problem.rate_bounds is not None:
                last = vector_of(e[self.inputs][-self.m :]) + problem.trim
                for i, steps in enumerate(problem.input_steps):
                    u[i] = last[i] + clipped(u[i] - last[i], *steps)
            constants = vector_of(e[self.gaps.stop :]) + self.extension.ranges.mean(axis=1)
            shift = self._parts(recorder, [*e[: self.gaps.stop], *constants]).trim_shift
            for i in np.flatnonzero(moves).tolist():
                u[i] = clipped(u[i] + shift[i], *problem.u_bounds[i]) - shift[i]
            return u

        return build(self.size + self.m, body)

    def _doubt(self) -> Floats:
        """What a state's computed error may be off by, in the flat loop that stands for its run."""
        problem, extension = self.problem, self.extension
        targets = np.zeros(self.n + self.m)
        if extension.moves.any():
            targets = extension.moves * rounding_error(extension.targets, extension.ranges, boxes=256)
            targets[: self.n] += 2.0**-48 * (problem.period > 0) * np.abs(self.travel[: self.n]).max(axis=1)
        if not np.isfinite(targets).all():
            raise ProblemError("The goal or the trim may be undefined somewhere in the ranges of the constants.")
        doubt = np.zeros(self.size)
        doubt[: self.n] = targets[: self.n]
        doubt[self.inputs] = np.tile(targets[self.n :] + problem.disturbances[2], extension.slots)
        if self.observed:  # the first estimate is computed from an exact reading, but made from a noisy one
            doubt[: self.n] += extension.first_noise[0]
            doubt[self.gaps] = 4 * problem.error_doubt + extension.first_noise[0]
        return doubt

    def _uncertainty(self) -> Uncertainty | None:
        """A remembered input holds its actuator error here, so reading it exactly counts as a measurement error."""
        problem, extension, n = self.problem, self.extension, self.n
        if not problem.uncertainty:
            return None
        pushes, noise, slip = problem.disturbances
        per_step, measurement = np.zeros((2, self.size))
        measurement[self.inputs] = np.tile(slip, extension.slots)
        sensed = [self.plant.outputs.index(self.plant.states[i]) for i in extension.integrated]
        per_step[self.integrals] = noise[sensed] * (self.plant.dt or 1.0) * (1 + 2.0**-48)
        if self.observed:
            per_step[:n] = self._observer_noise(noise, slip)
            per_step[self.gaps] = (per_step[:n] + pushes) * (1 + 2.0**-48)
        else:
            per_step[:n], measurement[:n] = pushes, 0 if problem.observer else noise
        return Uncertainty(per_step=per_step, measurement=measurement, actuator=slip)

    def _observer_noise(self, noise: Floats, slip: Floats) -> Floats:
        """The most that errors in y and u move the next estimate, while the limits are kept."""
        problem, observer = self.problem, self.problem.observer
        assert observer
        gaps = np.outer(problem.x_scale + self.extension.first_noise[0], [-1, 1])
        estimates = np.where(problem.period[:, None] > 0, _OPEN, problem.x_bounds + gaps)
        inputs = problem.u_bounds + np.outer(slip, [-1, 1])
        box = np.r_[estimates, np.tile(_OPEN, (len(noise), 1)), inputs, self.plant.parameter_bounds]
        errors = np.r_[0 * problem.goal, noise, slip, np.zeros(len(self.plant.parameters))]
        moved = rounding_error(observer.step, np.clip(box, -_FAR, _FAR), 0.0, input_error=errors, boxes=256)
        if not (moved < problem.x_scale).all():
            raise ProblemError(
                "The effect of the uncertainty on the observer cannot be bounded. Give finite x_bounds and u_bounds, "
                "and an observer whose slope in y is bounded."
            )
        return moved
