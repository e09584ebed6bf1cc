"""The parts that plots are made of. Figures are made without pyplot, so no window opens and nothing is kept."""

import io
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ..core.arrays import Floats, named
from ..model.problem import Problem
from ..model.simulation import Trajectory
from .trials import given
from .wording import constraint_names, limits

Panel = Callable[[Any], None]  # draws on one Axes
LARGE, MAP, STRIP = (7.0, 5.0), (4.3, 3.5), (4.3, 2.2)  # a panel's size in inches
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7")  # apart for the colour-blind too, and none is the limits' red
RED, GREY = "#c62828", "0.88"
_TARGET = {"color": "0.6", "linewidth": 0.6, "zorder": 1}
_MOST_SLICES, _OUTLINE = 6, 128  # the second in pixels a side


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows a plain Figure only once pyplot is in use."""
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def figure(panels: Sequence[Panel], size: tuple[float, float], columns: int = 3) -> Figure:
    columns = 2 if len(panels) == 4 and columns > 2 else min(len(panels), columns)
    rows = -(-len(panels) // columns)
    result = _Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    for place, panel in enumerate(panels, 1):
        panel(result.add_subplot(rows, columns, place))
    return result


def label(axes: Any, **labels: str) -> None:
    """Names come from the user: a $ in one is not mathematics, and SVG cannot hold a control character."""
    for side, text in labels.items():
        shown = "".join(letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1] for letter in text)
        getattr(axes, f"set_{side}")(shown, parse_math=False, usetex=False, fontsize="medium")


def broken(problem: Problem, points: Floats, states: Floats, shown: Any = slice(None)) -> Floats:
    """The points with a gap wherever a shown state wraps."""
    wraps = (np.abs(np.diff(states, axis=0)) > problem.period / 2) & (problem.period > 0)
    return np.insert(points, np.flatnonzero(wraps[:, shown].any(axis=1)) + 1, np.nan, axis=0)


class Slice(NamedTuple):
    """One or two states over their domain, with the others at the goal, for one value of the constants."""

    problem: Problem
    shown: list[int]
    constants: Floats

    @property
    def given(self) -> dict[str, Any]:
        return given(self.problem, self.constants)

    @property
    def targets(self) -> list[Floats]:
        """The goal and the trim."""
        return np.split(self.problem.extension.targets_at(self.constants[None])[0], [len(self.problem.goal)])

    def at_rest(self, x: Floats) -> Floats:
        """Rows of states as a law reads them, with earlier inputs at the trim and no integrals."""
        extension = self.problem.extension
        memory = extension.origin(list(np.concatenate(self.targets)))[extension.n :][: extension.remembered]
        return np.c_[x, np.tile(memory, (len(x), 1))]

    def ticks(self, pixels: int) -> list[Floats]:
        return [
            low + (high - low) * (np.arange(pixels) + 0.5) / pixels for low, high in self.problem.domain[self.shown]
        ]

    def evaluate(self, function: Callable[[Floats], Any], pixels: int) -> Any:
        """A function of states at each pixel's centre, masked where it is not finite."""
        pixels *= 8 if len(self.shown) == 1 else 1  # a curve can afford more than a picture's side
        points = np.stack(np.meshgrid(*self.ticks(pixels)), axis=-1)
        states = np.tile(self.targets[0], (points[..., 0].size, 1))
        states[:, self.shown] = points.reshape(len(states), -1)
        with np.errstate(all="ignore"):
            return np.ma.masked_invalid(function(states).reshape(points.shape[:-1]))

    def draw(self, axes: Any, values: Any, title: str, quantity: str, top: float | None = None, **style: Any) -> None:
        """A curve or a picture of `evaluate`'s values, grey where they are masked. With `top`, they span 0 to that."""
        box, goal = self.problem.domain[self.shown], self.targets[0][self.shown]
        if self.problem.schedule:
            title += "\n" + textwrap.fill(named(self.problem.extension.constant_names, self.constants), 44)
        self._draw_constraints(axes)
        names = [self.problem.plant.states[i] for i in self.shown]
        if len(self.shown) == 1:
            (x,) = self.ticks(len(values))
            axes.plot(x, values, color=COLOURS[0])
            masked = np.ma.getmaskarray(values)
            axes.fill_between(x, 0, 1, where=masked, color=GREY, linewidth=0, transform=axes.get_xaxis_transform())
            axes.axvline(goal[0], **_TARGET)
            axes.set(xlim=box[0], ylim=(-0.03 * top, 1.05 * top) if top else None)
            label(axes, title=title, xlabel=names[0], ylabel=quantity)
            return
        axes.set_facecolor(GREY)
        style |= {"vmin": 0, "vmax": top} if top else {}
        image = axes.imshow(values, extent=box.ravel(), origin="lower", aspect="auto", interpolation="none", **style)
        bar = axes.figure.colorbar(image, extend="max" if top else "neither")
        if not top and values.min() < values.max():
            bar.ax.set_ylim(values.min(), values.max())
        label(bar.ax, ylabel=quantity)
        axes.plot(*goal, "*", color=RED, markersize=11, markeredgecolor="white", markeredgewidth=0.6, zorder=4)
        axes.set(xlim=box[0], ylim=box[1])
        axes.locator_params(axis="x", nbins=5)
        label(axes, title=title, xlabel=names[0], ylabel=names[1])

    def _draw_constraints(self, axes: Any) -> None:
        if not (constraints := self.problem.constraints):
            return
        worst = self.evaluate(lambda x: constraints(x).max(axis=1), _OUTLINE)
        ticks, broken = self.ticks(len(worst)), worst.filled(1) > 0
        if len(self.shown) == 1:
            for x in ticks[0][np.flatnonzero(np.diff(broken))]:
                axes.axvline(x, color=RED, linestyle="--", linewidth=0.9)
        elif broken.any():
            axes.contour(*ticks, worst, [0], colors=RED, linestyles="--", linewidths=0.9)


