"""Prints the figures of docs/long-proofs.md, and runs the trials that kill real processes.

    python benchmarks/cluster.py sizes FILE [WORK]    rounds, tasks and the checkpoint, for a saved law
    python benchmarks/cluster.py dask BYTES           what Dask spends on a task of this size
    python benchmarks/cluster.py worker FILE [WORK]   SIGKILL a worker of a local Dask cluster in mid-proof
    python benchmarks/cluster.py more FILE [WORK]     give a saved certificate more work
    python benchmarks/cluster.py kill FILE.py         SIGKILL `trimtab design` again and again, and resume it

WORK is in cell-steps, by default that of `certify`. Times are CPU seconds.
"""

import os
import pickle
import random
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Executor, Future
from pathlib import Path

import numpy as np

import trimtab as tt
from trimtab.proof import certify, crew, kernel

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from plants import same_proof


class Meter(Executor):
    """One worker in this thread, which keeps the kernel's time apart from the rest."""

    def __init__(self):
        self.kernel, self.bytes, self.parcels, self.packing, self.last = 0.0, 0, [], 0.0, None

    def submit(self, function, task):
        began = time.process_time()
        self.parcels += [(type(parcel), len(pickle.dumps(parcel))) for parcel in task.carried]
        self.packing += time.process_time() - began
        began = time.process_time()
        (future := Future()).set_result(answer := function(task))
        self.bytes += len(pickle.dumps((task.question, answer)))
        self.kernel += time.process_time() - began
        return future


def _law(path, work):
    if work:
        certify._default_work = lambda loop: float(work)
    thing = tt.load(path)
    return getattr(thing, "controller", thing)


