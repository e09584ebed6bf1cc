"""Optimal costs for references.json, by IPOPT: `python benchmarks/make_references.py NAME...` (needs casadi).

Starts are uniform in the box, and kept if a feasible plan is found. Each cost is the best local optimum
from three guesses: a straight line, LQR's run and the learned law's run.
"""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import casadi as ca
import numpy as np
import scipy.linalg
from measure import REFERENCES, everything

import trimtab as tt
from trimtab.core.tape import OPERATIONS

STARTS = 40
CASADI = SimpleNamespace(sin=ca.sin, cos=ca.cos, exp=ca.exp, reciprocal=lambda a: 1 / a)


def symbolic_step(plant):
    def apply(node, args):
        if node.op == "linear":
            return sum(w * a for w, a in zip(node.weights, args, strict=True)) + node.bias
        return OPERATIONS[node.op](CASADI, *args)

    x, u = ca.SX.sym("x", len(plant.states)), ca.SX.sym("u", len(plant.inputs))
    after = x.elements()
    for _ in range(plant.substeps):
        after = plant.substep.run(after + u.elements(), apply)
    return ca.Function("step", [x, u], [ca.vertcat(*after)])


def planner(problem, horizon):
    """From a start and a guess (states, inputs) to the cost of a local optimum, or inf."""
    n, m, step = len(problem.goal), len(problem.trim), symbolic_step(problem.plant)
    scale, centre = np.r_[problem.input_scale, problem.x_scale], np.r_[problem.trim, problem.goal]

    def wrapped(e):
        return ca.vertcat(
            *(
                r - p * ca.floor(r / p + 0.5) if p else r
                for r, p in zip(ca.vertsplit(e), problem.period.tolist(), strict=True)
            )
        )

    plan, start = ca.MX.sym("plan", m + n, horizon), ca.MX.sym("start", n)
    v, e = ca.vertsplit(ca.diag(scale) @ plan, [0, m, m + n])
    before = ca.horzcat(start - problem.goal, e[:, :-1])
    gaps = step.map(horizon)(before + problem.goal, v + problem.trim) - problem.goal - e
    a, b = problem.linearisation
    tail = scipy.linalg.solve_discrete_are(a, b, problem.Q, problem.R)
    before, end = wrapped(before), wrapped(e[:, -1])
    cost = ca.dot(before, problem.Q @ before) + ca.dot(v, problem.R @ v) + ca.bilin(tail, end)
    program = {"x": ca.vec(plan), "p": start, "f": cost, "g": ca.vec(ca.diag(1 / problem.x_scale) @ gaps)}
    quiet = {
        "print_level": 0,
        "sb": "yes",
        "tol": 1e-8,
        "max_iter": 50 if horizon < 1000 else 500,
        "bound_relax_factor": 0,
    }
    solver = ca.nlpsol(
        "plan",
        "ipopt",
        program,
        {"ipopt": quiet, "expand": horizon < 1000, "print_time": False, "show_eval_warnings": False},
    )
    low, high = (
        np.tile((side - centre) / scale, horizon)
        for side in np.r_[problem.u_bounds, problem.limits + problem.goal[:, None]].T
    )

    def optimum(x0, states, inputs):
        states = np.where(problem.period > 0, np.unwrap(states, axis=0), states)
        guess = np.clip(np.nan_to_num((np.c_[inputs, states[1:]] - centre) / scale).ravel(), low, high)
        found = solver(x0=guess, p=x0, lbx=low, ubx=high, lbg=0, ubg=0)
        settled = (
            np.abs(problem.error(problem.goal + found["x"].full()[-n:, 0] * problem.x_scale) / problem.x_scale).max()
            < 1e-2
        )
        return float(found["f"]) if solver.stats()["success"] and settled else np.inf

    return optimum


def reference(problem):
    laws = tt.lqr(problem), tt.solve(problem, seed=99)
    a, b = problem.linearisation
    horizon = 50 + int(-6 / np.log(np.abs(np.linalg.eigvals(a - b @ laws[0].K)).max()))
    optimum, random = planner(problem, horizon), np.random.default_rng(0)
    starts, costs, draws = [], [], 0
    while len(starts) < STARTS:
        x0, draws = np.array([float(f"{x:.4g}") for x in random.uniform(*problem.x_bounds.T)]), draws + 1
        fade = np.maximum(1 - np.arange(horizon + 1) / 20, 0)[:, None]
        guesses = [(problem.goal + fade * (x0 - problem.goal), np.tile(problem.trim, (horizon, 1)))]
        guesses += [(run.x, run.u) for law in laws if not len((run := tt.simulate(law, x0, horizon)).violations)]
        if (cost := min(optimum(x0, *guess) for guess in guesses)) < np.inf:
            starts.append(x0.tolist())
            costs.append(float(f"{cost:.6g}"))
    return {
        "starts": starts,
        "optimal_cost": costs,
        "feasible_share": round(STARTS / draws, 4),
        "draws": draws,
    }


def faster_pendulum(problem):
    """From the pendulum's own starts, with the runs of the learned law and of a fine grid's law at 20 Hz as guesses."""
    entry, horizon = json.loads(REFERENCES.read_text())["pendulum"], 3500
    grid = tt.solve(everything()["pendulum"](), critic=tt.Grid(301))
    laws, optimum = (tt.solve(problem, seed=99), replace(grid, problem=problem)), planner(problem, horizon)
    runs = ([tt.simulate(law, x0, horizon) for law in laws] for x0 in entry["starts"])
    costs = [min(optimum(run.x[0], run.x, run.u) for run in pair) for pair in runs]
    return entry | {"optimal_cost": [float(f"{cost:.6g}") for cost in costs]}


if __name__ == "__main__":
    for name in sys.argv[1:]:
        entry = (faster_pendulum if name == "pendulum_500hz" else reference)(everything()[name]())
        entries = json.loads(REFERENCES.read_text()) | {name: entry}
        REFERENCES.write_text(json.dumps(entries, separators=(",", ":")) + "\n")
        print(f"{name}: {entry['feasible_share']:.0%} of {entry['draws']} starts feasible", flush=True)
