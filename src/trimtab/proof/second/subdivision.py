"""Proving a claim on a box, or on a piece round a point, by halving."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, count, islice
from math import isqrt

import numpy as np

from ...core.errors import ProofError
from .runs import Failure

_FINEST = 2.0**-44  # of a side's distance from 0, so that floats can still halve it
_MOST_PIECES = 200_000
_PROBE_EVERY = 4  # halvings


class Refuted(ProofError):
    """The claim is false, and not just beyond this checker."""


def verdict(subject: str, certain: bool, reason: str) -> ProofError:
    return Refuted(f"{subject} is refuted{reason}") if certain else ProofError(f"{subject} cannot be confirmed{reason}")


@dataclass(frozen=True)
class Subdivision:
    subject: str
    attempt: Callable[[np.ndarray], Failure | None]  # None once all that is claimed in this box is proved
    errors: Callable[[np.ndarray], np.ndarray]  # a point as e, for messages
    smallest: np.ndarray  # sides

    def prove_all(self, box: np.ndarray, suspects: Iterable[np.ndarray]) -> None:
        """Depth first, so that a thin flaw is run to ground at once.

        As failures mount, it tries the suspect points and then points all over the box, to find a broad flaw early.
        """
        random = np.random.default_rng(0)
        scouts = chain(suspects, (random.uniform(*box.T) for _ in count()))
        waiting, failures = [(box, 0)], 0
        for _ in range(_MOST_PIECES):
            piece, depth = waiting.pop()
            if failure := self.attempt(piece):
                centre = piece.mean(axis=1)
                for point in islice(scouts, isqrt(16 * failures + 16) - isqrt(16 * failures)):
                    self._probe(point)
                failures += 1
                if depth % _PROBE_EVERY == _PROBE_EVERY - 1:
                    self._probe(centre)
                if not (wide := self._wide(piece)).any():
                    raise self._error(centre, failure.reason, False)
                axis = int(np.where(wide, failure.stretch, -1).argmax())
                for end in (0, 1):
                    half = piece.copy()
                    half[axis, end] = centre[axis]
                    waiting.append((half, depth + 1))
            if not waiting:
                return
        raise self._error(piece.mean(axis=1), f"{_MOST_PIECES:,} pieces were not enough", False)

    def prove_near(self, box: np.ndarray, point: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """The piece that was proved. The first one tried has at most these sides."""
        piece, probed = box, False
        while (long := (piece[:, 1] - piece[:, 0] > sides) & self._wide(piece)).any():
            piece = _towards(piece, point, long)
        while failure := self.attempt(piece):
            if not self._wide(piece).any():
                self._probe(point)
                raise self._error(point, failure.reason, False)
            if not probed and (piece[:, 1] - piece[:, 0] <= sides / 64).all():
                self._probe(point)
                probed = True
            for _ in range(2):
                piece = _towards(piece, point, self._wide(piece))
        return piece

    def _probe(self, point: np.ndarray) -> None:
        """If one point cannot be proved, no splitting will help."""
        if failure := self.attempt(np.c_[point, point]):
            raise self._error(point, failure.reason, failure.certain)

    def _wide(self, piece: np.ndarray) -> np.ndarray:
        return piece[:, 1] - piece[:, 0] > np.maximum(self.smallest, _FINEST * np.abs(piece).max(axis=1))

    def _error(self, point: np.ndarray, reason: str, certain: bool) -> ProofError:
        return verdict(self.subject, certain, f" at x - goal = {self.errors(point).tolist()}: {reason}.")


def _towards(piece: np.ndarray, point: np.ndarray, axes: np.ndarray) -> np.ndarray:
    centre = piece.mean(axis=1)
    halves = np.where((point >= centre)[:, None], np.c_[centre, piece[:, 1]], np.c_[piece[:, 0], centre])
    return np.where(axes[:, None], halves, piece)
