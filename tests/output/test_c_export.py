import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
from cortex import run_on_cortex
from host import on_host
from problems import PROBLEMS
from typer.testing import CliRunner

import trimtab as tt
from trimtab.cli import app
from trimtab.core.tracing import trace
from trimtab.output.fingerprint import fingerprint
from trimtab.proof.ellipsoid import Ellipsoid
from trimtab.proof.tree import PROVED, UNPROVED, Tree, halves

SAVED = Path(__file__).parents[1] / "version-1.trimtab"


@pytest.fixture(scope="module")
def pendulum():
    return tt.lqr(PROBLEMS["pendulum"]())


def _with_law(controller, law):
    return dataclasses.replace(controller, law=trace(law, (controller.law.inputs,), None, "law"))


def _integrator(goal=0.0, limit=0.1, **names):
    plant = tt.Plant.discrete(lambda x, u: x + u, **({"states": 1, "inputs": 1} | names))
    n = len(plant.states)
    bounds = {"x_bounds": [(goal - 1, goal + 1)] * n, "u_bounds": [(-limit, limit)] * n}
    return tt.lqr(tt.Problem(plant, Q=1, R=1, goal=[goal] * n, **bounds))


def _states(box, count=20_000):
    return np.random.default_rng(0).uniform(*np.transpose(box), (count, len(box)))


def _near_seams():
    offsets = np.outer([-1, 1], np.geomspace(1e-9, 1e-4, 200)).ravel()
    angles = (np.pi * np.array([-3, -1, 1, 3])[:, None] + offsets).ravel()
    return np.c_[angles, 0 * angles]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_table_law_agrees_with_python(dtype, tmp_path):
    controller = tt.load(SAVED).controller
    export = tt.export_c(controller, tmp_path, name="law", dtype=dtype)
    x = _states(export.holds_in)
    flags, u, _ = on_host(export, dtype=dtype)(x)
    assert not flags.any()
    assert np.abs(u - controller(x)).max() <= export.error[0] < 1e4 * np.finfo(dtype).eps
    assert fingerprint(controller) in export.header.read_text()


def test_angles_wrap_and_bad_states_give_the_trim(pendulum, tmp_path):
    export = tt.export_c(pendulum, tmp_path, name="law")
    law = on_host(export)
    x = np.array([[-0.1 + 2 * np.pi * turns, 0] for turns in (0, 1, -1, 7, -300)], np.float32)
    assert law(x)[1] == pytest.approx(pendulum(x), abs=1e-5)
    assert law(x)[1][:3] == pytest.approx(0.1 * pendulum.K[0, 0], abs=export.error[0])
    flags, u, _ = law([[np.nan, 0], [0, np.inf], [-np.inf, 0], [1e12, 0], [0, 3e38]])
    assert flags.tolist() == [1, 1, 1, 1, 0]
    assert u[:, 0].tolist() == [0, 0, 0, 0, -3]

    # LQR jumps at the seam, where C may take the other side, but only within the stated distance.
    x, step = _near_seams(), export.seam
    misses = [np.abs(law(x)[1] - pendulum(x + side * step)) for side in (0, -1, 1)]
    assert misses[0].max() == 6
    assert np.min(misses, axis=0).max() <= export.error[0] and step[0] < 1e-5


def test_a_law_of_sines_has_no_seam(pendulum, tmp_path):
    controller = _with_law(pendulum, lambda e: [np.cos(2 * e[0]) - 20 * np.sin(e[0]) - e[1]])
    export, x = tt.export_c(controller, tmp_path, name="law"), _near_seams()
    assert not export.seam.any()
    assert np.abs(on_host(export)(x)[1] - controller(x)).max() <= export.error[0] < 1e-4
    assert tt.export_c(_with_law(pendulum, lambda e: [np.sin(e[0] / 2)]), tmp_path, name="law").seam[0] > 0


