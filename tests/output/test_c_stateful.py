import dataclasses
import shutil
import warnings

import numpy as np
import pytest
from compiled import Compiled
from cortex import run_on_cortex
from plants import box

import trimtab as tt
from trimtab.core.tracing import trace
from trimtab.proof.certificate import Effort
from trimtab.proof.ellipsoid import Ellipsoid
from trimtab.proof.tree import PROVED, UNPROVED, Tree, halves

OUT_OF_RANGE, PREDICTED = 3, 4


@pytest.fixture(scope="module")
def tank():
    """A parameter, a setpoint, a delay, a rate limit and an integral. No limit is a float32 number."""
    plant = tt.Plant.discrete(
        lambda x, u, p: x + 0.5 * (u - p * np.sqrt(x)),
        dt=0.5,
        states=["level"],
        inputs=["inflow"],
        parameters={"valve": (0.4, 0.6)},
        delay=2,
    )
    limits = {"x_bounds": (1, 9), "u_bounds": (0.1, 2.1), "rate_bounds": (-0.2, 0.6)}
    return tt.lqr(tt.Problem(plant, Q=1, R=1, setpoints={"level": (2, 8)}, integrate=["level"], **limits))


@pytest.fixture(scope="module")
def blind():
    """A pendulum that is read by its angle alone, under a law with no seam."""

    def pendulum(x, u):
        return x + 0.05 * np.array([x[1], 9.81 * np.sin(x[0]) + u[0]])

    plant = tt.Plant.discrete(pendulum, dt=0.05, states=["angle", "rate"], inputs=1, measure=["angle"])
    law = tt.lqr(tt.Problem(plant, Q=[1, 0.1], R=0.1, x_bounds=box(np.pi, 8), u_bounds=box(3), periodic=[0]))
    return dataclasses.replace(law, law=trace(lambda e: [-20 * np.sin(e[0]) - 6 * e[1]], (2,), None, "law"))


def _compiled(thing, folder, dtype="float32", fields=None, **settings):
    export = tt.export_c(thing, folder, name="law", dtype=dtype)
    fields = fields or [f"memory[{i}]" for i in range(len(export.memory_error))]
    return export, Compiled(export, dtype, fields=fields, **settings)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_step_is_within_its_bounds_and_a_long_run_follows_python(tank, dtype, tmp_path):
    (export, law), random = _compiled(tank, tmp_path, dtype), np.random.default_rng(0)
    x, twin, inputs = np.array([1.5]), np.array([1.5]), [[1.0], [1.0]]
    twin_inputs, python, stepper = inputs.copy(), *(tank.start(x, 1.0, 0.5, setpoint=5.0) for _ in range(2))
    assert law.init(x, [1.0], [0.5], [5.0]) == 0
    for k in range(800):
        if k % 60 == 0:
            p, setpoint = random.choice([0.4, 0.6, 0.47]), random.choice([2, 8, 3.3])
        before, (flag, u) = law.read(), law.step(x, [p], [setpoint])
        stepper(x, p, setpoint=setpoint)
        wanted, memory = stepper.decide(x.tolist(), before.tolist())
        assert (
            flag == 0 and abs(u - wanted) <= export.error and abs(law.read()[2] - memory[2]) <= export.memory_error[2]
        )
        assert 0.1 <= u <= 2.1 and -0.1 <= u - inputs[-1] <= 0.3
        inputs.append(u), twin_inputs.append(python(twin, p, setpoint=setpoint))
        x, twin = tank.problem.plant.step([x, twin], [inputs[-3], twin_inputs[-3]], p) - 0.01
        assert abs(x - twin) < 1e3 * np.finfo(dtype).eps
    assert np.diff(inputs, axis=0).max() > 0.29999 and export.error < 1e4 * np.finfo(dtype).eps


