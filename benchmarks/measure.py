"""What the benchmarks share: the problems, their optimal costs, and an independent way to score a law."""

import json
import runpy
from pathlib import Path

import numpy as np
from held_out import HELD_OUT
from problems import PROBLEMS

import trimtab as tt

# A push and a slip, together worth 2% of the torque limit, and noisy readings.
DISTURBED = tt.Uncertainty(per_step=[0, 0.002], measurement=[0.001, 0.005], actuator=0.02)
HERE = Path(__file__).parent
REFERENCES = HERE / "references.json"


def everything():
    """Each problem's maker, by name."""
    return (
        PROBLEMS
        | HELD_OUT
        | {
            "pendulum_500hz": lambda: PROBLEMS["pendulum"](dt=0.002),
            "pendulum_robust": lambda: PROBLEMS["pendulum"](uncertainty=DISTURBED),
            "pendulum_angle": lambda: _from_the_angle(PROBLEMS["pendulum"]()),
            "quadrotor_12": lambda: runpy.run_path(str(HERE.parent / "examples/quadrotor.py"))["problem"],
        }
    )


def _from_the_angle(problem):
    plant = tt.Plant.continuous(problem.plant.source, dt=0.05, states=2, inputs=1, substeps=1, measure=[0])
    return tt.Problem(
        plant, Q=problem.Q, R=problem.R, x_bounds=problem.x_bounds, u_bounds=problem.u_bounds, periodic=[0]
    )


def reference(name):
    """Starts and their optimal costs, or None."""
    entry = json.loads(REFERENCES.read_text()).get(name)
    return entry and (np.array(entry["starts"]), np.array(entry["optimal_cost"]))


def true_costs(problem, law, starts, steps=600):
    """Each start's cost over `steps`, or inf if it breaks a limit or ends 0.001 half-widths from the goal."""
    x, total = np.array(starts, dtype=float), np.zeros(len(starts))
    free = problem.period > 0
    for _ in range(steps):
        e, u = problem.error(x), law(x)
        v = u - problem.trim
        total += ((e @ problem.Q) * e).sum(axis=1) + ((v @ problem.R) * v).sum(axis=1)
        x = problem.plant.step(x, u)
        broken = ~(free | ((x >= problem.x_bounds[:, 0]) & (x <= problem.x_bounds[:, 1]))).all(axis=1)
        total[broken], x[broken] = np.inf, problem.goal
    return np.where((np.abs(problem.error(x)) < 1e-3 * problem.x_scale).all(axis=1), total, np.inf)


def score(problem, law, starts, optimal, steps=600):
    """How many starts come home, and their mean gap to the optimum in percent."""
    costs = true_costs(problem, law, starts, steps)
    home = costs < np.inf
    return {
        "gaps": (100 * (costs / optimal - 1)).tolist(),
        "home": int(home.sum()),
        "gap %": float(100 * np.mean(costs[home] / optimal[home] - 1)),
    }
