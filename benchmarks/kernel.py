"""Times the prover's kernel: `python benchmarks/kernel.py FILE... [--immrax PYTHON] [--lirpa PYTHON]`.

Each file is a saved certificate or controller, for a plain problem and a network. Each PYTHON has that library
installed (immrax, or auto_LiRPA 0.7), and runs kernel_peer.py. It needs Linux and two idle cores.

All tools get the same boxes, which are scaled copies of the domain round random states that come home. A box is proved
when it keeps the limits until it lands in the goal's ellipsoid, with no atlas or ladder. A tool's time for a size is
the cell-steps that it took, at its speed on one core with full batches. For a peer that is its fastest batch.
Times are CPU times, except where one core is compared with two.
"""

import argparse
import json
import math
import os
import subprocess
import tempfile
import time
import timeit
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params
from threadpoolctl import threadpool_limits

import trimtab as tt
from trimtab.core.stages import stages
from trimtab.model.evaluation import settling_steps
from trimtab.proof import pilots, tube
from trimtab.proof.atlas import Atlas
from trimtab.proof.cells import try_boxes
from trimtab.proof.goal import prove_near_goal
from trimtab.proof.kernel import Outcome
from trimtab.proof.search import running

CORES = sorted(os.sched_getaffinity(0))[:2]
# Boxes of each size, from twice the volume that is best for trimtab down. Large ones fail soon, and seldom land.
COUNTS = (512, 384, 256, 128, 96, 64, 48, 32)
TIMED_STEPS = 300_000
ARITHMETIC = {"add", "sub", "mul", "div", "sqrt", "integer_pow"}


def pin(cores):
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):  # it has just ended
            os.sched_setaffinity(int(thread), cores)


def peak():
    """Operations a second in a large matrix product on one core, by NumPy's BLAS or by XLA, whichever is faster."""
    a = np.random.default_rng(0).random((1536, 1536))
    with jax.enable_x64(True), threadpool_limits(1):
        b = jax.device_put(a)  # before pinning, since XLA sizes its pool of threads when it starts
        pin(CORES[:1])
        products = (lambda: a @ a, lambda: (b @ b).block_until_ready())
        return 2 * len(a) ** 3 / min(min(timeit.repeat(f, timer=time.process_time, number=1)) for f in products)


def _operations(jaxpr, times=1):
    counts = Counter()
    for equation in jaxpr.eqns:
        name, sizes = equation.primitive.name, [v.aval.size for v in equation.outvars]
        for inner in jaxprs_in_params(equation.params):
            counts += _operations(inner, times * equation.params.get("length", 1))
        if name == "dot_general":
            summed = equation.params["dimension_numbers"][0][0]
            counts["products"] += times * 2 * sizes[0] * math.prod(equation.invars[0].aval.shape[i] for i in summed)
        elif name in ARITHMETIC | {"reduce_sum"} and equation.outvars[0].aval.dtype == np.float64:
            counts["others"] += times * (equation.invars[0].aval.size if name == "reduce_sum" else sizes[0])
    return counts


def operations(loop):
    """The float64 arithmetic in a cell's step, without comparisons, abs, elementary functions or the verdict."""

    def step(loop, now):
        forms = tube.step(loop, now, np.zeros(1, int))
        return tube.ceiling(now, forms.rows(slice(n, None))), tube.advanced(loop, now, forms.rows(slice(n)))

    n = len(loop.scale)
    with jax.enable_x64(True):
        return _operations(jax.make_jaxpr(step)(loop, tube.Region(*np.ones((2, n, 1)), *np.ones((2, n, n, 1)))).jaxpr)


def _dense(tape):
    """Each stage's operation, its weights on all the values before it, and its bias."""
    count = tape.inputs
    for stage in stages(tape):
        weights = np.zeros((*stage.bias.shape, count))
        weights[..., stage.sources] = stage.weights
        count += stage.bias.shape[1]
        yield stage.op, weights, stage.bias


def job(controller, target, most_steps, boxes):
    """The task as plain arrays. The input is clipped as low + relu(u - low) - relu(u - high)."""
    problem, (tape, offsets) = controller.problem, controller.whole
    *law, (_, weights, bias) = _dense(tape)
    raw, (low, high), one = bias + [float(offset.mid()) for offset in offsets], problem.clipping.T, np.eye(len(offsets))
    law.append(("relu", np.concatenate([weights, weights], axis=1), np.c_[raw - low, raw - high]))
    law.append(("copy", np.c_[0 * weights[0], one, -one][None], low[None]))
    x = problem.goal + boxes[:2].mean(axis=2)
    arrays = {"boxes": boxes, "after": problem.error(problem.plant.step(x, controller(x))), "most_steps": most_steps}
    arrays |= {"factor": target.factor, "level": target.level, "substeps": problem.plant.substeps or 1}
    arrays |= {"limits": problem.limits, "period": problem.period, "scale": problem.x_scale}
    for name, staged in (("law", law), ("motion", list(_dense(problem.motion)))):
        arrays[name] = [op for op, _, _ in staged]
        for i, (_, weights, bias) in enumerate(staged):
            arrays |= {f"{name}_weights_{i}": weights, f"{name}_bias_{i}": bias}
    return arrays


