"""What the searches share: running the kernel in rounds."""

import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from ..core.arrays import Floats, Ints
from ..core.machine import cores
from ..core.xla import on_cpu
from ..model.controller import Controller
from . import kernel
from .atlas import Chart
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
    executor: Executor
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
        if self.deadline is not None and time.monotonic() + needed > self.deadline:
            raise TimeoutError

    def __call__(
        self, cells: Cells, chart: Chart, most_steps: int, least_steps: int = 0, loop: Loop | None = None
    ) -> Results:
        """Raises TimeoutError at the deadline, and the round is then lost."""
        self.check_time()
        count = len(cells.centre)
        busy = min(cores(), -(-count // kernel.lane_count(self.loop))) if on_cpu() else 1
        tasks = busy * -(-count // (busy * kernel.capacity(self.loop)))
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
        results = Results(*(np.empty((count, *part.shape[1:]), part.dtype) for part in futures[0].result()))
        for i, future in enumerate(futures):
            for whole, part in zip(results, future.result(), strict=True):
                whole[i::tasks] = part
        self.work += int(results.steps.sum())
        self._steps_a_cell = float(results.steps.mean())
        return results


@contextmanager
def running(controller: Controller, ellipsoid: Ellipsoid, executor: Executor | None) -> Iterator[Runner]:
    """By default on a thread for each core."""
    threads = ThreadPoolExecutor(cores())
    try:
        with threadpool_limits(1):  # BLAS's own threads would spin on the cores that these need
            yield Runner(Loop.of(controller, ellipsoid), executor or threads)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
