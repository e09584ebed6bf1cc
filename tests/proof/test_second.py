"""The second checker: its enclosures against the oracle, and claims whose truth is known some other way."""

import ast
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from exact import evaluate, precisely
from flint import arb, arb_mat, ctx
from plants import EXACT, box, continuous, discrete, law, linear, periodic_upright, true_costs
from problems import PROBLEMS
from scipy.linalg import solve_discrete_lyapunov
from tapes import TAPES

import trimtab as tt
from trimtab.core.symbols import build
from trimtab.core.table import Table
from trimtab.core.tape import Node
from trimtab.core.tracing import trace
from trimtab.proof import second
from trimtab.proof.ellipsoid import Ellipsoid
from trimtab.proof.second import Checker
from trimtab.proof.second.affine import Affine
from trimtab.proof.second.arithmetic import Undefined
from trimtab.proof.second.balls import is_positive_definite
from trimtab.proof.second.expansion import Expansion
from trimtab.proof.second.form import Form
from trimtab.proof.second.program import Program
from trimtab.proof.second.zonotope import from_box, is_in_ball, reduced

_FINE = Table(np.random.default_rng(1).normal(size=(40, 30)))
ALL_TAPES = TAPES | {
    "fine table": build(3, lambda r, x: [r.record(Node("table", ((9 * x[0]).index, (9 * x[1]).index), table=_FINE))]),
    "long sum": trace(lambda x: [sum(np.sin(k * x[k % 3] / 50) for k in range(150))], (3,), None, "f"),
    "jumps": trace(lambda x: [np.sign(x[0]) * x[0] ** 2, np.where(x[1] > 0, x[2], 3 * x[2])], (3,), None, "f"),
}
REFUTED, UNCONFIRMED = "is refuted", "cannot be confirmed"


def seeded():
    return np.random.default_rng(0)


def regions(random, count=40):
    """Centres, half of them on kinks and knots, and radii."""
    for i in range(count):
        centre = random.normal(size=3) * 2
        yield (centre.round() * (random.random(3) < 0.5) if i % 2 else centre), 10 ** random.uniform(-4, 0.5)


def ball(factor, level, share):
    return Ellipsoid(np.atleast_2d(np.array(factor, dtype=float)), level, share)


def whole(controller, ellipsoid, *robust, **settings):
    Checker(controller, ellipsoid, *robust, **settings).check_ellipsoid(None, seeded())


def halving(trap=lambda x: 0, **settings):
    """x+ = x / 2 with no input, so the cost is 4 x^2 / 3."""
    return law(discrete(lambda x, u: 0.5 * x + u + trap(x), x_bounds=box(2), **settings), lambda x: 0 * x)


def test_it_shares_no_code_with_the_first_prover():
    for path in Path(second.__file__).parent.glob("*.py"):
        tree = ast.parse(path.read_text())
        tree.body = [s for s in tree.body if not (isinstance(s, ast.If) and ast.unparse(s.test) == "TYPE_CHECKING")]
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.level:
                assert node.level == 1 or (node.level, node.module) == (3, "core.errors"), path
            elif isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                assert {name.split(".")[0] for name in names} <= {*sys.stdlib_module_names, "numpy", "flint"}, path
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "problem":
                assert node.attr in {*tt.Problem.STORED, "period", "box", "limiter"}, path


@pytest.mark.parametrize("name", ALL_TAPES)
def test_affine_forms_hold_every_value(name):
    tape, random, enclosed = ALL_TAPES[name], seeded(), 0
    for centre, radius in regions(random):
        inputs = from_box(centre[:, None] + radius * np.outer(random.random(3), [-1, 1]))
        try:
            forms = Affine(3).run(Program(tape), inputs)
        except Undefined:
            continue
        enclosed += 1
        with precisely():
            for symbols in np.clip(random.normal(size=(12, 3)).round(1), -1, 1).tolist():
                point = [form.centre.mid() + form.terms[i].mid() * symbols[i] for i, form in enumerate(inputs)]
                for form, truth in zip(forms, evaluate(tape, point), strict=True):
                    line = form.centre + sum(t * s for t, s in zip(form.terms, symbols, strict=False))
                    assert truth.is_finite() and truth.overlaps(line + arb(0, 1) * sum(map(abs, form.terms[3:])))
    assert enclosed >= 4


