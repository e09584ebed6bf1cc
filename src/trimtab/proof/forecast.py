"""How many halvings a cell will need, learned from the cells tried so far. It steers the search, and no more.

In six states the easiest tenth of a basin takes a thousandth of the work, and pilots are too sparse to find it.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.arrays import Bools, Floats
from ..core.xla import compiled_for_cpu
from ..synthesis.networks import fresh_layers
from ..synthesis.optimiser import Learner, descend, learner, realign

_WIDTH, _KEPT = 32, 200_000  # neurons a layer, and results remembered
_BLOCKS, _STEPS, _BATCH = 12, 32, 256
_CHUNK = 4096


def _depth(layers: Any, z: Any, xp: Any) -> Any:
    h = xp.tanh(2 * layers[0, :, : len(z)] @ z + layers[0, :, -1:])
    h = xp.tanh(layers[1, :, :-1] @ h + layers[1, :, -1:])
    return 4 * (len(z) + layers[2, 0, :-1] @ h + layers[2, 0, -1])


@compiled_for_cpu
def _fitted(state: Learner, block: Any) -> Learner:
    def loss(layers: Array, z: Array, depths: Array, signs: Array) -> Array:
        return jax.nn.softplus(signs * (_depth(layers, z, jnp) - depths)).mean()

    def step(state: Learner, lesson: Any) -> tuple[Learner, None]:
        rate, *data = lesson
        return descend(state, jax.grad(loss)(state.layers, *data), rate), None

    return jax.lax.scan(step, state, block)[0]


class Forecast:
    """The depth in the tree at which a cell round each error is as likely to land as not."""

    def __init__(self, scale: Floats) -> None:
        self._scale, self._random = scale, np.random.default_rng(0)
        self._network = learner(fresh_layers(self._random, len(scale), _WIDTH, 2))
        self._first: list[Any] = []
        self._later: list[Any] = []

    def note(self, errors: Floats, depths: Floats, landed: Bools) -> None:
        self._later.append(np.c_[errors / self._scale, depths, np.where(landed, 1, -1)].astype(np.float32))

    def learn(self) -> None:
        """The first results are kept for good: they are spread evenly, and later ones are not."""
        results = np.concatenate(self._later)
        results = results[self._random.permutation(len(results))[:_KEPT]]
        self._first, self._later = self._first or [results], [results]
        pools, passes = (self._first[0], results), 4 if self._network.steps == 0 else 1
        for rates in np.linspace(1e-2, 0, passes * _BLOCKS * _STEPS, dtype=np.float32).reshape(-1, _STEPS):
            drawn = [pool[self._random.integers(len(pool), size=(_STEPS, _BATCH // 2))] for pool in pools]
            data = np.concatenate(drawn, axis=1).transpose(0, 2, 1)
            self._network = realign(_fitted(self._network, (rates, data[:, :-2], data[:, -2], data[:, -1])))

    def __call__(self, errors: Floats) -> Floats:
        z = (errors / self._scale).T.astype(np.float32)
        chunks = np.array_split(z, 1 + len(errors) // _CHUNK, axis=1)
        return np.concatenate([_depth(self._network.layers, chunk, np) for chunk in chunks]).astype(float)
