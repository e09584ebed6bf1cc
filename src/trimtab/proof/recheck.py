"""Proving a certificate again, from nothing but what it holds."""

from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from ..core.arrays import Bools, Floats, Ints, named, whole
from ..core.errors import ProblemError, ProofError
from ..core.progress import Progress, silent
from ..model.evaluation import admissible, settling_steps
from .atlas import Atlas
from .cells import cuts, finest, try_boxes
from .certificate import Certificate
from .goal import highest_level, prove_within
from .kernel import Outcome
from .ladder import climb, has_ladder
from .ledger import highest, rounding
from .opinion import second_opinion
from .paving import room
from .pilots import contradiction, fly
from .ranges import Tile, cover, least_share, settling_reach
from .search import Runner, running
from .settling import returns
from .sublevel import raise_level
from .tree import halves

_PATIENCE, _LEAST_WORK = 10, 2e7  # it gives up after this many times the first proof's work, plus these cell-steps
_SIMULATED = 4096
_BATCH = 2**16  # of the certificate's cells, in order of cost


class Recheck(NamedTuple):
    """What `recheck` did."""

    cells: int  # of the certificate, each proved again
    cell_steps: int
    in_arb: int  # pieces of them, or with samples="all" whole cells, proved in Arb as well
    beyond_arb: int  # more that Arb could not follow; only ever under disturbances

    def __str__(self) -> str:
        unfollowed = f" It could not follow {self.beyond_arb} more." if self.beyond_arb else ""
        return (
            f"The claim holds. The goal's neighbourhood and all {self.cells:,} cells were proved again. "
            f"The second checker confirmed the neighbourhood and {self.in_arb:,} places in the cells.{unfollowed}"
        )