@pytest.mark.parametrize("name", ALL_TAPES)
def test_expansions_hold_every_value(name):
    tape, random, enclosed = ALL_TAPES[name], seeded(), 0
    for centre, radius in regions(random):
        near = Expansion(3, arb(radius), {})
        inputs = [Form(arb(c), list(map(arb, row))) for c, row in zip(centre, np.eye(3), strict=True)]
        try:
            forms = near.run(Program(tape), inputs)
        except Undefined:
            continue
        enclosed += 1
        with precisely():
            for step in random.normal(size=(8, 3)):
                y = arb_mat([(step / np.linalg.norm(step) * radius * random.uniform(0.3, 0.999)).tolist()]).transpose()
                truths = evaluate(tape, [arb(c) + d for c, d in zip(centre, y.entries(), strict=True)])
                for form, truth, middle in zip(forms, truths, evaluate(tape, centre), strict=True):
                    start = form.centre if form.jumps else middle
                    assert truth.is_finite() and middle.overlaps(form.centre)
                    assert truth.overlaps(start + (near.secant(form) * y)[0, 0])
                    assert truth.overlaps(
                        start + ((near.gradient(form) + y.transpose() * near.curvature(form)) * y)[0, 0]
                    )
    assert enclosed >= 4


def test_reducing_a_set_keeps_all_of_it_and_its_tie_to_the_budget():
    random = seeded()
    rows = random.normal(size=(4, 30))
    forms = [Form(arb(0, 0.5), list(map(arb, row))) for row in rows]
    state, budget = reduced(forms[:3], forms[3], np.triu(random.normal(size=(3, 3))), 8)
    after = np.array([[float(t) for t in form.padded(11)] for form in [*state, budget]])
    assert np.array_equal(after[:, :3], rows[:, :3])
    for w in random.normal(size=(500, 4)):
        assert abs(w @ after).sum() + abs(w[3]) * float(budget.centre.rad()) >= abs(w @ rows).sum() + abs(w).sum() / 2


def test_the_test_for_a_ball_is_safe_and_nearly_tight():
    random, angles = seeded(), np.linspace(0, 2 * np.pi, 20_000)
    for _ in range(20):
        rows = random.normal(size=(2, 20)) * [[1], [random.uniform(0.1, 1)]]
        truth = np.abs(np.c_[np.cos(angles), np.sin(angles)] @ rows).sum(axis=1).max() ** 2
        forms = [Form(arb(row[0]), list(map(arb, row[1:]))) for row in rows]
        assert not is_in_ball(forms, arb(truth * 0.999)) and is_in_ball(forms, arb(truth * 1.25))


def test_a_matrix_is_definite_only_if_every_member_is():
    assert is_positive_definite(arb_mat([[1, arb(0.5, 0.4)], [arb(0.5, 0.4), 1]]))
    assert not is_positive_definite(arb_mat([[1, arb(0.5, 0.6)], [arb(0.5, 0.6), 1]]))
    assert not is_positive_definite(arb_mat([[1, 3], [0, 1]])) and not is_positive_definite(arb_mat([[arb("nan")]]))


@pytest.mark.parametrize("name", ["reactor", "pendulum", "cartpole", "pvtol"])
def test_the_first_provers_ellipsoid_is_confirmed_and_a_greedier_one_is_not(name):
    controller = tt.lqr(PROBLEMS[name]())
    ellipsoid, precision = tt.certify(controller, seconds=1e-9).ellipsoid, ctx.prec
    Checker(controller, ellipsoid).check_ellipsoid(4, seeded())
    with pytest.raises(tt.ProofError, match="next to the goal"):
        Checker(controller, ellipsoid._replace(share=1.2)).check_ellipsoid(0, seeded())
    assert ctx.prec == precision


