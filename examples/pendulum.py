"""Swing a pendulum up with a motor too weak to lift it: `trimtab design examples/pendulum.py`."""

import numpy as np

import trimtab as tt


def pendulum(x, u):
    """The angle is from upright."""
    return np.array([x[1], 9.81 * np.sin(x[0]) - 0.1 * x[1] + u[0]])


plant = tt.Plant.continuous(pendulum, dt=0.05, states=["angle", "rate"], inputs=["torque"])
problem = tt.Problem(
    plant, Q=[1, 0.1], R=0.1, x_bounds=[(-np.pi, np.pi), (-8, 8)], u_bounds=[(-3, 3)], periodic=["angle"]
)
