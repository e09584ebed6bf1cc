"""The compiled steps that train the networks. Each call runs a block of gradient steps.

The actor descends the backup along rollouts. That gradient cannot see a jump in the cost, such as between
catching a pendulum now and after one more swing, so left alone the switch drifts the wrong way. Some lanes
therefore hold duels: one follows the actor, and its rival opens with a random input. Where the rival wins,
the actor learns its opening. Duels are held where the critic is most wrong, which is along such jumps.

For a law that is to be proved, other lanes run as twins. They set out a cell's width apart, so their distance
has the shape of the prover's enclosures, and the actor is charged for its roughness between them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..core.xla import compiled_for_cpu
from . import networks
from .bellman import System
from .differentiable import JAX, tamed
from .optimiser import Learner, descend

DUELS = 32
BATCH = 192  # lanes: the rivals, their opponents, then the rest
_RIVALS, _OPPONENTS, _FOLLOWERS = slice(DUELS), slice(DUELS, 2 * DUELS), slice(DUELS, None)
_LEADERS, _TWINS = slice(3 * DUELS, 4 * DUELS), slice(4 * DUELS, 5 * DUELS)
_APART, _SMOOTH_ENOUGH = 1 / 12, 0.005  # of twins at first, in half-widths; and a roughness
_FIRM = 4.0  # before clipping, in half-ranges of the input
_RIVALRY, _ASTRAY, _FIRMNESS = 2.0, 0.05, 0.01  # weights in the actor's loss, beside 1 for a rollout's log cost


class Objective(NamedTuple):
    """The backup that the actor minimises."""

    pinned: Any
    critic: Any  # its layers
    tail: Any  # 0 for V = 0, else 1
    steps: Any  # only its length matters: the look-ahead
    hunts: Any  # whether to spend effort on jumps and on the edge of the basin
    steepest: Any  # a run's log cost is taken to change by at most this, for each relative change of state
    smoothing: Any  # the weight of the actor's log roughness, or None
    reach: Any  # the value up to which that matters, since a proof gets no further


class Batch(NamedTuple):
    """One gradient step's rollouts. A block has a first axis of steps."""

    rate: Any
    softness: Any
    starts: Any  # (n, BATCH)
    resume: Any  # which lanes carry on from their last rollout instead, if that is alive and not home
    nudges: Any  # (n, DUELS): added to the duels' starts, so that they wander along a jump
    openings: Any  # (m, DUELS): the rivals' inputs
    holds: Any  # (DUELS,): for how many steps
    disturbances: Any  # (n + n + m, DUELS): held in each step, reading and input of a group of lanes; or None


class _Runs(NamedTuple):
    states: Array  # (steps, n, BATCH)
    values: Array  # (steps, BATCH)
    ends: Array
    survival: Array
    surprise: Array  # (BATCH,): how wrong the critic or the actor was at the start


def _log_value(system: System, layers: Array, pinned: Array, z: Array) -> Array:
    quadratic, exponent = networks.critic(system, layers, pinned, JAX)(z)
    return jnp.log(quadratic + 1e-12) + exponent


def _misses(system: System, v: Array, wanted: Array) -> Array:
    """How far unclipped inputs are from clipped ones. Past the same limit, they agree."""
    low, high = system.input_limits.astype(v.dtype)
    return jnp.where(((v > high) & (wanted >= high)) | ((v < low) & (wanted <= low)), 0, v - wanted)


