"""Polynomials in a few variables that range over [-1, 1], for arrays or symbols."""

from collections.abc import Sequence
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np

from .arrays import Floats
from .sampling import spread


def monomials(variables: Sequence[Any], degree: int) -> list[Any]:
    """All from degree 1 up. Each is the product of two halves, so that a tape of them is shallow."""
    terms: dict[tuple[int, ...], Any] = {}
    for count in range(1, degree + 1):
        for key in combinations_with_replacement(range(len(variables)), count):
            terms[key] = terms[key[: count // 2]] * terms[key[count // 2 :]] if count > 1 else variables[key[0]]
    return list(terms.values())


def nodes(size: int, count: int) -> Floats:
    """Points to fit on: the corners, and more that crowd towards the edges as Chebyshev's do."""
    return np.r_[list(product([-1.0, 1.0], repeat=size)), np.cos(spread(np.tile([0, np.pi], (size, 1)), count))]


def fitted(points: Floats, values: Floats, degree: int) -> tuple[Floats, Floats]:
    """By least squares: a row of weights for each monomial, and each column's worst error. There is no constant."""
    terms = np.transpose(monomials(list(points.T), degree))
    weights = np.linalg.lstsq(terms, values)[0]
    return weights, np.abs(terms @ weights - values).max(axis=0)
