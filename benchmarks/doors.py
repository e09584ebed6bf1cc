"""Times each public function and command at two or more sizes: `python benchmarks/doors.py [TABLE...]`.

The tables are waiting, states, tapes, batches, certificates, online and again. No setting was tuned on these plants.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import trimtab as tt
from trimtab.proof.tree import PROVED, UNPROVED, Tree

FOLDER = Path(tempfile.mkdtemp())


def seconds(call):
    """The median of as many calls as fit in a fifth of a second."""
    times, end = [], time.perf_counter() + 0.2
    while time.perf_counter() < end:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return np.median(times)


def table(title, columns):
    """From {size: {door: call}}."""
    rows = {}
    for make in columns.values():
        for door, call in make().items():
            rows.setdefault(door, []).append(seconds(call) if call else None)
            print(door, written(rows[door][-1]), file=sys.stderr, flush=True)
    print(f"\n| {title} | " + " | ".join(f"{size:,}" for size in columns) + " |\n|---" + "|---" * len(columns) + "|")
    for door, times in rows.items():
        print(f"| `{door}` | " + " | ".join(map(written, times)) + " |", flush=True)


def written(duration):
    if duration is None:
        return ""
    unit, size = next(pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if duration >= pair[1] or pair[0] == "µs")
    return f"{float(f'{duration / size:.2g}'):g} {unit}"


def chain(n):
    """Tanks in a row, each with a slightly unstable reaction, and a pump for every third."""

    def flow(x, u):
        before, after = np.r_[0, x[:-1]], np.r_[x[1:], x[-1]]
        return 1.5 * (before + after - 2 * x) + 0.8 * np.sin(x) + np.eye(n)[:, ::3] @ u

    return tt.Plant.continuous(flow, dt=0.1, states=n, inputs=-(-n // 3), substeps=1)


def long_plant(operations):
    """A spring whose force is a sum of many harmonics, at five operations each."""

    def step(x, u):
        force = sum(np.sin(k * x[0]) / k**3 for k in range(1, 1 + operations // 5))
        return [x[0] + 0.1 * x[1], x[1] + 0.1 * (force + u[0])]

    return tt.Plant.discrete(step, states=2, inputs=1)


def posed(plant):
    n, m = len(plant.states), len(plant.inputs)
    return tt.Problem(plant, Q=1, R=1, x_bounds=[(-2, 2)] * n, u_bounds=[(-1, 1)] * m)


def doors(make_plant):
    plant = make_plant()
    problem = posed(plant)
    law, x, made = tt.lqr(problem), np.full(len(plant.states), 0.01), {}

    def certify():
        made["proof"] = tt.certify(law, seconds=1e-9)

    def first_round():
        def stop(phase, done, note):
            if note.endswith("of the box"):
                raise KeyboardInterrupt

        tt.certify(law, progress=stop)

    return {
        "Plant": make_plant,
        "Problem": lambda: posed(make_plant()),
        "lqr": lambda: tt.lqr(problem.changed()),
        "controller(x)": partial(law, x),
        "plant.step": partial(problem.plant.step, x, problem.trim),
        "simulate, 1,000 steps": partial(tt.simulate, law, x, 1000),
        "solve, 320 steps": lambda: made.update(law=tt.solve(problem, critic=tt.Network(steps=320))),
        "certify, first layer": certify,
        "certify, until the first cells": first_round,
        "contains(x)": lambda: made["proof"].contains(x),
        "explain": lambda: made["proof"].explain(x),
        "save": lambda: tt.save(made["law"], FOLDER / "law"),
        "load": lambda: tt.load(FOLDER / "law"),
        "export_c": lambda: tt.export_c(made["law"], tempfile.mkdtemp(dir=FOLDER), name="law"),
        "report": lambda: tt.report(made["proof"], FOLDER / f"{time.time_ns()}.html", recheck=False),
    }


def states():
    table("States", {n: partial(doors, partial(chain, n)) for n in (1, 4, 12)})


def tapes():
    table("Operations", {size: partial(doors, partial(long_plant, size)) for size in (10, 1000, 10_000)})


def with_cells(count):
    """A made-up certificate of about this many cells, two thirds of them proved. It is only for timing."""
    certificate, depth = tt.certify(tt.lqr(posed(chain(4))), seconds=1e-9), round(np.log2(count))
    leaves = np.where(np.random.default_rng(0).integers(3, size=2**depth, dtype=np.int8), PROVED, UNPROVED)
    axes = np.concatenate([*(np.full(2**level, level % 4, np.int8) for level in range(depth)), leaves.astype(np.int8)])
    tree = Tree(certificate.tree.box, axes, np.zeros(1, np.int32), np.array([[100.0, 0, 0, 0, 0]]))
    return replace(certificate, tree=tree)


def batches():
    certificate = with_cells(10**6)
    problem = certificate.controller.problem
    law = tt.solve(problem, critic=tt.Network(steps=320))

    law.value(np.zeros(4))  # the first call prepares it

    def calls(count):
        x = np.random.default_rng(0).uniform(-2, 2, (count, 4))
        return {
            "controller": partial(law, x),
            "controller.value": partial(law.value, x),
            "plant.step": partial(problem.plant.step, x, problem.trim),
            "contains": partial(certificate.contains, x),
        }

    table("States in a batch", {count: partial(calls, count) for count in (1, 1000, 10**6, 10**7)})


def certificates():
    x = np.random.default_rng(0).uniform(-2, 2, (10**5, 4))

    def calls(count):
        certificate, path = with_cells(count), FOLDER / "cells"
        certificate.contains(x[0])  # the first call prepares it
        return {
            "save": partial(tt.save, certificate, path),
            "load, and contains(x)": lambda: tt.load(path).contains(x[0]),
            "load, and volume": lambda: tt.load(path).volume,
            "contains, 100,000 states": partial(certificate.contains, x),
            "export_c": count < 10**8 and (lambda: tt.export_c(certificate, tempfile.mkdtemp(dir=FOLDER), name="law")),
        }

    table("Cells", {count: partial(calls, count) for count in (1000, 10**6, 10**7, 10**8)})


def online():
    def calls(size):
        learner, features = tt.InequalityLearner(np.zeros(size), gain_bound=1), np.ones(size)
        return {
            "InequalityLearner.update, met": partial(learner.update, features, 0.5, 1.0),
            "InequalityLearner.update, missed": partial(learner.update, features, 1.5, 1.0),
        }

    table("Weights", {size: partial(calls, size) for size in (2, 100, 10_000)})


def waiting():
    tt.save(tt.solve(posed(chain(2)), critic=tt.Network(steps=320)), FOLDER / "law")
    commands = {
        "python -c pass": ["-c", "pass"],
        "trimtab --help": ["-m", "trimtab", "--help"],
        "load a controller and call it": ["-c", f"import trimtab; trimtab.load({str(FOLDER / 'law')!r})([0.1, 0])"],
        "trimtab export": ["-m", "trimtab", "export", FOLDER / "law", "--out", FOLDER / "c"],
    }
    print("\n| From a cold process | Time |\n|---|---|")
    for name, arguments in commands.items():
        run = partial(subprocess.run, [sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        print(f"| `{name}` | {written(np.median([seconds(run) for _ in range(5)]))} |", flush=True)


def again():
    """Designing again in one process and in another, and how much of it is compiling."""
    import jax
    from problems import pendulum

    compiling = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, duration, **_: event.endswith("backend_compile_duration") and compiling.append(duration)
    )
    plant = tt.Plant.continuous(pendulum, dt=0.05, states=2, inputs=1, substeps=1)
    settings = {"Q": [1, 0.1], "R": 0.1, "x_bounds": [(-np.pi, np.pi), (-8, 8)], "u_bounds": (-3, 3), "periodic": [0]}
    print("\n| The pendulum's `design` | Time | Compilations |\n|---|---|---|")
    changes = {"first": {}, "with other Q, R and limits": {"Q": [3, 1], "R": 0.5, "u_bounds": (-4, 3.5)}}
    for name, change in changes.items():
        compiling.clear()
        duration = seconds(partial(tt.design, tt.Problem(plant, **settings | change)))
        print(f"| {name} | {written(duration)} | {len(compiling)} |", flush=True)
    example = (Path(__file__).parents[1] / "examples/pendulum.py").read_text()
    command = [sys.executable, "-m", "trimtab", "design", FOLDER / "plant.py", "--no-report", "--out", FOLDER]
    environment = os.environ | {"XDG_CACHE_HOME": str(FOLDER / "cache")}
    changed = example.replace("[1, 0.1], R=0.1", "[3, 1], R=0.5").replace("(-3, 3)", "(-4, 3.5)")
    for name, text in {"the command, first": example, "the command, with those changes": changed}.items():
        command[4].write_text(text)
        before = len(list(FOLDER.rglob("*-cache")))
        duration = seconds(partial(subprocess.run, command, env=environment, check=True, stdout=subprocess.DEVNULL))
        print(f"| {name} | {written(duration)} | {len(list(FOLDER.rglob('*-cache'))) - before} |", flush=True)


if __name__ == "__main__":
    tables = {each.__name__: each for each in (waiting, states, tapes, batches, certificates, online, again)}
    for name in sys.argv[1:] or tables:
        tables[name]()
    shutil.rmtree(FOLDER)
