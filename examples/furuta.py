"""Balance a Furuta pendulum at 500 Hz, from two encoders, with a voltage limit and a sample of delay.

`python examples/furuta.py` designs the law, writes firmware/furuta.c, and runs that on a finer model.
With its observer the loop has nine states, and little more than a small ellipsoid at the goal is proved, for exact
readings. The run is the only evidence for the rest.
"""

import numpy as np
from compiled import Compiled, columns, flow, quantised

import trimtab as tt

DT, COUNT = 0.002, 2 * np.pi / 2048  # seconds; radians
ARM, ARM_INERTIA, MASS, LENGTH = 0.085, 2.3e-4, 0.024, 0.129
MOTOR, RESISTANCE, INDUCTANCE = 0.042, 8.4, 1.16e-3


def mechanics(x, torque):
    """The tilt is from upright."""
    sin, cos, (spin, swing) = np.sin(x[1]), np.cos(x[1]), x[2:]
    inertia, coupling = MASS * LENGTH**2 / 3, MASS * ARM * LENGTH / 2
    a, b = ARM_INERTIA + MASS * ARM**2 + inertia * sin**2, -coupling * cos
    on_arm = torque - 5e-4 * spin - 2 * inertia * sin * cos * spin * swing - coupling * sin * swing**2
    on_rod = MASS * 9.81 * LENGTH / 2 * sin + inertia * sin * cos * spin**2 - 5e-5 * swing
    per_mass = 1 / (a * inertia - b**2)
    return np.array([spin, swing, (inertia * on_arm - b * on_rod) * per_mass, (a * on_rod - b * on_arm) * per_mass])


plant = tt.Plant.continuous(
    lambda x, u: mechanics(x, MOTOR * (u[0] - MOTOR * x[2]) / RESISTANCE),
    dt=DT,
    states=["arm", "tilt", "arm rate", "tilt rate"],
    inputs=["voltage"],
    measure=["arm", "tilt"],
    delay=1,
)
problem = tt.Problem(
    plant, Q=[5, 20, 0.1, 0.1], R=1, x_bounds=[(-1.5, 1.5), (-0.5, 0.5), (-15, 15), (-15, 15)], u_bounds=[(-6, 6)]
)


def finer(x, voltage):
    """With the winding's current as a fifth state, and dry friction on the arm."""
    torque = MOTOR * x[4] - 2e-4 * np.tanh(x[2] / 0.05)
    return np.append(mechanics(x[:4], torque), (voltage - RESISTANCE * x[4] - MOTOR * x[2]) / INDUCTANCE)


def run(export, tilt=0.2, seconds=3.0):
    """Let go at rest. Gives the states, the readings and the voltages."""
    law, x, acting, rows = Compiled(export), np.array([0, tilt, 0, 0, 0]), 0.0, []
    law.init(quantised(x[:2], COUNT), None)
    for _ in range(round(seconds / DT)):
        y = quantised(x[:2], COUNT)
        flag, u = law.step(y)
        assert not flag
        rows.append((x[:4], y, u))
        x, acting = flow(lambda x, voltage=acting: finer(x, voltage), x, DT, 8), u[0]
    return columns(rows)


if __name__ == "__main__":
    certificate = tt.design(problem)
    export = tt.export_c(certificate, "firmware", name="furuta")
    print(certificate, certificate.claim, export, sep="\n")
    x, y, u = run(export)
    print(f"From a tilt of {x[0, 1]} rad, the voltage peaks at {np.abs(u).max():.3g} V.")
    print("In the third second the arm is within {:.2g} rad and the tilt {:.2g}.".format(*np.abs(x[1000:]).max(axis=0)))
