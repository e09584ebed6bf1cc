"""Running the three layers of the proof."""

import time
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np

from ..core.arrays import Floats, positive
from ..core.errors import ProblemError, ProofError
from ..core.progress import Progress, silent
from ..core.sampling import spread
from ..core.xla import on_cpu
from ..model.checks import check_residual
from ..model.controller import Controller
from ..model.evaluation import integration_error, settling_steps
from ..model.simulation import check_controller
from ..synthesis.scheme import FEW_STATES
from . import pilots
from .certificate import Certificate, Effort
from .checkpoint import Log, Place, logging
from .ellipsoid import Ellipsoid
from .goal import prove_near_goal
from .ladder import climb, has_ladder
from .ledger import Ledger
from .paving import Paving, room
from .ranges import prove_for_ranges
from .search import OutOfTime, Runner, running
from .settling import disturbed_shape, prove_settling
from .sublevel import raise_level
from .tube import Loop

_NEAR_SHARE = 0.1  # of the work or the time, at most, for the second layer or the ladder
_MERGING = 1.5e-6  # seconds a split, kept back for making the tree


def certify(
    controller: Controller | Certificate,
    *,
    seconds: float | None = None,
    enough: float = 1e-3,
    executor: Executor | None = None,
    checkpoint: Place | None = None,
    progress: Progress = silent,
) -> Certificate:
    """Prove where this very controller works, and what it costs there.

    Without `seconds` the work is bounded by count, and the result is repeatable. At `seconds`, or on
    Ctrl-C, it returns what is proved so far. It ends sooner if what seems left to gain is only the share `enough` of
    what is proved. Cells go to `executor`, by default a thread for each core.
    Raises ProofError if not even a neighbourhood of the goal can be proved. If the problem has an
    uncertainty, the claim holds under it, and with parameters or setpoints, for all of their values.

    Given a certificate, it goes on from there and keeps all that is proved. Given a `checkpoint` file, it logs
    its work there, and first takes up any that is logged. Both are trusted as they are, until `recheck`.
    """
    started = time.monotonic()
    earlier = None
    if isinstance(controller, Certificate):
        earlier, controller = controller.flat, controller.controller
    check_controller(controller)
    deadline = None if seconds is None else started + positive(seconds, "seconds")
    enough = positive(enough, "enough")
    with logging(checkpoint, "rounds") as log:
        certificate = _certify(controller.flat, earlier, started, deadline, enough, executor, log, progress)
    return replace(certificate, controller=controller)


def _first_layer(controller: Controller) -> tuple[Ellipsoid, Floats | None]:
    """An ellipsoid whose share is inf is only a shape, from which the loop has yet to be shown to return."""
    problem = controller.problem
    if not problem.constants:
        check_residual(problem)
    if problem.uncertainty:
        return disturbed_shape(controller), None
    if not problem.constants:
        return prove_near_goal(controller), None
    try:
        return prove_for_ranges(controller)
    except ProofError:
        if not problem.drifts:
            raise
    return disturbed_shape(controller), None


def _certify(
    controller: Controller,
    earlier: Certificate | None,
    started: float,
    deadline: float | None,
    enough: float,
    executor: Executor | None,
    log: Log,
    progress: Progress,
) -> Certificate:
    problem = controller.problem
    try:
        ellipsoid, box = (earlier.ellipsoid, earlier.settling) if earlier else _first_layer(controller)
    except ProblemError as error:
        raise ProofError(str(error)) from None
    with running(controller, ellipsoid, executor) as run:
        run.log = log
        if ellipsoid.share == np.inf and not earlier:
            progress("Proving", 0.0, "where it settles")
            ellipsoid, box = prove_settling(problem, ellipsoid, run, settling_steps(controller))
        run.deadline = deadline
        search = _Search(controller, ellipsoid, earlier, run, started, progress)
        try:
            stopped = search.prove(enough)
        except OutOfTime:
            stopped = "time"
        except KeyboardInterrupt:
            if log.replaying:  # a certificate now would hold less than the checkpoint does
                raise
            stopped = "interrupted"
    log.save()
    try:
        certificate = search.certificate(stopped, box)
    except KeyboardInterrupt:  # merging an hour's cells takes many seconds, and one Ctrl-C must not lose them
        if stopped == "interrupted":
            raise
        certificate = search.certificate("interrupted", box)
    if search.pilots is not None:
        _cross_check(certificate, search.pilots)
    errors = spread(problem.box, 2048)
    errors[::8] /= 10
    estimate = integration_error(controller, errors[certificate.contains(problem.goal + errors)])
    return replace(certificate, effort=certificate.effort._replace(integration_error=estimate))


