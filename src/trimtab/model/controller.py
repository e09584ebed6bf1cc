"""A feedback law."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from flint import arb
from numpy.typing import ArrayLike

from ..core.algebra import vector_of, with_last_fixed
from ..core.arrays import Floats, in_blocks, named, positive, rows
from ..core.errors import ProblemError
from ..core.slopes import PINPOINT, Local, Neighbourhood, middle, stacked
from ..core.stages import Staged
from ..core.symbols import Recorder, Symbol, build
from ..core.tape import Tape
from .problem import Problem
from .running import Running
from .shown import Shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Iteration(NamedTuple):
    """Estimates for one iterate V_i and its law, from sampled states. None of them is a proof.

    docs/methods.md derives the limits and the regions.
    """

    change: float  # the largest relative change from V_{i-1}; NaN for the first
    error: float  # c: the largest |V_i - backup of V_{i-1}| / Q; NaN for the first
    error_limit: float  # a fixed or an evolving law is stable while c stays below this
    crude_limit_fixed: float
    crude_limit_evolving: float
    level_fixed: float  # {V_i <= level} is the estimated region of attraction of this law
    level_evolving: float  # {V_0 <= level} is that of the laws so far, applied in turn
    region_fixed: float  # the same two, as shares of the box
    region_evolving: float


@dataclass(frozen=True, eq=False, repr=False)
class Controller(Shown):
    """The law u = clip(trim + law(e) - law(0)), where e is x - goal, wrapped.

    It gives exactly the trim at the goal, and never passes an input limit. Where there are constants or a memory, e is
    the error in `problem.known`, law(0) is taken at the same constants, and rate limits come before the clip.
    """

    problem: Problem
    law: Tape
    critic: Tape  # e to an estimate of the cost to go
    history: tuple[Iteration, ...] = ()  # a row for each iterate that led here

    @staticmethod
    def from_policy(
        problem: Problem,
        policy: Callable[..., Any],
        *,
        critic: Any = None,
        tolerance: float = 1e-9,
        seed: int = 0,
    ) -> Controller:
        """The user's own law u = policy(x), clipped to the input limits, with its cost fitted as `value`.

        The law is written like a plant. Its cost is summed until a step adds less than `tolerance` times a
        typical cost. Raises, saying why, if the law is not admissible.
        """
        from ..synthesis.solve import evaluate_policy

        return evaluate_policy(problem, policy, critic, positive(tolerance, "tolerance"), seed)

    def __call__(self, x: ArrayLike, p: Any = None, *, setpoint: Any = None) -> Floats:
        """The input: shape (m,) for one state, (N, m) for a batch. A law with a memory is run by `start`."""
        problem = self.problem
        if p is None and setpoint is None and self.known is self:
            if isinstance(checked := self._checked(x), list):
                return self.act_once(problem.error_terms(checked))
            return in_blocks(lambda block: self.act(problem.error(block)), self._law.block, checked)
        extension = problem.extension
        if (state := extension.quick_state(x, p, setpoint)) is not None:
            return np.array(self.input_once(state, extension.targets_once(state[extension.n + extension.remembered :])))
        states, constants, one = extension.known_rows(x, p, setpoint)
        u = in_blocks(self._scheduled, self.known._law.block, states, constants)
        return u[0] if one else u

    def _scheduled(self, states: Floats, constants: Floats) -> Floats:
        errors, trims = self.problem.extension.known_errors(states, constants)
        return np.clip(self.known.act(errors) + (trims - self.problem.trim), *self.problem.u_bounds.T)

    def start(self, y0: ArrayLike, u0: ArrayLike | None = None, p: Any = None, *, setpoint: Any = None) -> Running:
        """A callable that keeps the memory, from the first reading and the input before it (by default the trim)."""
        return Running(self, y0, u0, p, setpoint)

    def at(self, p: Any = None, *, setpoint: Any = None) -> Controller:
        """This law for these parameters and setpoints alone."""
        extension = self.problem.extension
        errors = extension.one_constants(p, setpoint) - extension.ranges.mean(axis=1)
        law, critic = (with_last_fixed(tape, errors) for tape in (self.law, self.critic))
        return Controller(self.problem.at(p, setpoint=setpoint), law, critic, self.history)

    @cached_property
    def known(self) -> Controller:
        """As the law of `problem.known`. All that follows, but for `value`, is for that or for `flat`."""
        return self if self.problem.known is self.problem else replace(self, problem=self.problem.known)

    @cached_property
    def flat(self) -> Controller:
        """As the law of `problem.flat`."""
        known, flat = self.problem.known, self.problem.flat
        if flat is known:
            return self.known

        def blind(tape: Tape) -> Tape:
            return build(len(flat.goal), lambda recorder, e: recorder.inline(tape, e[: known.order] + e[flat.order :]))

        return Controller(flat, blind(self.law), blind(self.critic), self.history)

    def input_once(self, state: list[float], targets: list[float]) -> list[float]:
        """For one known state that is already checked. The limits are kept exactly, whatever the rounding."""
        known, extension = self.known, self.problem.extension
        inputs = known.act_once(known.problem.error_terms(state, extension.origin(targets))).tolist()
        if known.problem.limiter is None:
            return inputs
        end = extension.n + extension.slots * extension.m
        before = state[end - extension.m : end] if extension.slots else inputs
        terms = zip(inputs, targets[extension.n :], before, self._limits, strict=True)
        return [
            min(max(min(max(u + (target - trim), last + fall), last + rise), low), high)
            for u, target, last, (trim, low, high, fall, rise) in terms
        ]

    def act(self, e: Floats) -> Floats:
        """The inputs for rows of wrapped errors that are already checked."""
        offsets, trim, low, high = np.transpose(self._finish)
        return np.clip(self._law(e) - offsets + trim, low, high)

    def act_once(self, e: list[float]) -> Floats:
        """`act` for one error, in Python's own floats, which are several times quicker than tiny arrays."""
        terms = zip(self._law.one(e), self._finish, strict=True)
        return np.array(
            [
                low if (u := v - offset + trim) < low else high if u > high else u
                for v, (offset, trim, low, high) in terms
            ]
        )

    def value(self, x: ArrayLike, p: Any = None, *, setpoint: Any = None) -> Any:
        """An estimate of the cost from x: a float, or shape (N,). `Certificate.cost_bound` is the proven one."""
        problem, critic = self.problem, self._critic
        if p is None and setpoint is None and self.known is self:
            if isinstance(checked := self._checked(x), list):
                return critic.one(problem.error_terms(checked))[0]
            return in_blocks(lambda block: critic(problem.error(block))[:, 0], critic.block, checked)
        extension = problem.extension
        states, constants, one = extension.known_rows(x, p, setpoint)
        values = in_blocks(lambda *b: critic(extension.known_errors(*b)[0])[:, 0], critic.block, states, constants)
        return float(values[0]) if one else values

    def _checked(self, x: ArrayLike) -> list[float] | Floats:
        """A list for one state, rows for a batch."""
        problem = self.problem
        if type(x) is np.ndarray and x.shape == problem.goal.shape and x.dtype == float:
            state = x.tolist()
            if math.isfinite(sum(state)):
                return state
        states, one = rows(x, len(problem.goal), "x")
        if not np.isfinite(states).all():
            bad = states[np.isfinite(states).all(axis=1).argmin()]
            raise ProblemError(f"x must be finite, but has {named(problem.plant.states, bad)}.")
        return states[0].tolist() if one else states

    @property
    def K(self) -> Floats:
        """The slope at the goal: u - trim = -K e there. It is for the constants mid-range, and covers any memory."""
        order = self.problem.known.order
        return (-middle(stacked([value.slope for value in self._at_goal])) / self.problem.known.x_scale)[:, :order]

    def gains_at(self, constants: Floats) -> Floats:
        """K for rows of the constants' errors, by differences."""
        order, scale = self.problem.order, self.problem.x_scale
        nudges = 1e-6 * np.diag(scale)[:order]
        points = np.pad(constants, ((0, 0), (order, 0)))[:, None, None] + np.array([nudges, -nudges])
        up, down = self._law(points.reshape(-1, len(scale))).reshape(len(constants), 2, order, -1).swapaxes(0, 1)
        return (down - up).mT / (2e-6 * scale[:order])

    @cached_property
    def _at_goal(self) -> list[Local]:
        near, known = Neighbourhood(self.law.inputs, PINPOINT), self.problem.known
        return near.enclose(self.law, near.about(0 * known.goal, known.x_scale))

    @cached_property
    def whole(self) -> tuple[Tape, list[arb]]:
        """A tape and offsets: u is the tape's value plus a number in each offset, clipped to `problem.clipping`."""
        problem, trim = self.problem, self.problem.trim.tolist()
        assert problem.known is problem
        at_goal = self._at_goal
        if problem.constants:
            near = Neighbourhood(1, 0.0)
            at_goal = near.enclose(self.law, problem.goal_for(near, problem.box[problem.order :]))
        offsets = [u - value.centre for u, value in zip(trim, at_goal, strict=True)]
        # law(0) counts as one number only if the ranges add nothing to the rounding that it has mid-range.
        varies = bool(problem.constants) and not all(
            over.centre.rad() <= at.centre.rad() <= 2.0**-44 * scale
            for over, at, scale in zip(at_goal, self._at_goal, problem.input_scale, strict=True)
        )
        if not (varies or problem.limiter):
            return self.law, offsets
        middles = trim if varies else [float(offset.mid()) for offset in offsets]

        def body(recorder: Recorder, e: list[Symbol]) -> Any:
            u = vector_of(recorder.inline(self.law, e)) + middles
            if varies:
                u -= vector_of(recorder.inline(self.law, [recorder.lift(0)] * problem.order + e[problem.order :]))
            return recorder.inline(problem.limiter, [*e, *u]) if problem.limiter else u

        # The limiter moves its output by no more than its input, so what rounding left out can come after it.
        left = [arb(0) if varies else arb(0).union(offset - at) for offset, at in zip(offsets, middles, strict=True)]
        return build(len(problem.goal), body), left

    @cached_property
    def _law(self) -> Staged:
        return Staged(self.whole[0])

    @cached_property
    def _critic(self) -> Staged:
        return Staged(self.critic)

    @cached_property
    def _finish(self) -> list[list[float]]:
        """For each input: what `_law` gives at the goal, the trim, and its limits."""
        problem = self.problem
        at_goal = problem.trim if problem.limiter else self._law.one(0 * problem.goal)
        return np.c_[at_goal, problem.trim, problem.clipping].tolist()

    @cached_property
    def _limits(self) -> list[list[float]]:
        return np.c_[self.problem.trim, self.problem.u_bounds, self.problem.input_steps].tolist()

    def to_control(self, **keywords: Any) -> Any:
        """The law as a python-control system at the plant's period. Its state is the memory.

        Its inputs are the readings, parameters and setpoints. `keywords` go to `nlsys`. With dt=0, a law with no
        memory joins a continuous loop, about which a certificate says nothing.
        """
        from .foreign.python_control import system_of_law

        return system_of_law(self, keywords)

    def plot(self, kind: str = "law") -> Figure:
        """The "law", its "value" or the "convergence" of its learning. Above two states, slices through the goal."""
        from ..output.plots import plot_controller

        return plot_controller(self, kind)

    def __reduce__(self) -> Any:
        return Controller, (self.problem, self.law, self.critic, self.history)

    def __repr__(self) -> str:
        return f"<Controller: K = {np.array2string(self.K, precision=5, separator=', ')}>"
