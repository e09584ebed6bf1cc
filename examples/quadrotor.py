"""A quadrotor with 12 states and 4 rotors: `python examples/quadrotor.py` learns to bring it to a hover."""

import numpy as np

import trimtab as tt

MASS, ARM, TWIST, GRAVITY = 1.0, 0.2, 0.02, 9.81
INERTIA = np.array([0.01, 0.01, 0.02])


def quadrotor(x, thrusts):
    """Position and velocity in the world, roll-pitch-yaw angles, and rates in the body."""
    (roll, pitch, yaw), velocity, rates = x[3:6], x[6:9], x[9:]
    sr, cr, sp, cp, sy, cy = (f(angle) for angle in (roll, pitch, yaw) for f in (np.sin, np.cos))
    up = np.array([cy * sp * cr + sy * sr, sy * sp * cr - cy * sr, cp * cr])
    torque = np.array([[0, ARM, 0, -ARM], [-ARM, 0, ARM, 0], [TWIST, -TWIST, TWIST, -TWIST]]) @ thrusts
    turning = (rates[1] * sr + rates[2] * cr) / cp
    angle_rates = [rates[0] + turning * sp, rates[1] * cr - rates[2] * sr, turning]
    acceleration = up * sum(thrusts) / MASS - np.array([0, 0, GRAVITY])
    spin = (torque - np.cross(rates, INERTIA * rates)) / INERTIA
    return np.concatenate([velocity, angle_rates, acceleration, spin])


plant = tt.Plant.continuous(
    quadrotor,
    dt=0.05,
    states=["x", "y", "z", "roll", "pitch", "yaw", "vx", "vy", "vz", "p", "q", "r"],
    inputs=["front", "left", "back", "right"],
    substeps=1,
)
half_widths = [3, 3, 3, 1, 1, 1.5, 4, 4, 4, 6, 6, 3]
problem = tt.Problem(
    plant,
    Q=[10, 10, 10, 5, 5, 5, 1, 1, 1, 0.1, 0.1, 0.1],
    R=1,
    x_bounds=[(-w, w) for w in half_widths],
    u_bounds=[(0, 4.5)] * 4,
)

if __name__ == "__main__":
    starts = np.random.default_rng(1).uniform(*problem.x_bounds.T, (100, 12))
    for name, law in ("LQR", tt.lqr(problem)), ("trimtab", tt.solve(problem)):
        runs = [tt.simulate(law, start, 200) for start in starts]
        home = sum(len(run.violations) == 0 and np.abs(run.x[-1]).max() < 1e-2 for run in runs)
        print(f"{name}: {home} of {len(starts)} random starts reach the hover within the limits")