def test_a_fault_gives_a_flag_and_a_safe_input_and_keeps_the_memory(tank, tmp_path):
    _, law = _compiled(tank, tmp_path)
    faults = [([np.nan], [0.5], [4]), ([3], [np.nan], [4]), ([3], [0.5], [8.001]), ([3], [0.39], [np.inf])]
    for fault, expected in zip(faults, [1, 3, 3, 3], strict=True):
        assert law.init([3], [2.1], [0.5], [4]) == 0 and law.step([3], [0.5], [4])[0] == 0
        for _ in range(15):
            before, (flag, u) = law.read(), law.step(*fault)
            assert flag == expected and -0.1 <= u - before[1] <= 0.3
            assert law.read().tolist() == [before[1], u[0], before[2]] and before[2] < 0
        assert u == pytest.approx(0.5 * np.sqrt(4), abs=1e-4) and law.step([3], [0.5], [4])[0] == 0
        assert law.init(fault[0], None, *fault[1:]) == expected and np.isfinite(law.read()).all()
    for u0 in np.nan, 7:
        assert law.init([3], [u0], [0.5], [4]) == OUT_OF_RANGE and 0.1 <= law.read()[1] <= 2.1
    for reading in 3e38, -1e20:
        before, (_, u) = law.read(), law.step([reading], [0.5], [4])
        assert 0.1 <= u <= 2.1 and -0.1 <= u - before[1] <= 0.3 and np.isfinite(law.read()).all()


@pytest.mark.parametrize("options", [[], ["-march=native", "-ffp-contract=fast"]])
def test_an_observer_follows_python_through_the_seam(blind, options, tmp_path):
    (export, law), x = _compiled(blind, tmp_path, options=options), np.array([2.0, 5.0])
    python, update, turned = blind.start(x[:1]), blind.problem.extension.update, 0
    assert law.init(x[:1], None) == 0 and law.read() == pytest.approx(python.memory)
    for k in range(600):
        y = x[:1] + 2 * np.pi * (k % 3 - 1)
        before, (flag, u) = law.read(), law.step(y)
        assert flag == 0 and abs(u - python.decide(y.tolist(), before.tolist())[0]) <= export.error < 1e-3
        assert (np.abs(law.read() - update(np.r_[y, before, u][None])[0]) <= export.memory_error).all()
        assert abs(u - python(y)) < 1e-2
        x = blind.problem.plant.step(x, u) * [1, 0] + [0, 5 * np.sin(k / 40)]
        turned, x[0] = turned + (abs(x[0]) > np.pi), (x[0] + np.pi) % (2 * np.pi) - np.pi
    assert turned > 5 and (export.memory_error < 2e-3).all()
    before = law.read()
    assert law.step([np.inf])[0] == 1 and (law.read() == before).all()
    assert law.init([np.nan], None) == 1 and not law.read().any()


def _made_up(controller):
    """A certificate whose cells and ellipsoid need not be true for this."""
    flat, random = controller.problem.flat, np.random.default_rng(1)
    boxes, axes, corners = flat.box[None], [], []
    for depth in range(9):
        cut = (random.random(len(boxes)) < (1 if depth < 4 else 0.75)) & (depth < 8)
        leaves = random.choice([PROVED, PROVED, UNPROVED], len(boxes))
        axes.append(np.where(cut, random.integers(0, len(flat.box), len(boxes)), leaves))
        corners.append(boxes[..., 0])
        boxes = halves(boxes[cut], axes[-1][cut])
    tree = Tree(flat.box, np.concatenate(axes).astype(np.int8), np.zeros(1, int), np.eye(1, len(flat.box) + 1))
    ellipsoid = Ellipsoid(np.diag(1.5 / flat.x_scale[: flat.order]), 1.0, 1.0)
    return tt.Certificate(controller, ellipsoid, None, tree, Effort("finished", 0, 0, None, None, None))


