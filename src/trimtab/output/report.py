"""One self-contained HTML page about a certificate."""

import base64
import io
import math
import os
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jinja2
import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

from ..core.arrays import named, positive
from ..core.errors import FileError, ProblemError, ProofError
from ..core.machine import one_blas_thread
from ..core.progress import Progress, silent
from ..core.sampling import spread
from ..files import replacing
from ..proof.certificate import Certificate, percent, rounded_up
from . import wording
from .drawing import COLOURS, MAP, STRIP, Panel
from .fingerprint import fingerprint
from .plots import LawPlots, ProofPlots
from .summary import facts

_RECHECKING = 0.75  # of `seconds`, at most
_COMPARED = 1024  # starts


class Verdict(NamedTuple):
    state: Literal["confirmed", "failed", "skipped", "unfinished"]
    text: str = ""


def report(
    certificate: Certificate,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    recheck: bool = True,
    lqr: bool = True,
    seconds: float | None = None,
    executor: Executor | None = None,
    progress: Progress = silent,
) -> Path:
    """Write one offline HTML page for a reviewer. An existing file is replaced whole or not at all.

    `recheck` proves the certificate again, which may take as long as its search did. If that fails, the page says so,
    and ProofError is raised once it is written. `lqr` simulates LQR for comparison. What is not done in about
    `seconds` is left out, and the page says that too. The `title` is by default the file's name.
    """
    began = time.monotonic()
    if not isinstance(certificate, Certificate):
        raise ProblemError(f"report takes a Certificate, such as design(problem), not {certificate!r:.80}.")
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in (".html", ".htm"):
        raise FileError(f"A report's path must end in .html, which {path!r:.200} does not.")
    seconds = math.inf if seconds is None else positive(seconds, "seconds")
    with replacing(path) as file:
        verdict = Verdict("skipped")
        if recheck:
            verdict = _verdict(certificate, executor, progress, partial(_check_time, began + _RECHECKING * seconds))
        # Pictures of a region that does not prove would only lend it credit.
        drawn = {} if verdict.state == "failed" else _Exhibits(certificate, began + seconds, progress).all(lqr)
        page = _page(certificate, Path(path).stem if title is None else str(title), verdict, drawn)
        file.write(page.encode(errors="replace"))
    if verdict.state == "failed":
        raise ProofError(f"{verdict.text} The report in {path} says so.")
    return Path(path).expanduser()


def _check_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise TimeoutError


def _verdict(
    certificate: Certificate, executor: Executor | None, progress: Progress, tick: Callable[[], None]
) -> Verdict:
    from ..proof.recheck import recheck  # here, since only this needs JAX

    def watched(phase: str, done: float, note: str) -> None:
        tick()
        progress(phase, done, note)

    try:
        return Verdict("confirmed", str(recheck(certificate, executor=executor, progress=watched)))
    except ProofError as error:
        return Verdict("failed", str(error))
    except TimeoutError:
        return Verdict("unfinished")


class _Exhibits:
    """The parts of the page that take time."""

    def __init__(self, certificate: Certificate, deadline: float, progress: Progress) -> None:
        self.controller, self.problem = certificate.controller, certificate.controller.problem
        self.tick, self.progress = partial(_check_time, deadline), progress
        self.proof, self.law = ProofPlots(certificate, self.tick), LawPlots(self.controller)

    def all(self, with_lqr: bool) -> dict[str, Any]:
        """By name, the most telling first, until the deadline. One that cannot be made is the reason, as text."""
        parts: dict[str, Callable[[], Any]] = {
            "region": lambda: self._images(self.proof.region()),
            "responses": self._responses,
            "bound": self._bound,
            "sweeps": lambda: self._images(self.proof.sweeps()),
            "law": lambda: self._images(self.law.law()),
            "value": lambda: self._images(self.law.value()),
            "convergence": lambda: self._images(self.law.convergence()),
            "lqr": self._lqr if with_lqr else lambda: "The comparison with LQR was not asked for.",
        }
        made: dict[str, Any] = {}
        style = matplotlib.style.context(["default", {"svg.fonttype": "none"}])
        with suppress(TimeoutError), style, one_blas_thread:
            for name, make in parts.items():
                self.progress("Reporting", len(made) / len(parts), name)
                self.tick()
                try:
                    made[name] = make()
                except ProblemError as error:
                    made[name] = str(error)
        return made

    def _images(self, panels: list[Panel], size: tuple[float, float] = MAP) -> dict[str, Any]:
        images = []
        for panel in panels:
            self.tick()
            images.append(_image(panel, size))
        return {"images": images}

    def _responses(self) -> dict[str, Any]:
        starts = self.proof.trials.shown
        names = self.problem.plant.states + self.problem.extension.constant_names
        runs = [
            (colour, named(names, np.r_[x, constants]), cost, rounded_up(bound))
            for colour, x, constants, bound, cost, _ in zip(COLOURS, *starts, strict=True)
        ]
        return self._images(self.proof.responses(), STRIP) | {"runs": runs}

    def _bound(self) -> dict[str, Any]:
        sample, ratios = self.proof.trials.sample, self.proof.trials.ratios
        return self._images(self.proof.bound()) | {
            "starts": len(sample.x),
            "above": int((sample.cost > sample.bound).sum()),
            "ratios": np.quantile(ratios, [0, 0.5, 1]).tolist() if len(ratios) else None,
        }

    def _lqr(self) -> dict[str, Any]:
        starts = spread(self.problem.flat.box, _COMPARED)
        rival, ours = self.proof.rival, self.proof.trials.runs(self.controller, starts)
        theirs = ours if rival is self.controller else self.proof.trials.runs(rival, starts)
        both = ours.home & theirs.home
        return self._images(self.proof.lqr()) | {
            "own": self._images(self.proof.simulated())["images"],
            "starts": _COMPARED,
            "home": (ours.home.mean(), theirs.home.mean()),
            "costs": (ours.cost[both].mean(), theirs.cost[both].mean()) if both.any() else None,
        }


def _image(panel: Panel, size: tuple[float, float]) -> tuple[str, str]:
    """SVG in base64, and what it shows. Its text stays text, so the browser's fonts draw any script."""
    drawn, svg = Figure(figsize=size), io.BytesIO()
    panel(drawn.add_subplot())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        # Each text is measured once. A figure's own engine, or any `rect`, would measure them all again.
        TightLayoutEngine(pad=0.4, rect=None).execute(drawn)  # type: ignore[arg-type]
        drawn.savefig(svg, format="svg", metadata={"Date": None})
    axes = drawn.axes[0]
    described = (*axes.get_title().splitlines(), axes.get_ylabel(), axes.get_xlabel())
    return base64.b64encode(svg.getvalue()).decode(), ", ".join(filter(None, described))


def _page(certificate: Certificate, title: str, verdict: Verdict, drawn: dict[str, Any]) -> str:
    controller = certificate.controller
    problem = controller.problem
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"percent": percent, "limits": wording.limits, "number": lambda x, n=5: f"{x + 0.0:.{n}g}"}
    return pages.get_template("report.html").render(
        title=title,
        written=datetime.now(UTC),
        version=version("trimtab"),
        verdict=verdict,
        drawn=drawn,
        certificate=certificate,
        controller=controller,
        problem=problem,
        plant=problem.plant,
        fingerprint=fingerprint(controller),
        facts_of=facts,
        wording=wording,
    )
