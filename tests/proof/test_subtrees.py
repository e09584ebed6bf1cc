"""Searches in which subtrees go out as tasks. The tasks are small, and the stages short."""

import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache

import numpy as np
import pytest
from plants import attack, box, linear, same_proof
from problems import PROBLEMS

import trimtab as tt
from trimtab.proof import certify, checkpoint, forecast, paving, subtrees
from trimtab.proof.frontier import Frontier, Open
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
    monkeypatch.setattr(paving, "_STAGE", 12 * 8192)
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


@pytest.mark.parametrize("name", WORK, indirect=True)
def test_a_search_resumes_from_its_last_stage_with_tasks_out(name, grown, tmp_path, monkeypatch):
    def progress(phase, done, note):
        if len(grown) >= 30 and not (tmp_path / "killed").exists():
            shutil.copy(tmp_path / "log", tmp_path / "killed")

    monkeypatch.setattr(checkpoint, "_SAVE_EVERY", 0)
    whole = tt.certify(law(name), checkpoint=tmp_path / "log", progress=progress)
    tasks, steps = len(grown), []
    resumed = tt.certify(law(name), checkpoint=tmp_path / "killed")
    assert 0 < len(grown) - tasks < tasks - 20
    assert same_proof(whole, proved(name)) and same_proof(resumed, whole) and resumed.effort == whole.effort
    grown.clear()
    again = tt.certify(law(name), checkpoint=tmp_path / "log", progress=lambda *at: steps.append(at[2]))
    assert same_proof(again, whole) and not grown
    assert sum(note.endswith("of the box") for note in steps) < 20


@pytest.mark.parametrize("name", ["braking"], indirect=True)
def test_a_stage_that_is_half_written_leaves_the_one_before(name, grown, tmp_path, monkeypatch):
    def cells(frontier, cells=Frontier.cells):
        yield from cells(frontier)
        if len(grown) > 20:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Frontier, "cells", cells)
        early = tt.certify(law(name), checkpoint=tmp_path / "log")
    assert early.effort.stopped == "interrupted"
    assert same_proof(tt.certify(law(name), checkpoint=tmp_path / "log", seconds=1e-9), early)
    assert same_proof(tt.certify(law(name), checkpoint=tmp_path / "log"), proved(name))


@pytest.mark.parametrize("name", ["braking"], indirect=True)
def test_a_stage_that_is_damaged_or_of_another_search_is_refused(name, tmp_path):
    later = tt.certify(proved(name), checkpoint=(log := tmp_path / "log"))
    assert same_proof(tt.certify(proved(name), checkpoint=log), later)
    with pytest.raises(tt.FileError, match="another problem"):
        tt.certify(later, checkpoint=log)
    for damage in (
        "DELETE FROM rounds WHERE place = -1",
        "DELETE FROM rounds WHERE place = (SELECT min(place) FROM rounds)",
        "UPDATE rounds SET answer = (SELECT answer FROM rounds WHERE place = -4) WHERE place = -5",
        "REPLACE INTO rounds SELECT -5, question, answer, seal FROM rounds WHERE place = -4",
    ):
        with closing(sqlite3.connect(copy := shutil.copy(log, tmp_path / "copy"))) as database, database:
            database.execute(damage)
        with pytest.raises(tt.FileError, match="checkpoint"):
            tt.certify(proved(name), checkpoint=copy)


@pytest.mark.parametrize("name", ["braking"], indirect=True)
def test_a_checkpoint_that_holds_only_a_stage_is_not_written_in_by_another_search(name, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    earlier, log = proved(name), tmp_path / "log"
    with monkeypatch.context() as patch:
        patch.setattr(paving.Paving, "_begin_stage", interrupt)
        held = tt.certify(earlier, checkpoint=log)
    with pytest.raises(tt.FileError, match="another problem"):
        tt.certify(law(name), checkpoint=log)
    assert held.effort.stopped == "interrupted" and same_proof(tt.certify(earlier, checkpoint=log, seconds=1e-9), held)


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
