"""Prints the figures of docs/long-proofs.md, and runs the trials that kill real processes.

    python benchmarks/cluster.py sizes FILE [WORK]    a saved law's tasks, and its time on many cores
    python benchmarks/cluster.py resume FILE STAGES   stop a proof as that many stages are about to end, and resume it
    python benchmarks/cluster.py dask BYTES           what Dask spends on a task of this size
    python benchmarks/cluster.py worker FILE [WORK]   SIGKILL a worker of a local Dask cluster while it grows subtrees
    python benchmarks/cluster.py more FILE [WORK]     give a saved certificate more work
    python benchmarks/cluster.py kill FILE.py         SIGKILL `trimtab design` again and again, and resume it

WORK is in cell-steps, by default that of `certify`. Times are CPU seconds, except those of `resume`.
"""

import heapq
import os
import pickle
import random
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Executor
from pathlib import Path

import numpy as np

import trimtab as tt
from trimtab.proof import certify, checkpoint, crew, kernel, search

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from plants import same_proof

TASK, WIRE = 2.8e-3, 1.8e8  # Dask's seconds a task and bytes a second, from `dask 34000` and `dask 1000000`
TAIL = 15e-3  # seconds for a round's longest run


class Meter(crew.Crew):
    """Does each errand in this thread when it is waited for. Its events keep the workers' time apart from the rest."""

    events, clock = [], 0.0

    def _note(self, kind, errand, seconds=0.0, size=0):
        self.events.append((kind, id(errand), time.process_time() - Meter.clock, seconds, size))

    def start(self, errand):
        if not errand.parcels and errand.job is not kernel.follow:
            errand.parcels = [None]
            self._note("sent", errand)

    def finish(self, errand, tick):
        began = time.process_time()
        answer = errand.job(errand.loop, errand.chart, *errand.args)
        seconds, size = time.process_time() - began, len(pickle.dumps((errand.args, answer)))
        Meter.clock += time.process_time() - began
        self._note("cells" if errand.job is kernel.follow else "back", errand, seconds, size)
        return answer


def on_paper(events, cores):
    """The search's seconds, if the same tasks went to this many workers."""
    free, ends, now, before = [0.0] * cores, {}, 0.0, events[0][2]
    sizes = iter([event[3:] for event in events if event[0] == "back"])
    for kind, errand, clock, seconds, size in events:
        now, before = now + clock - before, clock
        if kind == "cells":
            now += size / WIRE + min(k * TASK + seconds / k + TAIL * (k > 1) for k in range(1, cores + 1))
        elif kind == "back":
            now = max(now, ends[errand])
        elif task := next(sizes, None):  # the last ones sent are never waited for
            now += TASK + task[1] / WIRE
            ends[errand] = max(now, heapq.heappop(free)) + task[0]
            heapq.heappush(free, ends[errand])
    return now


def _law(path, work):
    if work:
        certify._default_work = lambda loop: float(work)
    thing = tt.load(path)
    return getattr(thing, "controller", thing)


def sizes(path, work=None):
    law, marks, search.Crew = _law(path, work), [], Meter

    def progress(phase, done, note):
        if note.endswith("of the box"):
            marks.append((time.process_time(), len(Meter.events)))

    with tempfile.TemporaryDirectory() as folder:
        first = tt.certify(law, checkpoint=Path(folder, "log"), progress=progress)
        ended, events = time.process_time(), Meter.events[marks[0][1] :]
        back = [event[2:] for event in events if event[0] == "back"]
        clocks, seconds, sent = np.transpose(back[len(back) // 2 :])
        row = {"million cell-steps": first.effort.cell_steps / 1e6, "box %": 100 * first.box_fraction}
        row |= {
            "tasks": len(back),
            "s a task": seconds.mean(),
            "longest s": seconds.max(),
            "kB a task": sent.mean() / 1e3,
        }
        row |= {"coordinator ms a task": 1e3 * np.diff(clocks).mean(), "merging s": ended - marks[-1][0]}
        row |= {f"s on {cores}": on_paper(events, cores) for cores in (1, 4, 16, 64, 1000)}
    return row


def resume(path, stages):
    """That is the worst moment, since the whole of the last stage must be run again."""
    law, end_stage, writing, marks = _law(path, "inf"), checkpoint.Log.end_stage, [], {}

    def timed(log, *state):
        if len(writing) + 1 == int(stages):
            raise KeyboardInterrupt
        began = time.monotonic()
        end_stage(log, *state)
        writing.append(time.monotonic() - began)

    def progress(phase, done, note):
        marks[note] = time.monotonic()

    checkpoint.Log.end_stage, began = timed, time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        first = tt.certify(law, checkpoint=(log := Path(folder, "log")), progress=progress)
        row = {"million cell-steps": first.effort.cell_steps / 1e6, "proving s": marks["merging the cells"] - began}
        row |= {"ending a stage s": max(writing, default=0), "file MB": log.stat().st_size / 1e6}
        began = time.monotonic()
        assert same_proof(tt.certify(law, checkpoint=log, seconds=1e-9, progress=progress), first)
    return row | {"resuming s": marks["merging the cells"] - began}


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
                if len(notes) < 0.5 * rounds and task.question[0] is not kernel.follow and not killed:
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
    jobs = {"sizes": sizes, "resume": resume, "dask": dask, "worker": worker, "more": more, "kill": kill}
    if len(sys.argv) < 3 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    print(*sys.argv[1:], *(f"| {k} {v:.4g}" for k, v in jobs[sys.argv[1]](*sys.argv[2:]).items()))
