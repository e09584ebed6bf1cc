import shutil
import sqlite3
from contextlib import closing
from functools import cache

import numpy as np
import pytest
from plants import attack, discrete, same_proof, saturated
from typer.testing import CliRunner

import trimtab as tt
from trimtab.cli import app
from trimtab.proof import checkpoint, kernel
from trimtab.proof.atlas import Atlas

PLANT = """import trimtab as tt
plant = tt.Plant.discrete(lambda x, u: 1.25 * x + u, states=1, inputs=1)
problem = tt.Problem(plant, Q=1, R=1, x_bounds=(-5, 5), u_bounds=(-1, 0.25))
"""


class Killed(BaseException):
    pass


@cache
def whole():
    return tt.certify(saturated())


def stopping(rounds, error):
    notes = []

    def progress(phase, done, note):
        notes.extend([note] * note.endswith("of the box"))
        if note.endswith("of the box") and len(notes) == rounds:
            raise error

    return progress


@pytest.fixture
def followed(monkeypatch):
    """The cells that the kernel is given."""
    counts, follow = [], kernel.follow
    monkeypatch.setattr(kernel, "follow", lambda *args: counts.append(len(args[2].centre)) or follow(*args))
    return counts


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    tt.certify(saturated(), checkpoint=(path := tmp_path_factory.mktemp("logs") / "finished"))
    return path


@pytest.fixture
def path(finished, tmp_path):
    return shutil.copy(finished, tmp_path / "copy")


