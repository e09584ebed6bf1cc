"""The main job: learn a law, then prove it."""

import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from . import files
from .core.arrays import positive
from .core.errors import SolveError, TrimtabWarning
from .core.progress import Progress, silent
from .model.controller import Controller
from .model.problem import Problem
from .output.fingerprint import fingerprint
from .proof.certificate import Certificate
from .proof.certify import certify
from .proof.checkpoint import Log, Place, logging
from .proof.repair import repaired
from .proof.search import compile_ahead
from .synthesis.critics import Basis, Critic
from .synthesis.scheme import Setup
from .synthesis.solve import Law, learn, set_up

_LEARNING, _LEARNING_AT_MOST = 0.45, 0.7  # shares of `seconds`: as planned, and before LQR is proved instead
_REPAIRING = 5.0  # seconds kept back for mending the critic
_ENOUGH = 0.01  # above one state, the last 1% of a region takes several times as long as the rest
_AT_ONCE = 1e-9  # seconds: only the neighbourhood of the goal is proved
_UNLEARNED = "This certificate is for the starting law."


def design(
    problem: Problem,
    *,
    seconds: float | None = None,
    seed: int = 0,
    critic: Critic | None = None,
    start: Law | None = None,
    executor: Executor | None = None,
    checkpoint: Place | None = None,
    progress: Progress = silent,
) -> Certificate:
    """Learn a law that is both good and provable, and prove its region and cost bound.

    Without `seconds` the work is bounded by count, so the same seed gives the same result. At `seconds`,
    or on Ctrl-C, it returns what is proved by then. If learning has not ended by then, or fails, that is
    a proof of the starting law, with a warning. The other arguments are those of `solve` and `certify`.
    A `checkpoint` keeps the learned law as well as the proof.
    """
    began = time.monotonic()
    seconds = None if seconds is None else positive(seconds, "seconds")
    setup = set_up(problem, "stabilizing", start, seed)._replace(provable=True)
    first = replace(setup.start, problem=problem)
    if seconds is not None:
        setup = setup._replace(deadline=began + _LEARNING * seconds)
    elif executor is None:
        setup = setup._replace(preview=lambda law: compile_ahead(replace(first, law=law)))
    learning = False
    try:
        with logging(checkpoint, "law") as log:
            learning = not log.replaying
            lesson = partial(_lesson, setup, critic, progress, seconds and _LEARNING_AT_MOST * seconds)
            learned = lesson() if checkpoint is None else _logged(log, first, seed, critic, lesson)
    except KeyboardInterrupt:
        if not learning:  # the checkpoint may hold a far better certificate
            raise
        warnings.warn(f"Learning was interrupted. {_UNLEARNED}", TrimtabWarning, stacklevel=2)
        certificate = certify(first, seconds=_AT_ONCE)
        return replace(certificate, effort=certificate.effort._replace(stopped="interrupted"))
    if isinstance(learned, str):
        warnings.warn(f"{learned} {_UNLEARNED}", TrimtabWarning, stacklevel=2)
    controller = first if isinstance(learned, str) else learned
    repairing = _REPAIRING if seconds is None or seconds >= 20 * _REPAIRING else 0
    left = seconds and max(began + seconds - repairing - time.monotonic(), _AT_ONCE)
    settings: Any = {"executor": executor, "checkpoint": checkpoint, "progress": progress}
    if seconds is None and len(problem.flat.goal) > 1:
        settings["enough"] = _ENOUGH
    certificate = certify(controller, seconds=left, **settings)
    if (
        repairing
        and controller is not first
        and problem.flat is problem
        and certificate.effort.stopped != "interrupted"
    ):
        with suppress(KeyboardInterrupt):
            return repaired(certificate)
    return certificate


def _logged(
    log: Log, first: Controller, seed: int, critic: Critic | None, lesson: Callable[[], Controller | str]
) -> Controller | str:
    """What the lesson gives, or gave before. The log holds a law as the bytes of its file."""
    # A function's repr changes from run to run, so a Basis is known by its kind alone.
    question = fingerprint(first), int(seed), "Basis" if isinstance(critic, Basis) else repr(critic)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "law")

        def packed() -> tuple[Any, str]:
            if isinstance(learned := lesson(), str):
                return 0, learned
            files.save(learned, path)
            return np.fromfile(path, np.uint8), ""

        law, failure = log.answer(question, packed)
        if str(failure):
            return str(failure)
        law.tofile(path)
        return replace(files.load(path), problem=first.problem)


def _lesson(setup: Setup, critic: Critic | None, progress: Progress, seconds: float | None) -> Controller | str:
    """The law, or why there is none."""
    try:
        return _learn(setup, critic, progress, seconds)
    except (SolveError, TimeoutError) as error:
        return str(error)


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
