"""Running the three layers of the proof."""

import time
import warnings
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from ..core.arrays import positive
from ..core.errors import TrimtabWarning
from ..core.progress import Progress, silent
from ..core.sampling import spread
from ..core.xla import cores
from ..model.controller import Controller
from ..model.local import local_loop
from ..model.simulation import check_controller
from .certificate import Certificate, Effort
from .goal import prove_near_goal
from .paving import Paving, fly_pilots
from .search import Runner
from .sublevel import raise_level
from .tube import Loop

DEFAULT_WORK = 20_000_000  # cell-steps, when no time is given
_LEVEL_SHARE = 0.1  # of the work or the time, at most, for the second layer
_ENOUGH = 1e-3  # the search ends when what is left to gain is this share of what is proved
_ROUGH = 0.02  # an integration error, in half-widths of the box, that calls for a warning


def certify(
    controller: Controller,
    *,
    seconds: float | None = None,
    executor: Executor | None = None,
    progress: Progress = silent,
) -> Certificate:
    """Prove where this very controller works, and what it costs there.

    Without `seconds` the work is bounded by count, and the result is repeatable. At `seconds`, or on
    Ctrl-C, it returns what is proved so far. Cells go to `executor`, by default a thread for each core.
    Raises ProofError if not even a neighbourhood of the goal can be proved.
    """
    started = time.monotonic()
    check_controller(controller)
    deadline = None if seconds is None else started + positive(seconds, "seconds")
    problem = controller.problem
    ellipsoid = core = prove_near_goal(controller)
    local = local_loop(problem, controller.K, 0.03)
    assert local is not None
    settling = int(8 * local.time_constant) + 20
    own_threads = ThreadPoolExecutor(cores())
    run = Runner(Loop.of(controller, core), executor or own_threads, deadline)
    paving, longest, simulated = Paving(problem), 0, None

    def spent(since: float = started) -> float:
        return run.work / DEFAULT_WORK if deadline is None else (time.monotonic() - since) / (deadline - started)

    try:
        progress("Proving", 0.0, "compiling")
        first_round = None
        for ellipsoid in raise_level(problem, core, run, settling):  # noqa: B007 - the last one is kept
            first_round = first_round or time.monotonic()
            progress("Proving", spent(), "near the goal")
            if spent(first_round) > _LEVEL_SHARE:
                break
        pilots = fly_pilots(controller, ellipsoid, 2 * settling, run)
        longest, simulated = pilots.longest, float(pilots.share)
        for _ in paving.rounds(ellipsoid, pilots, run, 3 * pilots.longest // 2 + settling):
            progress("Proving", spent(), f"{paving.proved_share:.2%} of the box")
            if paving.open_share <= _ENOUGH * paving.proved_share:
                stopped = "finished"
                break
            if deadline is None and spent() >= 1:
                stopped = "work"
                break
        else:
            stopped = "memory" if paving.open_share else "finished"
    except TimeoutError:
        stopped = "time"
    except KeyboardInterrupt:
        stopped = "interrupted"
    finally:
        own_threads.shutdown(wait=False, cancel_futures=True)
    certificate = Certificate(controller, ellipsoid, paving.tree(), Effort(stopped, run.work, longest, simulated, None))
    return replace(certificate, effort=certificate.effort._replace(integration_error=_integration_error(certificate)))


def _integration_error(certificate: Certificate) -> float | None:
    """An estimate, from states in the region and those that follow them."""
    controller, problem = certificate.controller, certificate.controller.problem
    plant = problem.plant
    if not plant.is_continuous:
        return None
    x = problem.goal + spread(problem.box, 2048) * np.where(np.arange(2048) < 256, 0.1, 1)[:, None]
    x, worst = np.r_[x[certificate.contains(x)], problem.goal[None]], 0.0
    finer = plant.with_substeps(4 * (plant.substeps or 1))
    with np.errstate(all="ignore"):
        for _ in range(4):
            u = controller(x)
            x, exact = plant.advance(x, u), finer.advance(x, u)
            worst = max(worst, float(np.nan_to_num(np.abs(x - exact) / problem.x_scale, nan=1e300).max()))
    if worst > _ROUGH:
        warnings.warn(
            f"With substeps={plant.substeps}, one sample is off by up to {worst:.2g} half-widths of the box inside "
            "the proven region. The proof is of that sampled model, not of the plant: raise substeps.",
            TrimtabWarning,
            stacklevel=3,
        )
    return worst
