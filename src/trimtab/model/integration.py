"""How many Runge-Kutta steps a sample needs, and how wrong they are. These are estimates."""

import numpy as np

from ..core.arrays import Floats
from ..core.errors import ProblemError
from ..core.sampling import within
from .plant import MAX_SUBSTEPS, Plant

# Errors of one sample, as shares of the distance that it moves. The worst is looser, since a plant with a
# jump converges slowly wherever a step crosses it.
TYPICAL_ERROR, WORST_ERROR = 1e-4, 1e-2
_AT_THE_GOAL, _USELESS = 2e-5, 0.25


@np.errstate(all="ignore")
def step_errors(plant: Plant, x: Floats, u: Floats, scale: Floats, box: Floats) -> Floats:
    """The error of each sample that ends in the box, or should have. Other samples are left out."""
    coarse, fine = plant.advance(x, u), plant.refined.advance(x, u)
    matters = within(coarse, box) | within(fine, box)
    moved = np.abs((fine - x) / scale).max(axis=1)
    errors = np.abs((coarse - fine) / scale).max(axis=1) / (moved + 1e-9)
    return np.nan_to_num(errors[matters], nan=np.inf)


@np.errstate(all="ignore")
def _linear_error(slope: Floats, dt: float, substeps: int, scale: Floats) -> float:
    """The error in the linearisation at the goal, against the exact exponential."""
    from scipy.linalg import expm  # here, so that loading a saved law does not wait for SciPy

    flow = np.zeros((len(scale), len(scale)))
    flow[: len(slope)] = dt * slope * scale / scale[: len(slope), None]
    one, h = np.eye(len(scale)), flow / substeps
    sampled = np.linalg.matrix_power(one + h @ (one + h @ (one + h @ (one + h / 4) / 3) / 2), substeps)
    exact = expm(flow)
    errors = np.abs(sampled - exact).max(axis=0) / (np.abs(exact - one).max(axis=0) + 1e-300)
    return float(np.nan_to_num(errors.max(), nan=np.inf))


def with_enough_substeps(plant: Plant, slope: Floats, points: Floats, scale: Floats, box: Floats) -> Plant:
    """The plant with its substeps chosen, or checked, on these rows of (x, u). `slope` is df at the goal."""
    if not plant.is_continuous:
        return plant
    n, dt = len(plant.states), plant.dt or 1.0
    if plant.substeps is not None:
        if (error := _linear_error(slope, dt, plant.substeps, scale)) > _USELESS:
            fastest = np.abs(np.linalg.eigvals(slope[:, :n])).max()
            raise ProblemError(
                f"The integration step dt / substeps = {dt / plant.substeps:g} is too long for this stiff plant, "
                f"whose fastest mode has the rate {fastest:.4g}: the sampled model is off by {error:.3g} times "
                "its own motion. Raise substeps, or leave it out to have it chosen."
            )
        return plant
    substeps = 1
    while substeps <= MAX_SUBSTEPS:
        if _linear_error(slope, dt, substeps, scale) <= _AT_THE_GOAL:
            candidate = plant.with_substeps(substeps)
            errors = np.sort(np.r_[0, step_errors(candidate, points[:, :n], points[:, n:], scale[:n], box)])
            if errors[int(0.9 * len(errors))] <= TYPICAL_ERROR and errors[-1] <= WORST_ERROR:
                return candidate
        substeps = substeps + 1 if substeps < 4 else substeps + 2 ** (substeps.bit_length() - 2)
    raise ProblemError(
        f"Even {MAX_SUBSTEPS} substeps do not integrate this plant accurately over dt = {dt:g} in its box. "
        "Shorten dt, narrow the box, remove the plant's fastest mode, or fix substeps yourself."
    )
