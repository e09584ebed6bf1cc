"""Prints the figures of docs/benchmarks.md: `python benchmarks/run.py [design|solve|seeds|grid|calls] [NAME...]`.

Each row runs in a fresh process, and its time counts from before that process starts.
"""

import importlib.util
import json
import math
import subprocess
import sys
import time
import timeit

SOLVED = ["pendulum", "reactor", "cartpole", "quadrotor"]
ROWS = {
    "design": ["pendulum", "reactor", "pendulum_large", "pendulum_small", "path_large", "path_small",
               "boost", "maglev", "trailer"],
    "solve": [*SOLVED, "boost", "maglev", "trailer", "arm", "pendulum_500hz", "quadrotor_12"],
    "seeds": [f"{name}:{seed}" for name in SOLVED for seed in range(1, 5)],
    "grid": ["trimtab", "quantecon", "drake"],
    "calls": ["pendulum", "quadrotor"],
}  # fmt: skip


def _steps(problem):
    return 15_000 if problem.plant.dt == 0.002 else 600


def design(name):
    import numpy as np
    from measure import everything, reference, score, true_costs

    import trimtab as tt

    problem = everything()[name]()
    certificate = tt.design(problem)
    row = {"done": time.time(), "box %": 100 * certificate.box_fraction, "volume": certificate.volume}
    row["simulated %"] = 100 * certificate.effort.simulated_share
    x = np.random.default_rng(0).uniform(*problem.domain.T, (2000, len(problem.goal)))
    x = x[certificate.contains(x)]
    ratios = certificate.cost_bound(x) / true_costs(problem, certificate.controller, x)
    row |= {"median bound / cost": np.median(ratios), "least": ratios.min()}
    if known := reference(name):
        row |= score(problem, certificate.controller, *known)
    if problem.periodic:
        row["hanging proved"] = bool(certificate.contains(problem.goal + problem.opposites).all())
    return row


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

    def microseconds(call, argument, number):
        return 1e6 * np.median(timeit.repeat(lambda: call(argument), number=number, repeat=7)) / number

    return {
        "controller(x) µs": microseconds(controller, x, 5000),
        "learner(x) µs": microseconds(learner, x, 5000),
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
        job = {"design": design, "solve": solve, "seeds": solve, "grid": grid, "calls": calls}[sys.argv[2]]
        print(json.dumps(job(sys.argv[3])))
    elif sys.argv[1:] and sys.argv[1] not in ROWS:
        sys.exit(__doc__)
    else:
        main(sys.argv[1:2] or ROWS, sys.argv[2:])
