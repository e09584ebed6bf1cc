"""SOAP (Vyas et al., arXiv 2409.11321): Adam, run in the eigenbasis of each layer's gradient covariance.

On networks this small the rotations are nearly free, and they reach errors that Adam does not.
"""

from typing import NamedTuple


import jax.numpy as jnp
import numpy as np
from jax import Array

MOMENTUM, MEMORY = 0.9, 0.99


class Moments(NamedTuple):
    mean: Array
    square: Array  # in the eigenbasis
    left: Array
    right: Array
    left_basis: Array
    right_basis: Array


class Learner(NamedTuple):
    layers: list[Array]
    moments: list[Moments]
    steps: Array
    typical_norm: Array


def learner(layers: list[np.ndarray]) -> Learner:
    def moments(layer: np.ndarray) -> Moments:
        left, right = (np.eye(size, dtype=np.float32) for size in layer.shape)
        return Moments(0 * layer, 0 * layer, 0 * left, 0 * right, left, right)

    return Learner(layers, [moments(layer) for layer in layers], np.float32(0), np.float32(1))


def descend(state: Learner, gradients: list[Array], rate: Array) -> Learner:
    """One step. A gradient far above the usual size is scaled down, and one that is not finite is dropped."""
    norm = jnp.sqrt(sum((g * g).sum() for g in gradients))
    kept = jnp.where(jnp.isfinite(norm), jnp.minimum(norm, 2 * state.typical_norm), state.typical_norm)
    steps = state.steps + 1
    rate = rate * jnp.sqrt(1 - MEMORY**steps) / (1 - MOMENTUM**steps)
    layers, moments = [], []
    for layer, m, g in zip(state.layers, state.moments, gradients, strict=True):
        g = jnp.where(jnp.isfinite(norm), g * kept / (norm + 1e-30), 0)
        m = m._replace(
            mean=MOMENTUM * m.mean + (1 - MOMENTUM) * g,
            square=MEMORY * m.square + (1 - MEMORY) * (m.left_basis.T @ g @ m.right_basis) ** 2,
            left=MEMORY * m.left + g @ g.T,
            right=MEMORY * m.right + g.T @ g,
        )
        turned = m.left_basis.T @ m.mean @ m.right_basis / (jnp.sqrt(m.square) + 1e-10)
        layers.append(layer - rate * m.left_basis @ jnp.clip(turned, -3, 3) @ m.right_basis.T)
        moments.append(m)
    return Learner(layers, moments, steps, 0.95 * state.typical_norm + 0.05 * kept + 1e-12)


def realign(state: Learner) -> Learner:
    """Follow the covariances with new bases. Once in a few dozen steps is enough."""

    def basis(covariance: Array) -> Array:
        return jnp.linalg.eigh(covariance / (jnp.trace(covariance) + 1e-30))[1]

    moments = []
    for m in state.moments:
        left, right = basis(m.left), basis(m.right)
        square = (left.T @ m.left_basis) ** 2 @ m.square @ (m.right_basis.T @ right) ** 2
        moments.append(m._replace(square=square, left_basis=left, right_basis=right))
    return state._replace(moments=moments)
