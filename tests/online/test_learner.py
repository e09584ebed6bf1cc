import threading
from functools import cache

import numpy as np
import pytest
from plants import A, B, box, law, linear

import trimtab as tt
from trimtab.online.handover import prove_handover

X0 = np.array([1.5, 0.3])


@cache
def sluggish():
    return tt.certify(law(linear(x_bounds=box(2, 0.8), u_bounds=box(1)), lambda x: -0.3 * x[0] - 3 * x[1]))


def learner(critic=None):
    return tt.OnlineLearner(sluggish().controller.problem, sluggish(), critic=critic or tt.Polynomial(2))


def run(control, between, steps=400, x=X0):
    cost = 0.0
    for k in range(steps):
        u = control(x)
        cost, x = cost + x @ x + u @ u, A @ x + B @ u
        assert abs(x[0]) <= 2 and abs(x[1]) <= 0.8 and abs(u[0]) <= 1
        between(k)
    assert np.abs(x).max() < 0.05
    return cost


@pytest.mark.parametrize("critic", [tt.Polynomial(2), tt.Grid(41), tt.Network(steps=1500)])
def test_it_learns_on_the_way_home_within_the_starting_bound(critic):
    online = learner(critic)
    cost = run(online, lambda k: k < 12 and k % 2 == 0 and online.improve())
    assert online.switches >= 2 and cost == pytest.approx(online.cost)
    assert cost < 0.7 * run(sluggish().controller, lambda k: None) and cost <= online.cost_bound
    assert online.cost_bound == sluggish().cost_bound(X0)


@pytest.mark.parametrize(
    "policy",
    [lambda x: -0.1 * x[0] - 3 * x[1], lambda x: -3 * x[0] - 1.5 * x[1]],
    ids=["costs more than is left", "breaks the speed limit"],
)
def test_a_law_that_would_break_the_promise_does_not_take_over(policy):
    online = learner()
    online(X0)
    online._offer = prove_handover(law(online.problem, policy), online._expected())
    online.reset()
    online(X0)
    assert online.switches == 0
    online.reset()
    assert run(online, lambda k: None, steps=1500) <= online.cost_bound


def test_control_goes_on_while_another_thread_is_inside_improve():
    online, entered, release = learner(), threading.Event(), threading.Event()
    iterates = online._iterates

    def held():
        entered.set()
        release.wait(60)
        yield from iterates

    online._iterates = held()
    online(X0)
    thread = threading.Thread(target=online.improve)
    thread.start()
    entered.wait(60)
    online.reset()
    online(X0)
    x = A @ X0 + B @ sluggish().controller(X0)
    assert thread.is_alive() and online.switches == 0
    release.set()
    thread.join()
    run(online, lambda k: None, x=x)
    assert online.switches == 1 and online.cost <= online.cost_bound


def test_outside_the_starting_region_it_says_so():
    online = learner()
    with pytest.raises(tt.ProblemError, match="outside the starting law's proven region"):
        online([1.99, 0.79])
    assert online.cost == 0 and online(X0).shape == (1,)
