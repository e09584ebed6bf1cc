"""The main job: learn a law, then prove it."""

import time
import warnings
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from threading import Event

from .core.arrays import positive
from .core.errors import SolveError, TrimtabWarning
from .core.progress import Progress, silent
from .model.controller import Controller
from .model.problem import Problem
from .proof.certificate import Certificate
from .proof.certify import certify
from .proof.repair import repaired
from .synthesis.critics import Critic
from .synthesis.scheme import Setup
from .synthesis.solve import Law, learn, set_up

_LEARNING, _LEARNING_AT_MOST = 0.45, 0.7  # shares of `seconds`: as planned, and before LQR is proved instead
_REPAIRING = 5.0  # seconds kept back for mending the critic
_AT_ONCE = 1e-9  # seconds: only the neighbourhood of the goal is proved


def design(
    problem: Problem,
    *,
    seconds: float | None = None,
    seed: int = 0,
    critic: Critic | None = None,
    start: Law | None = None,
    executor: Executor | None = None,
    progress: Progress = silent,
) -> Certificate:
    """Learn a law that is both good and provable, and prove its region and cost bound.

    Without `seconds` the work is bounded by count, so the same seed gives the same result. At `seconds`,
    or on Ctrl-C, it returns what is proved by then. If learning has not ended by then, or fails, that is
    a proof of the starting law, with a warning. The other arguments are those of `solve` and `certify`.
    """
    began = time.monotonic()
    seconds = None if seconds is None else positive(seconds, "seconds")
    setup = set_up(problem, "stabilizing", start, seed)._replace(provable=True)
    if seconds is not None:
        setup = setup._replace(deadline=began + _LEARNING * seconds)
    first = replace(setup.start, problem=problem)
    try:
        controller = _learn(setup, critic, progress, seconds and _LEARNING_AT_MOST * seconds)
    except (SolveError, TimeoutError, KeyboardInterrupt) as error:
        interrupted = isinstance(error, KeyboardInterrupt)
        reason = "Learning was interrupted." if interrupted else str(error)
        warnings.warn(f"{reason} This certificate is for the starting law.", TrimtabWarning, stacklevel=2)
        if interrupted:
            certificate = certify(first, seconds=_AT_ONCE)
            return replace(certificate, effort=certificate.effort._replace(stopped="interrupted"))
        controller = first
    repairing = _REPAIRING if seconds is None or seconds >= 20 * _REPAIRING else 0
    left = seconds and max(began + seconds - repairing - time.monotonic(), _AT_ONCE)
    certificate = certify(controller, seconds=left, executor=executor, progress=progress)
    if (
        repairing
        and controller is not first
        and problem.flat is problem
        and certificate.effort.stopped != "interrupted"
    ):
        with suppress(KeyboardInterrupt):
            return repaired(certificate)
    return certificate


def _learn(setup: Setup, critic: Critic | None, progress: Progress, seconds: float | None) -> Controller:
    """In another thread, because compiling cannot be interrupted but can be left behind."""
    abandoned, thread, began = Event(), ThreadPoolExecutor(1), time.monotonic()

    def report(phase: str, done: float, note: str) -> None:
        if abandoned.is_set():
            raise InterruptedError
        progress(phase, done, note)

    try:
        learning = thread.submit(learn, setup, critic, report)
        while wait([learning], timeout=0.05).not_done:
            if seconds is not None and time.monotonic() > began + seconds:
                raise TimeoutError("There was too little time to learn a law.")
        return learning.result()
    finally:
        abandoned.set()
        thread.shutdown(wait=False)
