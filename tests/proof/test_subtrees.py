"""Searches in which subtrees go out as tasks. The tasks are made small, so that this happens early."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from plants import attack, box, linear, same_proof
from problems import PROBLEMS

import trimtab as tt
from trimtab.proof import certify, checkpoint, forecast, paving, subtrees
from trimtab.proof.frontier import Open
from trimtab.proof.kernel import Results
from trimtab.proof.search import Runner

WORK = {"braking": 1e5, "cartpole_unit": 1e6}


@cache
def law(name):
    return tt.lqr(linear(x_bounds=box(2, 2), u_bounds=box(1)) if name == "braking" else PROBLEMS[name]())


@cache
def proved(name):
    return tt.certify(law(name))


@pytest.fixture
def name(request, monkeypatch):
    monkeypatch.setattr(certify, "_default_work", lambda loop: WORK[request.param])
    monkeypatch.setattr(certify, "_cross_check", lambda *_: None)
    monkeypatch.setattr(Runner, "task_work", int(WORK[request.param] / 96))
    monkeypatch.setattr(Runner, "task_roots", 64)
    monkeypatch.setattr(paving, "_BAR", 0.2)  # so that subtrees grow deep in two states too
    return request.param


@pytest.fixture
def grown(monkeypatch):
    """Each task's generations."""
    counts, grow = [], subtrees.grow

    def watched(*args):
        counts.append(len((growth := grow(*args)).entry.generations) - 1)
        return growth

    monkeypatch.setattr(subtrees, "grow", watched)
    return counts


class Unruly(ThreadPoolExecutor):
    """Tasks end out of order."""

    def submit(self, function, task):
        return super().submit(lambda: time.sleep(int(task.name[0], 16) / 1000) or function(task))


@pytest.mark.parametrize("name", WORK, indirect=True)
def test_subtrees_merge_into_one_true_certificate_in_whatever_order_they_end(name, grown):
    with Unruly(5) as workers:
        certificate = tt.certify(law(name), executor=workers)
    assert len(grown) > 20 and max(grown) > 1
    assert same_proof(certificate, proved(name))
    assert certificate.volume > 0.01
    attack(certificate, steps=600)


@pytest.mark.parametrize("name", ["braking"], indirect=True)
def test_every_cell_of_the_subtrees_proves_again(name):
    assert tt.recheck(proved(name), samples=2, seed=0).cells > 100


@pytest.mark.parametrize("name", ["braking"], indirect=True)
def test_a_search_resumes_with_tasks_out_and_does_none_twice_that_was_logged(name, grown, tmp_path, monkeypatch):
    def progress(phase, done, note):
        if len(grown) >= 20 and not (tmp_path / "killed").exists():
            shutil.copy(tmp_path / "log", tmp_path / "killed")

    monkeypatch.setattr(checkpoint, "_SAVE_EVERY", 0)
    whole = tt.certify(law(name), checkpoint=tmp_path / "log", progress=progress)
    tasks = len(grown)
    assert same_proof(tt.certify(law(name), checkpoint=tmp_path / "killed"), whole)
    assert 0 < len(grown) - tasks < tasks - 5
    grown.clear()
    assert same_proof(tt.certify(law(name), checkpoint=tmp_path / "log"), whole) and not grown


def test_of_equal_halves_the_first_go_on_whatever_the_processor():
    def fails(cells):
        zeros = np.zeros(len(cells.centre), int)
        return Results(zeros, zeros + 1, 1.0 * zeros, 0 * cells.centre, 1.0 * zeros, zeros)

    whole, ones, no, none = np.array([[0.0, 1]]), np.ones(600), np.zeros(600, bool), np.zeros(0, int)
    roots = Open(np.arange(600), np.tile(whole, (600, 1, 1)), ones, np.resize([1.0, 0.5], 600), ones, no, no, no)
    plan = subtrees.Plan(whole, 0, 0, 1, 1, 1, splits=600, bar=0, work=901, least=1, most=301)
    growth = subtrees.grow(plan, roots, subtrees.Riders(none, whole[:0], none, none, none), fails)
    assert np.array_equal(growth.entry.parents[600:], 1201 + np.flatnonzero(np.arange(1200) % 4 < 2)[:301])


def test_a_forecast_does_not_depend_on_the_order_of_summation():
    random = np.random.default_rng(0)
    errors, forecaster = random.uniform(-1, 1, (999, 6)), forecast.Forecaster(np.ones(6))
    forecaster.note(forecast.lessons(errors, random.uniform(20, 30, 999), random.random(999) < 0.5))
    first, ones, no = forecaster.learn(), np.ones(999), np.zeros(999, bool)
    cells = Open(ones, errors[..., None] + [0, 0], ones / 2**22, ones, ones, no, no, no)
    layers = first.layers.copy()  # the same network, with its first neurons in the other order
    layers[0], layers[1, :, :-1] = first.layers[0, ::-1], first.layers[1, :, -2::-1]
    promise = first.judged(cells).promise
    assert np.array_equal(first._replace(layers=layers).judged(cells).promise, promise) and len(set(promise)) > 100
