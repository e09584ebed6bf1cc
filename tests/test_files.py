import json
import pickle
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from plants import EXACT, A, B, box, periodic_upright, uniform
from scipy.linalg import solve_discrete_are

import trimtab as tt


@cache
def certificate():
    return tt.certify(tt.solve(EXACT["saturation"].problem(x_bounds=box(np.inf), domain=box(4)), critic=tt.Grid(41)))


@pytest.fixture
def saved(tmp_path):
    tt.save(certificate(), path := tmp_path / "law, v2 é.trimtab")
    return path


def test_a_certificate_comes_back_whole(saved):
    before, after = certificate(), tt.load(str(saved))
    x = uniform(before.controller.problem, 1000) * 1.1
    for name in ("cost_bound", "contains", "controller"):
        assert np.array_equal(getattr(after, name)(x), getattr(before, name)(x))
    assert np.array_equal(after.controller.value(x), before.controller.value(x))
    np.testing.assert_array_equal(after.controller.history, before.controller.history)
    assert (after.volume, after.assumptions, after.effort) == (before.volume, before.assumptions, before.effort)
    assert tt.certify(after.controller).volume == before.volume
    assert [file.name for file in saved.parent.iterdir()] == [saved.name]


def test_plants_problems_and_controllers_too(tmp_path):
    problem, path = periodic_upright(substeps=None), tmp_path / "thing"
    tt.save(problem.plant, path)
    assert np.array_equal(tt.load(path).step([1, 2], 3), problem.plant.step([1, 2], 3))
    tt.save(problem, path)
    assert np.array_equal(tt.lqr(tt.load(path)).K, tt.lqr(problem).K)
    tt.save(tt.lqr(problem), path)
    assert tt.simulate(tt.load(path), [3, 1], 20).cost == tt.simulate(tt.lqr(problem), [3, 1], 20).cost


def test_a_plant_with_more_parameters_than_a_problem_takes(tmp_path):
    ranges = dict.fromkeys("abcdefg", (0, 9))
    tt.save(tt.Plant.discrete(lambda x, u, p: x + p.sum(), states=1, inputs=1, parameters=ranges), tmp_path / "plant")
    assert tt.load(tmp_path / "plant").step(1, 0, range(7)) == 22


def test_a_users_subclass_is_saved_as_its_base(tmp_path):
    class Cart(tt.Problem):
        def __init__(self):
            super().__init__(tt.Plant.linear(A, B, continuous=False), Q=1, R=3, x_bounds=box(1, 1), u_bounds=box(1))

    tt.save(Cart(), tmp_path / "cart")
    assert tt.load(tmp_path / "cart").R == 3


@pytest.mark.skipif(sys.platform == "win32", reason="It has no such permissions.")
def test_a_private_file_stays_private(saved):
    saved.chmod(0o600)
    tt.save(certificate(), saved)
    assert saved.stat().st_mode & 0o777 == 0o600


def test_pickling_for_worker_processes():
    controller = pickle.loads(pickle.dumps(certificate())).controller
    assert controller(1) == certificate().controller(1)


