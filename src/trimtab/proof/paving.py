"""The third layer: cells of the box that provably land in the ellipsoid.

Cells are tried in order of the volume that they are likely to add. Up to three states, pilots say where
that is. Above, some pilots are followed down the tree as scouts, and a forecast learns from them.

At first each round is one generation of the best cells, and waits for the last. Once a small share of the work so
far is enough for several tasks, whole subtrees go out, and more are sent while those grow. They are recorded in the
order in which they were sent, so the result does not depend on the workers.

Every few hundred tasks a stage ends: all come back, and the search goes on from a state that a checkpoint can hold.
"""

from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..core.arrays import Ints
from ..model.problem import Problem
from ..synthesis.scheme import FEW_STATES
from .atlas import Atlas, Chart
from .cells import finest
from .checkpoint import Arrays
from .ellipsoid import Ellipsoid
from .forecast import Forecaster, lessons
from .frontier import MOST_OPEN, Frontier, Open
from .kernel import capacity
from .ledger import Entry, Ledger
from .pilots import Pilots, natural
from .search import Runner
from .subtrees import Growth, Plan, Riders, children_of, grow, grow_alone
from .tree import Tree

MOST_SPLITS = 24_000_000  # this bounds the memory
_SCOUTS, _SCOUTED_DEPTH = 1024, 7  # halvings a state
_RELEARN = 1.3  # the growth in work after which the forecast learns again
_AHEAD = 1 / 8  # of the work so far may be out with the workers. More would choose cells on older results
_ROUNDS_OUT = 4
_MOST_ROOTS = MOST_OPEN // 16  # in a round, so that they are still the pick of the frontier
_BAR = 0.75  # of the least worth in its round, for a half to be tried in the same task
_STAGE = 2**22  # its tasks times their capacity. Running a stage again from its log takes some 15 seconds


class _Out(NamedTuple):
    """What is kept of a task until it is back."""

    splits: int
    riders: Ints
    gain: float


