"""SOAP (Vyas et al., arXiv 2409.11321): Adam, run in the eigenbasis of each layer's gradient covariance.

On networks this small the rotations are cheap, and far fewer steps are needed. The layers are one array,
so that this compiles once for all of them.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

MOMENTUM, MEMORY = 0.9, 0.99


class Learner(NamedTuple):
    layers: Any  # (layers, rows, columns)
    mean: Any
    square: Any  # in the eigenbasis
    left: Any
    right: Any
    left_basis: Any
    right_basis: Any
    steps: Any
    typical_norm: Any


def learner(layers: np.ndarray) -> Learner:
    layers = layers.astype(np.float32)
    left, right = (np.tile(np.eye(size, dtype=np.float32), (len(layers), 1, 1)) for size in layers.shape[1:])
    return Learner(layers, 0 * layers, 0 * layers, 0 * left, 0 * right, left, right, np.float32(0), np.float32(1))


def descend(state: Learner, gradient: Array, rate: Array) -> Learner:
    """One step. A gradient far above the usual size is scaled down, and one that is not finite is dropped."""
    norm = jnp.sqrt((gradient * gradient).sum())
    kept = jnp.where(jnp.isfinite(norm), jnp.minimum(norm, 2 * state.typical_norm), state.typical_norm)
    gradient = jnp.where(jnp.isfinite(norm), gradient * kept / (norm + 1e-30), 0)
    steps, left, right = state.steps + 1, state.left_basis, state.right_basis
    mean = MOMENTUM * state.mean + (1 - MOMENTUM) * gradient
    square = MEMORY * state.square + (1 - MEMORY) * (left.mT @ gradient @ right) ** 2
    turned = jnp.clip(left.mT @ mean @ right / (jnp.sqrt(square) + 1e-10), -3, 3)
    rate = rate * jnp.sqrt(1 - MEMORY**steps) / (1 - MOMENTUM**steps)
    return state._replace(
        layers=state.layers - rate * (left @ turned @ right.mT),
        mean=mean,
        square=square,
        left=MEMORY * state.left + gradient @ gradient.mT,
        right=MEMORY * state.right + gradient.mT @ gradient,
        steps=steps,
        typical_norm=0.95 * state.typical_norm + 0.05 * kept + 1e-12,
    )


def realign(state: Learner) -> Learner:
    """Follow the covariances with new bases. Once in a few dozen steps is enough.

    This waits for the state and works in NumPy. XLA's batched `eigh` blocks a thread of its own pool, so
    two at once can deadlock on two cores.
    """
    state = Learner(*map(np.asarray, state))
    left, right = (np.linalg.eigh(covariance)[1] for covariance in (state.left, state.right))
    square = (left.mT @ state.left_basis) ** 2 @ state.square @ (state.right_basis.mT @ right) ** 2
    return state._replace(square=square, left_basis=left, right_basis=right)
