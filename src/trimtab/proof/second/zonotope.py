"""Sets of states, as one affine form a state."""

from collections.abc import Sequence

import numpy as np
from flint import arb, arb_mat

from .balls import EITHER_WAY, HALF, ZERO, balls, floats, identity, is_positive_definite, matrix, total
from .form import Form


def from_box(box: np.ndarray) -> list[Form]:
    sides = [balls(side) for side in box]
    return [Form((low + high) * HALF, [ZERO] * i + [(high - low) * HALF]) for i, (low, high) in enumerate(sides)]


def width(forms: Sequence[Form]) -> int:
    return max(len(form.terms) for form in forms)


def reduced(state: list[Form], companion: Form, metric: np.ndarray, kept: int) -> tuple[list[Form], Form]:
    """The same states in at most `kept` + n symbols, and a form that shared the old ones. The first n stay.

    The other symbols, and all rounding, go into a box along their own principal axes, so that little wraps.
    """
    n = len(state)
    count = max(n, width([*state, companion]))
    rows = [form.padded(count) for form in state]
    columns = metric @ floats(rows)
    order = [*range(n), *(n + np.argsort(-np.abs(columns[:, n:]).sum(axis=0), kind="stable")).tolist()]
    stay, go = order[:kept], order[kept:]
    sizes = np.abs(columns[:, go]).sum(axis=0) + 1e-300
    axes = np.linalg.eigh(columns[:, go] / sizes @ columns[:, go].T)[1]
    basis = matrix(np.linalg.solve(metric, axes))
    rounding = [
        total([form.centre.rad(), *(row[j].rad() for j in stay)]) for form, row in zip(state, rows, strict=True)
    ]
    folded = arb_mat([[error * EITHER_WAY, *(row[j] for j in go)] for error, row in zip(rounding, rows, strict=True)])
    extents = [total(row) for row in basis.solve(folded, nonstop=True).tolist()]
    result = [
        Form(form.centre.mid(), [row[j].mid() for j in stay] + [a * b for a, b in zip(axis, extents, strict=True)])
        for form, row, axis in zip(state, rows, basis.tolist(), strict=True)
    ]
    shared = companion.padded(count)
    return result, Form(companion.centre + total(shared[j] for j in go) * EITHER_WAY, [shared[j] for j in stay])


def is_in_ball(forms: Sequence[Form], level: arb) -> bool:
    """Whether the sum of squares is surely below `level`. It is nearly tight even for a wide set.

    With the centre as one more column g, and any positive weights d, Cauchy and Schwarz give
    (sum |w . g|)^2 <= sum d * sum (w . g)^2 / d in each direction w.
    """
    count = width(forms)
    rows = [[form.centre, *form.padded(count)] for form in forms]
    columns, focus = floats(rows) / (float(level) ** 0.5 + 1e-300), np.eye(len(forms))
    for _ in range(12):  # shift the weights towards the directions in which the bound is worst
        weights = np.linalg.norm(focus @ columns, axis=0) + 1e-12
        shape = columns / weights @ columns.T
        focus = focus @ shape
        focus /= np.linalg.norm(focus) + 1e-300
    if not weights.sum() * np.linalg.eigvalsh(shape)[-1] < 1:
        return False
    shares = balls(weights)
    divided = arb_mat([[entry / share for entry, share in zip(row, shares, strict=True)] for row in rows])
    return is_positive_definite(identity(len(rows)) * level - divided * arb_mat(rows).transpose() * total(shares))