@pytest.mark.parametrize("which", ["tank", "blind"])
def test_can_engage_agrees_with_contains_even_at_the_edge(which, request, tmp_path):
    controller, random = request.getfixturevalue(which), np.random.default_rng(0)
    certificate, problem = _made_up(controller), controller.problem
    _, law = _compiled(certificate, tmp_path)
    states, said = [], []
    for _ in range(200):
        constants = [[value] for value in random.uniform(*problem.extension.ranges.T)]
        x = random.uniform(*problem.x_bounds.T) * (1 if constants else [1.4, 0.2])
        law.init(x[:1] + 0.1 * random.normal(), random.uniform(*problem.u_bounds.T), *constants)
        law.step(x[:1], *constants)
        inner, outer = x, x + 2 * problem.x_scale * random.normal(size=len(x))
        for _ in range(30 * law.can_engage(x, *constants)):  # to the last state that C accepts
            middle = (inner + outer) / 2
            inner, outer = (middle, outer) if law.can_engage(middle, *constants) else (inner, middle)
        for state in x, inner:
            states.append(np.r_[state, law.read(), *constants]), said.append(law.can_engage(state, *constants))
    states, said, size = np.array(states), np.array(said), len(x) + problem.extension.memory
    given = {"p": states[:, size:-1], "setpoint": states[:, -1:]} if constants else {}
    contained = certificate.contains(states[:, :size], **given)
    assert not (said & ~contained).any() and said.sum() > 0.9 * contained.sum() > 50
    assert not law.can_engage(np.nan * x, *constants)


@pytest.mark.parametrize("which", ["tank", "blind"])
def test_a_proof_can_cover_the_rounding_of_the_memory(which, request, tmp_path):
    controller = request.getfixturevalue(which)
    export = tt.export_c(controller, tmp_path, name="law")
    covered, n = export.with_rounding, len(controller.problem.goal)
    pushes, _, slip = covered.problem.flat.disturbances
    assert (slip >= export.error).all() and (pushes[n : n + len(export.memory_error)] >= export.memory_error).all()
    assert which == "tank" or (pushes[:n] >= export.memory_error).all()
    assert "The proof covers this" in repr(tt.export_c(_made_up(covered), tmp_path, name="law"))
    only_inputs = dataclasses.replace(covered.problem.uncertainty, measurement=np.zeros(1))
    short = dataclasses.replace(covered, problem=covered.problem.changed(uncertainty=only_inputs))
    assert "does not cover" in repr(tt.export_c(_made_up(short), tmp_path, name="law"))


def test_a_jump_in_the_estimate_is_not_claimed_to_be_covered(blind, tmp_path):
    export = tt.export_c(_made_up(tt.lqr(blind.problem)), tmp_path, name="law")
    assert "does not cover" in repr(export) and "No proof can cover" in export.header.read_text()
    with pytest.raises(tt.ProblemError, match="wraps"):
        _ = export.with_rounding


def test_a_parameter_alone_or_a_delay_alone_will_do(tmp_path):
    settings = {"Q": 1, "R": 1, "x_bounds": box(5, 5), "u_bounds": [(None, None), (-1, None)]}
    loaded = tt.Plant.discrete(lambda x, u, p: x + u + p / 2, states=2, inputs=2, parameters={"load": (-1, 1)})
    controller = tt.lqr(tt.Problem(loaded, **settings))
    export, law = _compiled(controller, tmp_path)
    assert law.init([1, 2], None, [0.3]) == 0
    assert (np.abs(law.step([1, 2], [0.7])[1] - controller([1, 2], 0.7)) <= export.error).all()
    controller = tt.lqr(tt.Problem(tt.Plant.discrete(lambda x, u: x + u, states=2, inputs=2, delay=1), **settings))
    (export, law), python = _compiled(controller, tmp_path), controller.start([1, -2], [0.5, 0.25])
    assert law.init([1, -2], [0.5, 0.25]) == 0 and "covers" in repr(
        tt.export_c(_made_up(export.with_rounding), tmp_path, name="law")
    )
    for _ in range(3):
        assert law.step([1, -2])[1] == pytest.approx(python([1, -2]), abs=1e-5)


