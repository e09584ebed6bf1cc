"""Trying a device's arithmetic before a proof rests on it. The tests can vouch only for a CPU."""

from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np

from ..core.errors import ProofError
from ..core.xla import compiled, on_cpu
from .rules import ROUNDING

FUSES = "it fuses multiply-adds"  # on a CPU `stored` makes up for that
_COUNT = 4096
# The powers of ten between which each is tried.
_FUNCTIONS = {"tanh": (-30, 2), "exp": (-20, 2.1), "log": (-80, 60), "arctan": (-30, 30)}


def check_device() -> None:
    if not on_cpu() and faults():
        raise ProofError(
            f"No proof can rest on the arithmetic of JAX's default device: {'; '.join(faults())}. "
            "Set JAX_PLATFORMS=cpu to prove on the CPU."
        )


@cache
def faults() -> list[str]:
    """Where it falls short of what the proofs assume, with NumPy as the standard."""
    random = np.random.default_rng(0)
    points = {}
    for name, powers in _FUNCTIONS.items():
        x = np.r_[10 ** random.uniform(*powers, _COUNT), random.uniform(0, 20, _COUNT)]
        points[name] = x if name == "log" else np.r_[x, -x]
    a, b = random.uniform(1, 2, (2, _COUNT)) * 10.0 ** random.integers(-100, 100, (2, _COUNT))
    weights, columns = random.uniform(1, 2, (24, 24)), random.uniform(1, 2, (24, _COUNT))

    def results(points: Any, a: Any, b: Any, c: Any, weights: Any, columns: Any, odd: Any, xp: Any = jnp) -> Any:
        near = {name: getattr(xp, name)(x) for name, x in points.items()} | {"a matrix product": weights @ columns}
        extremes = xp.maximum(odd, odd[::-1]), xp.minimum(odd, odd[::-1]), odd.max(), odd.min()
        return near, {
            "division is not correctly rounded": a / b,
            "sqrt is not correctly rounded": xp.sqrt(a),
            "min or max drops NaN": xp.hstack(extremes),
            FUSES: a * b - c,
        }

    arguments = points, a, b, a * b, weights, columns, np.resize([np.nan, 1], 64)
    (near, exact), (true_near, true_exact) = compiled(results)(*arguments), results(*arguments, np)
    inexact = (name for name in near if not np.allclose(near[name], true_near[name], rtol=ROUNDING / 128, atol=0))
    return [
        *(f"{name} is not accurate enough" for name in inexact),
        *(fault for fault in exact if not np.array_equal(exact[fault], true_exact[fault], equal_nan=True)),
    ]
