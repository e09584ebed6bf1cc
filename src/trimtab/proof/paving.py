"""The third layer: cells of the box that provably land in the ellipsoid.

Cells are tried in order of the volume that they are likely to add. Up to three states, pilots say where
that is. Above, some pilots are followed down the tree as scouts, and a forecast learns from them.
"""

from collections.abc import Iterator

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..model.problem import Problem
from .atlas import Atlas, Chart
from .ellipsoid import Ellipsoid
from .forecast import Forecast
from .frontier import Frontier, Open
from .kernel import Cells, Outcome, Results
from .ledger import Ledger
from .pilots import Pilots, natural
from .rows import ahead, by_rows
from .rules import ROUNDING
from .search import Runner
from .tree import Tree, halves

MOST_SPLITS = 24_000_000  # this bounds the memory
FEW_STATES = 3
_SCOUTS, _SCOUTED_DEPTH = 1024, 7  # halvings a state
_RELEARN = 1.3  # the growth in work after which the forecast learns again
_FARSIGHT = 10  # halvings: no cell is put off for more, since its centre says little of the rest


class Paving:
    def __init__(
        self, problem: Problem, target: Ellipsoid, pilots: Pilots, run: Runner, most_steps: int, ledger: Ledger
    ) -> None:
        self.problem, self.target, self.pilots, self.run, self.most_steps = problem, target, pilots, run, most_steps
        self.ledger, self.proved_share = ledger, 0.0
        n, one, no = len(problem.goal), np.ones(1), np.zeros(1, bool)
        self.frontier = Frontier(Open(np.zeros(1, np.int32), problem.box[None], one, one, one, ~no, no, no))
        self.atlas, self._pilot_nodes = Atlas(problem.box), np.zeros(len(pilots.errors), int)
        # A proven cell is refined while more of its cost bound than this is the enclosure's width.
        self._loose = max(0.05, 0.2 * (n - FEW_STATES) - 0.05)
        is_natural = np.arange(len(pilots.home)) >= len(pilots.home) - len(natural(problem))
        # The size down to which each pilot's cell goes first. A disturbed one must wait for the atlas.
        self._wanted_above = np.where(is_natural & pilots.home & (problem.uncertainty is None), 0, np.inf)
        self._forecast, self._learned_at = None, 0
        if n > FEW_STATES:
            self._forecast = Forecast(problem.x_scale)
            self._wanted_above[np.flatnonzero(pilots.home)[:_SCOUTS]] = 0.5 ** (_SCOUTED_DEPTH * n)
            lost = pilots.errors[~pilots.home]
            self._forecast.note(lost, np.full(len(lost), _SCOUTED_DEPTH * n), np.zeros(len(lost), bool))

    def adopt(self, tree: Tree) -> None:
        """Before any round: start from an earlier search's cells, with its unproved leaves open."""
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
            cells = self._halved(cells.rows(cut), axes[cut], nodes)

    def rounds(self) -> Iterator[None]:
        run, charts = self.run, self.atlas.charts(lambda: self.run.work)
        while len(self.frontier) and self.ledger.splits < MOST_SPLITS:
            # Until the scouts are back, there is nothing to choose other cells by.
            least = 0 if self._forecast and not self._learned_at else run.least_round(self.ledger.splits)
            self._try(self.frontier.take(least, run.round_size), next(charts))
            if self._forecast and run.work > _RELEARN * self._learned_at and not self.frontier.has_wanted:
                self._forecast.learn()
                self._learned_at = run.work
                self.frontier.sort(run.round_size, self._forecasted)
            yield

    def _try(self, tried: Open, chart: Chart) -> None:
        def followed(part: Open) -> tuple[Open, Results, Floats]:
            return part, *try_boxes(self.problem, part.boxes, self.target, chart, self.run, self.most_steps)

        for found in ahead(followed, [tried.rows(part) for part in self.run.parts(len(tried.nodes))]):
            self._record(*found)

    def _record(self, tried: Open, results: Results, bounds: Floats) -> None:
        landed = results.outcome == Outcome.LANDED
        failed, lingers = ~landed & (results.outcome != Outcome.ESCAPES), results.outcome == Outcome.LINGERS
        # Within the ellipsoid, its own bound is tight.
        priced = landed & (results.steps > 1) & (results.bound > 0)
        looseness = np.divide(results.slack, results.bound, out=np.zeros(len(priced)), where=priced)
        box, narrowest = self.problem.box, finest(self.problem)
        axes, divisible = by_rows(lambda boxes, blame: cuts(boxes, box, blame, narrowest), tried.boxes, results.blame)
        split = (failed | (looseness > self._loose)) & divisible
        nodes = self.ledger.add(
            tried.nodes[split], axes[split], tried.nodes[landed], tried.boxes[landed], bounds[landed]
        )
        self.proved_share += tried.size[landed & ~tried.covered].sum()
        if self._forecast:
            told = ~tried.covered
            self._forecast.note(_centres(tried.boxes)[told], -np.log2(tried.size[told]), landed[told])

        # A loose bound would spoil those of all the cells that land on it, so it waits to be refined.
        final = landed & ~tried.charted & (~split | (tried.size * self.atlas.pixels <= 4))
        self.atlas.add(tried.boxes[final], bounds[final])
        parents = tried._replace(
            promise=np.where(landed, np.minimum(looseness, 1), tried.promise / np.where(lingers, 4, 1)),
            covered=tried.covered | landed,
            charted=tried.charted | final,
        )
        self.frontier.add(by_rows(self._forecasted, self._halved(parents.rows(split), axes[split], nodes)))

    def _halved(self, parents: Open, axes: Ints, nodes: Ints) -> Open:
        """The parents' halves, judged by the pilots that are in them. Moves those pilots down the tree."""
        pilots, at = self.pilots, self._pilot_nodes
        new, boxes = parents.rows(np.arange(len(axes)).repeat(2)), halves(parents.boxes, axes)
        moving, order = np.flatnonzero(np.isin(at, parents.nodes)), np.argsort(parents.nodes)
        parent = order[np.searchsorted(parents.nodes, at[moving], sorter=order)]
        half = 2 * parent + (pilots.errors[moving, axes[parent]] >= boxes[2 * parent, axes[parent], 1])
        at[moving] = nodes[half]
        flown, home, steps, wanted = (
            np.bincount(half, weights, minlength=len(nodes))
            for weights in (
                None,
                pilots.home[moving],
                (pilots.home * pilots.steps)[moving],
                new.size[half] > self._wanted_above[moving],
            )
        )
        return new._replace(
            nodes=nodes,
            boxes=boxes,
            size=new.size / 2,
            promise=np.where(new.covered, new.promise, (home + new.promise) / (flown + 1)),
            distance=np.where(home > 0, steps / np.maximum(home, 1), new.distance),
            wanted=(wanted > 0) & ~new.covered,
        )

    def _forecasted(self, cells: Open) -> Open:
        if not (self._forecast and self._learned_at):
            return cells
        halvings = self._forecast(_centres(cells.boxes)) + np.log2(cells.size)
        promise = 0.5 ** np.clip(0.9 * halvings, 0, _FARSIGHT)
        return cells._replace(promise=np.where(cells.covered, cells.promise, promise))


