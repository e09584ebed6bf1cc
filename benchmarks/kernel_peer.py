"""Proves boxes with another library: `python kernel_peer.py NAME JOB.npz`, as kernel.py runs it. It prints JSON.

The library bounds one step of the closed loop by an affine function and an error. A zonotope, centre + generators @ s
with s in [-1, 1], carries those from step to step: boxes would grow without end, and bounds through k unrolled steps
cost k * k. Only the library's step is timed. It ignores rounding, bounds no cost, and takes the loop to be exactly
periodic. This file needs only NumPy and that library.
"""

import importlib
import json
import sys
import time

import numpy as np


def stages(job, name):
    """Each is an operation, and for each argument a bias and its nonzero blocks of weights, by the value they read.

    Value 0 is the input, and value k the result of the k-th stage.
    """
    result, ends = [], [job[f"{name}_weights_0"].shape[2]]
    for i, op in enumerate(job[name]):
        weights, biases = job[f"{name}_weights_{i}"], job[f"{name}_bias_{i}"]
        blocks = [{k: b for k, b in enumerate(np.split(w, ends[:-1], axis=1)) if b.any()} for w in weights]
        result.append((str(op), list(zip(biases, blocks, strict=True))))
        ends.append(ends[-1] + biases.shape[1])
    return result


def reduced(generators, factor, count):
    """Girard's method: the least generators give way to a box along the axes of V, in which the loop contracts."""
    sizes = np.abs(factor @ generators)
    kept = np.argsort(sizes.max(axis=1) - sizes.sum(axis=1))[:, None, : count - len(factor)]
    np.put_along_axis(sizes, kept, 0, axis=2)
    box = np.linalg.inv(factor) * sizes.sum(axis=2)[:, None]
    return np.concatenate([np.take_along_axis(generators, kept, axis=2), box], axis=2)


def prove(library, job):
    boxes, factor, period, (floor, ceiling) = job["boxes"], job["factor"], job["period"], job["limits"].T
    n, landed, steps = len(factor), np.zeros(len(boxes), bool), np.zeros(len(boxes), int)
    count, cells, fastest = n * max(8, 2 * n), np.arange(len(boxes)), 0
    centre, generators = boxes.mean(axis=2), np.diff(boxes) / 2 * np.eye(n, count)

    def wrapped(e):
        return e - period * np.round(e / np.where(period > 0, period, 1))

    started = time.process_time()
    step = library.stepper(stages(job, "law"), stages(job, "motion"), int(job["substeps"]))
    after, spread = step(centre[:2], generators[:2])
    compiling = time.process_time() - started
    assert (np.abs(wrapped(after - job["after"])) <= np.abs(spread).sum(axis=2)).all(), "it is not the same loop"

    while len(cells):
        parts = []
        for start in range(0, len(cells), library.BATCH):
            batch, started = slice(start, start + library.BATCH), time.process_time()
            parts.append(step(centre[batch], generators[batch]))
            fastest = max(fastest, len(cells[batch]) / (time.process_time() - started))
        centre, generators = (np.concatenate(part) for part in zip(*parts, strict=True))
        centre, radius = wrapped(centre), np.abs(generators).sum(axis=2)
        safe = ((centre - radius >= floor) & (centre + radius <= ceiling) & (radius < job["scale"])).all(axis=1)
        farthest = np.abs(centre @ factor.T) + np.abs(factor @ generators).sum(axis=2)
        landed[cells] = safe & ((farthest**2).sum(axis=1) <= job["level"])
        steps[cells] += 1
        going = safe & ~landed[cells] & (steps[cells] < job["most_steps"])
        cells, centre, generators = cells[going], centre[going], reduced(generators[going], factor, count)
    return {"landed": landed.tolist(), "steps": steps.tolist(), "speed": fastest, "compiling": compiling}


if __name__ == "__main__":
    print(json.dumps(prove(importlib.import_module(f"kernel_{sys.argv[1]}"), dict(np.load(sys.argv[2])))))
