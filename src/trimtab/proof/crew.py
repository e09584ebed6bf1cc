"""Dealing a round of cells to the workers of any executor. No result depends on how they are dealt."""

import os
import pickle
import secrets
import socket
import threading
import time
import zlib
from collections.abc import Callable, Hashable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from functools import cached_property
from typing import Any

import jax
import numpy as np

from . import kernel
from .atlas import Chart, cubes
from .kernel import Cells, Results
from .tube import Loop

_SPARE = 4  # tasks for each known worker, in a round that looks for more
_RECOUNT = 30.0  # seconds between such rounds, once one finds none
_TASK_COST = 3e-3  # seconds that a task takes from this process and the scheduler, as measured for Dask

_held: dict[type, "_Parcel"] = {}  # in each worker's process: the last of each kind


class _Parcel:
    """Something heavy that many tasks need. It is packed once, and only if it leaves this process."""

    def __init__(self, content: Any, name: str | None = None) -> None:
        self.content, self.name = content, name or secrets.token_hex(16)

    @staticmethod
    def shrunk(content: Any) -> Any:
        return content

    @staticmethod
    def restored(content: Any) -> Any:
        return content

    @cached_property
    def _packed(self) -> bytes:
        return zlib.compress(pickle.dumps(self.shrunk(self.content)), 1)

    def __reduce__(self) -> Any:
        return self._unpacked, (self.name, self._packed)

    @classmethod
    def _unpacked(cls, name: str, packed: bytes) -> "_Parcel":
        parcel = cls.__new__(cls)
        vars(parcel).update(name=name, _packed=packed)
        return parcel

    def opened(self) -> Any:
        if not hasattr(self, "content"):
            self.content = self.restored(pickle.loads(zlib.decompress(self._packed)))
        return self.content


class _Rasters(_Parcel):
    """A chart's gaps, highest and lowest. Only single pixels travel, since wider cubes follow from them."""

    @staticmethod
    def shrunk(content: Any) -> Any:
        gaps, highest, lowest = map(np.asarray, content)
        return gaps, highest[0], lowest[0]

    @staticmethod
    def restored(content: Any) -> Any:
        gaps, highest, lowest = content
        return jax.device_put((gaps, cubes(highest, np.maximum), cubes(lowest, np.minimum)))


class _Task:
    """It names its parcels, and carries those that its worker is unlikely to hold."""

    def __init__(self, needs: list[_Parcel], carried: list[_Parcel], *question: Any) -> None:
        self.needs, self.carried, self.question = [(type(p), p.name) for p in needs], carried, question
        self.name = secrets.token_hex(16)  # Dask runs equal tasks only once


def _follow(task: _Task) -> tuple[Hashable, float, Results | None]:
    """Which worker this is, the seconds taken, and the results, or None if it lacks a parcel."""
    worker, began = (socket.gethostname(), os.getpid(), threading.get_ident()), time.monotonic()
    at_hand = {parcel.name: parcel for parcel in (*task.carried, *_held.copy().values())}
    if any(name not in at_hand for _, name in task.needs):
        return worker, 0.0, None
    _held.update({kind: at_hand[name] for kind, name in task.needs})
    loop, (gaps, highest, lowest) = (at_hand[name].opened() for _, name in task.needs)
    chart, *rest = task.question
    results = kernel.follow(loop, chart._replace(gaps=gaps, highest=highest, lowest=lowest), *rest)
    return worker, time.monotonic() - began, results


class Crew:
    """An executor does not say how many workers it has. Unless that is given, they are counted as they answer."""

    def __init__(self, executor: Executor, size: int | None = None) -> None:
        self.executor, self.size = executor, size or 1
        self._count_at, self._seconds_a_cell = np.inf if size else -np.inf, np.inf
        self._loop, self._rasters = _Parcel(None), _Rasters((None,) * 3)

    def follow(
        self, loop: Loop, chart: Chart, cells: Cells, steps: tuple[int, int], tick: Callable[[], None]
    ) -> Results:
        """`kernel.follow` for any number of cells. `tick` is called while it waits, and may raise."""
        count, counting = len(cells.centre), time.monotonic() >= self._count_at
        # A count may deal empty hands. They make new workers compile together, and not each in a round of its own.
        busy = _SPARE * self.size if counting else self._busy(count, kernel.lane_count(loop))
        tasks = busy * -(-count // (busy * kernel.capacity(loop)))
        new, light = self._wrap(loop, chart), chart._replace(gaps=None, highest=None, lowest=None)
        parcels = [self._loop, self._rasters]
        waiting: dict[Future[Any], int] = {}

        def deal(i: int, carried: list[_Parcel]) -> None:
            hand = Cells(*(part[i::tasks] for part in cells))  # like cards, since neighbours take a similar time
            waiting[self.executor.submit(_follow, _Task(parcels, carried, light, hand, *steps))] = i

        workers, answers, seconds = set(), {}, 0.0
        try:
            for i in range(tasks):
                deal(i, new if i < self.size else [])
            while waiting:
                for future in wait(waiting, timeout=0.02, return_when=FIRST_COMPLETED).done:
                    i, (worker, taken, answer) = waiting.pop(future), future.result()
                    workers.add(worker)
                    seconds += taken
                    if answer is None:
                        deal(i, parcels)
                    else:
                        answers[i] = answer
                if waiting:
                    tick()
        finally:
            for future in waiting:
                future.cancel()
        if self._count_at < np.inf:
            self._seconds_a_cell = seconds / count
        if counting:
            self._count_at = time.monotonic() + _RECOUNT * (len(workers) <= self.size)
            self.size = max(self.size, len(workers))
        results = Results(*(np.empty((count, *part.shape[1:]), part.dtype) for part in answers[0]))
        for i, answer in answers.items():
            for whole, part in zip(results, answer, strict=True):
                whole[i::tasks] = part
        return results

    def _busy(self, count: int, lanes: int) -> int:
        """In k tasks, a round takes k * _TASK_COST + its work / k. So more workers than this would slow it."""
        best = np.sqrt(count * self._seconds_a_cell / _TASK_COST)
        return int(np.clip(best, 1, min(self.size, -(-count // lanes))))

    def _wrap(self, loop: Loop, chart: Chart) -> list[_Parcel]:
        """Returns the parcels that are new in this round."""
        new, rasters = [], (chart.gaps, chart.highest, chart.lowest)
        if loop is not self._loop.content:
            self._loop = _Parcel(loop)
            new.append(self._loop)
        if any(a is not b for a, b in zip(rasters, self._rasters.content, strict=True)):
            self._rasters = _Rasters(rasters)
            new.append(self._rasters)
        return new