@pytest.mark.parametrize(
    ("name", "factor", "level", "share"),
    [("saturation", 2**0.5, 31, 0.99), ("varying gain", np.linalg.cholesky([[40, 20], [20, 20]]).T, 10, 0.5)],
)
def test_a_known_optimal_cost_is_confirmed_only_from_above(name, factor, level, share):
    controller = law(EXACT[name].problem(), EXACT[name].law)
    whole(controller, ball(factor, level, share))
    with pytest.raises(tt.ProofError):
        whole(controller, ball(factor, level, 1.001))


def test_the_level_stops_at_the_basin_and_at_the_limits():
    def step(x, u):  # its basin is |x| < sqrt(1 / 2)
        return 0.5 * x + x**3 + u

    controller = law(discrete(step, x_bounds=[(-2, 1)]), lambda x: 0 * x)
    whole(controller, ball(1, 0.49, 0.05))
    for samples in (None, 200):
        with pytest.raises(tt.ProofError, match=REFUTED):
            Checker(controller, ball(1, 0.55, 0.05)).check_ellipsoid(samples, seeded())
    with pytest.raises(tt.ProofError, match=f"{REFUTED}.*cost more"):
        whole(controller, ball(1, 0.49, 0.5))
    with pytest.raises(tt.ProofError, match=f"{REFUTED}.*outside the limits"):
        whole(halving(), ball(1, 4.001, 0.5))


def test_a_run_from_the_ellipsoid_may_leave_it_but_not_the_limits():
    def excursion(height):  # from (1, 0), the second state goes to this height
        problem = discrete(lambda x, u: [x[0] / 2 + u[0], x[1] / 2 + height * x[0] ** 4], 2, x_bounds=box(2, 2))
        return law(problem, lambda x: [0 * x[0]])

    whole(excursion(1.9), ball(np.eye(2), 1, 0.05))
    with pytest.raises(tt.ProofError, match=f"{REFUTED}.*break the limits"):
        whole(excursion(2.01), ball(np.eye(2), 1, 0.05))


@pytest.mark.parametrize(
    "trap",
    [
        lambda x: 1e-12 * x**2 / (x - 1.37),
        lambda x: x**2 * np.clip(np.tanh(1e-9 / (x - 1.37)), -1e-3, 1e-3),
        lambda x: 5 * np.exp(-(((x - 0.7123) / 1e-7) ** 2)),
        lambda x: np.where(abs(x - 1e-4) < 1e-12, 5, 0),
        lambda x: np.where(x == 0.3, x + 5, 0),
        lambda x: 0 * np.log(abs(x - 0.9)),
    ],
)
def test_a_pole_or_a_thin_spike_is_found(trap):
    with pytest.raises(tt.ProofError):
        whole(halving(trap), ball(1, 3, 0.7))
    checker = Checker(halving(trap), ball(1, 1e-10, 0.7))
    checker.check_ellipsoid(None, seeded())
    checker.check_box([[-1.5, -0.1]], [0.1, -2.1])
    with pytest.raises(tt.ProofError):
        checker.check_box([[0, 1.5]], [0.1, 2.1])


def test_a_function_q_is_priced():
    def spiked(x):
        return x[0] ** 2 * (1 + 1e4 * np.exp(-(((x[0] - 0.01) / 1e-6) ** 2)))

    with pytest.raises(tt.ProofError, match="cost more"):
        whole(halving(Q=spiked), ball(1, 1, 0.7))
    lopsided = halving(Q=lambda x: x[0] ** 2 + np.maximum(x[0], 0) ** 2)
    whole(lopsided, ball(1, 1, 0.37))
    with pytest.raises(tt.ProofError, match="next to the goal"):
        whole(lopsided, ball(1, 1, 0.38))


def test_only_the_stated_residual_of_q_goes_uncounted():
    controller = halving(Q=lambda x: x[0] ** 2 + 1e-14)
    whole(controller, ball(1, 1, 0.7), cost_residual=controller.problem.cost_residual)
    with pytest.raises(tt.ProofError, match="residual"):
        whole(controller, ball(1, 1, 0.7))


