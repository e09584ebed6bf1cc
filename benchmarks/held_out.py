"""Plants that no setting was tuned on."""

import numpy as np

import trimtab as tt


def maglev(x, u):
    """A ball under a magnet: gap (m), its rate, coil current (A); input volts."""
    return [x[1], 9.81 - 0.003924 * x[2] ** 2 / x[0] ** 2, (u[0] - 10 * x[2]) / 0.2]


def trailer(x, u):
    """Reversing onto a line: offset (m), the trailer's heading, the hitch angle; input the steering angle."""
    speed, turn = -1.5, np.sin(x[2]) / 4.0
    return [speed * np.cos(x[2]) * np.sin(x[1]), speed * turn, speed * (np.tan(u[0]) / 2.5 - turn)]


def arm(x, u):
    """Two links balanced upright: shoulder and elbow angles, and their rates; inputs the two torques."""
    cos, sin = np.cos(x[1]), np.sin(x[1])
    mass = np.array([[0.8 + 0.5 * cos, 0.25 + 0.25 * cos], [0.25 + 0.25 * cos, 0.25]])
    outer = 4.9 * np.sin(x[0] + x[1])
    push = [
        u[0] + 9.8 * np.sin(x[0]) + outer + 0.25 * sin * x[3] * (2 * x[2] + x[3]),
        u[1] + outer - 0.25 * sin * x[2] ** 2,
    ]
    return [x[2], x[3], *np.linalg.solve(mass, push)]


def boost(x, u):
    """An averaged boost converter: inductor current (A), output volts; input the duty cycle."""
    return [(12 - (1 - u[0]) * x[1]) / 5e-4, ((1 - u[0]) * x[0] - x[1] / 12) / 2e-4]


def _posed(f, dt, **problem):
    sizes = {"states": len(problem["x_bounds"]), "inputs": len(problem["u_bounds"])}
    return lambda: tt.Problem(tt.Plant.continuous(f, dt=dt, **sizes), **problem)


HELD_OUT = {
    "maglev": _posed(
        maglev,
        0.005,
        Q=[1e4, 4, 0.1],
        R=0.005,
        goal=[0.02, 0, 1],
        x_bounds=[(0.01, 0.03), (-0.3, 0.3), (0.2, 2)],
        u_bounds=[(0, 24)],
    ),
    "trailer": _posed(
        trailer, 0.2, Q=[1, 3, 1], R=2, x_bounds=[(-8, 8), (-1.5, 1.5), (-0.9, 0.9)], u_bounds=[(-0.55, 0.55)]
    ),
    "arm": _posed(
        arm,
        0.04,
        Q=[10, 10, 0.5, 0.5],
        R=[0.03, 0.1],
        x_bounds=[(-1, 1), (-1.5, 1.5), (-4, 4), (-6, 6)],
        u_bounds=[(-10, 10), (-4, 4)],
    ),
    "boost": _posed(boost, 5e-5, Q=[0.1, 1], R=20, goal=[4, 24], x_bounds=[(0, 9), (10, 32)], u_bounds=[(0.05, 0.9)]),
}
