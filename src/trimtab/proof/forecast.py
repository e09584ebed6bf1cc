"""How many halvings a cell will need, learned from the cells tried so far. It steers the search, and no more.

In six states the easiest tenth of a basin takes a thousandth of the work, and pilots are too sparse to find it.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.arrays import Bools, Floats
from ..core.xla import compiled_for_cpu
from ..synthesis.networks import fresh_layers
from ..synthesis.optimiser import Learner, descend, learner, realign
from .cells import centres
from .frontier import Open

_WIDTH, _KEPT = 32, 200_000  # neurons a layer, and results remembered
_BLOCKS, _STEPS, _BATCH = 12, 32, 256
_CHUNK = 4096
_FARSIGHT = 10  # halvings: no cell is put off for more, since its centre says little of the rest


def _depth(layers: Any, z: Any, tanh: Callable[[Any], Any]) -> Any:
    h = tanh(2 * layers[0, :, : len(z)] @ z + layers[0, :, -1:])
    h = tanh(layers[1, :, :-1] @ h + layers[1, :, -1:])
    return 4 * (len(z) + layers[2, 0, :-1] @ h + layers[2, 0, -1])


@compiled_for_cpu
def _fitted(state: Learner, block: Any) -> Learner:
    def loss(layers: Array, z: Array, depths: Array, signs: Array) -> Array:
        return jax.nn.softplus(signs * (_depth(layers, z, jnp.tanh) - depths)).mean()

    def step(state: Learner, lesson: Any) -> tuple[Learner, None]:
        rate, *data = lesson
        return descend(state, jax.grad(loss)(state.layers, *data), rate), None

    return jax.lax.scan(step, state, block)[0]


def _coarse(values: Any) -> Any:
    """Sums of products of these are exact, so they come out the same however a worker's BLAS cuts them up."""
    return np.rint(values * 256) / 256


class Forecast(NamedTuple):
    """The depth in the tree at which a cell round each error is as likely to land as not."""

    layers: Any
    scale: Floats

    def judged(self, cells: Open) -> Open:
        z = _coarse(centres(cells.boxes) / self.scale).T.astype(np.float32)
        chunks = np.array_split(z, 1 + len(cells.size) // _CHUNK, axis=1)
        depths = np.concatenate([_depth(self.layers, chunk, lambda x: _coarse(np.tanh(x))) for chunk in chunks])
        promise = 0.5 ** np.clip(0.9 * (depths + np.log2(cells.size)), 0, _FARSIGHT)
        return cells._replace(promise=np.where(cells.covered, cells.promise, promise))


def lessons(errors: Floats, depths: Floats, landed: Bools) -> Floats:
    return np.c_[errors, depths, np.where(landed, 1, -1)].astype(np.float32)


class Forecaster:
    def __init__(self, scale: Floats) -> None:
        self._scale, self._random = scale, np.random.default_rng(0)
        self._network = learner(fresh_layers(self._random, len(scale), _WIDTH, 2))
        self._first: list[Any] = []
        self._later: list[Any] = []

    def note(self, lessons: Floats) -> None:
        self._later.append(lessons / np.r_[self._scale, 1, 1].astype(np.float32))

    def learn(self) -> Forecast:
        """The first results are kept for good: they are spread evenly, and later ones are not."""
        results = np.concatenate(self._later)
        results = results[self._random.permutation(len(results))[:_KEPT]]
        self._first, self._later = self._first or [results], [results]
        pools, passes = (self._first[0], results), 4 if self._network.steps == 0 else 1
        for rates in np.linspace(1e-2, 0, passes * _BLOCKS * _STEPS, dtype=np.float32).reshape(-1, _STEPS):
            drawn = [pool[self._random.integers(len(pool), size=(_STEPS, _BATCH // 2))] for pool in pools]
            data = np.concatenate(drawn, axis=1).transpose(0, 2, 1)
            self._network = realign(_fitted(self._network, (rates, data[:, :-2], data[:, -2], data[:, -1])))
        return self.forecast

    @property
    def forecast(self) -> Forecast:
        return Forecast(_coarse(self._network.layers), self._scale)

    def state(self) -> list[Any]:
        """Once it has learned. The state of its random numbers is left out, and `restore` draws others."""
        return [*self._first, np.concatenate(self._later), *self._network]

    def restore(self, state: Sequence[Any]) -> None:
        self._first, self._later, self._network = [state[0]], [state[1]], Learner(*state[2:])
        self._random = np.random.default_rng(int(self._network.steps))
