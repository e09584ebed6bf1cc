"""What the searches share: running the kernel in rounds."""

import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from threadpoolctl import threadpool_limits

from ..core.arrays import Floats, Ints
from ..core.machine import cores
from ..core.xla import on_cpu
from ..model.controller import Controller
from . import kernel
from .atlas import Chart
from .checkpoint import Log
from .crew import Crew
from .ellipsoid import Ellipsoid
from .kernel import Cells, Results
from .tube import Loop

_GPU_GROWTH = 8


def largest(scores: Floats, count: int) -> Ints:
    """The indexes of the highest scores, in index order."""
    return np.sort(np.argpartition(-scores, count)[:count]) if count < len(scores) else np.arange(len(scores))


@dataclass
class Runner:
    """Sends rounds of cells to an executor, and counts the work."""

    loop: Loop
    crew: Crew
    log: Log = field(default_factory=Log)
    deadline: float | None = None  # on time.monotonic's clock
    work: int = 0  # cell-steps so far
    _steps_a_cell: float = 50.0

    @property
    def round_size(self) -> int:
        """Enough cells to fill the cores, but few enough for a round to be short."""
        most = (2 if on_cpu() else 4) * kernel.capacity(self.loop)
        return int(np.clip(32 * most / self._steps_a_cell, most // 32, most))

    def least_round(self, splits: int) -> int:
        """Small rounds follow the best order more closely. But on a GPU, each takes as long as its longest run."""
        return splits // 200 if on_cpu() else max(splits // _GPU_GROWTH, 2 * kernel.lane_count(self.loop))

    def parts(self, count: int) -> list[slice]:
        """Of a round. While a GPU follows one, the cores are free to record the one before."""
        parts = 1 if on_cpu() else -(-count // kernel.capacity(self.loop))
        return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]

    def check_time(self, needed: float = 0.0) -> None:
        if self.deadline is not None and not self.log.replaying and time.monotonic() + needed > self.deadline:
            raise TimeoutError

    def __call__(
        self, cells: Cells, chart: Chart, most_steps: int, least_steps: int = 0, loop: Loop | None = None
    ) -> Results:
        """Raises TimeoutError at the deadline, and the round is then lost."""
        self.check_time()
        question = loop or self.loop, chart, cells, (most_steps, least_steps)
        results = Results(*self.log.answer(question, lambda: self.crew.follow(*question, self.check_time)))
        self.work += int(results.steps.sum())
        self._steps_a_cell = float(results.steps.mean())
        return results


@contextmanager
def running(controller: Controller, ellipsoid: Ellipsoid, executor: Executor | None) -> Iterator[Runner]:
    """By default on a thread for each core."""
    threads = ThreadPoolExecutor(cores())
    crew = Crew(executor) if executor else Crew(threads, cores() if on_cpu() else 1)
    try:
        with threadpool_limits(1):  # BLAS's own threads would spin on the cores that these need
            yield Runner(Loop.of(controller, ellipsoid), crew)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