def _disturbances(system: System, batch: Batch, z: Array) -> Any:
    """They fade near the goal, where the critic has no room for a cost that never ends."""
    if batch.disturbances is None:
        return 0, 0, 0
    fading = jax.lax.stop_gradient(jnp.minimum(5 * jnp.abs(z[: system.order]).max(axis=0), 1))
    return jnp.split(jnp.tile(batch.disturbances, BATCH // DUELS) * fading, [len(z), 2 * len(z)])


def _rollout_loss(actor: Array, system: System, objective: Objective, z: Array, batch: Batch) -> tuple[Array, _Runs]:
    act = networks.actor(system, actor, objective.pinned, JAX)
    input_limits, (floor, ceiling) = system.input_limits.astype(z.dtype), system.box.astype(z.dtype)
    # Runs may leave a domain that is not a limit, but must stay where the networks make sense.
    floor, ceiling = jnp.clip(system.limits.astype(z.dtype), floor - 2, ceiling + 2)
    openings = jnp.pad(jnp.clip(batch.openings, *input_limits), ((0, 0), (0, BATCH - DUELS)))
    opening = jnp.arange(len(objective.steps))[:, None] < jnp.pad(batch.holds, (0, BATCH - DUELS))

    def step(z: Array, forced: Array) -> Any:
        away = jax.lax.stop_gradient(z[: system.order])
        z = tamed(z, objective.steepest / BATCH / (jnp.sqrt((away**2).sum(axis=0)) + 1e-3))
        push, noise, slip = _disturbances(system, batch, z)
        v = act(z + noise)
        applied = jnp.where(forced, openings, jnp.clip(v, *input_limits))
        after, cost, survival = system.transition(z + push, applied + slip, batch.softness, JAX)
        return jnp.clip(after, floor - 0.3, ceiling + 0.3), (z, v, cost, survival)

    def back(ahead: Array, this: Any) -> Any:
        return (system.backup(this[0], this[1], ahead),) * 2

    def read(z: Array) -> Array:
        return jnp.minimum(
            _log_value(system, objective.critic, objective.pinned, z), jnp.log(system.failure).astype(z.dtype)
        )

    ends, (states, inputs, costs, survivals) = jax.lax.scan(step, z, opening)
    value, values = jax.lax.scan(back, objective.tail * jnp.exp(read(ends)), (costs, survivals), reverse=True)
    logs = jnp.log(value + 1e-6)
    won_by = jax.lax.stop_gradient(jnp.clip(logs[_OPPONENTS] - logs[_RIVALS] - 0.005, 0, 3))
    unlike = jnp.sqrt(1 + _misses(system, inputs, openings) ** 2).sum(axis=1, where=opening[:, None]).sum(axis=0)
    # A lost run has no useful gradient. Leaning it to saturated LQR keeps the edge of the start's basin.
    lost = value > system.failure / 2
    lqr = jnp.clip(-system.feedback(system.gain.astype(z.dtype), system.features(z, JAX)), *input_limits)
    astray = jnp.where(lost & objective.hunts, jnp.sqrt(1 + _misses(system, inputs[0], lqr) ** 2).sum(axis=0), 0)
    followers = logs + _ASTRAY * astray
    loss = (followers[_FOLLOWERS].sum() + _RIVALRY * (won_by * unlike[_RIVALS]).sum()) / BATCH
    if objective.smoothing is not None:
        a, b = (jnp.moveaxis(states[..., lanes], 0, 1).reshape(len(z), -1) for lanes in (_LEADERS, _TWINS))
        rough = networks.roughness(system, act, actor, a, b, JAX).reshape(len(states), -1).mean(axis=0)
        weight = jax.lax.stop_gradient(1 / (1 + (value[_LEADERS] / objective.reach) ** 2)) * ~(
            lost[_LEADERS] | lost[_TWINS]
        )
        loss += objective.smoothing * (weight * jnp.log(_SMOOTH_ENOUGH + rough)).mean()
    if batch.disturbances is not None and system.periodic:
        # The last lanes start at rest, half a turn away. A disturbance could hold them there unless the law is firm.
        firmness = jnp.abs(act(batch.starts[:, -len(system.periodic) :])).max(axis=0)
        loss += _FIRMNESS * jax.nn.relu(_FIRM - firmness).sum()
    surprise = jnp.where(lost, 0, jnp.minimum(jnp.abs(logs - read(z)), 1))
    surprise = surprise.at[_OPPONENTS].set(jnp.where(batch.resume[_OPPONENTS], 0, surprise[_OPPONENTS]) + won_by)
    return loss, _Runs(states, values, ends, survivals.prod(axis=0), surprise)


@compiled_for_cpu
def improve_actor(system: System, objective: Objective, actor: Learner, block: Batch) -> tuple[Learner, Array, Array]:
    """Descend the backup. Also gives each step's visited states and backed-up values, for the critic."""

    def step(state: Any, batch: Batch) -> Any:
        actor, ends, unfinished, grounds = state
        grounds = jnp.clip(grounds + batch.nudges, *system.box.astype(ends.dtype))
        grounds = jnp.where(objective.hunts, grounds, batch.starts[:, _OPPONENTS])
        rest = jnp.where(batch.resume & unfinished, ends, batch.starts)[:, 2 * DUELS :]
        z = jnp.concatenate([grounds, grounds, rest], axis=1)
        if objective.smoothing is not None:
            z = z.at[:, _TWINS].set(z[:, _LEADERS] + _APART * jnp.sign(batch.nudges))
        gradient, runs = jax.grad(_rollout_loss, has_aux=True)(actor.layers, system, objective, z, batch)
        unfinished = (runs.survival > 0.5) & (jnp.abs(runs.ends[: system.order]).max(axis=0) > 0.02)
        # Each duel moves to the most surprising start of its own group of lanes.
        best = runs.surprise[_FOLLOWERS].reshape(-1, DUELS).argmax(axis=0)
        grounds = z[:, DUELS * (best + 1) + jnp.arange(DUELS)]
        # Later states have shorter backups, which the critic learns too; the last third would add little.
        some = slice(0, max(1, 2 * len(runs.states) // 3), max(1, len(runs.states) // 4))
        states = jnp.concatenate(list(runs.states[some, :, 2 * DUELS :]), axis=1)
        values = runs.values[some, 2 * DUELS :].ravel()
        return (descend(actor, gradient, batch.rate), runs.ends, unfinished, grounds), (states, values)

    first: Any = (actor, block.starts[0], jnp.zeros(BATCH, bool), block.starts[0, :, _OPPONENTS])
    (actor, *_), (states, values) = jax.lax.scan(step, first, block)
    return actor, states, values


def _fit(loss: Callable[..., Array], state: Learner, block: Any) -> Learner:
    def step(state: Learner, lesson: Any) -> tuple[Learner, None]:
        rate, *data = lesson
        return descend(state, jax.grad(loss)(state.layers, *data), rate), None

    return jax.lax.scan(step, state, block)[0]


@compiled_for_cpu
def fit_critic(system: System, pinned: Array, critic: Learner, block: Any) -> Learner:
    """To (rates, states, values): in logs, and gently on outliers, since the value has jumps."""

    def loss(layers: Array, z: Array, values: Array) -> Array:
        target = jnp.log(jnp.clip(values, 1e-12, system.failure.astype(z.dtype)))
        return jnp.sqrt((_log_value(system, layers, pinned, z) - target) ** 2 + 1).mean()

    return _fit(loss, critic, block)


@compiled_for_cpu
def fit_actor(system: System, pinned: Array, actor: Learner, block: Any) -> Learner:
    """To (rates, states, inputs)."""

    def loss(layers: Array, z: Array, inputs: Array) -> Array:
        return (_misses(system, networks.actor(system, layers, pinned, JAX)(z), inputs) ** 2).mean()

    return _fit(loss, actor, block)