class _Search:
    """What it holds is proved, wherever `prove` is interrupted."""

    def __init__(
        self,
        controller: Controller,
        ellipsoid: Ellipsoid,
        earlier: Certificate | None,
        run: Runner,
        started: float,
        progress: Progress,
    ) -> None:
        self.controller, self.ellipsoid, self.run = controller, ellipsoid, run
        self.started, self.progress = started, progress
        self.ledger, self.longest = Ledger(controller.problem.box), earlier.effort.longest_run if earlier else 0
        self.earlier_work = earlier.effort.cell_steps if earlier else 0
        # Earlier cells, until the ledger holds them all.
        self.inherited = earlier.tree if earlier and len(earlier.tree.bounds) else None
        self.pilots: pilots.Pilots | None = None
        self.growth: list[tuple[int, float]] = []

    def prove(self, enough: float) -> str:
        """Returns why it stopped."""
        problem, run, settling = self.controller.problem, self.run, settling_steps(self.controller)
        self.progress("Proving", 0.0, "compiling")
        if len(problem.goal) <= FEW_STATES and not (problem.uncertainty or problem.constants or self.inherited):
            self._briefly(raise_level(problem, self.ellipsoid, run, settling))
        self.pilots = flown = pilots.fly(self.controller, pilots.starts(problem), self.ellipsoid, 2 * settling, run)
        self.longest = int(flown.steps[flown.home].max(initial=self.longest))
        most_steps = 3 * self.longest // 2 + settling
        paving = Paving(problem, self.ellipsoid, flown, run, most_steps, self.ledger)
        if has_ladder(problem):
            self._briefly(climb(problem, self.ellipsoid, paving.atlas, run, most_steps))
        if self.inherited:
            self.progress("Proving", self._spent(self.started), "reading the cells")
        paving.begin(self.inherited)
        self.inherited, self.growth = None, paving.growth
        for _ in paving.steps():
            self.progress("Proving", self._spent(self.started), f"{paving.proved_share:.2%} of the box")
            if paving.share_left <= enough * paving.proved_share and not run.log.replaying:
                return "finished"
            if run.deadline is None and self._spent(self.started) >= 1 and not run.log.replaying:
                return "work"
            run.check_time(_MERGING * self.ledger.splits)
        return "memory" if paving.share_left else "finished"

    def _briefly(self, rounds: Iterator[Ellipsoid]) -> None:
        compiled_at = None
        for self.ellipsoid in rounds:
            compiled_at = compiled_at or time.monotonic()
            self.progress("Proving", self._spent(self.started), "near the goal")
            # The clock may decide this, so it is logged: a resumed search must take the same turn.
            enough = self._spent(compiled_at) > _NEAR_SHARE
            if self.run.log.answer("enough near the goal", partial(list, [enough]))[0]:
                break

    def _spent(self, since: float) -> float:
        if self.run.deadline is None:
            return self.run.work / _default_work(self.run.loop)
        return (time.monotonic() - since) / (self.run.deadline - self.started)

    def certificate(self, stopped: str, settling: Floats | None) -> Certificate:
        self.progress("Proving", 1.0, "merging the cells")
        simulated = None if self.pilots is None else float(self.pilots.home[: pilots.EVEN].mean())
        outlook = None if stopped in ("finished", "memory") else _outlook(self.growth, self.earlier_work, simulated)
        problem = self.controller.problem
        wider = float(np.prod(2 * problem.x_scale[: problem.order] / problem.widths))  # than what `box_fraction` is of
        simulated, outlook = (share and min(share * wider, 1.0) for share in (simulated, outlook))
        effort = Effort(stopped, self.earlier_work + self.run.work, self.longest, simulated, outlook, None)
        tree = self.inherited or self.ledger.tree(room(problem))
        return Certificate(self.controller, self.ellipsoid, settling, tree, effort)


def _outlook(growth: list[tuple[int, float]], earlier_work: int, simulated: float | None) -> float | None:
    """The share at ten times the work, if the odds of being proved go on growing as a power of the work."""
    if not (growth and simulated):
        return None
    work, shares = np.add(growth, (earlier_work, 0)).T
    earlier, now = np.interp(work[-1] / 3, work, shares, left=0), shares[-1]
    if not 0 < earlier <= now < simulated:
        return None
    before, odds = (share / (simulated - share) for share in (earlier, now))
    odds *= min((odds / before) ** (np.log(10) / np.log(3)), 10)
    return float(simulated * odds / (1 + odds))


def _cross_check(certificate: Certificate, flown: pilots.Pilots) -> None:
    """No proof can fail this. It is a guard against a compiler or a processor that computes wrongly."""
    if (x := pilots.contradiction(certificate, flown)) is not None:
        raise ProofError(
            f"A simulation from {x.tolist()} contradicts the proof, so no certificate is given. "
            "This is a fault in trimtab or in this JAX backend: please report it."
        )


def _default_work(loop: Loop) -> float:
    """In cell-steps, fewer where each is dear, so that the default ends within minutes on two cores."""
    rows = [sum(bias.size for _, bias, _ in program.weights) for program in (loop.law, loop.motion, loop.prices)]
    n, m = len(loop.scale), loop.offset.shape[1]
    effort = (rows[0] + loop.substeps * rows[1] + rows[2]) * (32 + n * (n + m))
    # Few states need little, and many gain little.
    work = min(2e7, 4e11 / effort) if n <= FEW_STATES or n > 7 else min(6e7, 7e11 / effort)
    return work if on_cpu() else 5 * work
