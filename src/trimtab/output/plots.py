"""Matplotlib figures. They are made without pyplot, so no window opens and nothing is kept."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from ..core.arrays import Floats
from ..core.sampling import spread
from ..model.simulation import Trajectory, simulate
from ..proof.certificate import Certificate, percent

if TYPE_CHECKING:
    from ..model.problem import Problem

_PIXELS, _RUNS, _MOST_SLICES = 400, 4, 6


def _label(axes: Any, **labels: str) -> None:
    """Names come from the user, so a $ in one is not mathematics."""
    for side, text in labels.items():
        getattr(axes, f"set_{side}")(text, parse_math=False)


def plot_trajectory(run: Trajectory) -> Figure:
    problem = run.problem
    names, n = problem.plant.states + problem.plant.inputs, len(problem.goal)
    figure = Figure(figsize=(7, 0.8 + 1.3 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), sharex=True)
    limits, targets = np.r_[problem.x_bounds, problem.u_bounds], np.r_[problem.goal, problem.trim]
    for i, axes in enumerate(panels):
        if i < n:
            axes.plot(*_broken(problem, np.c_[run.t, run.x[:, i]], run.x).T)
        else:
            axes.stairs(run.u[:, i - n], run.t, baseline=None, color="C1", linewidth=1.5)
        axes.axhline(targets[i], color="0.6", linewidth=0.6)
        shown = axes.get_ylim()
        for limit in limits[i][np.isfinite(limits[i])] if i not in problem.periodic else ():
            axes.axhline(limit, color="C3", linestyle="--", linewidth=0.8)
        axes.set_ylim(shown)
        _label(axes, ylabel=names[i])
    _label(panels[-1], xlabel="time" if problem.plant.dt else "step")
    return figure


def _broken(problem: "Problem", points: Floats, states: Floats) -> Floats:
    """The points with a gap wherever a state wraps."""
    wraps = ((np.abs(np.diff(states, axis=0)) > problem.period / 2) & (problem.period > 0)).any(axis=1)
    return np.insert(points, np.flatnonzero(wraps) + 1, np.nan, axis=0)


def plot_region(certificate: Certificate) -> Figure:
    problem = certificate.controller.problem
    n = len(problem.goal)
    pairs: list[Any] = list(pairwise(range(n)))[:_MOST_SLICES] or [(0,)]
    columns = min(len(pairs), 3)
    rows = -(-len(pairs) // columns)
    figure = Figure(figsize=(2.5 + 4.5 * columns, 0.8 + 4.2 * rows), layout="constrained")
    for place, shown in enumerate(pairs, 1):
        _draw_slice(figure, figure.add_subplot(rows, columns, place), certificate, list(shown))
    where = ", in slices through the goal" if n > 2 else ""
    figure.suptitle(f"Proven region: {percent(certificate.box_fraction)} of the box{where}")
    return figure


def _draw_slice(figure: Figure, axes: Any, certificate: Certificate, shown: list[int]) -> None:
    problem = certificate.controller.problem
    box, names = problem.domain[shown], [problem.plant.states[i] for i in shown]

    def states(points: Floats) -> Floats:
        full = np.tile(problem.goal, (len(points), 1))
        full[:, shown] = points
        return full

    ticks = [low + (high - low) * (np.arange(_PIXELS) + 0.5) / _PIXELS for low, high in box]
    pixels = np.stack(np.meshgrid(*ticks), axis=-1)
    bounds = np.ma.masked_invalid(certificate.cost_bound(states(pixels.reshape(-1, len(shown)))))
    if len(shown) == 1:
        axes.plot(ticks[0], bounds)
        axes.fill_between(ticks[0], bounds, alpha=0.25)
        axes.set_xlim(box[0])
        _label(axes, xlabel=names[0], ylabel="cost bound")
        return
    axes.set_facecolor("0.88")
    image = axes.imshow(
        bounds.reshape(_PIXELS, _PIXELS),
        extent=box.ravel(),
        origin="lower",
        aspect="auto",
        vmin=0,
        interpolation="none",
    )
    figure.colorbar(image, label="cost bound (grey: not proved)")
    candidates = np.r_[problem.goal + problem.opposites, states(spread(box, 64))]
    for start in candidates[certificate.contains(candidates)][:_RUNS]:
        run = simulate(certificate.controller, start, certificate.effort.longest_run + 20)
        axes.plot(*_broken(problem, run.x[:, shown], run.x).T, color="white", linewidth=0.9)
        axes.plot(*run.x[0, shown], "o", color="white", markersize=5, markeredgecolor="black", clip_on=False)
    axes.plot(*problem.goal[shown], "*", color="C3", markersize=12, clip_on=False)
    axes.set(xlim=box[0], ylim=box[1])
    _label(axes, xlabel=names[0], ylabel=names[1])