def slices(problem: Problem) -> list[Slice]:
    """Few slices that show every state. Each is paired with the one that moves it most, as a rate does its angle."""
    n, scale, middle = len(problem.goal), problem.x_scale, problem.extension.ranges.mean(axis=1)
    if n <= 2:
        return [Slice(problem, list(range(n)), middle)]
    pull = np.abs(problem.linearisation[0] * scale)
    unpaired, pairs = list(range(n)), []
    while unpaired:
        first = unpaired.pop(0)
        partners = unpaired or [i for i in range(n) if i != first]
        second = partners.pop(pull[first, partners].argmax())
        pairs.append(sorted([first, second]))
    return [Slice(problem, pair, middle) for pair in pairs[:_MOST_SLICES]]


def sweeps(view: Slice) -> list[list[Slice]]:
    """For each constant, the slice at the bottom, middle and top of its range."""
    return [
        [view._replace(constants=np.r_[view.constants[:i], at, view.constants[i + 1 :]]) for at in (low, middle, high)]
        for i, ((low, high), middle) in enumerate(zip(view.problem.extension.ranges, view.constants, strict=True))
    ]


def signals(runs: Sequence[Trajectory], settles: Floats | None = None) -> list[Panel]:
    """Against time: each state, input, limited rate and constraint. `settles` is a box round each run's goal."""
    problem = runs[0].problem
    return [
        *(partial(_state, runs, settles, i) for i in range(len(problem.goal))),
        *(partial(_input, runs, i) for i in range(len(problem.trim))),
        *(partial(_rate, runs, i) for i, steps in enumerate(problem.input_steps) if np.isfinite(steps).any()),
        *(partial(_constraint, runs, i) for i in range(len(constraint_names(problem)))),
    ]


def _state(runs: Sequence[Trajectory], settles: Floats | None, index: int, axes: Any) -> None:
    problem = runs[0].problem
    for run, colour in zip(runs, COLOURS, strict=False):
        axes.plot(*broken(problem, np.c_[run.t, run.x[:, index]], run.x, [index]).T, color=colour)
        axes.axhline(run.problem.goal[index], **_TARGET)
        if settles is not None:
            axes.axhspan(*run.problem.goal[index] + settles[index], color=GREY, zorder=0)
    _finish(axes, problem, problem.plant.states[index], problem.x_bounds[index], index in problem.periodic)


def _input(runs: Sequence[Trajectory], index: int, axes: Any) -> None:
    problem = runs[0].problem
    for run, colour in zip(runs, COLOURS, strict=False):
        axes.stairs(run.u[:, index], run.t, baseline=None, color=colour, linewidth=1.3)
        axes.axhline(run.problem.trim[index], **_TARGET)
    _finish(axes, problem, problem.plant.inputs[index], problem.u_bounds[index])


def _rate(runs: Sequence[Trajectory], index: int, axes: Any) -> None:
    problem = runs[0].problem
    assert problem.rate_bounds is not None
    for run, colour in zip(runs, COLOURS, strict=False):  # a run does not record the input before it
        rates = np.diff(run.u[:, index], prepend=np.nan) / np.diff(run.t)
        axes.stairs(rates, run.t, baseline=None, color=colour, linewidth=1.3)
    _finish(axes, problem, f"rate of {problem.plant.inputs[index]}", problem.rate_bounds[index])


def _constraint(runs: Sequence[Trajectory], index: int, axes: Any) -> None:
    problem = runs[0].problem
    assert problem.constraints
    for run, colour in zip(runs, COLOURS, strict=False):
        axes.plot(run.t, problem.constraints(run.x)[:, index], color=colour)
    _finish(axes, problem, constraint_names(problem)[index], np.array([-np.inf, 0]))


def _finish(axes: Any, problem: Problem, name: str, bounds: Floats, wraps: bool = False) -> None:
    """Limits that are far off are only named."""
    if not wraps:
        draw_limits(axes, bounds)
    axes.set_title(f"{'wraps' if wraps else 'limits'}: {limits(bounds)}", loc="right", fontsize="small", color="0.35")
    axes.margins(x=0)
    axes.locator_params(axis="x", nbins=6)
    label(axes, xlabel="time" if problem.plant.dt else "step", ylabel=name)


def draw_limits(axes: Any, bounds: Floats) -> None:
    low, high = axes.dataLim.intervaly
    for limit in bounds[(bounds >= low - 1.5 * (high - low)) & (bounds <= high + 1.5 * (high - low))]:
        axes.axhline(limit, color=RED, linestyle="--", linewidth=0.9)
