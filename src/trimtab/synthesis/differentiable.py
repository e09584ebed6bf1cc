"""JAX as a namespace for `bellman.System`, made safe and quick to differentiate."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import series, stages
from ..core.tape import Tape
from ..core.xla import stored
from .bellman import System

jax.tree_util.register_dataclass(System)

_SHARED = 3  # operations


@jax.custom_jvp
def _circle(half_turns: Array) -> tuple[Array, Array]:
    """The sine and the cosine, in one loop: each is the other's slope."""
    quarter = jnp.arange(2, dtype=half_turns.dtype).reshape(2, *(1,) * half_turns.ndim) / 2
    sine, cosine = stored(series.sine(half_turns + quarter, terms=7))
    return sine, cosine


@_circle.defjvp
def _turned(at: tuple[Array], change: tuple[Array]) -> Any:
    (sine, cosine), angle = _circle(*at), math.pi * change[0]
    return (sine, cosine), (cosine * angle, -sine * angle)


class _Jax:
    stored, circle = staticmethod(stored), staticmethod(_circle)

    def __getattr__(self, name: str) -> Any:
        return getattr(jnp, name)

    @staticmethod
    def sin(angle: Array) -> Array:
        return _circle(jnp.asarray(angle) / np.pi)[0]

    @staticmethod
    def cos(angle: Array) -> Array:
        return _circle(jnp.asarray(angle) / np.pi)[1]

    @staticmethod
    def repeated(function: Callable[[Array], Array], times: int, value: Array) -> Array:
        return function(value) if times == 1 else jax.lax.fori_loop(0, times, lambda _, x: function(x), value)

    def run(self, tape: Tape, inputs: list[Array]) -> Array:
        """With each large shared expression stored, or XLA would compute it again for every reader."""
        if stages.is_wide(tape):  # XLA takes about 30 ms to compile each operation and its derivatives
            return stages.evaluate(tape, inputs, self)
        readers = Counter(i for reads in (*(node.args for node in tape.nodes), tape.outputs) for i in set(reads))
        sizes, keep = [0] * tape.inputs, {}
        for index, node in enumerate(tape.nodes, tape.inputs):
            size = sum(sizes[i] for i in set(node.args)) + bool(node.args)
            if size >= _SHARED and readers[index] > 1:
                keep[node], size = stored, 0
            sizes.append(size)
        return tape.evaluate(inputs, self, keep)

    def guarded(self, function: Callable[[System, Array, Any], Array]) -> Callable[[System, Array], Array]:
        """The user's function, differentiated forwards: backwards, a NaN in an untaken branch would leak."""

        @jax.custom_vjp
        def call(system: System, at: Array) -> Array:
            return function(system, at, self)

        def forward(system: System, at: Array) -> tuple[Array, Array]:
            value, linear = jax.linearize(lambda at: function(system, at, self), at)
            axes = jnp.broadcast_to(jnp.eye(len(at), dtype=at.dtype)[:, :, None], (len(at), *at.shape))
            slopes = jax.vmap(linear)(axes)
            return value, jnp.where(jnp.abs(slopes) < 1e6, slopes, 0)

        call.defvjp(forward, lambda slopes, effect: (None, (slopes * effect).sum(axis=1)))
        return call


JAX = _Jax()


@jax.custom_vjp
def tamed(z: Array, limit: Array) -> Array:
    """z, but each run's gradient through it is capped: near a ridge it would drown out all the others."""
    return z


tamed.defvjp(
    lambda z, limit: (z, limit),
    lambda limit, effect: (
        effect * jnp.minimum(1, limit / jnp.sqrt((effect * effect).sum(axis=0) + 1e-30)),
        None,
    ),
)