def test_a_saved_law_runs_without_jax_or_scipy(saved):
    code = (
        "import sys, trimtab as t; u = t.load(sys.argv[1]).controller(1); print(u, {'jax', 'scipy'} & {*sys.modules})"
    )
    printed = subprocess.run([sys.executable, "-c", code, saved], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == f"{certificate().controller(1)} set()"


def test_a_version_1_file_opens():
    loaded = tt.load(Path(__file__).with_name("version-1.trimtab"))
    run = tt.simulate(loaded.controller, [0.01, 0], 300)
    assert (
        loaded.controller.problem.plant.states == ("angle", "rate")
        and 0 < run.cost <= loaded.cost_bound([0.01, 0]) < 0.05
    )
    np.testing.assert_allclose(loaded.controller.K, [[18.6103, 5.8485]], rtol=1e-4)


# The files of each version stay as the release that wrote them left them. Never write them again.


def test_a_version_2_file_with_parameters_setpoints_and_uncertainty_opens():
    """A certified LQR for level' = inflow - valve sqrt(level), with Q = R = 1."""
    loaded = tt.load(Path(__file__).with_name("version-2-tank.trimtab"))
    law, problem, plant = loaded.controller, loaded.controller.problem, loaded.controller.problem.plant
    assert (plant.states, plant.inputs, plant.parameters) == (("level",), ("inflow",), ("valve",))
    assert (plant.dt, plant.substeps, problem.schedule.setpoints) == (0.5, 2, ("level",))
    assert problem.schedule.ranges.tolist() == [[0.4, 0.6], [2, 8]]
    assert [bound.tolist() for bound in problem.disturbances] == [[1e-3], [2e-3], [3e-3]]
    assert plant.step(4, 0, 0.6) == pytest.approx((2 - 0.6 * 0.5 / 2) ** 2, rel=1e-7)  # its root falls at valve / 2
    assert law(7, 0.45, setpoint=7) == pytest.approx(0.45 * 7**0.5, rel=1e-12)

    rate = 0.5 / (2 * 5**0.5)
    a, b = np.exp(-0.5 * rate), (1 - np.exp(-0.5 * rate)) / rate
    p = solve_discrete_are(a, b, 1, 1)
    np.testing.assert_allclose(law.K, a * b * p / (1 + b * b * p), rtol=1e-3)
    for level in 3, 7.5:  # far from the goal, so in the cells
        run = tt.simulate(law, level, 100, p=0.45, setpoint=7)
        assert run.cost <= loaded.cost_bound(level, 0.45, setpoint=7) < np.inf
    assert not loaded.contains(9.5, 0.5, setpoint=5)
    assert loaded.settles_in[0, 0] < 5 - 1e-3 and loaded.settles_in[0, 1] > 5 + 1e-3


def test_a_version_2_file_with_a_memory_and_constraints_opens():
    """A certified LQR for the cart A, B, with Q = R = 1, a weight of 1/4 on its integral and the observer (1, 2.5)."""
    loaded = tt.load(Path(__file__).with_name("version-2-cart.trimtab"))
    problem = loaded.controller.problem
    assert (problem.plant.delay, problem.plant.outputs, problem.rate_bounds.tolist()) == (1, ("place",), [[-5, 8]])
    assert problem.constraints(np.array([[5.0, 3.0]])) == 5 + 3 - 6

    # On the place, the speed, the pending input and the integral.
    a, b = np.block([[A, B, np.zeros((2, 1))], [np.zeros((1, 4))], [0.1, 0, 0, 1]]), np.eye(4)[:, 2:3]
    p = solve_discrete_are(a, b, np.diag([1, 1, 0, 0.25]), 1)
    gain = np.linalg.solve(1 + b.T @ p @ b, b.T @ p @ a)[0]
    running, estimate, last, integral = loaded.controller.start(3), np.array([3.0, 0]), 0, 0
    for y in [3] * 6 + [-3] * 12:  # which meets both rate limits and both input limits
        u = np.clip(np.clip(-gain @ [*estimate, last, integral], last - 0.5, last + 0.8), -2, 2)
        assert running(y) == pytest.approx(u, abs=1e-5)
        estimate = A @ estimate + B[:, 0] * last + np.array([1, 2.5]) * (y - estimate[0])
        last, integral = u, integral + 0.1 * 1.25 * np.tanh(y / 1.25)
        assert running.memory == pytest.approx([last, integral, *estimate], abs=1e-5)
    # The first estimate is exact, so the run costs what the Riccati equation says.
    assert 1e-6 * p[0, 0] <= loaded.cost_bound([1e-3, 0]) < 1e-4 and not loaded.contains([5, 3])


def rewritten(path, change):
    arrays = dict(np.load(path))
    header = json.loads(arrays["header"].tobytes())
    change(header, arrays)
    with path.open("wb") as file:
        np.savez(file, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda h, a: h.update(version=3), "version 3, newer.*Upgrade"),
        (lambda h, a: h.update(format="other"), "not a trimtab file"),
        (lambda h, a: h["content"].pop("tree"), "damaged"),
        (lambda h, a: h["content"].update(kind="os.system"), "damaged"),
        (lambda h, a: h["content"]["controller"]["law"].update(outputs=[99]), "Tape is malformed"),
        (lambda h, a: a[h["content"]["tree"]["axes"]["array"]].fill(0), "Tree is malformed"),
        (lambda h, a: a.update(array0=np.array([print], dtype=object)), "damaged"),
    ],
)
def test_altered_files_are_refused(saved, change, message):
    with pytest.raises(tt.FileError, match=message):
        tt.load(rewritten(saved, change))


def test_truncated_flipped_foreign_and_missing_files(saved):
    whole = saved.read_bytes()
    flipped = whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]
    for content in (
        b"",
        b"x,u\n1,2\n",
        pickle.dumps([1]),
        flipped,
        *(whole[:end] for end in range(2, len(whole), 499)),
    ):
        saved.write_bytes(content)
        with pytest.raises(tt.FileError, match=r"truncated|damaged|not a trimtab file"):
            tt.load(saved)
    with pytest.raises(tt.FileError, match="No such file"):
        tt.load(saved.with_name("absent"))


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(tt.FileError, match="No space left"):
        tt.save(certificate().controller, saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]
