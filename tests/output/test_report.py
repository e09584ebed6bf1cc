"""The report, the plots and printing. Certificates are built by hand from a linear plant, so nothing is compiled."""

import base64
import html
import re
from dataclasses import replace
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from plants import box, discrete
from typer.testing import CliRunner

import trimtab as tt
from trimtab.cli import app
from trimtab.core.tracing import trace
from trimtab.output.drawing import slices
from trimtab.output.fingerprint import fingerprint
from trimtab.output.summary import summary
from trimtab.output.trials import Trials
from trimtab.proof.certificate import Effort
from trimtab.proof.ellipsoid import Ellipsoid
from trimtab.proof.ledger import Ledger
from trimtab.proof.recheck import Recheck

SAVED = Path(__file__).parents[1] / "version-1.trimtab"
NAMES = ["<script>alert(1)</script>", "$\\frac{ 角度 {{ 7*7 }}\x07"]
GOLDEN = (1 + 5**0.5) / 2  # x+ = x + u with Q = R = 1 costs GOLDEN * x^2 under LQR, whose gain is 1 / GOLDEN


def certificate_for(problem, radius=1.0, share=0.9, settling=None, longest_run=10):
    """The ball of this radius, with the bound GOLDEN * |x|^2 / share."""
    ellipsoid = Ellipsoid(GOLDEN**0.5 * np.eye(problem.flat.order), GOLDEN * radius**2, share)
    effort = Effort("finished", 0, longest_run, None, None, None)
    return tt.Certificate(tt.lqr(problem), ellipsoid, settling, Ledger(problem.flat.box).tree(1.0), effort)


@cache
def integrator(**changes):
    plant = tt.Plant.discrete(lambda x, u: x + u, states=NAMES[:1], inputs=NAMES[1:])
    return certificate_for(tt.Problem(plant, Q=1, R=1, x_bounds=box(2), u_bounds=box(1)), **changes)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def words_in_pictures(self):
        pictures = (base64.b64decode(a.removeprefix("data:image/svg+xml;base64,")) for a in self.addresses)
        return {text.text for svg in pictures for text in ElementTree.fromstring(svg).findall(".//{*}text")}


@pytest.mark.filterwarnings("error")
def test_a_whole_page_is_offline_and_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.setattr("trimtab.proof.recheck.recheck", lambda *_, **__: Recheck(1234, 0, 16, 0))
    certificate = integrator()
    page = Page(tt.report(certificate, tmp_path / "page.html", title="</title><b>"))
    assert "Rechecked for this report" in page.text and "all 1,234 cells" in page.text
    assert certificate.claim in page.text and fingerprint(certificate.controller) in page.text
    assert all(assumption in page.text for assumption in certificate.assumptions)
    assert "from 1.11 to 1.11 times the cost" in page.text and "disagrees" not in page.text
    assert "not found by iteration" in page.text and "Left out" not in page.text and "</title><b>" in page.text
    assert "script" not in page.tags and all(name in page.text for name in NAMES)
    assert {NAMES[0], NAMES[1].replace("\x07", "\\x07"), "LQR, simulated (grey: fails)"} <= page.words_in_pictures()


def test_a_failed_recheck_replaces_the_claim_and_fails_the_command(tmp_path):
    true = integrator()
    unstable = replace(true.controller, law=true.controller.critic)
    tt.save(replace(true, controller=unstable), file := tmp_path / "false.trimtab")
    (old := tmp_path / "false.html").write_text("precious")
    result = CliRunner().invoke(app, ["report", str(file), "--out", str(tmp_path)])
    assert result.exit_code == 1 and "not admissible" in result.stderr and old.read_text() == "precious"
    page = Page(tmp_path / "false-2.html")
    assert page.text.startswith("NOT PROVED") and "not admissible" in page.text
    assert "is proved" not in page.text and not page.addresses


def test_what_was_not_done_is_said(tmp_path):
    page = Page(tt.report(integrator(), tmp_path / "page.html", recheck=False, seconds=1e-9))
    assert "was not run" in page.text and page.text.count("Left out for lack of time") == 7
    assert "Rechecked" not in page.text


def test_a_recheck_that_runs_out_of_time_confirms_nothing(tmp_path):
    page = Page(tt.report(integrator(), tmp_path / "page.html", seconds=1e-9))
    assert "Not rechecked The recheck ran out of time" in page.text


def test_a_false_bound_shows_even_without_a_recheck(tmp_path):
    page = Page(tt.report(integrator(share=2.0), tmp_path / "page.html", recheck=False, lqr=False))
    assert "Simulation disagrees From 256 of 256" in page.text and "LQR was not asked for" in page.text


def test_the_command_reports_on_a_learned_law(tmp_path):
    result = CliRunner().invoke(app, ["report", str(SAVED), "--out", str(tmp_path), "--no-recheck", "--no-lqr"])
    page = Page(tmp_path / "version-1.html")
    assert result.exit_code == 0 and "d(rate)/dt = 9.81 * sin(angle) - 0.1 * rate + torque" in page.text
    assert "6.5e-08 half-widths" in page.text and "disagrees" not in page.text
    assert {"iterate", "torque", "cost to go", "limits: -3 to 3"} <= page.words_in_pictures()


