"""The third layer: cells of the box that provably land in the ellipsoid.

Cells are tried in order of the volume that they are likely to add. That is estimated from simulated
pilot states, which decide where the effort goes and never what is proved.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..core.sampling import spread, within
from ..model.controller import Controller
from ..model.problem import Problem
from ..model.rollout import run_home
from .atlas import Atlas, Chart
from .ellipsoid import Ellipsoid
from .kernel import Cells, Outcome, Results
from .rules import ROUNDING
from .search import Runner, largest
from .tree import Tree, children, halves

MOST_OPEN, MOST_SPLITS = 2_000_000, 4_000_000  # these bound the memory
_PILOTS = 8192
_LOOSE = 0.05  # a proven cell is refined while more of its cost bound than this is the enclosure's width
_FINEST = 2.0**-36  # of the box's width


class Pilots(NamedTuple):
    errors: Floats
    home: Bools
    wanted: Bools  # natural starts, whose cells are refined first
    steps: Ints
    least_cost: Floats  # of the run as far as it was followed; inf if it broke a limit
    share: float  # of the box that comes home


def fly_pilots(controller: Controller, target: Ellipsoid, patience: int, run: Runner) -> Pilots:
    problem = controller.problem
    even = spread(problem.box, _PILOTS)
    # Some close in on the goal, in case the basin is a speck in the box.
    close = even[:512] * 2 ** -np.linspace(1, 16, 512)[:, None]
    wanted = np.r_[problem.opposites, -problem.opposites]
    errors = np.r_[even, close, wanted]
    runs = run_home(controller, errors, lambda e: target.cost_bound(e, 0 * e) < np.inf, patience, run.check_time)
    least_cost = np.where(within(runs.last, problem.limits), runs.cost, np.inf)
    is_wanted = (np.arange(len(errors)) >= len(errors) - len(wanted)) & runs.home
    return Pilots(errors, runs.home, is_wanted, runs.steps, least_cost, runs.home[:_PILOTS].mean())


class _Open(NamedTuple):
    """Cells still to be tried."""

    nodes: Ints
    boxes: Floats
    size: Floats  # share of the box
    promise: Floats  # how much of that size is likely to be gained
    distance: Floats  # roughly how many steps it is from the ellipsoid
    covered: Bools  # already proved as part of a larger cell, with a loose bound
    charted: Bools  # and that cell is in the atlas

    def rows(self, index: np.ndarray) -> "_Open":
        return _Open(*(part[index] for part in self))


class _Round(NamedTuple):
    parents: Ints
    axes: Ints
    proved: Ints
    bounds: Floats


class Paving:
    """The search. Its log grows by whole rounds, so `tree` is sound wherever it is interrupted."""

    def __init__(self, problem: Problem) -> None:
        none = np.zeros(0, int)
        self.problem = problem
        self.log = [_Round(none, none, none, np.zeros((0, len(problem.goal) + 1)))]
        self.proved_share, self.open_share = (
            0.0,
            1.0,
        )  # of the box; the second is an estimate of what is to gain

    def tree(self) -> Tree:
        return Tree.of(self.problem.box, *(np.concatenate(part) for part in zip(*self.log, strict=True)))

    def rounds(self, target: Ellipsoid, pilots: Pilots, run: Runner, most_steps: int) -> Iterator[None]:
        box, splits, atlas = self.problem.box, 0, Atlas(self.problem.box)
        one, no = np.ones(1), np.zeros(1, bool)
        cells, chart = _Open(np.zeros(1, int), box[None], one, one, one, no, no), atlas.chart()
        pilot_nodes, wanted, charted_at = np.zeros(len(pilots.errors), int), no, 0
        while len(cells.nodes) and splits < MOST_SPLITS:
            chosen = _choose(cells, wanted, run.round_size)
            tried = cells.rows(chosen)
            results, bounds = try_boxes(self.problem, tried.boxes, target, chart, run, most_steps)

            landed = results.outcome == Outcome.LANDED
            failed, lingers = ~landed & (results.outcome != Outcome.ESCAPES), results.outcome == Outcome.LINGERS
            # Within the ellipsoid, its own bound is tight.
            looseness = np.where(landed & (results.steps > 1), results.slack, 0) / np.where(landed, results.bound, 1)
            widths = np.diff(tried.boxes)[..., 0] / np.diff(box)[:, 0]
            # Blame can overlook an axis, so no cell gets very much longer than it is wide.
            blamed = widths[np.arange(len(widths)), results.blame]
            axes = np.where(widths.max(axis=1) > 32 * blamed, widths.argmax(axis=1), results.blame)
            split = (failed | (looseness > _LOOSE)) & (blamed > _FINEST)
            self.log.append(_Round(tried.nodes[split], axes[split], tried.nodes[landed], bounds[landed]))
            self.proved_share += tried.size[landed & ~tried.covered].sum()

            # A loose bound would spoil those of all the cells that land on it, so it waits to be refined.
            final = landed & ~tried.charted & (~split | (tried.size * atlas.side ** len(box) <= 4))
            atlas.add(tried.boxes[final], bounds[final])
            if run.work > charted_at + atlas.cost:
                chart, charted_at = atlas.chart(), run.work

            parents = tried._replace(
                promise=np.where(landed, np.minimum(looseness, 1), tried.promise / np.where(lingers, 4, 1)),
                covered=tried.covered | landed,
                charted=tried.charted | final,
            ).rows(split)
            new = _halved(parents, axes[split], splits, pilots, pilot_nodes)
            splits += len(parents.nodes)
            rest = cells.rows(np.delete(np.arange(len(cells.nodes)), chosen))
            cells = _Open._make(map(np.concatenate, zip(rest, new, strict=True)))
            if len(cells.nodes) > MOST_OPEN:
                cells = cells.rows(largest(cells.size * cells.promise, MOST_OPEN * 3 // 4))
            wanted = np.isin(cells.nodes, pilot_nodes[pilots.wanted]) & ~cells.covered
            self.open_share = 1.0 if wanted.any() else float(cells.size @ cells.promise)
            yield


def try_boxes(
    problem: Problem, boxes: Floats, target: Ellipsoid, chart: Chart, run: Runner, most_steps: int
) -> tuple[Results, Floats]:
    """The kernel's results, and each cost bound as an affine function of e."""
    centre, half = boxes.mean(axis=2), np.diff(boxes)[..., 0] / 2
    # Wide enough to hold the true error of each state whose computed error is in the box.
    doubt = ROUNDING * (np.abs(centre) + half) + problem.error_doubt
    half, count = half + doubt, len(boxes)
    axes = half[:, None] * np.eye(half.shape[1])
    levels, budgets = np.full(count, target.level), np.full(count, np.inf)
    results = run(Cells(centre, axes, 0 * half, levels, budgets, 0 * half), chart, most_steps)
    with np.errstate(all="ignore"):  # only the rows of cells that landed mean anything
        slope = results.bound_slope / half
        rounding = ROUNDING * np.abs(results.bound) + 2 * (np.abs(slope) * doubt).sum(axis=1)
        return results, np.c_[results.bound - (slope * centre).sum(axis=1) + rounding, slope]


