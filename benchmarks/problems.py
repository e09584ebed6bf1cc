"""The problems that trimtab is measured on. docs/benchmarks.md gives their sources."""

import numpy as np

import trimtab as tt


def pendulum(x, u):
    """Angle from upright, rate. The motor holds less than a third of the weight."""
    return np.array([x[1], 9.81 * np.sin(x[0]) - 0.1 * x[1] + u[0]])


def reactor(x, u):
    """Exothermic stirred tank: concentration (mol/l), temperature (K); input coolant (K); minutes."""
    rate = 7.2e10 * np.exp(-8750.0 / x[1]) * x[0]
    heating = 5e4 / 239.0 * rate
    cooling = 5e4 / 23900.0 * (u[0] - x[1])
    return np.array([1.0 - x[0] - rate, 350.0 - x[1] + heating + cooling])


def cartpole(x, u):
    """Position, angle from upright, and their rates; input force."""
    cart, bob, length, g = 1.0, 0.2, 0.5, 9.81
    sin, cos = np.sin(x[1]), np.cos(x[1])
    accel = (u[0] + bob * sin * (length * x[3] ** 2 - g * cos)) / (cart + bob * sin**2)
    return np.array([x[2], x[3], accel, (g * sin - accel * cos) / length])


def quadrotor(x, u):
    """Planar: side, height, roll, and their rates; inputs the two thrusts."""
    mass, arm, inertia, g = 0.5, 0.2, 0.01, 9.81
    lift = (u[0] + u[1]) / mass
    spin = arm * (u[0] - u[1]) / inertia
    return np.array([x[3], x[4], x[5], -lift * np.sin(x[2]), lift * np.cos(x[2]) - g, spin])


def euler_pendulum(x, u):
    mass, length = 0.15, 0.5
    torque = mass * 9.81 * length * np.sin(x[0]) + u[0] - 0.1 * x[1]
    return x + 0.05 * np.array([x[1], torque / (mass * length**2)])


def path(x, u):
    turn = 2.0 * u[0] - np.cos(x[1]) / (5.0 - np.sin(x[1]))
    return x + 0.05 * np.array([2.0 * np.sin(x[1]), turn])


def quadrotor_2d(x, u):
    lift = (u[0] + u[1]) / 0.486
    a = [-lift * np.sin(x[2]), lift * np.cos(x[2]) - 9.81, 0.25 * (u[0] - u[1]) / 0.00383]
    return x + 0.01 * np.array([x[3 + i] + 0.005 * a[i] for i in range(3)] + a)


def cartpole_unit(x, u):
    sin, cos = np.sin(x[2]), np.cos(x[2])
    accel = (u[0] + 0.1 * sin * (x[3] ** 2 - 9.8 * cos)) / (1.0 + 0.1 * sin**2)
    return x + 0.05 * np.array([x[1], accel, x[3], 9.8 * sin - accel * cos])


def pvtol(x, u):
    sin, cos = np.sin(x[2]), np.cos(x[2])
    drift = [x[3] * cos - x[4] * sin, x[3] * sin + x[4] * cos, x[5]]
    push = [x[4] * x[5] - 9.8 * sin, (u[0] + u[1]) / 4.0 - x[3] * x[5] - 9.8 * cos]
    return x + 0.05 * np.array([*drift, *push, 0.25 * (u[0] - u[1]) / 0.0475])


def _sampled(f, states, inputs, **problem):
    return lambda dt=0.05, uncertainty=None: tt.Problem(
        tt.Plant.continuous(f, dt=dt, states=states, inputs=inputs, substeps=1), uncertainty=uncertainty, **problem
    )


def _published(f, dt, half_widths, u_bounds, effort=1.0, emphasis=1.0):
    """The papers state no cost, so each variable is weighted by its range, times `emphasis` or `effort`."""
    return lambda: tt.Problem(
        tt.Plant.discrete(f, dt=dt, states=len(half_widths), inputs=len(u_bounds)),
        Q=np.divide(emphasis, np.square(half_widths)),
        R=[effort / (high - low) ** 2 for low, high in u_bounds],
        x_bounds=_box(*half_widths),
        u_bounds=u_bounds,
    )


def _box(*half_widths):
    return [(-w, w) for w in half_widths]


_CONCENTRATION = float(1.0 / (1.0 + 7.2e10 * np.exp(-8750.0 / 350.0)))

# Each entry makes its problem when called.
PROBLEMS = {
    "pendulum": _sampled(pendulum, 2, 1, Q=[1, 0.1], R=0.1, x_bounds=_box(np.pi, 8), u_bounds=_box(3), periodic=[0]),
    "reactor": _sampled(
        reactor,
        2,
        1,
        Q=[100, 0.04],
        R=0.01,
        x_bounds=[(0.1, 0.9), (325, 375)],
        u_bounds=[(280, 320)],
        goal=[_CONCENTRATION, 350],
    ),
    "cartpole": _sampled(cartpole, 4, 1, Q=[10, 10, 1, 1], R=0.1, x_bounds=_box(2, 0.8, 4, 5), u_bounds=_box(10)),
    "quadrotor": _sampled(
        quadrotor,
        6,
        2,
        Q=[10, 10, 10, 1, 1, 0.1],
        R=1,
        x_bounds=_box(3, 3, 1.2, 5, 5, 10),
        u_bounds=[(0, 4)] * 2,
    ),
    "pendulum_large": _published(euler_pendulum, 0.05, (12, 12), _box(6)),
    "pendulum_small": _published(euler_pendulum, 0.05, (12, 12), _box(0.75)),
    "path_large": _published(path, 0.05, (3, 3), _box(0.84)),
    "path_small": _published(path, 0.05, (3, 3), _box(0.5)),
    "cartpole_unit": _published(cartpole_unit, 0.05, (1,) * 4, _box(30), 30),
    "quadrotor_2d": _published(
        quadrotor_2d, 0.01, (0.75, 0.75, 1.57, 4, 4, 3), [(0, 5.959575)] * 2, 10, [1, 1, 1, 1, 1, 4]
    ),
    "pvtol": _published(pvtol, 0.05, (1,) * 6, [(0, 39.2)] * 2, 30),
}
