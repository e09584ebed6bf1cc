"""Dealing work to the workers of any executor. No result depends on how it is dealt."""

import os
import pickle
import secrets
import socket
import threading
import time
import zlib
from collections.abc import Callable, Hashable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from functools import cached_property
from queue import Empty, SimpleQueue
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

    def __init__(self, content: Any) -> None:
        self.content, self.name, self.trips = content, secrets.token_hex(16), 0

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


@dataclass(eq=False)
class Errand:
    """job(loop, chart, *args), for some worker to do."""

    job: Callable[..., Any]
    loop: Loop
    chart: Chart
    args: tuple[Any, ...]
    parcels: list[_Parcel] = field(default_factory=list)  # once it is started
    answer: Any = None


class _Task:
    """It names its parcels, and carries those that its worker is unlikely to hold."""

    def __init__(self, errand: Errand, carried: list[_Parcel]) -> None:
        self.needs, self.carried = [(type(parcel), parcel.name) for parcel in errand.parcels], carried
        self.question = errand.job, errand.chart._replace(gaps=None, highest=None, lowest=None), errand.args
        self.name = secrets.token_hex(16)  # Dask runs equal tasks only once


def _do(task: _Task) -> tuple[Hashable, float, Any]:
    """Which worker this is, the seconds taken, and the answer, or None if it lacks a parcel."""
    worker, began = (socket.gethostname(), os.getpid(), threading.get_ident()), time.monotonic()
    at_hand = {parcel.name: parcel for parcel in (*task.carried, *_held.copy().values())}
    if any(name not in at_hand for _, name in task.needs):
        return worker, 0.0, None
    _held.update({kind: at_hand[name] for kind, name in task.needs})
    loop, (gaps, highest, lowest) = (at_hand[name].opened() for _, name in task.needs)
    job, chart, args = task.question
    answer = job(loop, chart._replace(gaps=gaps, highest=highest, lowest=lowest), *args)
    return worker, time.monotonic() - began, answer


class Crew:
    """An executor does not say how many workers it has. Unless that is given, they are counted as they answer."""

    def __init__(self, executor: Executor, size: int | None = None) -> None:
        self.executor, self.size = executor, size or 1
        self._count_at, self._seconds_a_cell = np.inf if size else -np.inf, np.inf
        self._loop, self._rasters = _Parcel(None), _Rasters((None,) * 3)
        self._out: dict[Future[Any], Errand] = {}
        self._back: SimpleQueue[Future[Any]] = SimpleQueue()
        self._workers: set[Hashable] = set()  # those that answered since the last round began
        self._seconds = 0.0  # and the time that they took

    def start(self, errand: Errand) -> None:
        """Unless it is started already."""
        if errand.parcels:
            return
        rasters = errand.chart.gaps, errand.chart.highest, errand.chart.lowest
        if errand.loop is not self._loop.content:
            self._loop = _Parcel(errand.loop)
        if any(a is not b for a, b in zip(rasters, self._rasters.content, strict=True)):
            self._rasters = _Rasters(rasters)
        errand.parcels = [self._loop, self._rasters]
        self._submit(errand, [parcel for parcel in errand.parcels if parcel.trips < max(self.size, len(self._workers))])

    def _submit(self, errand: Errand, carried: list[_Parcel]) -> None:
        for parcel in carried:
            parcel.trips += 1
        self._out[future := self.executor.submit(_do, _Task(errand, carried))] = errand
        future.add_done_callback(self._back.put)

    def finish(self, errand: Errand, tick: Callable[[], None]) -> Any:
        """A started errand's answer. `tick` is called while it waits, and may raise."""
        while errand.answer is None:
            try:
                future = self._back.get(timeout=0.02)
            except Empty:
                pass
            else:
                done, (worker, seconds, answer) = self._out.pop(future), future.result()
                self._workers.add(worker)
                self._seconds, done.answer = self._seconds + seconds, answer
                if answer is None:
                    self._submit(done, done.parcels)
            if errand.answer is None:
                tick()
        return errand.answer

    def cancel(self) -> None:
        for future in self._out:
            future.cancel()

    def follow(
        self, loop: Loop, chart: Chart, cells: Cells, steps: tuple[int, int], tick: Callable[[], None]
    ) -> Results:
        """`kernel.follow` for any number of cells."""
        count, counting = len(cells.centre), time.monotonic() >= self._count_at
        # A count may deal empty hands. They make new workers compile together, and not each in a round of its own.
        busy = _SPARE * self.size if counting else self._busy(count, kernel.lane_count(loop))
        tasks = busy * -(-count // (busy * kernel.capacity(loop)))
        hands = (Cells(*(part[i::tasks] for part in cells)) for i in range(tasks))  # neighbours take a similar time
        errands = [Errand(kernel.follow, loop, chart, (hand, *steps)) for hand in hands]
        self._workers, self._seconds = set(), 0.0
        for errand in errands:
            self.start(errand)
        answers = [self.finish(errand, tick) for errand in errands]
        if self._count_at < np.inf:
            self._seconds_a_cell = self._seconds / count
        if counting:
            self._count_at = time.monotonic() + _RECOUNT * (len(self._workers) <= self.size)
            self.size = max(self.size, len(self._workers))
        results = Results(*(np.empty((count, *part.shape[1:]), part.dtype) for part in answers[0]))
        for i, answer in enumerate(answers):
            for whole, part in zip(results, answer, strict=True):
                whole[i::tasks] = part
        return results

    def _busy(self, count: int, lanes: int) -> int:
        """In k tasks, a round takes k * _TASK_COST + its work / k. So more workers than this would slow it."""
        best = np.sqrt(count * self._seconds_a_cell / _TASK_COST)
        return int(np.clip(best, 1, min(self.size, -(-count // lanes))))
