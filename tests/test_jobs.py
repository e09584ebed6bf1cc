"""The three whole jobs of examples/, with LQR in place of learning."""

import shutil

import boost
import furuta
import numpy as np
import pytest
import reactor
from compiled import flow
from jobs import on_cortex

import trimtab as tt


@pytest.fixture(scope="module")
def balanced(tmp_path_factory):
    export = tt.export_c(tt.lqr(furuta.problem), tmp_path_factory.mktemp("firmware"), name="furuta")
    return export, *furuta.run(export)


def test_the_furuta_pendulum_balances_from_its_encoders(balanced):
    _, x, y, u = balanced
    assert np.abs(u).max() == 6 and len(np.unique(y[1000:, 1])) < 8
    assert (np.abs(x) < furuta.problem.x_bounds[:, 1]).all() and (np.abs(x[1000:, :2]) < [0.05, 0.005]).all()


@pytest.mark.skipif(not all(map(shutil.which, ["arm-none-eabi-gcc", "qemu-system-arm"])), reason="no Cortex-M4 tools")
def test_a_cortex_m4_gives_the_same_voltages_in_a_fraction_of_a_sample(balanced):
    export, _, y, u = balanced
    run = on_cortex("furuta", export, y[:200])
    assert not run.flags.any() and (run.u == u[:200]).all() and run.instructions.max() < 3000


def test_the_boost_converter_finds_its_load_and_follows_its_setpoint(tmp_path):
    export = tt.export_c(boost.adapting(tt.lqr(boost.problem)), tmp_path, name="boost")
    x, _, u = boost.run(export)
    loads, setpoints = np.transpose(boost.STAGES)
    current, voltage = x.reshape(len(loads), -1, 2)[:, -1].T
    assert voltage == pytest.approx(setpoints, abs=0.1) and u.min() >= 0.05 and u.max() <= 0.85
    assert boost.SUPPLY * current == pytest.approx(setpoints**2 / loads, rel=0.03)


def test_the_reactor_leaves_no_offset_and_keeps_its_valves_rate(tmp_path):
    x, _, u = reactor.run(tt.export_c(tt.lqr(reactor.problem), tmp_path, name="reactor"))
    assert x[199::200, 1] == pytest.approx(350, abs=0.02) and u[-1] == pytest.approx(300 - 3 * 0.478, abs=0.05)
    assert 2.999 < np.abs(np.diff([reactor.problem.trim, *u], axis=0)).max() <= 3


def test_the_reactors_uncertainty_holds_half_a_kelvin_of_feed():
    problem = reactor.problem
    points = problem.checked_points.T
    usual, *others = (
        flow(lambda x, feed=feed: reactor.reactor(x, points[2:], feed), points[:2], reactor.DT, 16).T
        for feed in (350, 349.5, 350.5)
    )
    kept = usual[:, 1] < 360.1
    assert (np.abs(np.array(others) - usual)[:, kept] < problem.uncertainty.per_step).all()