def test_a_far_goal_reports_its_loss_and_limits_round_inward(tmp_path):
    controller = _integrator(goal=100_000.0)
    with pytest.warns(tt.TrimtabWarning, match="deviations"):
        export = tt.export_c(controller, tmp_path, name="law")
    u = on_host(export)([[100_000.01], [0], [1e9]])[1][:, 0]
    assert u[0] == pytest.approx(-0.0048284, abs=1e-7)
    assert 0.61803 / 256 <= export.error[0] <= 0.0025
    assert 0.0999999 < u[1] == -u[2] <= 0.1
    assert "double" not in export.source.read_text()


@pytest.mark.parametrize("limit", [1e30, np.inf])
def test_an_undefined_or_overflowing_law_gives_a_flag(limit, tmp_path):
    controller = _with_law(_integrator(limit=limit), lambda e: [np.sqrt(e[0] + 2) - e[0] ** 2])
    flags, u, _ = on_host(tt.export_c(controller, tmp_path, name="law"))([[0.5], [-3], [1e20], [1e16]])
    assert flags.tolist() == [0, 2, 2, 2 * (limit < np.inf)]
    assert not u[flags > 0].any()


def _ragged(certificate):
    """With a random tree, whose cells and ellipsoid need not be true for this."""
    random, box, axes, corners = np.random.default_rng(1), certificate.tree.box, [], []
    boxes = box[None]
    for depth in range(13):
        cut = (random.random(len(boxes)) < (1 if depth < 4 else 0.75)) & (depth < 12)
        leaves = random.choice([PROVED, PROVED, UNPROVED], len(boxes))
        axes.append(np.where(cut, random.integers(0, 2, len(boxes)), leaves))
        corners.append(boxes[..., 0])
        boxes = halves(boxes[cut], axes[-1][cut])
    tree = Tree(box, np.concatenate(axes).astype(np.int8), np.zeros(1, int), np.array([[1.0, 0, 0]]))
    ellipsoid = Ellipsoid(np.array([[2.0, 1], [0, 1]]), 1.0, 1.0)
    return dataclasses.replace(certificate, tree=tree, ellipsoid=ellipsoid), np.concatenate(corners)


@pytest.mark.parametrize(("budget", "least"), [(0, 0.01), (200, 0.5), (8192, 0.999)])
def test_can_engage_never_says_yes_outside_the_region(budget, least, tmp_path):
    (certificate, corners), random = _ragged(tt.load(SAVED)), np.random.default_rng(0)
    export = tt.export_c(certificate, tmp_path, name="law", region_bytes=budget)
    engage = on_host(export, call="law_can_engage(x)")
    x = _states([(-4 * np.pi, 4 * np.pi), (-9, 9)], 50_000)
    kept = engage(x)[0].sum() / certificate.contains(x).sum()
    assert least < export.region_share == pytest.approx(kept, abs=0.015)

    turn = random.uniform(0, 2 * np.pi, 2000)
    rim = np.linalg.solve(certificate.ellipsoid.factor, [np.cos(turn), np.sin(turn)]).T
    edges = np.r_[corners, rim].repeat(10, axis=0)
    edges += random.normal(size=edges.shape) * 10 ** random.uniform(-9, -4, edges.shape)
    edges[:, 0] += 2 * np.pi * random.integers(-2, 3, len(edges))
    for states in x, edges:
        assert not (engage(states)[0] & ~certificate.contains(states)).any()
    assert engage([[0, 0], [np.nan, 0], [0, np.inf], [1e30, 0]])[0].tolist() == [1, 0, 0, 0]

    # A state on a cut, or on the seam, is kept if all the cells that meet there are proved.
    inner = np.all(
        [certificate.contains(corners + step) for step in 1e-4 * (np.indices((2, 2)).T.reshape(4, 2) - 0.5)], 0
    )
    assert budget < 8192 or (inner.any() and engage(corners[inner])[0].all())


