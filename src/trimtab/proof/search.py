"""What the searches share: getting work done, logged and counted."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np

from ..core.machine import cores, one_blas_thread
from ..core.xla import on_cpu
from ..model.controller import Controller
from . import kernel
from .atlas import Atlas, Chart
from .cells import try_boxes
from .checkpoint import Log
from .crew import Crew, Errand
from .ellipsoid import Ellipsoid
from .kernel import Cells, Results
from .tube import Loop

_GPU_GROWTH = 8


class OutOfTime(Exception):
    """Not a TimeoutError, since a worker or its connection may raise that."""


@dataclass
class Runner:
    """Sends rounds of cells to an executor, and counts the work."""

    loop: Loop
    crew: Crew
    log: Log = field(default_factory=Log)
    deadline: float | None = None  # on time.monotonic's clock
    work: int = 0  # cell-steps so far
    steps_a_cell: float = 50.0
    _sent: deque[Errand] = field(default_factory=deque)

    @property
    def task_work(self) -> int:
        """The cell-steps of a task of subtrees: a few seconds' worth, and enough cells to keep the lanes busy."""
        return int(np.clip(self.steps_a_cell, 32, 128) * kernel.capacity(self.loop))

    @property
    def task_roots(self) -> int:
        """Few enough to leave most of that work for their descendants."""
        most = kernel.capacity(self.loop)
        return int(np.clip(self.task_work / self.steps_a_cell / 4, most // 32, most))

    @property
    def round_size(self) -> int:
        """Enough cells to fill the cores, but few enough for a round to be short."""
        most = 2 * kernel.capacity(self.loop)
        return int(np.clip(32 * most / self.steps_a_cell, most // 32, most))

    def least_round(self, splits: int) -> int:
        """Small rounds follow the best order more closely. But on a GPU, each takes as long as its longest run."""
        return splits // 200 if on_cpu() else max(splits // _GPU_GROWTH, 2 * kernel.lane_count(self.loop))

    def check_time(self, needed: float = 0.0) -> None:
        if self.deadline is not None and not self.log.replaying and time.monotonic() + needed > self.deadline:
            raise OutOfTime

    def __call__(
        self, cells: Cells, chart: Chart, most_steps: int, least_steps: int = 0, loop: Loop | None = None
    ) -> Results:
        """Raises OutOfTime at the deadline, and the round is then lost."""
        self.check_time()
        question = loop or self.loop, chart, cells, (most_steps, least_steps)
        results = Results(*self.log.answer(question, lambda: self.crew.follow(*question, self.check_time)))
        self.work += int(results.steps.sum())
        self.steps_a_cell = float(results.steps.mean())
        return results

    def send(self, job: Callable[..., Any], chart: Chart, *args: Any) -> None:
        """Have a worker do job(loop, chart, *args), unless the log holds its answer."""
        self._sent.append(Errand(job, self.loop, chart, args))

    def receive(self) -> Sequence[Any]:
        """The arrays in the answer to the oldest errand. Raises OutOfTime at the deadline."""
        self.check_time()
        errand = self._sent.popleft()

        def work_out() -> list[Any]:
            for each in (errand, *(() if self.log.replaying else self._sent)):
                self.crew.start(each)
            return jax.tree.leaves(self.crew.finish(errand, self.check_time))

        return self.log.answer((errand.loop, errand.chart, errand.args), work_out)


@contextmanager
def running(controller: Controller, ellipsoid: Ellipsoid, executor: Executor | None) -> Iterator[Runner]:
    """By default on a thread for each core."""
    threads = ThreadPoolExecutor(cores())
    crew = Crew(executor) if executor else Crew(threads, cores() if on_cpu() else 1)
    try:
        with one_blas_thread:
            yield Runner(Loop.of(controller, ellipsoid), crew)
    finally:
        crew.cancel()
        threads.shutdown(wait=False, cancel_futures=True)


def compile_ahead(controller: Controller) -> None:
    """Start compiling the kernel for laws of this shape, with the time that the cores have to spare."""
    flat, problem = controller.flat, controller.flat.problem

    def follow_nothing() -> None:
        any_ellipsoid = Ellipsoid(np.triu(np.random.default_rng(0).random((problem.order,) * 2)), 1.0, 1.0)
        follow = partial(kernel.follow, Loop.of(flat, any_ellipsoid), Atlas.blank(problem.box), most_steps=1)
        try_boxes(problem.box[None][:0], problem.error_doubt, 0.0, follow)

    thread = ThreadPoolExecutor(1)
    thread.submit(follow_nothing)  # if this fails, the proof will say why
    thread.shutdown(wait=False)