def _centres(boxes: Floats) -> Floats:
    return (boxes[..., 0] + boxes[..., 1]) / 2


def finest(problem: Problem) -> float:
    """The narrowest cell, as a share of the box's width. Disturbances spread a run however small its cell."""
    return 2.0**-12 if problem.uncertainty else 2.0**-36


def room(problem: Problem) -> float:
    """By which stored bounds are raised, so that `recheck` can confirm them with cells of its own."""
    return 1.1 if problem.uncertainty else 1.005


def cuts(boxes: Floats, box: Floats, blame: Ints, narrowest: float) -> tuple[Ints, Bools]:
    """The axis along which to halve each cell, and whether it is large enough for that."""
    widths = (boxes[..., 1] - boxes[..., 0]) / np.diff(box)[:, 0]
    blamed = widths[np.arange(len(widths)), blame]
    # Blame can overlook an axis, so no cell gets very much longer than it is wide.
    return np.where(widths.max(axis=1) > 32 * blamed, widths.argmax(axis=1), blame), blamed > narrowest


def try_boxes(
    problem: Problem,
    boxes: Floats,
    target: Ellipsoid,
    chart: Chart,
    run: Runner,
    most_steps: int,
    aims: Floats | None = None,
) -> tuple[Results, Floats]:
    """The kernel's results, and each cost bound as an affine function of e. Cells go on until near their `aims`."""

    def measured(boxes: Floats) -> tuple[Floats, Floats, Floats]:
        centre, half = _centres(boxes), np.diff(boxes)[..., 0] / 2
        # Wide enough to hold the true error of each state whose computed error is in the box.
        doubt = ROUNDING * (np.abs(centre) + half) + problem.error_doubt
        return centre, half + doubt, doubt

    (centre, half, doubt), (count, n) = by_rows(measured, boxes), boxes.shape[:2]
    axes, zeros = np.zeros((count, n, n)), np.zeros((count, n))
    np.einsum("ijj->ij", axes)[:] = half
    cells = Cells(centre, axes, zeros, np.full(count, target.level), np.full(count, np.inf), zeros)
    if aims is not None:
        budget = aims[:, 0] + (aims[:, 1:] * centre).sum(axis=1)
        cells = cells._replace(budget=budget * (1 - 1e-4), budget_slope=aims[:, 1:] * half)
    results = run(cells, chart, most_steps)
    return results, by_rows(_in_errors, results, centre, half, doubt)


def _in_errors(results: Results, centre: Floats, half: Floats, doubt: Floats) -> Floats:
    with np.errstate(all="ignore"):  # only the rows of cells that landed mean anything
        slope = results.bound_slope / half
        rounding = ROUNDING * np.abs(results.bound) + 2 * (np.abs(slope) * doubt).sum(axis=1)
        return np.c_[results.bound - (slope * centre).sum(axis=1) + rounding, slope]