def test_the_files_at_any_moment_resume_to_the_same_certificate(tmp_path, monkeypatch, followed):
    """A copy of the folder in the middle of a proof is what SIGKILL leaves."""
    (folder := tmp_path / "live").mkdir()
    moments = []

    def progress(phase, done, note):
        monkeypatch.setattr(checkpoint, "_SAVE_EVERY", 0 if len(moments) % 2 else 1e9)
        moments.append(shutil.copytree(folder, tmp_path / str(len(moments))))

    assert same_proof(tt.certify(saturated(), checkpoint=folder / "log", progress=progress), whole())
    redone = []
    for moment in (moments[0], moments[2], moments[len(moments) // 2], moments[-1]):
        followed.clear()
        assert same_proof(tt.certify(saturated(), checkpoint=moment / "log"), whole())
        redone.append(sum(followed))
    assert redone[0] > redone[2] > redone[3] == 0


def test_no_time_limit_or_interrupt_gives_less_than_the_checkpoint_holds(path):
    with pytest.raises(KeyboardInterrupt):
        tt.certify(saturated(), checkpoint=path, progress=stopping(1, KeyboardInterrupt))
    assert same_proof(tt.certify(saturated(), checkpoint=path, seconds=1e-9), whole())


def test_the_clocks_decisions_are_taken_again(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("trimtab.proof.certify._NEAR_SHARE", -1)
        hurried = tt.certify(saturated(), checkpoint=tmp_path / "log")
    assert hurried.ellipsoid.level < whole().ellipsoid.level
    assert same_proof(tt.certify(saturated(), checkpoint=tmp_path / "log"), hurried)


def test_another_controllers_checkpoint_is_refused_and_kept(path):
    weaker = discrete(lambda x, u: 1.25 * x + u, x_bounds=(-5, 5), u_bounds=(-1 + 1e-12, 0.25))
    with pytest.raises(tt.FileError, match="another problem, seed or controller"):
        tt.certify(tt.lqr(weaker), checkpoint=path)
    assert same_proof(tt.certify(saturated(), checkpoint=path, seconds=1e-9), whole())


def test_an_answer_is_not_used_with_another_chart(tmp_path):
    blank, atlas = Atlas.blank(box := np.array([[0.0, 1]])), Atlas(box)
    atlas.add(box[None], np.ones((1, 2)))
    with checkpoint.logging(tmp_path / "log", "rounds") as log:
        assert [log.answer(blank, lambda: [7])[0] for _ in range(2)] == [7, 7]
    with checkpoint.logging(tmp_path / "log", "rounds") as log:
        assert log.answer(blank, None)[0] == 7
        with pytest.raises(tt.FileError, match="another problem"):
            log.answer(atlas.chart(), None)


@pytest.mark.filterwarnings("ignore:Part of", "ignore:Cannot write")
def test_damage_gives_the_true_certificate_or_an_error(path):
    random, good, outcomes = np.random.default_rng(0), np.fromfile(path, np.uint8), set()
    for bad in (good[: len(good) // 2], *(good ^ (random.random(len(good)) < 2e-4) for _ in range(6))):
        bad.tofile(path)
        try:
            outcomes.add(same_proof(tt.certify(saturated(), checkpoint=path), whole()))
        except tt.FileError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_only_a_damaged_round_is_worked_out_again(path, followed):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE rounds SET answer = (SELECT answer FROM rounds WHERE place = 2) WHERE place = 0")
    with pytest.warns(tt.TrimtabWarning, match="damaged"):
        resumed = tt.certify(saturated(), checkpoint=path)
    assert len(followed) == 1 and same_proof(resumed, whole())


def test_a_users_file_is_never_written_in(tmp_path):
    (tmp_path / "notes").write_text("x")
    tt.save(whole(), tmp_path / "certificate")
    with closing(sqlite3.connect(tmp_path / "database")) as database:
        database.execute("CREATE TABLE rounds (golfer)")
    for file in list(tmp_path.iterdir()):
        before = file.read_bytes()
        with pytest.raises(tt.FileError, match="not a trimtab checkpoint"):
            tt.certify(saturated(), checkpoint=file)
        assert file.read_bytes() == before
    for bad in (tmp_path, tmp_path / "no/folder", True):
        with pytest.raises(tt.FileError, match="checkpoint"):
            tt.certify(saturated(), checkpoint=bad)


def test_two_proofs_cannot_share_a_checkpoint(path):
    with checkpoint.logging(path, "rounds"), pytest.raises(tt.FileError, match="in use"):
        tt.certify(saturated(), checkpoint=path)


def test_a_full_disk_does_not_end_the_proof(tmp_path, monkeypatch):
    def small(*args, connect=sqlite3.connect, **settings):
        (database := connect(*args, **settings)).execute("PRAGMA max_page_count = 4")
        return database

    monkeypatch.setattr(sqlite3, "connect", small)
    with pytest.warns(tt.TrimtabWarning, match="goes on without a checkpoint"):
        assert same_proof(tt.certify(saturated(), checkpoint=tmp_path / "log"), whole())


def test_more_time_keeps_all_that_was_proved_and_reaches_the_basin():
    early = tt.certify(saturated(), progress=stopping(6, KeyboardInterrupt))
    later, x = tt.certify(early), np.linspace(-5, 5, 4001)[:, None]
    inside = early.contains(x)
    assert 0 < early.tree.volume < 4.9 < later.volume <= 5  # the basin is (-1, 4)
    assert later.effort.cell_steps > early.effort.cell_steps
    assert (later.cost_bound(x[inside]) <= 1.03 * early.cost_bound(x[inside])).all()
    for boxes, bounds in early.tree.cells():  # a bound that fell would rest on no proof
        e = boxes.mean(axis=2)
        assert (later.tree.cost_bound(e) >= bounds[:, 0] + bounds[:, 1] * e[:, 0]).all()
    attack(later)
    assert tt.recheck(later, samples=1, seed=0).cells
    assert tt.certify(early, seconds=1e-9).volume == early.volume
    assert tt.certify(early, progress=stopping(1, KeyboardInterrupt)).contains(x[inside]).all()
    assert tt.certify(tt.certify(saturated(), seconds=1e-9)).volume > 4.9


def test_the_commands_resume_with_the_law_and_then_remove_the_checkpoint(tmp_path, monkeypatch, followed):
    def save(thing, path, save=tt.save):
        if isinstance(thing, tt.Certificate):
            raise tt.FileError("The disk is full.")
        save(thing, path)

    def run(*words):
        return CliRunner().invoke(app, [*map(str, words), "--out", str(tmp_path)])

    (file := tmp_path / "plant.py").write_text(PLANT)
    lessons = []
    monkeypatch.setattr("trimtab.pipeline.learn", lambda *_: lessons.append(1) or saturated())
    with monkeypatch.context() as patch:
        patch.setattr("trimtab.files.save", save)
        assert run("design", file).exit_code == run("design", file, "--seed", 1).exit_code == 1
    followed.clear()
    resumed = run("design", file, "--no-report")
    assert resumed.exit_code == 0 and "Resuming" in resumed.stdout and len(lessons) == 2 and not followed
    assert same_proof(tt.load(tmp_path / "plant.trimtab"), whole())

    assert run("certify", tmp_path / "plant.trimtab", "--seconds", 60).exit_code == 0
    assert tt.load(tmp_path / "plant-2.trimtab").volume >= whole().volume
    (other,) = tmp_path.glob("*checkpoint*")
    with pytest.raises(tt.FileError, match="another problem, seed"):
        tt.design(saturated().problem, seed=0, checkpoint=other)


def test_an_interrupted_design_with_a_memory_resumes(tmp_path, monkeypatch):
    def killed(phase, done, note):
        raise Killed

    problem = discrete(lambda x, u: 0.5 * x + u, rate_bounds=(-1, 1))
    monkeypatch.setattr("trimtab.pipeline.learn", lambda *_: tt.lqr(problem))
    with pytest.raises(Killed):
        tt.design(problem, checkpoint=tmp_path / "log", progress=killed)
    monkeypatch.setattr("trimtab.pipeline.learn", None)
    certificate = tt.certify(tt.design(problem, checkpoint=tmp_path / "log", seconds=1e-9), seconds=1e-9)
    assert certificate.controller.problem is problem and certificate.controller.law == tt.lqr(problem).law
    assert certificate.contains(1e-5)
