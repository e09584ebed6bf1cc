"""Other tools' grid solvers on the pendulum, with the same nodes and inputs as Grid(201)."""

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.sparse import csr_matrix

POINTS, LEVELS, DISCOUNT = 201, 41, 0.9999
LEAVING = 950.0  # the cost of leaving the box: twice the dearest optimal run


def _table(problem):
    """The axes, the inputs, and for each node and input the stage cost and the next state."""
    axes, inputs = [np.linspace(*side, POINTS) for side in problem.x_bounds], np.linspace(*problem.u_bounds[0], LEVELS)
    points = np.stack(np.meshgrid(*axes, inputs, indexing="ij"), axis=-1).reshape(-1, 3)
    after = problem.error(problem.plant.step(points[:, :2], points[:, 2:]))
    costs = points**2 @ np.r_[np.diag(problem.Q), problem.R[0]] + LEAVING * (np.abs(after[:, 1]) > axes[1][-1])
    return axes, inputs, costs, after


def _law(problem, axes, inputs):
    table = RegularGridInterpolator(axes, inputs, bounds_error=False, fill_value=None)
    return lambda x: table(problem.error(x))[:, None]


def quantecon(problem):
    from quantecon.markov import DiscreteDP

    axes, inputs, costs, after = _table(problem)
    position = np.clip((after - problem.x_bounds[:, 0]) / (2 * problem.x_scale) * (POINTS - 1), 0, POINTS - 1 - 1e-9)
    cell, part = np.divmod(position, 1)
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    weights = np.where(corners, part[:, None], 1 - part[:, None]).prod(axis=-1)
    columns = ((cell[:, None] + corners) @ [POINTS, 1]).astype(int)
    moves = csr_matrix((weights.ravel(), columns.ravel(), np.arange(0, weights.size + 1, 4)), (len(costs), POINTS**2))
    solved = DiscreteDP(-costs, moves, DISCOUNT, *np.divmod(np.arange(len(costs)), LEVELS)).solve("policy_iteration")
    return _law(problem, axes, inputs[solved.sigma].reshape(POINTS, POINTS))


def drake(problem):
    """Its dynamics run in C++, by one third-order Runge-Kutta step. The cost has to be a Python callback."""
    from pydrake.symbolic import Variable, sin
    from pydrake.systems.analysis import ResetIntegratorFromFlags, Simulator
    from pydrake.systems.controllers import DynamicProgrammingOptions, FittedValueIteration, PeriodicBoundaryCondition
    from pydrake.systems.primitives import SymbolicVectorSystem

    axes, inputs, costs, _ = _table(problem)
    dt, costs = problem.plant.dt, costs.reshape(POINTS, POINTS, LEVELS)
    angle, rate, torque = map(Variable, ("angle", "rate", "torque"))
    rates = [rate, 9.81 * sin(angle) - 0.1 * rate + torque]
    system = SymbolicVectorSystem(state=[angle, rate], input=[torque], dynamics=rates)
    simulator = Simulator(system)
    ResetIntegratorFromFlags(simulator, "runge_kutta3", dt).set_fixed_step_mode(True)
    port, steps = system.get_input_port(), [float(side[1] - side[0]) for side in (*axes, inputs)]

    def cost(context):
        (a, r), (u,) = context.get_continuous_state_vector().CopyToVector().tolist(), port.Eval(context).tolist()
        index = round(a / steps[0]) + POINTS // 2, round(r / steps[1]) + POINTS // 2, round(u / steps[2]) + LEVELS // 2
        return costs[index] / dt

    options = DynamicProgrammingOptions()
    options.discount_factor = DISCOUNT
    options.periodic_boundary_conditions = [PeriodicBoundaryCondition(0, -np.pi, np.pi)]
    policy, _ = FittedValueIteration(simulator, cost, [set(axis) for axis in axes], [set(inputs)], dt, options)
    return _law(problem, axes, policy.get_output_values().reshape(POINTS, POINTS).T)
