"""Growing subtrees: trying some open cells, halving those that fail, and trying the halves that are worth it.

This is the work of one task. It sees nothing of the search but its arguments, so any worker can do it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Floats, Ints
from ..synthesis.scheme import FEW_STATES
from . import kernel
from .atlas import Chart
from .cells import Follow, centres, cuts, try_boxes
from .forecast import Forecast, lessons
from .frontier import Open
from .kernel import Outcome
from .ledger import Entry, Ledger
from .rows import by_rows, together
from .tree import halves
from .tube import Loop


class Plan(NamedTuple):
    box: Floats
    error_doubt: Floats
    finest: float
    level: float  # of the ellipsoid
    most_steps: int
    pixels: int  # of the atlas
    forecast: Forecast | None = None
    teaching: int = 0  # one result in this many goes back to teach the forecast, or none
    splits: int = 0  # of the search so far. New nodes are numbered from there
    bar: float = np.inf  # the least worth of a half that is tried
    work: int = 0  # cell-steps, after which none is
    least: int = 0  # halves in a generation, since few would leave lanes idle
    most: int = 0


class Riders(NamedTuple):
    """The pilots that are in the open cells."""

    nodes: Ints
    errors: Floats
    home: Any
    steps: Ints
    wanted_above: Floats  # the size down to which each one's cell goes first


class Growth(NamedTuple):
    entry: Entry
    left: Open
    riders: Ints  # their nodes now
    final_boxes: Floats  # for the atlas
    final_bounds: Floats
    lessons: Floats
    share: float  # of the box, newly proved
    work: int

    @staticmethod
    def of(arrays: Sequence[Any]) -> "Growth":
        """From its leaves."""
        middle = len(Entry._fields) + len(Open._fields)
        return Growth(
            Entry(*arrays[: len(Entry._fields)]), Open(*arrays[len(Entry._fields) : middle]), *arrays[middle:]
        )


def grow_alone(loop: Loop, chart: Chart, plan: Plan, roots: Open, riders: Riders) -> Growth:
    """`grow`, as a worker's task."""
    return grow(plan, roots, riders, lambda cells: kernel.follow(loop, chart, cells, plan.most_steps))


def grow(plan: Plan, roots: Open, riders: Riders, follow: Follow) -> Growth:
    """A generation at a time."""
    ledger, riders = Ledger(plan.box, plan.splits), riders._replace(nodes=riders.nodes.copy())
    tried, left, findings, work = roots, [], [], 0
    while len(tried.nodes):
        new, found, steps = _generation(plan, tried, riders, follow, ledger)
        work += steps
        worthy = np.flatnonzero((worth := new.worth) >= plan.bar)
        count = min(len(worthy), plan.most, (plan.work - work) * len(tried.nodes) // steps)
        goes_on = np.zeros(len(worth), bool)
        if count >= plan.least:  # not by `largest`, which breaks ties differently on different processors
            goes_on[worthy[np.argsort(-worth[worthy], kind="stable")[:count]]] = True
        tried = new.rows(goes_on)
        left.append(new.rows(~goes_on))
        findings.append(found)
    boxes, bounds, taught, gains = together(findings)
    return Growth(ledger.entry(), together(left), riders.nodes, boxes, bounds, taught, gains.sum(), work)


def _generation(plan: Plan, tried: Open, riders: Riders, follow: Follow, ledger: Ledger) -> tuple[Open, Any, int]:
    """The halves, what was found, and the cell-steps."""
    results, bounds = try_boxes(tried.boxes, plan.error_doubt, plan.level, follow)
    landed = results.outcome == Outcome.LANDED
    failed, lingers = ~landed & (results.outcome != Outcome.ESCAPES), results.outcome == Outcome.LINGERS
    # Within the ellipsoid, its own bound is tight.
    priced = landed & (results.steps > 1) & (results.bound > 0)
    looseness = np.divide(results.slack, results.bound, out=np.zeros(len(priced)), where=priced)
    axes, divisible = by_rows(
        lambda boxes, blame: cuts(boxes, plan.box, blame, plan.finest), tried.boxes, results.blame
    )
    # A proven cell is refined while too much of its cost bound is the enclosure's width.
    split = (failed | (looseness > max(0.05, 0.2 * (len(plan.box) - FEW_STATES) - 0.05))) & divisible
    nodes = ledger.add(tried.nodes[split], axes[split], tried.nodes[landed], tried.boxes[landed], bounds[landed])

    # A loose bound would spoil those of all the cells that land on it, so it waits to be refined.
    final = landed & ~tried.charted & (~split | (tried.size * plan.pixels <= 4)) & (plan.pixels > 1)
    parents = tried._replace(
        promise=np.where(landed, np.minimum(looseness, 1), tried.promise / np.where(lingers, 4, 1)),
        covered=tried.covered | landed,
        charted=tried.charted | final,
    )
    new = children_of(parents.rows(split), axes[split], nodes, riders)
    told = np.flatnonzero(~tried.covered)[:: plan.teaching] if plan.teaching else slice(0)
    taught = lessons(centres(tried.boxes[told]), -np.log2(tried.size[told]), landed[told])
    found = tried.boxes[final], bounds[final], taught, tried.size[landed & ~tried.covered]
    return by_rows(plan.forecast.judged, new) if plan.forecast else new, found, int(results.steps.sum())


def children_of(parents: Open, axes: Ints, nodes: Ints, riders: Riders) -> Open:
    """The parents' halves, judged by the riders that are in them. Moves those riders down the tree."""
    new, boxes = parents.rows(np.arange(len(axes)).repeat(2)), halves(parents.boxes, axes)
    moving, order = np.flatnonzero(np.isin(riders.nodes, parents.nodes)), np.argsort(parents.nodes)
    parent = order[np.searchsorted(parents.nodes, riders.nodes[moving], sorter=order)]
    half = 2 * parent + (riders.errors[moving, axes[parent]] >= boxes[2 * parent, axes[parent], 1])
    riders.nodes[moving] = nodes[half]
    flown, home, steps, wanted = (
        np.bincount(half, weights, minlength=len(nodes))
        for weights in (
            None,
            riders.home[moving],
            (riders.home * riders.steps)[moving],
            new.size[half] > riders.wanted_above[moving],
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
