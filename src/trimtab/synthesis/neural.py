"""Value iteration with a network critic and a network actor."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Floats
from ..core.machine import one_blas_thread
from ..core.sampling import spread
from ..core.tape import Tape
from ..model.evaluation import admissible, costs
from ..model.problem import Problem
from . import networks, training
from .bellman import NUMPY
from .optimiser import Learner, learner, realign
from .scheme import FEW_STATES, Scheme, Setup
from .stride import with_stride
from .training import BATCH, DUELS

_BLOCK = 32  # gradient steps in one call of the compiled code
_BLOCKS_AN_ITERATE = 10
_LOOKAHEAD = 16
_SOFTEST, _HARDEST = 0.15, 0.005  # the state limits, at first and at last
_RATE = 1e-2
_SMOOTHING = 0.004  # the least weight of roughness in a provable law
_REACH = 0.5  # above three states, a proof covers values up to about this share of the box's mean
_HEAVY = 8000  # operations in a step's Jacobian, past which fewer gradient steps are taken
_FIT_STATES, _FIT_BLOCKS, _FIT_BATCH = 8192, 40, 512


class _Size(NamedTuple):
    width: int
    depth: int
    critic_width: int
    steps: int


def _usual_size(problem: Problem, provable: bool) -> _Size:
    """Depth gives sharp switches for few neurons, but each layer loosens the prover's enclosures."""
    states = len(problem.goal)
    if provable:
        return _Size(24 if states <= 8 else 64, 2, 32, 4000 if states <= 2 and not problem.uncertainty else 10_000)
    if states > 8:
        return _Size(64, 3, 64, 54_000)
    return _Size(16, 4, 64, 16_000) if states <= 3 else _Size(48, 3, 64, 20_000)