@pytest.mark.parametrize("kink", [lambda x: np.maximum(x, 0), lambda x: np.where(x > 0, x, 0), abs, lambda x: -abs(x)])
def test_a_kink_at_the_goal_needs_both_sides_stable(kink):
    whole(halving(lambda x: 0.3 * kink(x)), ball(1, 1, 0.35))
    with pytest.raises(tt.ProofError, match="next to the goal"):
        whole(halving(lambda x: 0.51 * kink(x)), ball(1, 1, 1e-3))


@pytest.mark.parametrize("shift", [0, 1e-16])
def test_a_table_with_a_knot_at_the_goal(shift):
    def tabled(right):  # the loop's slope in x1 is 0.3 on the left, and `right` on the right
        table = Table(np.add.outer([-0.6, -0.3, 0, right, 2 * right], [0.1, 0.05, 0, 0.05, 0.1]))
        tape = build(2, lambda r, x: [r.record(Node("table", tuple((s + shift + 2).index for s in x), table=table))])
        plain = law(discrete(lambda x, u: [u[0], x[1] / 2], 2), lambda x: [0 * x[0]])
        return tt.Controller(plain.problem, tape, plain.critic)

    whole(tabled(0.8), ball(np.eye(2), 9, 0.15))
    with pytest.raises(tt.ProofError):
        whole(tabled(1.01), ball(np.eye(2), 1, 1e-3))


def test_a_jump_at_the_goal_is_refused():
    controller = halving()
    jumping = trace(lambda x: np.where(x > 0, 1e-9, 0), (1,), 1, "law")
    with pytest.raises(tt.ProofError, match="jump"):
        whole(tt.Controller(controller.problem, jumping, controller.critic), ball(1, 1, 0.5))


@pytest.mark.parametrize(
    "force",
    [
        lambda x: x[1] * abs(x[1]),
        lambda x: np.sign(x[1]) * x[1] ** 2,
        lambda x: x[1] * np.hypot(x[0], x[1]),
        lambda x: 0.2 * np.maximum(x[0] + x[1], 0),
    ],
)
def test_drag_and_a_one_sided_spring(force):
    controller = law(continuous(lambda x, u: [x[1], u[0] - force(x)], 0.1, substeps=2), lambda x: [-x[0] - 2 * x[1]])
    loop = np.array([[0.995, 0.09], [-0.1, 0.8]])
    factor = np.linalg.cholesky(solve_discrete_lyapunov(loop.T, np.array([[2, 2], [2, 5]]))).T
    whole(controller, ball(factor, 0.1, 0.3))


def test_a_box_against_its_known_basin_and_cost():
    controller = law(discrete(lambda x, u: 1.25 * x + u, u_bounds=(-1, 0.25), x_bounds=(-5, 5)), lambda x: -0.75 * x)
    checker = Checker(controller, ball(1, 0.01, 0.45))
    checker.check_ellipsoid(None, seeded())
    low, high = true_costs(controller, [[2], [3]])
    chord = np.array([3 * low - 2 * high, high - low])  # the cost is convex
    checker.check_box([[2, 3]], chord * 1.001)
    checker.check_box([[-0.99, 3.99]], [1e4, 0])
    ((first, last),) = checker.check_near([[2, 3]], chord * 1.001, [2.999])
    assert first <= 2.999 <= last
    with pytest.raises(tt.ProofError, match=f"{REFUTED}.*cost more"):
        checker.check_box([[2, 3]], chord * 0.999)
    with pytest.raises(tt.ProofError, match=f"{REFUTED}.*cost more"):
        checker.check_near([[2, 3]], chord * 0.99, [2.999])
    for past, why in (([3, 4.01], "break the limits"), ([-1, 0], "cost more"), ([-5.1, 0], "outside the limits")):
        with pytest.raises(tt.ProofError, match=f"{REFUTED}.*{why}"):
            checker.check_box([past], [1e4 if past[1] else 100, 0])


@pytest.mark.parametrize("name", ["pendulum", "reactor"])
def test_a_sampled_piece_is_priced_no_lower_than_its_dearest_corner(name):
    problem, random = PROBLEMS[name](), seeded()
    controller = tt.lqr(problem)
    checker = Checker(controller, tt.certify(controller, seconds=1e-9).ellipsoid)
    for e in random.uniform(*problem.box.T, (4, 2)) / 25:
        cost = true_costs(controller, [problem.goal + e])[0]
        piece = checker.check_near(problem.box, [1.02 * cost, 0, 0], e)
        assert (true_costs(controller, problem.goal + list(product(*piece))) <= 1.02 * cost).all()
        with pytest.raises(tt.ProofError, match=REFUTED):
            checker.check_near(problem.box, [(1 - 1e-6) * cost, 0, 0], e)