def recheck(
    certificate: Certificate,
    *,
    samples: int | Literal["all"] = 16,
    seed: int | None = None,
    executor: Executor | None = None,
    progress: Progress = silent,
) -> Recheck:
    """Prove the whole claim again, then `samples` random pieces of it in Arb, with code that shares only the tape.

    Raises ProofError if the claim is refuted or cannot be confirmed. Without a `seed`, each call draws new pieces.
    """
    if not isinstance(certificate, Certificate):
        raise ProblemError(f"recheck takes a Certificate, such as load(path), not {certificate!r:.80}.")
    count = None if isinstance(samples, str) and samples == "all" else whole(samples, 'samples, if not "all",', 0)
    if count is None and certificate.controller.problem.schedule:
        raise ProblemError('The second checker takes one value of the parameters at a time, so it cannot do "all".')
    random = np.random.default_rng(seed if seed is None else whole(seed, "seed", 0))
    try:
        posed = certificate.controller
        posed.problem.check_restored()
        certificate = certificate.flat
        admissible(certificate.controller)
    except ProblemError as error:
        raise ProofError(f"The certificate cannot be confirmed. {error}") from None
    boxes, bounds = map(np.concatenate, zip(*certificate.tree.cells(), strict=True))
    sizes = np.diff(boxes)[..., 0].prod(axis=1)

    def drawn(number: int) -> Iterator[tuple[int, Floats]]:
        """Half by volume and half by cell, since small cells lie along the edges."""
        for weights in (sizes / sizes.sum(), None) if sizes.any() else ():
            for cell in random.choice(len(boxes), (number + (weights is not None)) // 2, p=weights):
                yield cell, random.uniform(*boxes[cell].T)

    with running(certificate.controller, certificate.ellipsoid, executor) as run:
        again = _Again(certificate, run)
        progress("Rechecking", 0.0, "near the goal")
        again.ellipsoid()
        again.simulate(np.reshape([point for _, point in drawn(_SIMULATED)], (-1, boxes.shape[1])))
        for share in again.cells(boxes, bounds):
            progress("Rechecking", share, f"{share:.0%} of the cells")

    places = [(cell, None) for cell in range(len(boxes))] if count is None else list(drawn(count))
    pieces = [(boxes[cell], bounds[cell], point) for cell, point in places]
    unfollowed = second_opinion(posed, certificate, again.tiles, pieces, count, random, progress)
    return Recheck(len(boxes), run.work, len(places) - unfollowed, unfollowed)


class _Pieces(NamedTuple):
    boxes: Floats
    claims: Floats

    def rows(self, index: Any) -> "_Pieces":
        return _Pieces(self.boxes[index], self.claims[index])

    def halved(self, chosen: Bools, axes: Ints) -> "_Pieces":
        return _Pieces(halves(self.boxes[chosen], axes[chosen]), self.claims[chosen].repeat(2, axis=0))


class _Again:
    """The fast prover, held to a certificate's own claims. What `effort` says can only make it give up."""

    def __init__(self, certificate: Certificate, run: Runner) -> None:
        self.certificate, self.run, self.problem = certificate, run, certificate.controller.problem
        self.settling = settling_steps(certificate.controller)
        self.most_steps = 2 * (min(max(certificate.effort.longest_run, 0), 10**5) + self.settling)
        self.atlas = Atlas(self.problem.box)
        self.tiles: list[Tile] = []
        self.most_work = _PATIENCE * certificate.effort.cell_steps + _LEAST_WORK

    def ellipsoid(self) -> None:
        certificate, problem, run = self.certificate, self.problem, self.run
        claimed, box = certificate.ellipsoid, certificate.settling
        returning = claimed.share == np.inf
        if (box is None) == bool(problem.uncertainty or problem.drifts or returning) or (
            problem.uncertainty and not returning
        ):
            raise ProofError("The certificate cannot be confirmed: its kind of claim does not fit its uncertainty.")
        attempts: Iterator[bool] = iter(())
        if returning and box is not None:
            attempts = returns(problem, claimed, box, run, self.settling)
        elif problem.constants:
            self.tiles = cover(certificate.controller, claimed.factor, claimed.level, may_shrink=False)[1]
            reach = settling_reach(certificate.controller, self.tiles)
            settles = box is None or bool((np.minimum(-box[:, 0], box[:, 1]) >= reach).all())
            attempts = iter([settles and claimed.share <= least_share(self.tiles)])
        elif claimed.level <= highest_level(problem.box, claimed.factor) and (
            core := prove_within(certificate.controller, claimed)
        ):
            if core.level >= claimed.level:
                return
            attempts = (e.level >= claimed.level for e in raise_level(problem, core, run, self.settling, claimed.level))
        for proved in attempts:
            if proved:
                return
            if run.work > self.most_work:
                break
        raise ProofError("The certificate cannot be confirmed: its claim on the goal's neighbourhood does not prove.")

    def simulate(self, errors: Floats) -> None:
        """Most false claims fail here at once, and with a counterexample."""
        certificate = self.certificate
        runs = fly(certificate.controller, errors, certificate.ellipsoid, self.most_steps, self.run)
        if (x := contradiction(certificate, runs)) is not None:
            raise ProofError(
                f"The certificate is refuted: from {named(self.problem.plant.states, x)}, a simulation breaks a "
                "limit or costs more than its bound."
            )

    def cells(self, boxes: Floats, bounds: Floats) -> Iterator[float]:
        """Cheap cells go first, so that dear ones can land in them. Yields the share that is done."""
        if len(boxes) and has_ladder(self.problem):
            for _ in climb(self.problem, self.certificate.ellipsoid, self.atlas, self.run, self.most_steps):
                pass
        order = np.argsort(highest(bounds, boxes))
        batches = np.array_split(order, 64 + len(order) // _BATCH)
        later = _Pieces(boxes[:0], bounds[:0])
        for done, batch in enumerate(batches):
            yield done / len(batches)
            later = self._prove(_Pieces(np.r_[later.boxes, boxes[batch]], np.r_[later.claims, bounds[batch]]))
        while len(later.boxes):
            yield 1.0
            before, later = later, self._prove(later)
            if np.array_equal(before.boxes, later.boxes):
                self._give_up(later.boxes)

    def _prove(self, pieces: _Pieces) -> _Pieces:
        """Depth first, so that few are open at once. Returns those that must wait for more of the atlas.

        Only under disturbances do any wait: otherwise a small enough piece can be followed all the way home.
        """
        problem, run, atlas, robust = self.problem, self.run, self.atlas, self.problem.uncertainty is not None
        waiting, later = [pieces], [pieces.rows(slice(0))]
        charts = atlas.charts(lambda: run.work)
        while waiting:
            if len((tried := waiting.pop()).boxes) > (most := run.round_size):
                waiting.append(tried.rows(slice(most, None)))
            boxes, claims = tried = tried.rows(slice(most))
            if not len(boxes):
                continue
            small = (np.diff(boxes)[..., 0] / np.diff(problem.box)[:, 0]).prod(axis=1) * atlas.pixels < 0.75
            # Other pieces will land on these, so they leave them half of the room.
            aims = np.where((robust & ~small)[:, None], claims / room(problem) ** 0.5, claims)
            follow = partial(run, chart=next(charts), most_steps=self.most_steps)
            results, found = try_boxes(boxes, problem.error_doubt, self.certificate.ellipsoid.level, follow, aims)
            with np.errstate(all="ignore"):
                excess = highest(found - claims, boxes) + rounding(found, claims, boxes)
            held = (results.outcome == Outcome.LANDED) & (excess <= 0)
            atlas.add(boxes[held], found[held])
            axes, divisible = cuts(boxes, problem.box, results.blame, finest(problem) / 4)
            stuck = (results.outcome == Outcome.ESCAPES) | ~(divisible | robust) | (run.work > self.most_work)
            if (stuck & ~held).any():
                self._give_up(boxes[stuck & ~held])
            now = ~held & divisible & ~(robust & small)
            waiting.append(tried.halved(now, axes))
            later += [tried.halved(~held & divisible & ~now, axes), tried.rows(~held & ~divisible)]
        return _Pieces._make(map(np.concatenate, zip(*later, strict=True)))

    def _give_up(self, boxes: Floats) -> None:
        self.simulate(errors := boxes[:_SIMULATED].mean(axis=2))
        place = named(self.problem.plant.states, self.problem.goal + errors[0])
        raise ProofError(f"The certificate cannot be confirmed: its claim does not prove near {place}.")
