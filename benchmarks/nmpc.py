"""Nonlinear MPC by real-time iteration, the quickest kind: one Gauss-Newton step a sample, solved by HPIPM.

The horizon is 20, the limits are hard and the terminal cost is LQR's. It needs CasADi and gcc.
"""

import subprocess
import time
from types import SimpleNamespace

import casadi as ca
import numpy as np
from scipy.linalg import solve_discrete_are

HORIZON = 20
_CASADI = SimpleNamespace(reciprocal=lambda a: 1 / a, sin=ca.sin, cos=ca.cos, exp=ca.exp)


class RealTimeIteration:
    """A plan is e0, u0, e1, u1, ... in one vector. All that is timed runs in compiled code."""

    def __init__(self, problem, folder, options):
        self.problem, n, m = problem, len(problem.goal), len(problem.trim)
        plan, now = ca.SX.sym("plan", HORIZON * (n + m) + n), ca.SX.sym("now", n)
        stages = [plan[k * (n + m) : (k + 1) * (n + m)] for k in range(HORIZON)]
        states = [stage[:n] for stage in stages] + [plan[-n:]]
        gaps = ca.vertcat(*(self._step(stage) - after for stage, after in zip(stages, states[1:], strict=True)))
        terminal = solve_discrete_are(*problem.linearisation, problem.Q, problem.R)
        cost = ca.bilin(terminal, self._wrapped(states[-1])) + sum(
            ca.bilin(problem.Q, self._wrapped(stage[:n])) + ca.bilin(problem.R, stage[n:] - problem.trim)
            for stage in stages
        )
        limits = np.tile(np.r_[problem.limits, problem.u_bounds], (HORIZON + 1, 1))[n:-m].clip(-1e4, 1e4)
        low, high = (ca.vertcat(now, side) for side in limits.T)
        self._bounds = ca.Function("bounds", [now], [low, high])
        quiet = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes", "max_iter": 200}}
        self._first = ca.nlpsol("first", "ipopt", {"x": plan, "f": cost, "g": gaps}, quiet)

        (hessian, gradient), slopes = ca.hessian(cost, plan), ca.jacobian(gaps, plan)
        data = ca.Function("data", [now, plan], [hessian, gradient, slopes, -gaps, low - plan, high - plan])
        shift = ca.Function("shift", [plan], [ca.vertcat(plan[n + m :], stages[-1][n:], states[-1]), stages[0][n:]])
        data, shift = (_compiled(function, folder, options) for function in (data, shift))
        shape = {"N": HORIZON, "nx": [n] * (HORIZON + 1), "nu": [m] * HORIZON + [0], "ng": [0] * (HORIZON + 1)}
        patterns = {"h": hessian.sparsity(), "a": slopes.sparsity()}
        solver = ca.conic("qp", "hpipm", patterns, shape | {"error_on_fail": False, "hpipm": {"mode": "speed"}})
        now, plan = ca.MX.sym("now", n), ca.MX.sym("plan", plan.numel())
        h, g, a, b, low, high = data(now, plan)
        solved = solver(h=h, g=g, a=a, lba=b, uba=b, lbx=low, ubx=high)
        # The interface to HPIPM writes all its results, so each needs a place.
        self._sample = ca.Function("sample", [now, plan], [*shift(plan + solved["x"]), *solved.values()])

    def _step(self, stage):
        e, u = stage.elements()[: len(self.problem.goal)], stage.elements()[len(self.problem.goal) :]
        for _ in range(self.problem.plant.substeps or 1):
            e = self.problem.motion.run(e + u, lambda node, args: node.evaluate(args, _CASADI))
        return ca.vertcat(*e)

    def _wrapped(self, e):
        return e - self.problem.period * ca.floor(e / (2 * self.problem.x_scale) + 0.5)

    def run(self, start, steps=200):
        """The seconds of each call from this start, or none if it does not come home. The first plan is not timed."""
        problem, e = self.problem, start - self.problem.goal
        low, high = self._bounds(e)
        guess = np.tile(np.r_[e, problem.trim], HORIZON + 1)[: -len(problem.trim)]
        plan = self._first(x0=guess, lbx=low, ubx=high, lbg=0, ubg=0)["x"].full().ravel()
        after, u, seconds = plan.copy(), problem.trim.copy(), []
        buffer, call = self._sample.buffer()
        for index, (argument, result) in enumerate([(e, after), (plan, u)]):
            buffer.set_arg(index, memoryview(argument))
            buffer.set_res(index, memoryview(result))
        for _ in range(steps):
            began = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - began)
            if not np.isfinite(after).all():
                break
            plan[:], e[:] = after, problem.plant.step(e + problem.goal, u.clip(*problem.u_bounds.T)) - problem.goal
            if (np.abs(problem.error(e + problem.goal)) < 1e-3 * problem.x_scale).all():
                return seconds
        return []


def _compiled(function, folder, options):
    generator, library = ca.CodeGenerator(function.name()), f"{folder}/{function.name()}.so"
    generator.add(function)
    subprocess.run(["gcc", *options, "-shared", "-fPIC", generator.generate(f"{folder}/"), "-o", library], check=True)
    return ca.external(function.name(), library)
