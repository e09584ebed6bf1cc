"""Prints the figures of docs/gpu.md, on the device that JAX chooses. JAX_PLATFORMS=cpu gives the CPU's.

    python benchmarks/gpu.py kernel FILE             cell-steps a second, for a saved certificate's law
    python benchmarks/gpu.py certify FILE [SECONDS]  prove that law again
    python benchmarks/gpu.py design NAME [SECONDS]   learn and prove one of problems.py

Times count from the start of this script, so they include imports and compiling. Each new certificate is
then attacked with simulations, as in the tests.
"""

import sys
import time
from pathlib import Path

BEGAN = time.monotonic()
TARGETS = {"pvtol": 10, "quadrotor_2d": 150, "quadrotor": 0.05 * 172_800}  # volumes


def kernel(path):
    """Full rounds of cells within the proven region, each a 64th of the box wide. Copying to the device counts."""
    import numpy as np

    import trimtab as tt
    from trimtab.proof.atlas import Atlas
    from trimtab.proof.cells import try_boxes
    from trimtab.proof.search import running

    certificate = tt.load(path)
    problem, target = certificate.controller.problem, certificate.ellipsoid
    errors = np.random.default_rng(0).uniform(*problem.box.T, (10**6, len(problem.goal)))
    errors = errors[certificate.contains(problem.goal + errors)]
    boxes, chart = errors[..., None] + np.diff(problem.box) * [-1, 1] / 128, Atlas.blank(problem.box)
    rates, steps = [], certificate.effort.longest_run
    with running(certificate.controller, target, None) as run:
        for _ in range(6):
            tried, work, began = np.resize(boxes, (run.round_size, *problem.box.shape)), run.work, time.monotonic()
            try_boxes(tried, problem.error_doubt, target.level, lambda cells: run(cells, chart, steps))
            rates.append((run.work - work) / (time.monotonic() - began))
    return {"million cell-steps a second": np.median(rates[1:]) / 1e6}


def certify(path, seconds=None):
    import trimtab as tt

    return _proved(tt.certify, tt.load(path).controller, Path(path).stem, seconds)


def design(name, seconds=None):
    from problems import PROBLEMS

    import trimtab as tt

    return _proved(tt.design, PROBLEMS[name](), name, seconds)


def _proved(job, subject, name, seconds):
    import resource

    import numpy as np
    from problems import PROBLEMS

    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from plants import attack

    problem, row = PROBLEMS[name](), {}

    def note(phase, done, text):
        now = time.monotonic() - BEGAN
        if phase == "Proving":
            row.setdefault("proving from s", now)
            if text.endswith("of the box"):
                if float(text.split("%")[0]) / 100 * np.diff(problem.box).prod() >= TARGETS.get(name, np.inf):
                    row.setdefault("target volume at s", now)
            elif done == 1:
                row["merging from s"] = now

    certificate = job(subject, seconds=seconds and float(seconds), progress=note)
    row |= {"seconds": time.monotonic() - BEGAN, "volume": certificate.volume, "box %": 100 * certificate.box_fraction}
    row |= {"million cell-steps": certificate.effort.cell_steps / 1e6}
    row |= {"peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}
    # A saved problem has only its tape, and the attack runs the plant's own function.
    object.__setattr__(certificate.controller.problem.plant, "source", problem.plant.source)
    return row | {"median bound / cost": attack(certificate, 600 + 2 * certificate.effort.longest_run)}


if __name__ == "__main__":
    jobs = {"kernel": kernel, "certify": certify, "design": design}
    if len(sys.argv) < 3 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    figures = jobs[sys.argv[1]](*sys.argv[2:])
    import jax

    print(*sys.argv[1:], "on", jax.devices()[0].device_kind, *(f"| {k} {v:.4g}" for k, v in figures.items()))
