import pickle
import sys
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from queue import Empty

import numpy as np
import pytest
from distributed import LocalCluster
from plants import same_proof, saturated
from typer.testing import CliRunner

import trimtab as tt
from trimtab.cli import app
from trimtab.proof import crew, kernel
from trimtab.proof.atlas import Atlas
from trimtab.proof.cells import try_boxes
from trimtab.proof.search import Runner, running


@pytest.fixture(scope="module")
def alone():
    """Tasks are made so small that even this proof sends out subtrees."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runner, "task_work", 4)
        patch.setattr(Runner, "task_roots", 2)
        yield tt.certify(saturated())


class Wire(Executor):
    """Pickles each task, to one worker that may lose its memory."""

    def __init__(self, forgets=False):
        self.forgets, self.carried, self.jobs = forgets, [], set()

    def submit(self, function, task):
        self.carried += [type(parcel).__name__ for parcel in task.carried]
        self.jobs.add(task.question[0].__name__)
        if self.forgets:
            crew._held.clear()
        (future := Future()).set_result(function(pickle.loads(pickle.dumps(task))))
        return future


def test_the_loop_is_sent_once_unless_a_worker_lacks_it(alone):
    assert same_proof(tt.certify(saturated(), executor=(wire := Wire())), alone)
    assert wire.carried.count("_Parcel") == 1 and wire.jobs == {"follow", "grow_alone"}
    assert same_proof(tt.certify(saturated(), executor=Wire(forgets=True)), alone)


@pytest.mark.parametrize("error", [TimeoutError, Empty])  # both also arise in waiting for a worker
def test_a_workers_error_reaches_the_user(error, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(kernel, "follow", fail)
    with pytest.raises(error):
        tt.certify(saturated(), seconds=20)


def test_a_chart_arrives_as_it_was_drawn():
    atlas = Atlas(np.array([[-1.0, 1], [0, 4]]))
    atlas.add(np.array([[[0, 0.5], [1, 2]], [[-1, 0], [0, 4]]]), np.array([[9.0, 1, -2], [20, 3, 1]]))
    rasters = atlas.chart()[2:5]
    sent = pickle.dumps(crew._Rasters(rasters))
    assert all(map(np.array_equal, pickle.loads(sent).opened(), rasters))
    assert len(sent) < sum(raster.nbytes for raster in rasters) / 8


def test_a_round_spreads_over_all_the_workers_that_there_are(alone, monkeypatch):
    threads, follow = [], kernel.follow

    def slow(*args):
        threads.append(threading.get_ident())
        time.sleep(0.1)
        return follow(*args)

    monkeypatch.setattr(kernel, "follow", slow)
    problem, boxes = alone.controller.problem, np.tile([[[1, 1.1]]], (4096, 1, 1))
    with ThreadPoolExecutor(12) as pool, running(alone.controller, alone.ellipsoid, pool) as run:
        for _ in range(5):
            threads.clear()
            try_boxes(boxes, 0, alone.ellipsoid.level, lambda cells: run(cells, Atlas.blank(problem.box), 50))
    assert len(threads) == 12 and len(set(threads)) > 6


def test_another_process_gives_the_same_certificate(alone):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert same_proof(tt.certify(saturated(), executor=pool), alone)


def test_dask_gives_the_same_certificate_though_a_worker_leaves(alone, tmp_path):
    """These workers are threads, on real sockets. benchmarks/cluster.py kills processes."""
    settings = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None, "scheduler_port": 0}
    settings |= {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **settings) as cluster:

        def progress(phase, done, note):
            if note.endswith("of the box") and len(cluster.workers) == 2:
                cluster.sync(cluster.workers.pop(0).close)
                del cluster.worker_spec[0]

        with cluster.get_client() as client:
            assert same_proof(tt.certify(saturated(), executor=client.get_executor(), progress=progress), alone)
            assert len(client.nthreads()) == 1
        tt.save(saturated(), file := tmp_path / "law.trimtab")
        command = ["certify", str(file), "--out", str(tmp_path), "--cluster", cluster.scheduler_address]
        before = cluster.scheduler.n_tasks
        assert CliRunner().invoke(app, command).exit_code == 0 and cluster.scheduler.n_tasks > before
        assert same_proof(tt.load(tmp_path / "law-2.trimtab"), alone)
        cluster.scale(0)
        cluster.sync(cluster._correct_state)
        assert "has no workers" in CliRunner().invoke(app, command).stderr


def test_the_command_says_how_to_get_dask(tmp_path, monkeypatch):
    tt.save(saturated(), file := tmp_path / "law.trimtab")
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = CliRunner().invoke(app, ["certify", str(file), "--out", str(tmp_path), "--cluster", "unused"])
    assert result.exit_code == 1 and "pip install 'trimtab[cluster]'" in result.stderr
