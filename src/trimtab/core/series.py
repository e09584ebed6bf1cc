"""Functions for JAX by their series. On a CPU, XLA's own call the C library once for each number."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_SINE = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]
_ATANH = [1 / (2 * k + 1) for k in range(11)]
_FRACTION_BITS, _ROOT_HALF = 52, np.float64(0.5**0.5).view(np.int64)


def _odd(coefficients: Sequence[float], x: Array) -> Array:
    total: Any = 0.0
    for coefficient in reversed(coefficients):
        total = total * (x * x) + coefficient
    return x * total


def sine(half_turns: Array, terms: int = len(_SINE)) -> Array:
    """sin(pi * half_turns): to rounding with all terms, and to 1e-9 with seven."""
    nearest = jnp.round(half_turns)
    return (1 - 2 * (nearest - 2 * jnp.floor(nearest / 2))) * _odd(_SINE[:terms], half_turns - nearest)


def log1p(x: Array) -> Array:
    """To rounding, for finite x >= 0 in float64. 1 + x is 2^k m with m near 1, and log m is 2 atanh((m-1) / (m+1))."""
    bits = jax.lax.bitcast_convert_type(1 + x, jnp.int64)
    k = (bits - _ROOT_HALF) >> _FRACTION_BITS
    above_one = jnp.where(k == 0, x, jax.lax.bitcast_convert_type(bits - (k << _FRACTION_BITS), jnp.float64) - 1)
    return k * math.log(2) + 2 * _odd(_ATANH, above_one / (2 + above_one))
