"""Small tools for Arb's balls and matrices."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from flint import arb, arb_mat

ZERO, ONE, HALF = arb(0), arb(1), arb(0.5)
EITHER_WAY = arb(0, 1)  # [-1, 1]
FRACTION = arb(0.5, 0.5)  # [0, 1]


def balls(numbers: Iterable[Any]) -> list[arb]:
    return [arb(float(number)) for number in numbers]


def matrix(array: Any) -> arb_mat:
    return arb_mat(np.asarray(array, dtype=float).tolist())


def floats(rows: Iterable[Iterable[arb]]) -> np.ndarray:
    return np.array([list(map(float, row)) for row in rows])


def identity(size: int) -> arb_mat:
    return matrix(np.eye(size))


def total(entries: Iterable[arb]) -> arb:
    """At least the sum of the magnitudes."""
    return sum(map(abs, entries), ZERO).upper()


def length(entries: Iterable[arb]) -> arb:
    """At least the Euclidean norm."""
    return sum((entry * entry for entry in entries), ZERO).upper().sqrt().upper()


def below(square: arb_mat) -> list[list[arb]]:
    """A symmetric matrix whose quadratic form is at most that of every member, by Gershgorin's theorem."""
    rows = ((square + square.transpose()) * HALF).tolist()
    result = [[entry.mid() for entry in row] for row in rows]
    for i, row in enumerate(rows):
        result[i][i] -= total(entry.rad() for entry in row)
    return result


def is_positive_definite(square: arb_mat) -> bool:
    """Whether the quadratic form of every member surely is: elimination meets only positive pivots."""
    rows = below(square)
    while rows:
        (pivot, *top), *rest = rows
        if not pivot > 0:
            return False
        rows = [[entry - first * above / pivot for entry, above in zip(row, top, strict=True)] for first, *row in rest]
    return True
