"""Prints the figures of docs/benchmarks.md: `python benchmarks/run.py [TABLE] [NAME...]`.

The tables are design, prove, extended, own, solve, seeds, grid and calls.
Each row runs in a fresh process, and its time counts from before that process starts. In the environment,
RECHECK=0 skips `recheck`, and KEEP names a folder in which `prove` leaves its certificates.
"""

import importlib.util
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import timeit

SOLVED = ["pendulum", "reactor", "cartpole", "quadrotor"]
ROWS = {
    "design": ["pendulum", "reactor", "pendulum_large", "pendulum_small", "path_large", "path_small",
               "pendulum_robust", "boost", "maglev", "trailer"],
    # NAME:SECONDS gives a time limit.
    "prove": ["cartpole", "cartpole_unit", "pvtol", "quadrotor_2d", "quadrotor", "quadrotor:1080", "arm"],
    "extended": ["pendulum_mass", "pendulum_angle"],
    "own": ["van_der_pol"],
    "solve": [*SOLVED, "boost", "maglev", "trailer", "arm", "pendulum_500hz", "quadrotor_12"],
    "seeds": [f"{name}:{seed}" for name in SOLVED for seed in range(1, 5)],
    "grid": ["trimtab", "quantecon", "drake"],
    "calls": ["pendulum", "quadrotor"],
}  # fmt: skip


def _steps(problem):
    return 15_000 if problem.plant.dt == 0.002 else 600


def design(name, then=lambda certificate: {}):
    import numpy as np
    from measure import everything, reference, score, true_costs

    import trimtab as tt

    name, _, seconds = name.partition(":")
    problem = everything()[name]()
    certificate = tt.design(problem, seconds=float(seconds) if seconds else None)
    row = {"done": time.time(), "box %": 100 * certificate.box_fraction, "volume": certificate.volume}
    row["simulated %"] = 100 * certificate.effort.simulated_share
    row |= then(certificate)
    x = np.random.default_rng(0).uniform(*problem.domain.T, (100_000, len(problem.goal)))
    x = x[certificate.contains(x)][:2000]
    ratios = certificate.cost_bound(x) / true_costs(
        problem, certificate.controller, x, 600 + 2 * certificate.effort.longest_run
    )
    row |= {"median bound / cost": np.median(ratios), "least": ratios.min()}
    if known := reference(name):
        row |= score(problem, certificate.controller, *known)
    if problem.periodic:
        row["hanging proved"] = bool(certificate.contains(problem.goal + problem.opposites).all())
    if problem.uncertainty:
        row["settles in"] = certificate.settles_in.round(4).tolist()
    elif len(problem.goal) == 2:
        began, lower = time.time(), certificate.optimum_bound(x)
        row |= {"proven gap %": 100 / np.median(lower / certificate.cost_bound(x)) - 100, "its s": time.time() - began}
    if os.environ.get("RECHECK", "1") == "1":
        began = time.time()
        row |= {"beyond Arb": tt.recheck(certificate, seed=0).beyond_arb, "recheck s": time.time() - began}
    return row


