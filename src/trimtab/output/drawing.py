"""The parts that plots are made of. Figures are made without pyplot, so no window opens and nothing is kept."""

import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ..core.arrays import Floats
from ..model.problem import Problem
from ..model.simulation import Trajectory
from .summary import limits

Panel = Callable[[Any], None]  # draws on one Axes
LARGE, MAP, STRIP = (7.0, 5.0), (4.3, 3.5), (4.3, 2.2)  # a panel's size in inches
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7")  # apart for the colour-blind too, and none is the limits' red
RED, GREY = "#c62828", "0.88"
_MOST_SLICES = 6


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
        shown = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
        getattr(axes, f"set_{side}")(shown, parse_math=False, usetex=False, fontsize="medium")


def broken(problem: Problem, points: Floats, states: Floats, shown: Any = slice(None)) -> Floats:
    """The points with a gap wherever a shown state wraps."""
    wraps = (np.abs(np.diff(states, axis=0)) > problem.period / 2) & (problem.period > 0)
    return np.insert(points, np.flatnonzero(wraps[:, shown].any(axis=1)) + 1, np.nan, axis=0)


class Slice(NamedTuple):
    """One or two states over their domain, with the others at the goal."""

    problem: Problem
    shown: list[int]

    def ticks(self, pixels: int) -> list[Floats]:
        return [
            low + (high - low) * (np.arange(pixels) + 0.5) / pixels for low, high in self.problem.domain[self.shown]
        ]

    def evaluate(self, function: Callable[[Floats], Any], pixels: int) -> Any:
        """A function of states at each pixel's centre, masked where it is not finite."""
        pixels *= 8 if len(self.shown) == 1 else 1  # a curve can afford more than a picture's side
        points = np.stack(np.meshgrid(*self.ticks(pixels)), axis=-1)
        states = np.tile(self.problem.goal, (points[..., 0].size, 1))
        states[:, self.shown] = points.reshape(len(states), -1)
        with np.errstate(all="ignore"):
            return np.ma.masked_invalid(function(states).reshape(points.shape[:-1]))

    def draw(self, axes: Any, values: Any, title: str, quantity: str, top: float | None = None, **style: Any) -> None:
        """A curve or a picture of `evaluate`'s values, grey where they are masked. With `top`, they span 0 to that."""
        box, goal = self.problem.domain[self.shown], self.problem.goal[self.shown]
        names = [self.problem.plant.states[i] for i in self.shown]
        if len(self.shown) == 1:
            (x,) = self.ticks(len(values))
            axes.plot(x, values, color=COLOURS[0])
            masked = np.ma.getmaskarray(values)
            axes.fill_between(x, 0, 1, where=masked, color=GREY, linewidth=0, transform=axes.get_xaxis_transform())
            axes.axvline(goal[0], color="0.6", linewidth=0.6)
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


def slices(problem: Problem) -> list[Slice]:
    """Few slices that show every state. Each is paired with the one that moves it most, as a rate does its angle."""
    n, scale = len(problem.goal), problem.x_scale
    if n <= 2:
        return [Slice(problem, list(range(n)))]
    pull = np.abs(problem.linearisation[0] * scale)
    unpaired, pairs = list(range(n)), []
    while unpaired:
        first = unpaired.pop(0)
        partners = unpaired or [i for i in range(n) if i != first]
        second = partners.pop(pull[first, partners].argmax())
        pairs.append(sorted([first, second]))
    return [Slice(problem, pair) for pair in pairs[:_MOST_SLICES]]


def draw_signal(axes: Any, runs: Sequence[Trajectory], index: int, settles_in: Floats | None = None) -> None:
    """One state, or past those one input, against time. Limits that are far off are only named."""
    problem = runs[0].problem
    n, plant = len(problem.goal), problem.plant
    for run, colour in zip(runs, COLOURS, strict=False):
        if index < n:
            axes.plot(*broken(problem, np.c_[run.t, run.x[:, index]], run.x, [index]).T, color=colour)
        else:
            axes.stairs(run.u[:, index - n], run.t, baseline=None, color=colour, linewidth=1.3)
    axes.axhline(np.r_[problem.goal, problem.trim][index], color="0.6", linewidth=0.6, zorder=1)
    if settles_in is not None and index < n:
        axes.axhspan(*settles_in[index], color=GREY, zorder=0)
    bounds = np.r_[problem.x_bounds, problem.u_bounds][index]
    if index not in problem.periodic:
        draw_limits(axes, bounds)
    note = f"{'wraps' if index in problem.periodic else 'limits'}: {limits(bounds)}"
    axes.set_title(note, loc="right", fontsize="small", color="0.35")
    axes.margins(x=0)
    axes.locator_params(axis="x", nbins=6)
    label(axes, xlabel="time" if plant.dt else "step", ylabel=(plant.states + plant.inputs)[index])


def draw_limits(axes: Any, bounds: Floats) -> None:
    low, high = axes.dataLim.intervaly
    for limit in bounds[(bounds >= low - 1.5 * (high - low)) & (bounds <= high + 1.5 * (high - low))]:
        axes.axhline(limit, color=RED, linestyle="--", linewidth=0.9)