def test_design_saves_the_certificate_before_it_begins_the_report(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("trimtab.pipeline.design", lambda *_, **__: tt.load(SAVED))
    monkeypatch.setattr("trimtab.output.report._Exhibits.all", interrupt)
    example = SAVED.parents[1] / "examples/pendulum.py"
    result = CliRunner().invoke(app, ["design", str(example), "--out", str(tmp_path)])
    assert result.exit_code != 0 and "Saved" in result.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pendulum.png", "pendulum.trimtab"]


@pytest.mark.parametrize(
    ("thing", "name", "options", "message"),
    [
        (lambda c: c.controller, "page.html", {}, "takes a Certificate"),
        (lambda c: c, "law.trimtab", {}, "must end in .html"),
        (lambda c: c, "missing/page.html", {}, "Cannot write"),
        (lambda c: c, "page.html", {"seconds": -1}, "seconds must be"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(thing, name, options, message, tmp_path):
    with pytest.raises(tt.TrimtabError, match=message):
        tt.report(thing(integrator()), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_a_robust_cost_is_counted_until_the_state_settles():
    problem = discrete(lambda x, u: x + u, x_bounds=box(2), uncertainty=tt.Uncertainty(per_step=0.01))
    trials = Trials(certificate_for(problem, settling=np.array([[-0.5, 0.5]])))
    x = trials.sample.x[:, 0]  # one step takes any of them into the box
    assert trials.sample.cost == pytest.approx(np.where(abs(x) > 0.5, x**2 * (1 + GOLDEN**-2), 0))
    run = trials.responses[0]
    assert np.abs(np.diff(run.x[:, 0]) - run.u[:, 0]) == pytest.approx(0.01)


def test_slow_saturated_runs_are_not_taken_for_failures():
    problem = discrete(lambda x, u: x + u, x_bounds=box(2), u_bounds=box(1e-3))
    certificate = certificate_for(problem, longest_run=1000)
    assert Trials(certificate).runs(certificate.controller, np.array([[1.0]])).home.all()


def test_slices_pair_each_position_with_its_rate():
    a = np.eye(6) + 0.1 * np.eye(6, k=3)
    a[3, 1:3] = 0.5
    problem = discrete(lambda x, u: a @ x + np.eye(6, 3, k=-3) @ u, 6, 3)
    assert [view.shown for view in slices(problem)] == [[0, 3], [1, 4], [2, 5]]


def test_named_plots_show_the_true_numbers():
    certificate = certificate_for(discrete(lambda x, u: x + u, 3, 3, x_bounds=box(2, 2, 2)))
    proved, _, rival = (axes.images[0].get_array() for axes in certificate.plot("lqr").axes[:6] if axes.images)
    assert proved.count() / proved.size == pytest.approx(np.pi / 16, rel=0.01)
    assert rival.mean() == pytest.approx(GOLDEN * 8 / 3, rel=0.01)
    x, u = integrator().controller.plot().axes[0].lines[0].get_data()
    assert np.asarray(u) == pytest.approx(np.clip(-x / GOLDEN, -1, 1))
    with pytest.raises(tt.ProblemError, match="Choose from 'law'"):
        certificate.controller.plot("region")


def test_a_law_that_is_not_lqr_is_simulated_apart_from_it():
    problem = discrete(lambda x, u: x + u, x_bounds=box(2), u_bounds=box(3))
    deadbeat = tt.Controller(problem, trace(lambda e: -e, (1,), 1, "the law"), tt.lqr(problem).critic)
    _, own, rival = replace(certificate_for(problem), controller=deadbeat).plot("lqr").axes
    for axes, factor in (own, 2), (rival, GOLDEN):
        x, cost = axes.lines[0].get_xydata().T
        assert cost == pytest.approx(factor * x**2, rel=1e-4)


def test_objects_print_and_names_stay_text():
    certificate = integrator()
    controller, problem = certificate.controller, certificate.controller.problem
    run = tt.simulate(controller, 3, 2)
    printed = {problem.plant: NAMES[0], problem: "-2 to 2", controller: "-0.618034 * ", certificate: "% of the box"}
    for thing, expected in (printed | {run: "first at sample 0"}).items():
        assert expected in str(thing) and "\n" not in repr(thing)
        assert expected in html.unescape(re.sub("<[^>]*>", "", thing._repr_html_()))
        assert "<script" not in thing._repr_html_()


@cache
def tank(**changes):
    """In terms of its errors it is `integrator`, whatever the leak and the setpoint."""
    plant = tt.Plant.discrete(lambda x, u, p: x + u - p, states=["level"], inputs=["flow"], parameters={"leak": (0, 1)})
    setpoints = {"level": (-1, 2)}
    return tt.Problem(
        plant, Q=1, R=1, x_bounds=box(4), u_bounds=box(3), setpoints=setpoints, trim=lambda _, p: p, **changes
    )


def test_pictures_follow_the_parameters_and_setpoints():
    certificate = certificate_for(tank())
    panels = certificate.plot().axes
    for axes, leak, level in zip(panels, [0, 0.5, 1, 0.5, 0.5, 0.5], [0.5, 0.5, 0.5, -1, 0.5, 2], strict=True):
        x, bound = axes.lines[0].get_xydata().T
        assert axes.get_title().endswith(f"leak = {leak}, level setpoint = {level}")
        assert bound == pytest.approx(
            np.where(abs(x - level) < 1, GOLDEN * (x - level) ** 2 / 0.9, np.nan), nan_ok=True
        )
    x, u = certificate.plot("law").axes[0].lines[0].get_xydata().T
    assert u == pytest.approx(np.clip(0.5 - (x - 0.5) / GOLDEN, -3, 3))
    trials = Trials(certificate)
    assert trials.ratios == pytest.approx(1 / 0.9, rel=1e-4)
    assert (np.ptp(trials.sample.constants, axis=0) > [0.9, 2.7]).all()
    for run, (leak, level) in zip(trials.responses, trials.shown.constants, strict=True):
        assert [run.u[-1, 0], run.x[-1, 0]] == pytest.approx([leak, level], abs=1e-3)


def test_a_state_that_settles_with_no_uncertainty_is_said_to(tmp_path):
    certificate = certificate_for(tank(), settling=np.array([[-0.01, 0.01]]))
    assert "settles within" in summary(certificate) and "moves with the goal" in summary(certificate)
    page = Page(tt.report(certificate, tmp_path / "page.html", recheck=False, lqr=False))
    assert "level = 'level setpoint'" in page.text and "flow = leak" in page.text and "until they settle" in page.text
    assert "disturbances" not in page.text and "disagrees" not in page.text
    assert "leak = 1, level setpoint = 0.5" in page.words_in_pictures()


def test_every_extension_at_once(tmp_path):
    plant = tt.Plant.discrete(
        lambda x, u, p: [x[0] + x[1], p[0] * x[1] + u[0]],
        states=[NAMES[0], "speed"],
        inputs=["push"],
        dt=0.5,
        parameters={NAMES[1]: (0.4, 0.6)},
        delay=1,
        measure=[0],
    )
    problem = tt.Problem(
        plant,
        **{"Q": 1, "R": 1, "x_bounds": box(4, 4), "u_bounds": box(3), "rate_bounds": box(2), "integrate": {0: 0.25}},
        setpoints={NAMES[0]: (-1, 1)},
        constraints=lambda x: [x[0] + x[1] - 3],
        observer=[0.9, 0.125],
        uncertainty=tt.Uncertainty(measurement=1e-6),
    )
    certificate = certificate_for(problem, radius=0.02, share=1e-3, settling=np.tile([-1e-4, 1e-4], (6, 1)))
    page = Page(tt.report(certificate, tmp_path / "page.html", recheck=False))
    for expected in "L = [[0.9], [0.125]]", "+ speed - 3", "acts 1 sample later", "-2 to 2", "+ 0.25 * ":
        assert expected in page.text and expected in str(problem)
    assert "script" not in page.tags and "disagrees" not in page.text and "push[-1]" in str(certificate.controller)

    trials = Trials(certificate)
    run, (_, setpoint) = trials.responses[0], trials.shown.constants[0]
    integral = 0.5 * np.cumsum(run.x[:-1, 0] - setpoint)
    assert trials.shown.cost[0] == pytest.approx(run.cost + 0.25 * (integral**2).sum(), rel=0.01)
    *_, rate, constraint = run.plot().axes
    assert rate.patches[0].get_data().values[1:] == pytest.approx(np.diff(run.u[:, 0]) / 0.5)
    assert constraint.lines[0].get_ydata() == pytest.approx(run.x.sum(axis=1) - 3)


def test_an_adaptive_controller_prints_what_it_has_learned():
    adaptive = tt.AdaptiveController(tt.lqr(tank()), uncertainty=tt.Uncertainty(per_step=1e-3))
    tt.simulate(adaptive, 0, 20, p=0.8, setpoint=1)
    low, high = map(float, re.search(r"Still fit +leak from (\S+) to (\S+)", str(adaptive)).groups())
    assert 0.79 < low <= 0.8 <= high < 0.81 and "a limit may be broken" in adaptive._repr_html_()


def test_a_folder_that_starts_with_a_tilde_is_at_home_and_nothing_there_is_overwritten(tmp_path, monkeypatch):
    """A shell leaves the tilde in --out=~/pages."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (pages := tmp_path / "pages").mkdir()
    (old := pages / "version-1.html").write_text("precious")
    result = CliRunner().invoke(app, ["report", str(SAVED), "--out=~/pages", "--no-recheck", "--seconds", "1e-9"])
    assert result.exit_code == 0 and old.read_text() == "precious"
    assert set(tmp_path.rglob("*")) == {pages, old, pages / "version-1-2.html"}
    assert tt.report(integrator(), "~/page.html", recheck=False, seconds=1e-9) == tmp_path / "page.html"
