"""What the searches share: running the kernel in rounds."""

import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.machine import cores
from ..model.controller import Controller
from . import kernel
from .atlas import Chart
from .ellipsoid import Ellipsoid
from .kernel import Cells, Results
from .tube import Loop


def largest(scores: Floats, count: int) -> Ints:
    """The indexes of the highest scores, in index order."""
    return np.sort(np.argpartition(-scores, count)[:count]) if count < len(scores) else np.arange(len(scores))


@dataclass
class Runner:
    """Sends rounds of cells to an executor, and counts the work."""

    loop: Loop
    executor: Executor
    deadline: float | None = None  # on time.monotonic's clock
    work: int = 0  # cell-steps so far
    _steps_a_cell: float = 50.0

    @property
    def round_size(self) -> int:
        """Enough cells to fill the cores, but few enough for a round to be short."""
        most = 256 * kernel.lane_count()
        return int(np.clip(32 * most / self._steps_a_cell, most // 32, most))

    def check_time(self, needed: float = 0.0) -> None:
        if self.deadline is not None and time.monotonic() + needed > self.deadline:
            raise TimeoutError

    def __call__(
        self, cells: Cells, chart: Chart, most_steps: int, least_steps: int = 0, loop: Loop | None = None
    ) -> Results:
        """Raises TimeoutError at the deadline, and the round is then lost."""
        self.check_time()
        count = len(cells.centre)
        busy = min(cores(), -(-count // kernel.lane_count()))
        tasks = busy * -(-count // (busy * kernel.capacity()))
        # Dealt like cards, since neighbours take a similar time.
        hands = [Cells(*(part[i::tasks] for part in cells)) for i in range(tasks)]
        futures = [
            self.executor.submit(kernel.follow, loop or self.loop, chart, hand, most_steps, least_steps)
            for hand in hands
        ]
        try:
            while wait(futures, timeout=0.02).not_done:
                self.check_time()
        finally:
            for future in futures:
                future.cancel()
        order = np.argsort(np.concatenate([np.arange(i, count, tasks) for i in range(tasks)]))
        results = Results(*(np.concatenate(part)[order] for part in zip(*(f.result() for f in futures), strict=True)))
        self.work += int(results.steps.sum())
        self._steps_a_cell = float(results.steps.mean())
        return results


@contextmanager
def running(controller: Controller, ellipsoid: Ellipsoid, executor: Executor | None) -> Iterator[Runner]:
    """By default on a thread for each core."""
    threads = ThreadPoolExecutor(cores())
    try:
        yield Runner(Loop.of(controller, ellipsoid), executor or threads)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
