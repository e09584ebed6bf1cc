"""Following all the runs from a set of states until they land in the ellipsoid."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from flint import arb

from .affine import Affine, cut, either, least, most, quadratic
from .arithmetic import Undefined
from .balls import EITHER_WAY, HALF, ZERO, balls, floats, identity, matrix, total
from .form import Form, combine
from .loop import Limits, Loop, moved
from .zonotope import is_in_ball, reduced, width

Disturbances = tuple[np.ndarray, np.ndarray, np.ndarray]  # per step, of the measurement, of the actuator

_MOST_STEPS = 20_000
_PATIENCE = 100  # steps
_MOST_BRANCHES = 64
_TIDY_EVERY = 16  # steps, since rounding wraps until it is made a symbol
_FAR = 1e100


class Claim(NamedTuple):
    """From `start`, the loop keeps `limits` until V <= `target`, and the cost so far plus V / share is in `budget`."""

    start: list[Form]  # in its own n symbols; the caller checks its limits
    budget: Form | None
    target: arb
    limits: Limits
    least_steps: int = 0


class Failure(NamedTuple):
    reason: str
    certain: bool  # every run from the start does break the claim
    stretch: np.ndarray  # how much each of the start's symbols spread the runs


class _Run(NamedTuple):
    e: list[Form]
    left: Form  # of the budget
    steps: int


class _Stuck(Exception):
    def __init__(self, what: str, certain: bool = False) -> None:
        super().__init__(f"{'' if certain else 'may '}{what}")
        self.certain = certain


class Follower:
    def __init__(
        self, loop: Loop, names: Sequence[str], factor: np.ndarray, share: float, disturbances: Disturbances | None
    ) -> None:
        n = len(factor)
        self.loop, self.names, self.metric = loop, names, factor
        self.factor, self.unit, self.price = matrix(factor), identity(n), 1 / arb(share)
        self.robust = disturbances is not None
        self.pushes, self.noises, self.slips = map(
            balls, disturbances or (np.zeros(n), np.zeros(n), np.zeros(len(loop.trim)))
        )
        # Splitting shrinks every error but the disturbances, so those need many more symbols.
        self.kept = 32 * n if self.robust else 3 * n

    def failure(self, claim: Claim) -> Failure | None:
        """None if the claim is proved."""
        n, branches = len(claim.start), 1
        runs, stretch = [_Run(claim.start, claim.budget or Form(ZERO), 0)], np.zeros(n)
        try:
            while runs:
                run = runs.pop()
                run = run._replace(e=moved(run.e, self._nearest_turns(run.e), -1))
                if run.steps:
                    self._check_limits(run.e, claim.limits)
                stretch += np.abs(self.metric @ floats(form.padded(n)[:n] for form in run.e)).sum(axis=0)
                if run.steps >= claim.least_steps and self._has_landed(run, claim):
                    continue
                if claim.budget and not least(run.left) >= 0:
                    # Under disturbances, some runs may have landed already, and stopped paying.
                    raise _Stuck("cost more than the bound", most(run.left) < 0 and not self.robust)
                if self._is_hopeless(run, claim):
                    raise _Stuck("never reach the ellipsoid")
                after = self._successors(run, priced=claim.budget is not None)
                if (branches := branches + len(after) - 1) > _MOST_BRANCHES:
                    raise _Stuck("keep parting at a seam")
                runs += after
        except Undefined:
            return Failure(f"the loop may be undefined at step {run.steps}", False, stretch)
        except _Stuck as stuck:
            certain = stuck.certain and branches == 1  # a branch may hold no true run
            reason = str(stuck) if certain or not stuck.certain else f"may {stuck}"
            return Failure(f"runs {reason}, at step {run.steps}", certain, stretch)
        return None

    def _nearest_turns(self, e: list[Form]) -> list[arb]:
        return [
            period * (form.centre / period + HALF).mid().floor().mid() if period > 0 else ZERO
            for form, period in zip(e, self.loop.periods, strict=True)
        ]

    def _check_limits(self, e: list[Form], limits: Limits) -> None:
        for name, form, (floor, ceiling), period in zip(self.names, e, limits, self.loop.periods, strict=True):
            low, high = least(form), most(form)
            if not ((floor is None or low >= floor) and (ceiling is None or high <= ceiling)):
                outside = (floor is not None and high < floor) or (ceiling is not None and low > ceiling)
                raise _Stuck(f"break the limits of {name}", outside and not period > 0 and not self.robust)
            if not (low > -_FAR and high < _FAR):
                raise _Stuck("diverge")

    def _has_landed(self, run: _Run, claim: Claim) -> bool:
        centre = self.metric @ [float(form.centre) for form in run.e]
        if not centre @ centre <= float(claim.target):
            return False
        y = combine(self.factor, run.e)
        value = quadratic(self.unit, y)
        if not (most(value) <= claim.target or (self.robust and is_in_ball(y, claim.target))):
            return False
        return claim.budget is None or least(run.left - value.times(self.price)) >= 0

    def _is_hopeless(self, run: _Run, claim: Claim) -> bool:
        if claim.budget or run.steps < _PATIENCE:
            return run.steps >= _MOST_STEPS
        # No budget ends these runs, and by now a spread that is too wide for the target is unlikely to shrink.
        spread = np.abs(self.metric @ floats(form.padded(width(run.e))[len(run.e) :] for form in run.e)).sum(axis=1)
        return run.steps >= _MOST_STEPS // 10 or spread.max() ** 2 > float(claim.target)

    def _successors(self, run: _Run, priced: bool) -> list[_Run]:
        """One step, on each side of any seam that the states or their readings lie across."""
        first = Affine(width([*run.e, run.left]))
        reading = _disturbed(first, run.e, self.noises)
        sides = list(product(self._wrappings(run.e), self._wrappings(reading)))
        outcomes = [self._step(Affine(first.symbols), run, *side, reading, priced) for side in sides]
        # Each true run is on one side only, so the sides can use the same new symbols, and like errors merge.
        merged = outcomes[0]
        for other in outcomes[1:]:
            merged = _Run(list(map(either, merged.e, other.e)), either(merged.left, other.left), run.steps + 1)
        if len(outcomes) > 1 and not all(4 * form.centre.rad() <= total(form.terms) for form in merged.e):
            return [self._tidied(outcome, False) for outcome in outcomes]  # the loop jumps at the seam
        return [self._tidied(merged, len(outcomes) > 1)]

    def _wrappings(self, e: list[Form]) -> list[tuple[arb, ...]]:
        """Each set of whole periods that wrapping may take off."""
        choices = []
        for form, period in zip(e, self.loop.periods, strict=True):
            if not period > 0:
                choices.append([ZERO])
                continue
            first, last = (least(form) / period + HALF).lower().floor(), (most(form) / period + HALF).upper().floor()
            if not last - first <= 1:
                raise _Stuck("spread over a whole turn")
            choices.append([first * period] if first == last else [first * period, last * period])
        return list(product(*choices))

    def _step(
        self,
        affine: Affine,
        run: _Run,
        turns: Sequence[arb],
        read_turns: Sequence[arb],
        reading: list[Form],
        priced: bool,
    ) -> _Run:
        loop, e, symbols = self.loop, moved(run.e, turns, -1), affine.symbols
        if not loop.keeps_constraints(Affine(symbols), e):
            raise _Stuck("break a constraint")
        reading = moved(reading, read_turns, -1)
        wanted = moved(affine.run(loop.law, reading), loop.law_at_goal, -1)
        v = affine.condensed(loop.clip(affine, reading, wanted), symbols)
        left = run.left
        if priced:
            left -= quadratic(loop.weights, e + v)
            if loop.q:
                left -= cut(Affine(symbols).run(loop.q, loop.states(e))[0], symbols)
        after = moved(loop.step(affine, e, _disturbed(affine, v, self.slips)), loop.step_at_goal, -1)
        # The turns go back on, so that the two sides of a seam end up next to each other.
        return _Run(moved(_disturbed(affine, after, self.pushes), turns), left, run.steps + 1)

    def _tidied(self, run: _Run, merged: bool) -> _Run:
        if not (merged or run.steps % _TIDY_EVERY == 0 or width(run.e) > self.kept + 4 * len(run.e) + 4):
            return run
        if not all(total(form.terms) < _FAR for form in run.e):
            raise _Stuck("diverge")
        return _Run(*reduced(run.e, run.left, self.metric, self.kept), run.steps)


def _disturbed(affine: Affine, forms: list[Form], sizes: list[arb]) -> list[Form]:
    return [
        form if size.is_zero() else affine.named(form.plus(size * EITHER_WAY))
        for form, size in zip(forms, sizes, strict=True)
    ]