def ask(name, python, arrays):
    # Left alone, malloc returns each large array to the system, and the peer's time goes in page faults.
    tuned = {"MALLOC_TRIM_THRESHOLD_": str(2**32), "MALLOC_MMAP_THRESHOLD_": str(2**30)}
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, **arrays)
        command = [python, Path(__file__).with_name("kernel_peer.py"), name, file.name]
        return json.loads(subprocess.check_output(command, env=os.environ | tuned))


def compare(tools, depths, volume):
    """A box at depth d has 2^-d of the domain's volume."""
    sizes, rates = np.repeat(np.arange(len(depths)), COUNTS), {}
    print(f"  {'depth':<28}" + "".join(f"{depth:>10}" for depth in depths))
    print(f"  {'boxes':<28}" + "".join(f"{count:>10}" for count in COUNTS))
    for name, tool in tools.items():
        landed, steps = (np.bincount(sizes, tool[key]) for key in ("landed", "steps"))
        rates[name] = landed * volume * 0.5**depths / steps * tool["speed"]
        print(f"  {name + ', boxes proved':<28}" + "".join(f"{count:>10.0f}" for count in landed))
        print(f"  {name + ', volume a second':<28}" + "".join(f"{rate:>10.3g}" for rate in rates[name]))
    ours = rates.pop("trimtab")
    for name, theirs in rates.items():
        best = theirs.argmax()
        print(
            f"  {name}: {tools[name]['speed']:,.0f} cell-steps a second, compiled in {tools[name]['compiling']:.1f} s;",
            end=" ",
        )
        if not theirs.any():
            print("it proves nothing at these sizes, so there is no ratio")
            continue
        print(
            f"trimtab proves {ours.max() / theirs[best]:.3g} times the volume a second with each at its best size, "
            f"and {ours[best] / theirs[best]:.3g} times on the peer's best boxes"
            + " (the edge of the sizes tried)"
            * (best in (0, len(depths) - 1))
        )


def measure(path, peers, most_flops):
    saved = tt.load(path)
    proved = isinstance(saved, tt.Certificate)
    controller, target = (saved.controller, saved.ellipsoid) if proved else (saved, prove_near_goal(saved))
    problem, n, settling = controller.problem, len(target.factor), settling_steps(controller)
    pin(CORES)
    with running(controller, target, None) as run:
        starts = np.random.default_rng(0).uniform(*problem.box.T, (4096, n))
        flown = pilots.fly(controller, starts, target, 2 * settling, run)
        centres, most_steps = starts[flown.home], 3 * int(flown.steps[flown.home].max()) // 2
        follow = partial(run, chart=Atlas.blank(problem.box), most_steps=most_steps)

        def boxes(depth, count):
            return np.resize(centres, (count, n))[..., None] + 0.5 ** (depth / n) * np.outer(problem.x_scale, [-1, 1])

        def prove(boxes):
            wall, cpu = time.perf_counter(), time.process_time()
            results, _ = try_boxes(boxes, problem.error_doubt, target.level, follow)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            return {"landed": results.outcome == Outcome.LANDED, "steps": results.steps, "wall": wall, "cpu": cpu}

        compiling, yields = prove(boxes(n, 1))["cpu"], {}
        for depth in range(n, 12 * n):
            tried = prove(boxes(depth, COUNTS[0]))
            if tried["landed"].mean() > 0.02:  # fewer are too few to count on
                yields[depth] = tried["landed"].sum() * 0.5**depth / tried["steps"].sum()
            if yields and depth > max(yields, key=yields.get) + 1:
                break
        depths = max(yields, key=yields.get) - 1 + np.arange(len(COUNTS))
        timed, runs = boxes(depth, int(TIMED_STEPS / tried["steps"].mean())), {1: [], 2: []}
        for cores in (1, 2) * 3:
            pin(CORES[:cores])
            runs[cores].append(prove(timed))
        speed, one, two = (
            max(each["steps"].sum() / each[clock] for each in runs[cores])
            for cores, clock in ((1, "cpu"), (1, "wall"), (2, "wall"))
        )
        busy = max(each["cpu"] / each["wall"] for each in runs[2])
        shared = np.concatenate([boxes(depth, count) for depth, count in zip(depths, COUNTS, strict=True)])
        tools, counts = {"trimtab": prove(shared) | {"speed": speed}}, operations(run.loop)

    flops = counts.total() * speed
    print(
        f"{Path(path).name}: {n} states, compiled in {compiling:.1f} s\n"
        f"  {counts.total():,} operations a cell-step, {counts['products'] / counts.total():.0%} in matrix products: "
        f"{flops / 1e9:.1f} GFLOP/s on one core, {flops / most_flops:.1%} of the peak\n"
        f"  cell-steps a second: {one:,.0f} on one core, {two:,.0f} on two, {two / one:.2f} times as many; "
        f"{speed:,.0f} a CPU second; the two kept {busy:.2f} cores busy",
        flush=True,
    )
    pin(CORES[:1])
    arrays = job(controller, target, most_steps, shared)
    tools |= {name: ask(name, python, arrays) for name, python in peers.items() if python}
    compare(tools, depths, problem.widths.prod())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--immrax", metavar="PYTHON")
    parser.add_argument("--lirpa", metavar="PYTHON")
    peers = vars(parser.parse_args())
    most_flops = peak()
    print(f"float64 peak on one core: {most_flops / 1e9:.1f} GFLOP/s")
    for path in peers.pop("files"):
        measure(path, peers, most_flops)