@pytest.fixture(scope="module")
def adaptive():
    def pendulum(x, u, p):
        return x + 0.05 * np.array([x[1], 9.81 * np.sin(x[0]) + u[0] / p[0] + p[1]])

    plant = tt.Plant.discrete(pendulum, states=2, inputs=1, delay=1, parameters={"mass": (0.5, 1.5), "load": (-1, 1)})
    problem = tt.Problem(plant, Q=[1, 0.1], R=0.1, x_bounds=box(np.pi, 8), u_bounds=box(20), periodic=[0])
    return tt.AdaptiveController(tt.lqr(problem), uncertainty=tt.Uncertainty(per_step=[1e-4, 2e-3]))


COUNTS = ["corrections", "restarts", "skipped", "estimate[0]", "estimate[1]"]


def test_adaptation_makes_the_same_corrections_as_python(adaptive, tmp_path):
    (_, law), plant, random = (
        _compiled(adaptive, tmp_path, "float64", COUNTS),
        adaptive.controller.problem.plant,
        np.random.default_rng(0),
    )
    x, last = np.array([3.0, 2.0]), [0.0]
    adaptive.reset([0.8, 0.1])
    assert law.init(x, None, [0.8, 0.1]) == 0
    for k in range(600):
        y = None if k % 50 == 0 else x * [1, np.nan] if k % 50 == 7 else x - np.eye(2)[0] * 2 * np.pi * (k % 2)
        with warnings.catch_warnings(action="ignore"):
            wanted, (flag, u) = adaptive(y), law.step(y)
        assert flag == PREDICTED * (k % 50 in (0, 7)) and u == pytest.approx(wanted, abs=1e-7)
        counts = [adaptive.corrections, adaptive.restarts, adaptive.skipped, *adaptive.estimate]
        assert law.read() == pytest.approx(counts, abs=1e-8)
        p = [1.4, 0.8] if k < 320 else [0.6, -0.8]
        x, last = plant.step(x, last, p) + random.uniform(-1, 1, 2) * [1e-4, 2e-3], u
    assert adaptive.restarts and adaptive.corrections > 3 and np.cos(x[0]) > 0.99


def test_rounding_never_makes_the_estimator_lose_the_truth(adaptive, tmp_path):
    """With no noise allowed for, float32 alone would refute every parameter."""
    exact = tt.AdaptiveController(adaptive.controller)
    (_, law), plant = _compiled(exact, tmp_path, fields=COUNTS), exact.controller.problem.plant
    for p in [0.5, 1], [1.5, -1], [0.77, 0.3]:
        x, last, counts = np.array([3.0, 0]), [0.0], []
        law.init(x, last, None)
        for _ in range(500):
            x, last = plant.step(x, last, p), law.step(x)[1]
            counts.append(law.read()[0])
        corrections, restarts, *_ = law.read()
        assert 0 < corrections == counts[250] and not restarts and np.abs(x).max() < 1e-3


def test_the_safe_mode_is_refused(adaptive, monkeypatch, tmp_path):
    monkeypatch.setattr(adaptive, "fallback", _made_up(adaptive.controller))
    with pytest.raises(tt.ProblemError, match="safe= cannot be exported"):
        tt.export_c(adaptive, tmp_path, name="law")


@pytest.mark.skipif(not all(map(shutil.which, ["arm-none-eabi-gcc", "qemu-system-arm"])), reason="no Cortex-M4 tools")
def test_adaptation_runs_on_a_cortex_m4_as_on_the_host(adaptive, tmp_path):
    (export, law), x, last, states, inputs = _compiled(adaptive, tmp_path), np.array([1.0, 0]), [0.0], [], []
    law.init(x, None, None)
    for _ in range(60):
        states.append(x), inputs.append(law.step(x)[1])
        x, last = adaptive.controller.problem.plant.step(x, last, [0.7, 0.5]), inputs[-1]
    run = run_on_cortex(
        export, states, setup="static law_state s; law_init(&s, rows[0], 0, 0)", call="law_step(&s, x, u)"
    )
    assert not run.flags.any() and (run.u == inputs).all()
