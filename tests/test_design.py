"""The main job, through the command and the library."""

import _thread
import dataclasses
import os
import subprocess
import sys
import zlib
from pathlib import Path

import jax
import numpy as np
import pytest
from measure import reference
from plants import attack, discrete, saturated, true_costs
from problems import PROBLEMS, pendulum
from test_docs import run_page
from typer.testing import CliRunner

import trimtab as tt
from trimtab.cli import app
from trimtab.output.fingerprint import fingerprint

EXAMPLES = Path(__file__).parents[1] / "examples"
SMALL = """import trimtab as tt
plant = tt.Plant.discrete(lambda x, u: 1.25 * x + u, states=["$cost_{ [red]"], inputs=1)
problem = tt.Problem(plant, Q=1, R=1, x_bounds=(-5, 5), u_bounds=(-1, 0.25))
"""


def test_the_swing_up(tmp_path, monkeypatch, capsys):
    command = [sys.executable, "-m", "trimtab", "design", EXAMPLES / "pendulum.py", "--out", tmp_path / "new"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stderr == "" and "of the box" in result.stdout and "\x1b" not in result.stdout
    assert (tmp_path / "new/pendulum.png").read_bytes().startswith(b"\x89PNG")
    assert "Not rechecked" in (tmp_path / "new/pendulum.html").read_text(encoding="utf-8")

    certificate = tt.load(tmp_path / "new/pendulum.trimtab")
    problem, posed = certificate.controller.problem, []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tt, "design", lambda same: posed.append(same) or certificate)
    run_page("README.md")
    assert "True" in capsys.readouterr().out and fingerprint(tt.lqr(*posed)) == fingerprint(tt.lqr(problem))

    vars(problem)["plant"] = dataclasses.replace(problem.plant, source=pendulum)  # for the plain simulation
    assert certificate.box_fraction > 0.92 and certificate.contains([[np.pi, 0], [-np.pi, 0]]).all()
    assert attack(certificate) < 1.2
    starts, optimal = reference("pendulum")
    assert np.median(true_costs(certificate.controller, starts) / optimal) < 1.005
    assert (certificate.cost_bound(starts) >= optimal * (1 - 1e-5)).all()


def test_six_states_get_a_large_region_that_rechecks(monkeypatch):
    monkeypatch.setattr("trimtab.proof.certify._default_work", lambda loop: 1.5e6)
    certificate = tt.design(PROBLEMS["pvtol"](), critic=tt.Network(steps=1300))
    assert certificate.volume > 1 and certificate.effort.outlook > certificate.box_fraction
    assert "ten times as long" in repr(certificate)
    attack(certificate)
    assert tt.recheck(certificate, samples=2, seed=0).in_arb == 2


def test_a_second_run_overwrites_nothing_and_names_stay_text(tmp_path):
    (file := tmp_path / "my plant.py").write_bytes(b"\xef\xbb\xbf" + SMALL.replace("\n", "\r\n").encode())
    (old := tmp_path / "my plant.trimtab").write_text("precious")
    result = CliRunner().invoke(app, ["design", str(file), "--out", str(tmp_path)])
    assert result.exit_code == 0 and old.read_text() == "precious"
    assert tt.load(tmp_path / "my plant-2.trimtab").volume > 4.9


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "There is no file"),
        ("x = 1", [], "must define `problem"),
        ("x = 1\n1 / 0", [], "line 2"),
        ("x = 1".encode("utf-16-le").decode(), [], "save it again as UTF-8"),
        ("def f(:", [], "SyntaxError"),
        ("import sys\nsys.exit()", [], "SystemExit"),
        (SMALL.replace("R=1", "R=0"), [], "R must be positive definite"),
        (SMALL, ["--seconds", "-1"], "seconds must be a positive"),
        (SMALL, ["--out", __file__], "Cannot write in the folder"),
    ],
)
def test_the_command_explains_bad_input(tmp_path, content, options, message):
    if content is not None:
        (tmp_path / "plant.py").write_text(content)
    result = CliRunner().invoke(app, ["design", str(tmp_path / "plant.py"), "--out", str(tmp_path), *options])
    assert result.exit_code == 1 and message in result.stderr and "runpy" not in result.stderr


def test_too_little_time_proves_the_start_and_leaves_jax_as_it_was():
    problem = saturated().problem  # as in SMALL, since the learning that is left behind goes on compiling
    with pytest.warns(tt.TrimtabWarning, match="too little time"):
        certificate = tt.design(problem, seconds=0.01)
    assert certificate.controller.law == tt.lqr(problem).law and certificate.contains(1e-3)
    assert not jax.config.jax_enable_x64


def test_an_interrupt_while_learning_proves_the_start():
    problem = saturated().problem
    with pytest.warns(tt.TrimtabWarning, match="Learning was interrupted"):
        certificate = tt.design(
            problem, progress=lambda phase, done, note: note == "compiling" and _thread.interrupt_main()
        )
    assert certificate.effort.stopped == "interrupted" and certificate.contains(1e-3)


@pytest.mark.parametrize("states", [1, 3])
def test_regions_can_be_drawn_in_any_dimension(states, tmp_path):
    certificate = tt.certify(tt.lqr(discrete(lambda x, u: x / 2 + u, states, states)), seconds=1e-9)
    figure = certificate.plot()
    figure.savefig(tmp_path / "region.png")
    assert figure.axes[0].get_xlabel() == "x1"


def test_the_example_shows_the_papers_point(tmp_path):
    command = [sys.executable, EXAMPLES / "learning_while_controlling.py"]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.splitlines()
    assert "falls over" in lines[0] and "stays up" in lines[1] and "stays up" in lines[2]
    assert (tmp_path / "learning_while_controlling.png").exists()


def test_the_command_keeps_its_compiled_code_private_and_reuses_it_for_other_weights_and_limits(tmp_path):
    places = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    environment = {name: value for name, value in os.environ.items() if "COMPIL" not in name} | places
    command, kept = [sys.executable, "-m", "trimtab", "certify", tmp_path / "law", "--out", tmp_path], []
    for limit, weight in (1, 1), (0.5, 3):
        tt.save(tt.lqr(discrete(lambda x, u: 2 * x + u, Q=weight, x_bounds=(-5, 5), u_bounds=(-limit, 1))), command[4])
        assert subprocess.run(command, env=environment, capture_output=True, check=True).stderr == b""
        kept.append({path: path.stat().st_mtime_ns for path in tmp_path.rglob("*_follow*-cache")})
    assert kept[0] == kept[1] and [path.parent.stat().st_mode & 0o777 for path in kept[0]] == [0o700]
    assert 1.48 < tt.load(tmp_path / "law-2.trimtab").volume <= 1.5  # the basin is (-1, 0.5)
    (entry,) = kept[0]  # as a kill or a full disk leaves it:
    entry.write_bytes(entry.read_bytes()[:1000])
    entry.with_name(entry.name.removesuffix("cache") + "atime").unlink()
    assert subprocess.run(command, env=environment, capture_output=True, check=True).stderr == b""
    assert zlib.decompress(entry.read_bytes())  # whole again, and with a checksum
