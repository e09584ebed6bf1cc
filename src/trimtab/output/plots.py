"""Each plot as a row of panels, which `.plot()` joins into one figure and the report lays out by itself."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..core.arrays import Floats
from ..core.errors import ProblemError
from ..model.controller import Controller, Iteration
from ..model.simulation import Trajectory
from ..proof.certificate import Certificate, percent
from ..synthesis.lqr import lqr
from .drawing import (
    COLOURS,
    LARGE,
    MAP,
    RED,
    STRIP,
    Panel,
    Slice,
    broken,
    draw_limits,
    figure,
    label,
    signals,
    slices,
    sweeps,
)
from .trials import Trials

_FINE, _SMOOTH, _SIMULATED = 320, 128, 90  # pixels a side; the last is shared among the slices


def plot_trajectory(run: Trajectory) -> Figure:
    result = figure(signals([run]), (7, 1.6), columns=1)
    for axes in result.axes[:-1]:
        axes.sharex(result.axes[-1])
        axes.label_outer()
    return result


def plot_controller(controller: Controller, kind: str) -> Figure:
    _check(kind, LawPlots.KINDS)
    return figure(getattr(LawPlots(controller), kind)(), MAP)


def plot_certificate(certificate: Certificate, kind: str) -> Figure:
    _check(kind, ProofPlots.KINDS + LawPlots.KINDS)
    if kind in LawPlots.KINDS:
        return plot_controller(certificate.controller, kind)
    plots = ProofPlots(certificate)
    if kind == "lqr":
        rows = zip(plots.region(), plots.simulated(), plots.lqr(), strict=True)
        return figure([panel for row in rows for panel in row], MAP)
    if kind != "region":
        return figure(getattr(plots, kind)(), STRIP if kind == "responses" else MAP)
    panels = plots.sweeps() + plots.region()[bool(plots.problem.schedule) :]  # the sweeps hold the first slice
    result = figure(panels, LARGE if len(panels) == 1 else MAP)
    where = ", in slices through the goal" if len(plots.problem.goal) > 2 else ""
    memory = ", memory included," * bool(plots.problem.extension.memory)
    result.suptitle(f"{percent(certificate.box_fraction)} of the box{memory} is proved{where}")
    return result


def _check(kind: str, kinds: tuple[str, ...]) -> None:
    if not isinstance(kind, str) or kind not in kinds:
        raise ProblemError(f"There is no plot {kind!r:.60}. Choose from {', '.join(map(repr, kinds))}.")


def _top(values: Any) -> float:
    """The end of a scale that huge values, as where a law fails, do not swamp."""
    if not len(costs := values.compressed()[values.compressed() > 0]):
        return 1.0
    return float(costs[costs <= 10 * np.median(costs)].max())


class LawPlots:
    KINDS = ("law", "value", "convergence")

    def __init__(self, controller: Controller) -> None:
        self.controller, self.problem = controller, controller.problem
        self.slices = slices(self.problem)

    def law(self) -> list[Panel]:
        return [partial(self._input, i, view) for i in range(len(self.problem.trim)) for view in self.slices]

    def value(self) -> list[Panel]:
        return [partial(self._value, view) for view in self.slices]

    def convergence(self) -> list[Panel]:
        if len(self.controller.history) < 2:
            raise ProblemError("This law was not found by iteration, so it has no convergence to show.")
        history = dict(zip(Iteration._fields, np.transpose(self.controller.history), strict=True))
        return [partial(self._errors, history), partial(self._regions, history)]

    def _input(self, index: int, view: Slice, axes: Any) -> None:
        inputs = view.evaluate(lambda x: self.controller(view.at_rest(x), **view.given)[:, index], _SMOOTH)
        norm = CenteredNorm(view.targets[1][index])
        view.draw(axes, inputs, "The law", self.problem.plant.inputs[index], cmap="RdBu_r", norm=norm)
        if len(view.shown) == 1:
            draw_limits(axes, self.problem.u_bounds[index])

    def _value(self, view: Slice, axes: Any) -> None:
        values = view.evaluate(lambda x: self.controller.value(view.at_rest(x), **view.given), _SMOOTH)
        view.draw(axes, values, "The value (an estimate)", "cost to go", top := _top(values))
        if len(view.shown) == 2:
            levels = top * np.linspace(0.1, 1, 7) ** 2
            axes.contour(*view.ticks(len(values)), values, levels, colors="white", linewidths=0.5, alpha=0.6)

    def _errors(self, history: dict[str, Floats], axes: Any) -> None:
        names = {"change": "largest relative change", "error": "fitting error c", "error_limit": "limit on c"}
        for (field, name), colour in zip(names.items(), COLOURS, strict=False):
            if (positive := np.isfinite(history[field]) & (history[field] > 0)).any():
                axes.semilogy(np.where(positive, history[field], np.nan), ".-", markersize=3, color=colour, label=name)
        self._by_iterate(axes, "Change and error of the value")

    def _regions(self, history: dict[str, Floats], axes: Any) -> None:
        names = {"region_fixed": "this iterate's law", "region_evolving": "the laws so far, in turn"}
        for (field, name), colour in zip(names.items(), COLOURS, strict=False):
            axes.plot(history[field], ".-", markersize=3, color=colour, label=name)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        self._by_iterate(axes, "Estimated sublevel set (share of the box)")

    def _by_iterate(self, axes: Any, title: str) -> None:
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        if axes.lines:
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2, frameon=False, fontsize="small")
        label(axes, title=title, xlabel="iterate")


class ProofPlots:
    """`tick` is called often while simulating, and may raise."""

    KINDS = ("region", "lqr", "responses", "bound")

    def __init__(self, certificate: Certificate, tick: Callable[[], None] = lambda: None) -> None:
        self.certificate, self.problem = certificate, certificate.controller.problem
        self.slices, self.trials = slices(self.problem), Trials(certificate, tick)
        self._simulated_costs = cache(self._simulate)

    def region(self) -> list[Panel]:
        pairs = zip(self.slices, self._bounds, strict=True)
        return [partial(self._region, view, bounds, _top(bounds)) for view, bounds in pairs]

    def sweeps(self) -> list[Panel]:
        """Three for each constant, on one scale."""
        panels: list[Panel] = []
        for views in sweeps(self.slices[0]):
            bounds = [self._bound_over(view) for view in views]
            top = _top(np.ma.stack(bounds))
            panels += [partial(self._region, *pair, top) for pair in zip(views, bounds, strict=True)]
        return panels

    def simulated(self) -> list[Panel]:
        return [partial(self._simulated, self.certificate.controller, "This law", i) for i in range(len(self.slices))]

    def lqr(self) -> list[Panel]:
        return [partial(self._simulated, self.rival, "LQR", i) for i in range(len(self.slices))]

    def responses(self) -> list[Panel]:
        return signals(self.trials.responses, self._settles)

    def bound(self) -> list[Panel]:
        return [self._against_cost, self._ratios]

    @cached_property
    def rival(self) -> Controller:
        """LQR. If the certificate's law is just that, it is the same object, and so is simulated only once."""
        try:
            rival = lqr(self.problem)
        except ProblemError as error:
            raise ProblemError(f"There is no LQR to compare with. {error}") from None
        return self.certificate.controller if rival.law == self.certificate.controller.law else rival

    @cached_property
    def _bounds(self) -> list[Any]:
        return [self._bound_over(view) for view in self.slices]

    def _bound_over(self, view: Slice) -> Any:
        return view.evaluate(lambda x: self.certificate.cost_bound(x, **view.given), _FINE)

    @property
    def _settles(self) -> Floats | None:
        """Round any goal."""
        box = self.certificate.settles_in
        return None if box is None else box - self.problem.goal[:, None]

    def _region(self, view: Slice, bounds: Any, top: float, axes: Any) -> None:
        view.draw(axes, bounds, "Proved (grey: not proved)", "cost bound", top)
        if (box := self._settles) is not None and len(view.shown) == 2:
            x, y = (view.targets[0][:, None] + box)[view.shown]
            axes.plot(x[[0, 1, 1, 0, 0]], y[[0, 0, 1, 1, 0]], color=RED, linewidth=1, zorder=3)
        if len(self.problem.goal) == 2 and not self.problem.schedule:  # otherwise the runs are not in this slice
            edge = [withStroke(linewidth=2.4, foreground="white")]
            for run, colour in zip(self.trials.responses, COLOURS, strict=True):
                axes.plot(*broken(self.problem, run.x, run.x).T, color=colour, linewidth=1.1, path_effects=edge)
                axes.plot(*run.x[0], "o", color=colour, markeredgecolor="white", clip_on=False, zorder=3)

    def _simulate(self, law: Controller, index: int) -> Any:
        view, pixels = self.slices[index], int(_SIMULATED / len(self.slices) ** 0.5)
        return view.evaluate(lambda x: self.trials.runs(law, self.trials.flat_errors(x, view.constants)).cost, pixels)

    def _simulated(self, law: Controller, name: str, index: int, axes: Any) -> None:
        view, bounds, simulated = self.slices[index], self._bounds[index], self._simulated_costs(law, index)
        top = _top(bounds if len(view.shown) == 2 and bounds.count() else simulated)  # the proof's colours
        view.draw(axes, simulated, f"{name}, simulated (grey: fails)", "simulated cost", top)

    def _against_cost(self, axes: Any) -> None:
        sample = self.trials.sample
        axes.plot(sample.cost, sample.bound, ".", color=COLOURS[0], markersize=4, alpha=0.7)
        axes.axline((0, 0), slope=1, color=RED, linestyle="--", linewidth=0.9, label="bound = cost")
        axes.set(xlim=(0, None), ylim=(0, None))
        axes.legend(loc="lower right", frameon=False)
        label(axes, title="Each point is a start in the region", xlabel="simulated cost", ylabel="cost bound")

    def _ratios(self, axes: Any) -> None:
        ratios = np.sort(self.trials.ratios)
        axes.plot(ratios, np.arange(1, len(ratios) + 1) / len(ratios), color=COLOURS[0], drawstyle="steps-post")
        axes.axvline(1, color=RED, linestyle="--", linewidth=0.9)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylim(0, 1.02)
        if len(ratios) and ratios[-1] > 10:
            axes.set_xscale("log")
        label(axes, title="How tight the bound is", xlabel="cost bound / simulated cost", ylabel="starts at or below")