class NeuralScheme(Scheme):
    """Given a look-ahead, it fits the actor and the critic in turn, as the paper does.

    Left to itself it is `quick`: both train at once, a core each, pinned at the goal, on one schedule.
    """

    advice = (
        "Most of the box may be beyond saving, or far larger than the plant's own scales: try a smaller domain, "
        "another seed, or Network(steps=) with more steps."
    )

    def __init__(self, setup: Setup, width: int | None, depth: int | None, steps: int | None) -> None:
        self.setup, self.problem, self.random = setup, setup.start.problem, setup.random
        self.quick = setup.lookahead is None
        self.system = with_stride(self.problem, setup.system) if self.quick else setup.system
        self.pinned, self.tail = np.float32(self.quick), np.float32(1)
        self.samples = self.system.scaled(spread(self.problem.box, 1024)) if setup.samples is None else setup.samples

        n, m = len(self.problem.goal), len(self.problem.trim)
        inputs, usual = n + len(self.problem.periodic), _usual_size(self.problem, setup.provable)
        width = max(width or usual.width, inputs, m)
        self.actor = learner(networks.fresh_layers(self.random, inputs, width, depth or usual.depth))
        critic_width = max(usual.critic_width, 3 * width // 2)
        self.critic = learner(networks.fresh_layers(self.random, inputs, critic_width, 3, spare=1))
        plant_work = 1 + len(self.system.substep.nodes) * self.system.repeats * (n + m)
        self.steps = steps or usual.steps * max(0.25, min(1, _HEAVY / plant_work))
        self._imitating, self._failures = False, np.zeros((n, 0))
        self.done = 0.0 if self.quick else None
        self._smoothing = _SMOOTHING
        self._clock: float | None = None

    def evaluate_start(self, tolerance: float) -> None:
        if self.quick and self.setup.start_is_lqr:
            self._train(5, actor=False, critic=True, live=True)  # the actor starts as saturated LQR
            return
        start, system, z = self.setup.start, self.system, self._fit_states()
        if not self.quick:
            factor = np.pad(admissible(start).factor, (0, self.problem.constants))
            self.system = replace(system, factor=factor * system.x_scale.T / system.unit**0.5)
        values = costs(start, system.errors(z), tolerance * system.unit).cost / system.unit
        self.critic = self._fit(training.fit_critic, self.critic, z, values)
        self._imitating = not self.setup.start_is_lqr

    def assign(self, value: Callable[[Floats], Floats] | None) -> None:
        if value is None:
            self.tail = np.float32(0)
        else:
            z = self._fit_states()
            self.critic = self._fit(training.fit_critic, self.critic, z, value(z))

    def improve(self) -> None:
        if self._imitating:  # descent is local, so it must set out from the user's law
            z, system, self._imitating = self._fit_states(), self.system, False
            inputs = (self.setup.start.act(system.errors(z)).T - system.trim) / system.u_scale
            self.actor = self._fit(training.fit_actor, self.actor, z, np.nan_to_num(inputs))
        if not self.quick or self.setup.method == "policy":
            self._train(_BLOCKS_AN_ITERATE // (1 + self.quick), actor=True, critic=False, live=False)

    def update(self) -> None:
        if self.setup.method == "policy":
            self._train(_BLOCKS_AN_ITERATE // 2 if self.quick else 4 * _BLOCKS_AN_ITERATE, False, True, live=True)
        else:
            self._train(_BLOCKS_AN_ITERATE, actor=self.quick, critic=True, live=self.quick and bool(self.tail))
        self.tail = np.float32(1)

    def practise(self, z: Floats) -> bool:
        self._failures = np.c_[self._failures, z]
        self._train(3 * _BLOCKS_AN_ITERATE, actor=True, critic=True, live=True)
        return True

    def smoother(self, weight: float) -> "NeuralScheme":
        scheme = copy(self)
        scheme._smoothing, scheme.done, scheme.pace, scheme._clock = weight, 0.3, 2, None
        scheme.setup = self.setup._replace(deadline=None)
        while scheme.done < 1:
            scheme.update()
        return scheme

    def _train(self, blocks: int, actor: bool, critic: bool, live: bool) -> None:
        """`live` backs up the critic as it learns, and not as it was before these blocks."""
        objective, fitting = self._objective(), None
        with ThreadPoolExecutor(1) as other_core, one_blas_thread:
            for block in range(blocks):
                batches = self._batches(block / blocks, 1 / blocks)
                rates, batches = batches.rate, batches._replace(rate=actor * batches.rate)
                improved, *visited = training.improve_actor(self.system, objective, self.actor, batches)
                self.actor = realign(improved)
                self.critic = fitting.result() if fitting else self.critic
                if live:
                    objective = objective._replace(critic=self.critic.layers)
                if critic:
                    fitting = other_core.submit(self._fitted, training.fit_critic, self.critic, rates, *visited)
            self.critic = fitting.result() if fitting else self.critic

    def _objective(self) -> training.Objective:
        n, provable = len(self.problem.goal), self.setup.provable
        # In many states the edge of the basin is everywhere, and would take all of the network's capacity.
        return training.Objective(
            pinned=self.pinned,
            critic=self.critic.layers,
            tail=self.tail,
            steps=np.zeros(self.setup.lookahead or _LOOKAHEAD),
            hunts=np.bool_(n <= 8),
            steepest=np.float32(50 if n <= (FEW_STATES if provable else 8) else 7),
            smoothing=np.float32(self._smoothing) if provable else None,
            reach=np.float32(np.inf if n <= FEW_STATES else _REACH),
        )

    def _disturbances(self) -> Any:
        """Corners of the uncertainty."""
        if not (self.setup.provable and self.problem.uncertainty):
            return None
        system, (per_step, measurement, actuator) = self.system, self.problem.disturbances
        sizes = np.r_[system.stride * per_step, measurement, actuator][:, None]
        sizes /= np.r_[system.x_scale, system.x_scale, system.u_scale]
        return (sizes * self.random.choice([-1, 1], (_BLOCK, len(sizes), DUELS))).astype(np.float32)

    def _batches(self, begun: float, share: float) -> training.Batch:
        random, (m, n), wander = self.random, self.system.gain.shape, self.setup.samples is None
        return training.Batch(
            *self._schedule(begun, share),
            starts=self._starts(_BLOCK, BATCH),
            resume=random.random((_BLOCK, BATCH)) < 0.1 * wander,
            nudges=random.uniform(-0.02, 0.02, (_BLOCK, n, DUELS)).astype(np.float32) * wander,
            openings=random.uniform(-2.5, 2.5, (_BLOCK, m, DUELS)).astype(np.float32),  # often past a limit
            holds=random.integers(1, 1 + (self.setup.lookahead or _LOOKAHEAD), (_BLOCK, DUELS)),
            disturbances=self._disturbances(),
        )

    def _schedule(self, begun: float, share: float) -> tuple[Any, Any]:
        """The next block's learning rates and softness."""
        within = np.arange(_BLOCK, dtype=np.float32) / _BLOCK
        if self.done is None or self._failures.size:
            highest = _RATE / 10 if self._failures.size else _RATE
            return highest * (1 - begun - share * within), np.full_like(within, _HARDEST)
        stride = self.pace * _BLOCK / self.steps
        done, self.done = np.minimum(self.done + within * stride, 1), self.done + stride
        if self.setup.deadline is not None and self.done > 3 * stride:  # by now it is compiled
            now = time.monotonic()
            self._clock = self._clock or now
            self.done = max(self.done, (now - self._clock) / max(self.setup.deadline - self._clock, 1e-9))
        rate = _RATE if len(self.problem.goal) <= 8 else 0.7 * _RATE
        return rate * np.minimum(1, (1 - done) / 0.7), _SOFTEST * (_HARDEST / _SOFTEST) ** np.minimum(1.3 * done, 1)

    def _starts(self, steps: int, batch: int) -> Any:
        """Shape (steps, n, batch): uniform in the box, with a few drawn towards the goal."""
        if self.setup.samples is not None:
            chosen = self.random.integers(self.samples.shape[1], size=(steps, batch))
            return self.samples.T[chosen].transpose(0, 2, 1).astype(np.float32)
        low, high = self.system.box
        z = low + (high - low) * self.random.random((steps, len(low), batch))
        z[:, : self.system.order, -(batch // 12) :] *= 10 ** self.random.uniform(-1.5, 0, (steps, 1, batch // 12))
        # By symmetry, the best law switches exactly at a state such as hanging at rest, and a smooth
        # one would stall there. Training on that very state moves the switch aside.
        opposites = self.system.scaled(self.problem.opposites)
        z[:, : self.system.order, batch - opposites.shape[1] :] = opposites[: self.system.order]
        if self._failures.size:
            again = self.random.choice(self._failures.T, (steps, DUELS)).transpose(0, 2, 1)
            z[..., 2 * DUELS : 3 * DUELS] = again + self.random.normal(0, 0.005, again.shape)
        return z.astype(np.float32)

    def _fit_states(self) -> Floats:
        return self._starts(1, _FIT_STATES)[0].astype(float)

    def _fit(self, fit: Any, state: Learner, z: Floats, targets: Floats) -> Learner:
        for rates in np.linspace(_RATE, 0, _FIT_BLOCKS * _BLOCK, dtype=np.float32).reshape(-1, _BLOCK):
            chosen = self.random.integers(z.shape[1], size=(_BLOCK, _FIT_BATCH))
            data = (np.moveaxis(part[..., chosen], -2, 0).astype(np.float32) for part in (z, targets))
            state = self._fitted(fit, state, rates, *data)
        return state

    def _fitted(self, fit: Any, state: Learner, *block: Any) -> Learner:
        return realign(fit(self.system, self.pinned, state, block))

    def value(self, z: Floats) -> Floats:
        quadratic, exponent = networks.critic(self.system, _layers(self.critic), self.pinned, NUMPY)(z)
        return self.tail * quadratic * np.exp(exponent)

    def inputs(self) -> Floats:
        act = networks.actor(self.system, _layers(self.actor), self.pinned, NUMPY)
        return np.clip(act(self.samples), *self.system.input_limits)

    def value_tape(self) -> Tape:
        return networks.critic_tape(self.system, _layers(self.critic), float(self.pinned), float(self.tail))

    def law_tape(self) -> Tape:
        return networks.actor_tape(self.system, _layers(self.actor), float(self.pinned))


def _layers(network: Learner) -> Floats:
    return np.asarray(network.layers, dtype=float)
