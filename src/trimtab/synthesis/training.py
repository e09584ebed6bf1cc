"""The compiled steps that train the networks. Each call runs a block of gradient steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..core.xla import compiled
from . import networks
from .bellman import System
from .differentiable import JAX, tamed
from .optimiser import Learner, descend, realign
from .tune import T

# The share of the actor's loss that is the one-step backup. A long rollout's gradient cannot see a jump
# in the cost, such as between one swing and two, and lets the switch drift. The critic's can.
_ONE_STEP = T.beta
_STEEPEST = T.clip  # a run's log cost is taken to change by at most this, for each relative change of state


class Objective(NamedTuple):
    """The backup that the actor minimises."""

    pinned: Any
    critic: Any  # its layers
    tail: Any  # 0 for V = 0, else 1
    steps: Any  # only its length matters: the look-ahead
    smoothing: Any  # the weight of the actor's roughness, or None


class Batch(NamedTuple):
    """One gradient step's rollouts. A block has a first axis of steps."""

    rate: Any
    starts: Any  # (n, batch)
    resume: Any  # which lanes carry on from their last rollout instead, if that is alive and not home
    softness: Any


def _log_value(system: System, layers: Array, pinned: Array, z: Array) -> Array:
    quadratic, exponent = networks.critic(system, layers, pinned, JAX)(z)
    return jnp.log(quadratic + 1e-12) + exponent


def _rollout_loss(actor: Array, system: System, objective: Objective, z: Array, softness: Array) -> Any:
    """The mean log of the backed-up cost, and the states and values along the way."""
    act, batch = networks.actor(system, actor, objective.pinned, JAX), z.shape[1]
    (low, high), (floor, ceiling) = system.input_limits.astype(z.dtype), system.box.astype(z.dtype)
    # Runs may leave a domain that is not a limit, but must stay where the networks make sense.
    floor, ceiling = jnp.clip(system.limits.astype(z.dtype), floor - 2, ceiling + 2)

    def step(z: Array, _: None) -> Any:
        z = tamed(z, _STEEPEST / batch / (jnp.sqrt((jax.lax.stop_gradient(z) ** 2).sum(axis=0)) + 1e-3))
        after, cost, survival = system.transition(z, jnp.clip(act(z), low, high), softness, JAX)
        return jnp.clip(after, floor - 0.3, ceiling + 0.3), (z, cost, survival)

    def back(ahead: Array, this: Any) -> Any:
        return (system.backup(this[0], this[1], ahead),) * 2

    end, (states, costs, survivals) = jax.lax.scan(step, z, None, length=len(objective.steps))
    second = states[1] if len(states) > 1 else end
    logs = _log_value(system, objective.critic, objective.pinned, jnp.concatenate([end, second], axis=1))
    capped = jnp.exp(jnp.minimum(logs, jnp.log(system.failure).astype(z.dtype)))
    at_end, at_second = jnp.split(objective.tail * capped, 2)
    value, values = jax.lax.scan(back, at_end, (costs, survivals), reverse=True)
    one_step = system.backup(costs[0], survivals[0], at_second)
    loss = ((1 - _ONE_STEP) * jnp.log(value + 1e-6) + _ONE_STEP * jnp.log(one_step + 1e-6)).mean()
    if objective.smoothing is not None:
        loss += objective.smoothing * networks.roughness(system, actor, jax.lax.stop_gradient(end), JAX)
    return loss, (states, values, end, survivals.prod(axis=0))


@compiled
def improve_actor(system: System, objective: Objective, actor: Learner, block: Batch) -> tuple[Learner, Array, Array]:
    """Descend the backup. Also gives each step's visited states and backed-up values, for the critic."""

    def step(state: Any, batch: Batch) -> Any:
        actor, ends, unfinished = state
        z = jnp.where(batch.resume & unfinished, ends, batch.starts)
        gradient, (states, values, ends, survival) = jax.grad(_rollout_loss, has_aux=True)(
            actor.layers, system, objective, z, batch.softness
        )
        # Later states have shorter backups, which the critic learns too; the last third would add little.
        some = slice(0, max(1, 2 * len(states) // 3), max(1, len(states) // T.sub))
        unfinished = (survival > 0.5) & (jnp.abs(ends).max(axis=0) > 0.02)
        visited = jnp.concatenate(list(states[some]), axis=1), values[some].ravel()
        return (descend(actor, gradient, batch.rate), ends, unfinished), visited

    (actor, *_), visited = jax.lax.scan(step, (actor, block.starts[0], jnp.zeros_like(block.resume[0])), block)
    return realign(actor), *visited


def _fit(loss: Callable[..., Array], state: Learner, block: Any) -> Learner:
    def step(state: Learner, lesson: Any) -> tuple[Learner, None]:
        rate, *data = lesson
        return descend(state, jax.grad(loss)(state.layers, *data), rate), None

    return realign(jax.lax.scan(step, state, block)[0])


@compiled
def fit_critic(system: System, pinned: Array, critic: Learner, block: Any) -> Learner:
    """To (rates, states, values): in logs, and gently on outliers, since the value has jumps."""

    def loss(layers: Array, z: Array, values: Array) -> Array:
        target = jnp.log(jnp.clip(values, 1e-12, system.failure.astype(z.dtype)))
        return jnp.sqrt((_log_value(system, layers, pinned, z) - target) ** 2 + 1).mean()

    return _fit(loss, critic, block)


@compiled
def fit_actor(system: System, pinned: Array, actor: Learner, block: Any) -> Learner:
    """To (rates, states, inputs)."""

    def loss(layers: Array, z: Array, inputs: Array) -> Array:
        low, high = system.input_limits.astype(z.dtype)
        v = networks.actor(system, layers, pinned, JAX)(z)
        both_past = ((v > high) & (inputs >= high)) | ((v < low) & (inputs <= low))
        return jnp.where(both_past, 0, (v - inputs) ** 2).mean()

    return _fit(loss, actor, block)
