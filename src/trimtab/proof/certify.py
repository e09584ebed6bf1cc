"""Running the three layers of the proof."""

import time
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace

from ..core.arrays import positive
from ..core.errors import ProofError
from ..core.machine import cores
from ..core.progress import Progress, silent
from ..core.sampling import spread
from ..model.controller import Controller
from ..model.evaluation import integration_error, settling_steps
from ..model.simulation import check_controller
from .certificate import Certificate, Effort
from .goal import prove_near_goal
from .paving import Paving, Pilots, fly_pilots
from .search import Runner
from .sublevel import raise_level
from .tube import Loop

_LEVEL_SHARE = 0.1  # of the work or the time, at most, for the second layer
_ENOUGH = 1e-3  # the search ends when what is left to gain is this share of what is proved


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
    settling = settling_steps(controller)
    own_threads = ThreadPoolExecutor(cores())
    run = Runner(Loop.of(controller, core), executor or own_threads, deadline)
    paving, pilots, longest, simulated = Paving(problem), None, 0, None

    def spent(since: float = started) -> float:
        if deadline is None:
            return run.work / _default_work(run.loop)
        return (time.monotonic() - since) / (deadline - started)

    try:
        progress("Proving", 0.0, "compiling")
        first_round = None
        for ellipsoid in raise_level(problem, core, run, settling):  # noqa: B007 - the last one is kept
            first_round = first_round or time.monotonic()
            progress("Proving", spent(), "near the goal")
            if spent(first_round) > _LEVEL_SHARE:
                break
        pilots = fly_pilots(controller, ellipsoid, 2 * settling, run)
        longest, simulated = int(pilots.steps[pilots.home].max(initial=0)), float(pilots.share)
        for _ in paving.rounds(ellipsoid, pilots, run, 3 * longest // 2 + settling):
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
    if pilots is not None:
        _cross_check(certificate, pilots)
    errors = spread(problem.box, 2048)
    errors[::8] /= 10
    error = integration_error(controller, errors[certificate.contains(problem.goal + errors)])
    return replace(certificate, effort=certificate.effort._replace(integration_error=error))


def _cross_check(certificate: Certificate, pilots: Pilots) -> None:
    """No proof can fail this. It is a guard against a compiler or a processor that computes wrongly."""
    x = certificate.controller.problem.goal + pilots.errors
    if (refuted := certificate.cost_bound(x) * (1 + 1e-6) < pilots.least_cost).any():
        raise ProofError(
            f"A simulation from {x[refuted.argmax()].tolist()} contradicts the proof, so no certificate is given. "
            "This is a fault in trimtab or in this JAX backend: please report it."
        )


def _default_work(loop: Loop) -> float:
    """In cell-steps, fewer where each is dear, so that the default ends within minutes on two cores."""
    rows = [sum(bias.size for _, bias, _ in program.weights) for program in (loop.law, loop.motion, loop.prices)]
    n, m = len(loop.scale), loop.offset.shape[1]
    return min(2e7, 1e11 / ((rows[0] + loop.substeps * rows[1] + rows[2]) * n * (n + m)))