def test_a_limit_that_is_broken_on_the_way():
    controller = tt.lqr(linear(x_bounds=[(-3, 1), (-2, 2)], u_bounds=box(1)))
    checker = Checker(controller, tt.certify(controller, seconds=1e-9).ellipsoid)
    checker.check_box([[0.7, 0.8], [0.4, 0.5]], [100, 0, 0])
    with pytest.raises(tt.ProofError, match=f"{REFUTED}.*limits of x1"):
        checker.check_box([[0.7, 0.9], [0.4, 0.5]], [100, 0, 0])


def test_runs_across_a_seam_where_the_law_jumps():
    controller = tt.lqr(periodic_upright(u_bounds=box(25), N=[0.3, 0]))
    checker = Checker(controller, tt.certify(controller, seconds=1e-9).ellipsoid)
    cell = np.array([[2.9, 3.0], [3.9, 4.0]])
    worst = true_costs(controller, seeded().uniform(*cell.T, (2000, 2))).max()
    checker.check_box(cell, [1.1 * worst, 0, 0])
    with pytest.raises(tt.ProofError, match=REFUTED):
        checker.check_box(cell, [0.99 * worst, 0, 0])


@pytest.mark.parametrize("side", [1, -1])
def test_both_sides_of_a_seam_are_followed(side):
    def step(x, u):  # undefined just past the seam
        return x + u + np.where(abs(x + side * 3.14) < 1e-9, np.nan, 0)

    controller = law(discrete(step, x_bounds=box(np.pi), periodic=[0]), lambda x: -0.5 * x)
    checker = Checker(controller, ball(1, 0.1, 0.5))
    checker.check_box([sorted([3 * side, 3.142 * side])], [20, 0])
    with pytest.raises(tt.ProofError, match="undefined"):
        checker.check_box([sorted([3 * side, 3.15 * side])], [20, 0])


@pytest.mark.parametrize("which", range(3))
def test_each_disturbance_counts_in_full(which):
    """x+ = x / 2 + d, so |x| <= 1 is kept just when |d| <= 1 / 2."""
    controller = law(discrete(lambda x, u: 1.5 * x + u), lambda x: -x)
    ellipsoid, sizes = ball(1, 1, np.inf), np.eye(3)[which][:, None]
    whole(controller, ellipsoid, tuple(0.49 * sizes), box(1.001))
    with pytest.raises(tt.ProofError, match=UNCONFIRMED):
        whole(controller, ellipsoid, tuple(0.51 * sizes), box(1.5))
    with pytest.raises(tt.ProofError, match="settles_in"):
        whole(controller, ellipsoid, tuple(0.49 * sizes), box(0.999))


def test_a_disturbed_ellipsoid_is_checked_inside_too():
    robust = ([0.01], [0], [0]), box(1.1)
    whole(halving(), ball(1, 1, np.inf), *robust)
    with pytest.raises(tt.ProofError, match="limits"):
        whole(halving(lambda x: np.where(abs(x - 0.1) < 1e-6, 1.2, 0)), ball(1, 1, np.inf), *robust)


def test_an_equilibrium_that_costs_nothing_is_not_convergence():
    def free(x):
        return x[0] ** 2 * np.maximum(0, 1 - 4 * x[0] ** 2)

    with pytest.raises(tt.ProofError):  # each x from 0.6 to 0.8 steps to 0.7
        whole(halving(lambda x: np.where(abs(x - 0.7) < 0.1, 0.7 - x / 2, 0), Q=free), ball(1, 1, 1e-3))
    with pytest.raises(tt.ProofError, match="next to the goal"):  # a negative cost must not pay for a rise in V
        growing = law(discrete(lambda x, u: 1.1 * x + u), lambda x: 0 * x)
        stored = {name: getattr(growing.problem, name) for name in tt.Problem.STORED} | {"Q": -np.eye(1)}
        whole(tt.Controller(tt.Problem.restore(**stored), growing.law, growing.critic), ball(1, 1, 0.9))