def _choose(cells: _Open, wanted: Bools, most: int) -> Ints:
    """The next round. Near cells go first, since far ones can then land in them."""
    worth = cells.size * cells.promise / (cells.distance + 10) ** 1.5
    count = int(np.clip((worth >= worth.max() / 4).sum() // 4, min(most, 256), most))
    chosen = largest(np.where(wanted, np.inf, worth), count)
    return chosen[wanted[chosen] | (worth[chosen] >= worth.max() / 16)]


def _halved(parents: _Open, axes: Ints, splits: int, pilots: Pilots, pilot_nodes: Ints) -> _Open:
    """The parents' halves, judged by the pilots that are in them. Moves those pilots' nodes down."""
    new = parents.rows(np.arange(len(axes)).repeat(2))
    nodes, boxes = children(splits + np.arange(len(axes))), halves(parents.boxes, axes)
    moving, order = np.flatnonzero(np.isin(pilot_nodes, parents.nodes)), np.argsort(parents.nodes)
    parent = order[np.searchsorted(parents.nodes, pilot_nodes[moving], sorter=order)]
    half = 2 * parent + (pilots.errors[moving, axes[parent]] >= boxes[2 * parent, axes[parent], 1])
    pilot_nodes[moving] = nodes[half]
    flown, home, steps = (
        np.bincount(half, weights, minlength=len(nodes))
        for weights in (None, pilots.home[moving], (pilots.home * pilots.steps)[moving])
    )
    return new._replace(
        nodes=nodes,
        boxes=boxes,
        size=new.size / 2,
        promise=np.where(new.covered, new.promise, (home + new.promise) / (flown + 1)),
        distance=np.where(home > 0, steps / np.maximum(home, 1), new.distance),
    )