def sizes(path, work=None):
    law, meter, rounds, marks, follow = _law(path, work), Meter(), [], [], crew.Crew.follow

    def watched(self, loop, chart, cells, steps, tick):
        results = follow(self, loop, chart, cells, steps, tick)
        rounds.append((len(results.steps), results.steps.sum()))
        meter.last = loop, chart, cells, steps
        return results

    def progress(phase, done, note):
        if note.endswith("of the box"):
            marks.append((time.process_time(), meter.kernel, meter.packing, meter.bytes, len(rounds)))

    crew.Crew.follow = watched
    with tempfile.TemporaryDirectory() as folder:
        first = tt.certify(law, executor=meter, checkpoint=(log := Path(folder, "log")), progress=progress)
        ended, later = time.process_time(), marks[len(marks) // 2]  # the second half is free of compiling
        whole, inside, packing, sent, count = np.subtract(marks[-1], later)
        cells, steps = np.sum(rounds[later[-1] :], axis=0)
        row = {"states": len(law.flat.problem.goal), "million cell-steps": first.effort.cell_steps / 1e6}
        row |= {"million cells": sum(size for size, _ in rounds) / 1e6, "merging s": ended - marks[-1][0]}
        row |= {"cells a round": cells / count, "steps a cell": steps / cells, "bytes a cell": sent / cells}
        row |= {"kernel us a cell": 1e6 * inside / cells, "packing us a cell": 1e6 * packing / cells}
        row |= {"coordinator us a cell": 1e6 * (whole - inside - packing) / cells, "log MB": log.stat().st_size / 1e6}
        charts = [size for kind, size in meter.parcels if kind is crew._Rasters]
        row |= {"loop kB": meter.parcels[0][1] / 1e3, "charts": len(charts), "last chart kB": charts[-1] / 1e3}
        marks.clear()
        assert same_proof(tt.certify(law, checkpoint=log, progress=progress), first)
        row |= {"resuming s": marks[-1][0] - ended, "of which rounds s": marks[-1][0] - marks[0][0]}
    loop, chart, cells, steps = meter.last
    times = []
    for i in range(count := min(-(-len(cells.centre) // 64), 32)):
        began = time.process_time()
        kernel.follow(loop, chart, kernel.Cells(*(part[i::count][:64] for part in cells)), *steps)
        times.append(time.process_time() - began)
    return row | {"64 cells, mean ms": 1e3 * np.mean(times), "64 cells, most ms": 1e3 * max(times)}


def _local_cluster(workers):
    from distributed import LocalCluster

    settings = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    return LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", **settings)


def dask(size):
    """The client and the scheduler are both in this process, and the worker is not."""
    with _local_cluster(1) as cluster, cluster.get_client() as client:
        executor, times = client.get_executor(pure=False), []
        for _ in range(9):
            began = time.process_time()
            for future in [executor.submit(len, os.urandom(int(size))) for _ in range(64)]:
                future.result()
            times.append((time.process_time() - began) / 64)
    return {"ms a task": 1e3 * np.median(times)}


def worker(path, work=None):
    law, notes, killed = _law(path, work), [], []
    alone = tt.certify(law, progress=lambda *note: notes.append(note))
    with _local_cluster(2) as cluster, cluster.get_client() as client:
        executor, rounds, pids = client.get_executor(pure=False), len(notes), client.run(os.getpid)

        class Killing(Executor):
            def submit(self, function, task):
                future = executor.submit(function, task)
                if len(notes) < 0.5 * rounds and not killed:
                    for address, keys in client.processing().items():
                        if keys and not killed:  # in the middle of a task
                            killed.append(pids[address])
                            os.kill(pids[address], signal.SIGKILL)
                return future

        together = tt.certify(law, executor=Killing(), progress=lambda *_: notes and notes.pop())
    assert killed and same_proof(together, alone)
    return {"killed": len(killed), "box %": 100 * together.box_fraction}


def more(path, work=None):
    _law(path, work)
    before, marks = tt.load(path), []
    after = tt.certify(before, progress=lambda phase, done, note: marks.append((note, time.process_time())))
    at = [note for note, _ in marks].index("reading the cells")
    row = {"nodes": len(before.tree.axes), "reading s": marks[at + 1][1] - marks[at][1]}
    row |= {"merging s": time.process_time() - marks[-1][1], "volume before": before.volume, "after": after.volume}
    e = np.concatenate([boxes.mean(axis=2) for boxes, _ in before.tree.cells()])[::17]
    ratios = after.tree.cost_bound(e) / before.tree.cost_bound(e)
    assert ratios.min() >= 1 and ratios.max() < np.inf
    return row | {"bounds rise, median": np.median(ratios), "99th percentile": np.quantile(ratios, 0.99)}


def kill(path):
    """Each run is killed within a second after the checkpoint has grown, or just as it is being written."""
    with tempfile.TemporaryDirectory() as calm, tempfile.TemporaryDirectory() as rough:
        command, kills = [sys.executable, "-m", "trimtab", "design", path, "--no-report", "--out"], 0

        def size():
            return sum(file.stat().st_size for file in Path(rough).glob("*.checkpoint"))

        while not list(Path(rough).glob("*.trimtab")):
            before, run = size(), subprocess.Popen([*command, rough], stdout=subprocess.DEVNULL)
            while kills < 3 and run.poll() is None and size() < before + 20_000:
                time.sleep(0.001)
            if kills < 3 and run.poll() is None:
                time.sleep(random.random() * (kills % 2))
                run.kill()
                kills += 1
            assert run.wait() in (0, -signal.SIGKILL)
        subprocess.run([*command, calm], stdout=subprocess.DEVNULL, check=True)
        first, second = (tt.load(Path(folder, Path(path).stem + ".trimtab")) for folder in (calm, rough))
        assert same_proof(first, second) and first.controller.law == second.controller.law
        return {"kills": kills, "box %": 100 * second.box_fraction, "left": len(list(Path(rough).glob("*checkpoint*")))}


if __name__ == "__main__":
    jobs = {"sizes": sizes, "dask": dask, "worker": worker, "more": more, "kill": kill}
    if len(sys.argv) < 3 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    print(*sys.argv[1:], *(f"| {k} {v:.4g}" for k, v in jobs[sys.argv[1]](*sys.argv[2:]).items()))
