"""A battery keeps a generator in step with the grid after a fault, in per-unit quantities. It is written in JAX."""

import jax.numpy as jnp
import numpy as np

import trimtab as tt

INERTIA, DAMPING, TURBINE, LINE, GRID = 3.5, 1.0, 0.9, 1.2, 2 * np.pi * 50


def swing(x, u):
    """The rotor's angle to the grid, and its slip in radians a second. The battery draws the power u."""
    angle, slip = x
    surplus = TURBINE - LINE * jnp.sin(angle) - DAMPING * slip / GRID - u[0]
    return jnp.array([slip, GRID / (2 * INERTIA) * surplus])


plant = tt.Plant.continuous(swing, dt=0.02, states=["angle", "slip"], inputs=["battery"])
problem = tt.Problem(
    plant,
    Q=[1, 0.05],
    R=5,
    x_bounds=[(-1, np.pi), (-10, 10)],  # past half a turn, the machine has slipped a pole
    u_bounds=(-0.15, 0.15),
    goal=[np.arcsin(TURBINE / LINE), 0],
)