def prove(name):
    import resource

    import numpy as np

    import trimtab as tt

    def sizes(certificate):
        row = {"peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}
        problem, effort = certificate.controller.problem, certificate.effort
        with tempfile.TemporaryDirectory() as folder:
            tt.save(certificate, path := os.path.join(os.environ.get("KEEP", folder), f"{name}.trimtab"))
            row["file MB"], loaded = os.path.getsize(path) / 1e6, tt.load(path)
        x = np.random.default_rng(0).uniform(*problem.domain.T, (10**6, len(problem.goal)))
        row["contains, million a s"] = 1 / timeit.timeit(lambda: loaded.contains(x), number=1)
        return row | {"cell-steps": float(effort.cell_steps), "outlook %": 100 * (effort.outlook or 0)}

    return design(name, sizes)


def extended(name):
    """A design with more states inside, attacked through `simulate` from the user's own states."""
    import numpy as np
    from adaptive import CASES
    from measure import everything

    import trimtab as tt

    problem = CASES["pendulum"]().problem if name == "pendulum_mass" else everything()[name]()
    certificate, random = tt.design(problem), np.random.default_rng(0)
    row = {"done": time.time(), "box %": 100 * certificate.box_fraction}
    x, ranges = random.uniform(*problem.domain.T, (4000, 2)), problem.plant.parameter_bounds
    p = random.uniform(*ranges.T, (len(x), len(ranges)))
    bounds = certificate.cost_bound(x, p)
    runs = [
        tt.simulate(certificate.controller, x[i], 400, p=p[i] if p.size else None)
        for i in np.flatnonzero(bounds < np.inf)[:100]
    ]
    assert all(not len(run.violations) and np.abs(run.x[-1]).max() < 1e-6 for run in runs)
    ratios = bounds[bounds < np.inf][:100] / [run.cost for run in runs]
    row |= {"starts proved %": 100 * np.mean(bounds < np.inf), "simulated %": 100 * certificate.effort.simulated_share}
    row |= {"median bound / cost": np.median(ratios), "least": ratios.min()}
    if "KEEP" in os.environ:
        tt.save(certificate, os.path.join(os.environ["KEEP"], f"{name}.trimtab"))
    return row | {"hanging proved": bool(certificate.contains([np.pi, 0], ranges.mean(axis=1)))}


def own(name):
    import trimtab as tt

    def reversed_oscillator(x, u):
        return [-x[1], x[0] + (x[0] ** 2 - 1) * x[1] + u[0]]

    plant = tt.Plant.continuous(reversed_oscillator, dt=0.1, states=2, inputs=1)
    problem = tt.Problem(plant, Q=1, R=1, x_bounds=[(-3, 3)] * 2, u_bounds=(-1, 1))
    certificate = tt.certify(tt.Controller.from_policy(problem, lambda x: 0.0))
    return {"done": time.time(), "volume": certificate.volume}


def solve(name):
    from measure import everything, reference, score

    import trimtab as tt

    name, _, seed = name.partition(":")
    problem = everything()[name]()
    controller, row = tt.solve(problem, seed=int(seed or 0)), {"done": time.time()}
    baseline = score(problem, tt.lqr(problem), *reference(name), _steps(problem))
    row |= score(problem, controller, *reference(name), _steps(problem))
    return row | {f"LQR {figure}": value for figure, value in baseline.items() if figure != "gaps"}


def grid(tool):
    from measure import everything, reference, score

    import trimtab as tt

    problem = everything()["pendulum"]()
    if tool == "trimtab":
        law = tt.solve(problem, critic=tt.Grid(201, inputs=41))
    elif importlib.util.find_spec({"drake": "pydrake"}.get(tool, tool)):
        law = getattr(importlib.import_module("peers"), tool)(problem)
    else:
        return {"done": time.time(), "skipped": f"pip install {tool}"}
    return {"done": time.time()} | score(problem, law, *reference("pendulum"))


def calls(name):
    import numpy as np
    from measure import everything

    import trimtab as tt

    problem = everything()[name]()
    controller = tt.solve(problem, critic=tt.Network(steps=3000))  # of the default size
    learner, x = (
        tt.OnlineLearner(problem, tt.certify(tt.lqr(problem), seconds=8)),
        problem.goal + 1e-7 * problem.x_scale,
    )
    batch = np.random.default_rng(0).uniform(*problem.domain.T, (1_000_000, len(x)))

    weights = tt.InequalityLearner(0 * x, gain_bound=1)

    def microseconds(call, argument, number):
        return 1e6 * np.median(timeit.repeat(lambda: call(argument), number=number, repeat=7)) / number

    return {
        "controller(x) µs": microseconds(controller, x, 5000),
        "learner(x) µs": microseconds(learner, x, 5000),
        "InequalityLearner.update µs, met": microseconds(lambda g: weights.update(x, g, 1.0), 0.5, 5000),
        "missed": microseconds(lambda g: weights.update(x, g, 1.0), 1.5, 5000),
        "a state of a million µs": microseconds(controller, batch, 1) / len(batch),
        "contains, of a million µs": microseconds(learner.certificate.contains, batch, 1) / len(batch),
    }


def main(tables, names):
    for table in tables:
        print(f"\n{table}")
        gaps = {}
        for name in names or ROWS[table]:
            began = time.time()
            child = subprocess.run([sys.executable, __file__, "--row", table, name], stdout=subprocess.PIPE, check=True)
            row = json.loads(child.stdout.splitlines()[-1])
            gaps[name] = row.pop("gaps", None)
            if "done" in row:
                row["seconds"] = round(row.pop("done") - began, 1)
            cells = (f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in row.items())
            print(f"  {name:<15} " + " | ".join(cells), flush=True)
        if table == "grid":
            gaps = {tool: found for tool, found in gaps.items() if found}
            common = [row for row in zip(*gaps.values(), strict=True) if max(row) < math.inf]
            means = (f"{tool} {sum(row[i] for row in common) / len(common):.4g}" for i, tool in enumerate(gaps))
            print(f"  gap % on the {len(common)} starts that all bring home: " + " | ".join(means))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--row"]:
        jobs = {
            "design": design,
            "prove": prove,
            "extended": extended,
            "own": own,
            "solve": solve,
            "seeds": solve,
            "grid": grid,
            "calls": calls,
        }
        job = jobs[sys.argv[2]]
        print(json.dumps(job(sys.argv[3])))
    elif sys.argv[1:] and sys.argv[1] not in ROWS:
        sys.exit(__doc__)
    else:
        main(sys.argv[1:2] or ROWS, sys.argv[2:])