class Paving:
    def __init__(
        self, problem: Problem, target: Ellipsoid, pilots: Pilots, run: Runner, most_steps: int, ledger: Ledger
    ) -> None:
        self.problem, self.run, self.ledger, self.proved_share = problem, run, ledger, 0.0
        self.growth: list[tuple[int, float]] = []  # the work and the proven share, step by step
        n, one, no = len(problem.goal), np.ones(1), np.zeros(1, bool)
        self.frontier = Frontier(Open(np.zeros(1, np.int32), problem.box[None], one, one, one, ~no, no, no))
        self.atlas, self._out = Atlas(problem.box), deque[_Out]()
        self._plan = Plan(
            problem.box, problem.error_doubt, finest(problem), target.level, most_steps, self.atlas.pixels
        )
        is_natural = np.arange(len(pilots.home)) >= len(pilots.home) - len(natural(problem))
        # A disturbed cell must wait for the atlas.
        wanted_above = np.where(is_natural & pilots.home & (problem.uncertainty is None), 0, np.inf)
        self._forecaster, self._learned_at = None, 0
        if n > FEW_STATES:
            self._forecaster, self._plan = Forecaster(problem.x_scale), self._plan._replace(teaching=1)
            wanted_above[np.flatnonzero(pilots.home)[:_SCOUTS]] = 0.5 ** (_SCOUTED_DEPTH * n)
            lost = pilots.errors[~pilots.home]
            self._forecaster.note(lessons(lost, np.full(len(lost), _SCOUTED_DEPTH * n), np.zeros(len(lost), bool)))
        self._riders = Riders(np.zeros(len(pilots.home), int), pilots.errors, pilots.home, pilots.steps, wanted_above)

    @property
    def share_left(self) -> float:
        """An estimate of what more can be proved; inf while any cell is wanted."""
        return np.inf if self.frontier.has_wanted else self.frontier.gain + sum(task.gain for task in self._out)

    def begin(self, earlier: Tree | None) -> None:
        """Before any step: set out from the checkpoint's last stage, or else from an earlier search's cells."""
        inherited = earlier and (earlier.axes, earlier.priced, earlier.bounds)
        with self.run.log.last_stage((self.run.loop, self._plan, self.atlas.rungs, inherited)) as stage:
            if stage:
                self._restore(*stage)
            elif earlier:
                self._adopt(earlier)

    def _adopt(self, tree: Tree) -> None:
        """Its unproved leaves are open."""
        cells = self.frontier.take(1, 1)
        while len(cells.nodes):  # a level at a time, so that the ledger numbers the nodes as the tree does
            axes, (proved, bounds) = tree.axes[cells.nodes].astype(int), tree.proofs(cells.nodes)
            cut, boxes = axes >= 0, cells.boxes[proved]
            # The ledger's tree multiplies its bounds by the room, which these have already.
            lowered = bounds / room(self.problem)
            nodes = self.ledger.add(cells.nodes[cut], axes[cut], cells.nodes[proved], boxes, lowered)
            self.atlas.add(boxes, bounds)
            self.proved_share += cells.size[proved].sum()
            self.frontier.add(cells.rows(~cut & ~proved))
            cells = children_of(cells.rows(cut), axes[cut], nodes, self._riders)

    def steps(self) -> Iterator[None]:
        """Yields each time that more is recorded."""
        run, charts, sent = self.run, self.atlas.charts(lambda: self.run.work), 0
        most_sent = _STAGE // capacity(run.loop)
        while (len(self.frontier) or self._out) and self.ledger.splits < MOST_SPLITS:
            if sent >= most_sent and not self._out:
                self._end_stage()
                charts, sent = self.atlas.charts(lambda: run.work), 0
            # Until the scouts are back, there is nothing to choose other cells by.
            scouting = self._forecaster and not self._learned_at
            tasks = min(int(_AHEAD * run.work / (_ROUNDS_OUT * run.task_work)), max(_MOST_ROOTS // run.task_roots, 1))
            if tasks and not scouting:
                while len(self.frontier) and len(self._out) <= (_ROUNDS_OUT - 1) * tasks and sent < most_sent:
                    self._send(tasks, next(charts))
                    sent += tasks
                growth, task = Growth.of(run.receive()), self._out.popleft()
                self._record(growth, task.splits, task.riders)
                run.work += int(growth.work)
            else:
                roots = self.frontier.take(0 if scouting else run.least_round(self.ledger.splits), run.round_size)
                plan = self._plan._replace(splits=self.ledger.splits)
                follow = partial(run, chart=next(charts), most_steps=plan.most_steps)
                self._record(grow(plan, roots, self._riders, follow), plan.splits, slice(None))
            if self._forecaster and run.work > _RELEARN * self._learned_at and not self.frontier.has_wanted:
                forecast, self._learned_at = self._forecaster.learn(), run.work
                self._plan = self._plan._replace(forecast=forecast)
                self.frontier.sort(run.round_size, forecast.judged)
            self.growth.append((run.work, self.proved_share))
            yield

    def _send(self, tasks: int, chart: Chart) -> None:
        """A round of the best cells, dealt like cards."""
        each = self.run.task_roots
        best = self.frontier.take(tasks * each, tasks * each)
        plan = self._plan._replace(splits=self.ledger.splits, bar=_BAR * best.worth.min(), work=self.run.task_work)
        plan = plan._replace(teaching=plan.teaching * (1 + tasks // 8), least=each // 4, most=capacity(self.run.loop))
        riding = np.flatnonzero(np.isin(self._riders.nodes, best.nodes))
        for i in range(count := -(-len(best.nodes) // each)):
            roots = best.rows(slice(i, None, count))
            aboard = riding[np.isin(self._riders.nodes[riding], roots.nodes)]
            self.run.send(grow_alone, chart, plan, roots, Riders(*(part[aboard] for part in self._riders)))
            gain = np.inf if roots.wanted.any() else float(roots.size @ roots.promise)
            self._out.append(_Out(plan.splits, aboard, gain))

    def _record(self, growth: Growth, splits: int, aboard: Ints | slice) -> None:
        renumbered = self.ledger.graft(growth.entry, splits)
        self._riders.nodes[aboard] = renumbered(growth.riders)
        self.frontier.add(growth.left._replace(nodes=renumbered(growth.left.nodes)))
        self.atlas.add(growth.final_boxes, growth.final_bounds)
        self.proved_share += float(growth.share)
        if self._forecaster:
            self._forecaster.note(growth.lessons)

    def _end_stage(self) -> None:
        """It goes on as it would if it were resumed here, with a checkpoint or without."""
        run, atlas, learning = self.run, self.atlas, self._forecaster.state() if self._forecaster else []
        numbers = [run.steps_a_cell, self._learned_at, *map(np.array, zip(*self.growth, strict=True))]
        state: list[Arrays] = [numbers, [self._riders.nodes, atlas.cover, atlas.highest, atlas.lowest], learning]
        run.log.end_stage(self.ledger.entries, chain(state, self.frontier.cells()))
        self._begin_stage(learning)

    def _restore(self, entries: list[Arrays], rows: Iterator[Arrays]) -> None:
        run, atlas = self.run, self.atlas
        self.ledger.restore([Entry(*entry) for entry in entries])
        run.steps_a_cell, self._learned_at, works, shares = (array.tolist() for array in next(rows))
        self.growth[:] = zip(works, shares, strict=True)
        run.work, self.proved_share = self.growth[-1]
        self._riders.nodes[:], atlas.cover, atlas.highest, atlas.lowest = next(rows)
        learning, self.frontier = next(rows), Frontier(Open(*next(rows)))
        for cells in rows:
            self.frontier.add(Open(*cells))
        self._begin_stage(learning)

    def _begin_stage(self, learning: Arrays) -> None:
        if self._forecaster:
            self._forecaster.restore(learning)
            self._plan = self._plan._replace(forecast=self._forecaster.forecast)
        self.frontier.sort(self.run.round_size)


def room(problem: Problem) -> float:
    """By which stored bounds are raised, so that `recheck` can confirm them with cells of its own."""
    return 1.1 if problem.uncertainty else 1.005
