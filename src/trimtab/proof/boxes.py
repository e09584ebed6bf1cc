"""Enclosures over plain boxes, a column each."""

import jax.numpy as jnp
from jax import Array

from ..core.xla import compiled
from .forms import Forms, Program, enclose, radius, total
from .rules import ROUNDING


def box_forms(low: Array, high: Array) -> Forms:
    """Forms with a symbol for each side of a box, and no error. They cover a little more than the box."""
    half = (high - low) / 2 + ROUNDING * (jnp.abs(low) + jnp.abs(high))
    return Forms((low + high) / 2, jnp.eye(len(low))[:, :, None] * half, jnp.zeros_like(low))


def box_reach(slope: Array) -> Array:
    return total(jnp.abs(slope), 1)


@compiled
def ranges_over(program: Program, low: Array, high: Array) -> tuple[Array, Array]:
    """The least and the most of each output."""
    forms = enclose(program, box_forms(low, high), box_reach)
    reach = radius(forms, forms.size, box_reach)
    return forms.centre - reach, forms.centre + reach