def test_a_proof_can_cover_the_rounding(tmp_path):
    certificate = tt.load(SAVED)
    export = tt.export_c(certificate, tmp_path, name="law")
    assert "does not cover" in repr(export)
    controller = export.with_rounding
    bounds = controller.problem.uncertainty
    assert (bounds.actuator >= export.error).all() and bounds.measurement[0] >= export.seam[0] > 0
    robust = dataclasses.replace(certificate, controller=controller)
    assert "The proof covers this rounding" in repr(tt.export_c(robust, tmp_path, name="law"))


@pytest.mark.parametrize(
    ("name", "prefix"), [("../my law */ #error ??/\n", "my_law_error"), ("2θ", "law_2"), ("float", "law_float")]
)
def test_names_become_identifiers_and_stay_text(name, prefix, tmp_path):
    controller = _integrator(states=["θ */ #error /*", "ω ??/"], inputs=["a-b\\", "a\nb"])
    export = tt.export_c(controller, tmp_path, name=name)
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"{prefix}.c", f"{prefix}.h"]
    assert "θ" in export.header.read_text(encoding="utf-8")
    assert on_host(export, call=f"{prefix}_control(x, u) + {prefix.upper()}_U_1_A_B", options=["-O0"])([[0, 0]])[0] == 1


def test_only_its_own_unchanged_files_are_replaced(pendulum, tmp_path):
    (tmp_path / "main.c").write_text("mine")
    export = tt.export_c(pendulum, tmp_path, name="law")
    tt.export_c(pendulum, tmp_path, name="law", dtype=np.float64)
    assert "const double *x" in export.header.read_text()
    export.source.write_text(export.source.read_text() + "/* a note */")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name in "main", "law":
        with pytest.raises(tt.FileError, match=f"{name}.c is not an export"):
            tt.export_c(pendulum, tmp_path, name=name)
    with pytest.raises(tt.FileError, match="Cannot write"):
        tt.export_c(pendulum, tmp_path / "main.c", name="law")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("wrong", [{"thing": 3}, {"name": " "}, {"dtype": "float16"}, {"region_bytes": -1}])
def test_bad_arguments_are_named(wrong, pendulum, tmp_path):
    with pytest.raises(tt.ProblemError, match=next(iter(wrong)).replace("thing", "Controller")):
        tt.export_c(**({"thing": pendulum, "folder": tmp_path, "name": "law"} | wrong))
    assert not any(tmp_path.iterdir())


def test_constraints_alone_need_no_struct(pendulum, tmp_path):
    controller = tt.lqr(pendulum.problem.changed(constraints=trace(lambda x: [x[1] ** 2 - 9], (2,), None, "limit")))
    export = tt.export_c(controller, tmp_path, name="law")
    assert on_host(export)([[0.1, -0.2]])[1][0] == pytest.approx(controller([0.1, -0.2]), abs=export.error[0])


def test_the_command(tmp_path):
    result = CliRunner().invoke(app, ["export", str(SAVED), "--out", str(tmp_path / "new")])
    assert result.exit_code == 0 and "version_1_can_engage keeps 100%" in result.output
    assert (tmp_path / "new/version_1.c").exists()


@pytest.mark.skipif(not all(map(shutil.which, ["arm-none-eabi-gcc", "qemu-system-arm"])), reason="no Cortex-M4 tools")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_it_runs_on_a_cortex_m4(dtype, tmp_path):
    certificate = _ragged(tt.load(SAVED))[0]
    export = tt.export_c(certificate, tmp_path, name="law", dtype=dtype)
    x = _states(export.holds_in, 50)
    run = run_on_cortex(export, x, call="law_control(x, u) + 4 * law_can_engage(x)", dtype=dtype)
    assert np.abs(run.u - certificate.controller(x)).max() <= export.error[0]
    assert (run.flags == 4 * certificate.contains(x)).all()