def test_an_ellipsoid_must_stop_short_of_a_seam():
    controller = law(discrete(lambda x, u: x + u, x_bounds=box(np.pi), periodic=[0]), lambda x: -0.5 * x)
    whole(controller, ball(1, 9.8, 0.5))
    with pytest.raises(tt.ProofError, match="seam"):
        whole(controller, ball(1, 9.9, 0.5))


def test_a_disturbed_box_pays_for_the_worst_case():
    """From 4 at worst: 4, 2.25, 1.375, 0.94, at a cost of 2 x^2 for each but the last. The slip is not clipped."""
    controller = law(discrete(lambda x, u: 1.5 * x + u, u_bounds=box(4)), lambda x: -x)
    checker = Checker(controller, ball(1, 1, np.inf), ([0], [0], [0.25]), box(1.1))
    worst = 2 * (4**2 + 2.25**2 + 1.375**2)
    checker.check_box([[3, 4]], [1.01 * worst, 0])
    with pytest.raises(tt.ProofError, match="cost more"):
        checker.check_box([[3, 4]], [0.99 * worst, 0])


def test_a_disturbed_spiral_is_confirmed_close_to_its_true_extent():
    turn = 0.9 * np.array([[np.cos(0.4), -np.sin(0.4)], [np.sin(0.4), np.cos(0.4)]])
    controller = law(linear(turn, np.array([[0], [1.0]])), lambda x: [0 * x[0]])
    pushes = np.array([np.linalg.matrix_power(turn, k)[:, 0] for k in range(300)])
    angles = np.linspace(0, np.pi, 2000)
    extent = np.abs(pushes @ [np.cos(angles), np.sin(angles)]).sum(axis=0).max() * 0.1
    disturbances = ([0.1, 0], [0, 0], [0])
    whole(controller, ball(np.eye(2), (1.12 * extent) ** 2, np.inf), disturbances, box(1.4 * extent, 1.4 * extent))
    assert np.abs(pushes[:, 0]).sum() * 0.1 > 0.9 * extent
    with pytest.raises(tt.ProofError, match="limits"):
        whole(controller, ball(np.eye(2), (0.8 * extent) ** 2, np.inf), disturbances, box(0.9 * extent, 0.9 * extent))


def test_a_noisy_reading_wraps_too():
    controller = law(discrete(lambda x, u: x + u, x_bounds=box(np.pi), periodic=[0]), lambda x: -0.5 * x)
    ellipsoid = ball(1, 0.25, np.inf)
    # The reading stays short of the seam, so the run is 3, 1.55, 0.83, 0.46 at worst, for a cost of about 15.
    Checker(controller, ellipsoid, ([0], [0.1], [0]), box(0.6)).check_box([[3, 3]], [16, 0])
    # Now it can pass it, and send the run the long way round: 3, -1.71, -0.93, -0.54, for 16.45.
    wider = Checker(controller, ellipsoid, ([0], [0.15], [0]), box(0.6))
    wider.check_box([[3, 3]], [18, 0])
    with pytest.raises(tt.ProofError, match="cost more"):
        wider.check_box([[3, 3]], [16.4, 0])


@pytest.mark.parametrize(
    "ellipsoid", [ball(0, 1, 0.5), ball(np.nan, 1, 0.5), ball(1, np.nan, 0.5), ball(1, 1, 0), ball(1, 1, np.inf)]
)
def test_a_malformed_ellipsoid_is_refused(ellipsoid):
    with pytest.raises(tt.ProofError):
        whole(halving(), ellipsoid)


@pytest.mark.parametrize(("cell", "bound"), [([1, 0], [9, 0]), ([0, np.nan], [9, 0]), ([0, 1], [np.nan, 0])])
def test_a_malformed_box_is_refused(cell, bound):
    with pytest.raises(tt.ProofError):
        Checker(halving(), ball(1, 1, 0.5)).check_box([cell], bound)
