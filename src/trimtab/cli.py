"""The `trimtab` command."""

import hashlib
import itertools
import runpy
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .core.errors import FileError, ProblemError, TrimtabError
from .core.progress import Progress, silent

if TYPE_CHECKING:
    from .model.problem import Problem
    from .proof.certificate import Certificate

_REPORTING = 10.0  # seconds for the report, once the user has set a limit or pressed Ctrl-C

_SavedCertificate = Annotated[Path, typer.Argument(help="A saved certificate. No code in it is run.")]
_Seconds = Annotated[float | None, typer.Option(help="Save what is proved after this long.")]
_Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Prove on this Dask scheduler's workers.")]
_Checkpoint = Annotated[bool, typer.Option(help="Log the work in the folder, so that the same command resumes it.")]

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def main() -> None:
    """Near-optimal feedback laws for nonlinear plants, with a proof of where they work and what they cost."""


@app.command()
def design(
    file: Annotated[Path, typer.Argument(help="A Python file that defines `problem`. It is run.")],
    out: Annotated[Path, typer.Option(help="The folder for NAME.trimtab, NAME.png and NAME.html.")] = Path(),
    seconds: _Seconds = None,
    seed: Annotated[int, typer.Option(help="The seed for learning.")] = 0,
    report: Annotated[bool, typer.Option(help="Write the report. After --seconds it gets 10 s more.")] = True,
    recheck: Annotated[bool, typer.Option(help="Prove it again for the report, however long that takes.")] = False,
    cluster: _Cluster = None,
    checkpoint: _Checkpoint = True,
) -> None:
    """Learn a law, prove its region and cost bound, and save both with a picture and a report."""
    began = time.monotonic()
    with _plain_messages():
        if recheck and not report:
            raise ProblemError("--recheck is for the report. Without one, run `trimtab recheck` on the saved file.")
        problem = _problem_in(file)
        out = _writable(out)
        from . import pipeline
        from .output.fingerprint import fingerprint
        from .output.report import report as write_report
        from .output.summary import summary
        from .synthesis.lqr import lqr

        log = out / f"{file.stem}.{fingerprint(lqr(problem))[:8]}-{seed}.checkpoint" if checkpoint else None
        prove = partial(pipeline.design, problem, seconds=seconds, seed=seed)
        certificate, (saved, picture, page) = _prove_and_save(prove, cluster, log, out, file.stem, ".png", ".html")
        certificate.plot().savefig(picture, dpi=130)
        typer.echo(summary(certificate))
        typer.echo(f"Saved        {saved} and {picture}, after {time.monotonic() - began:.0f} s")
        if report:
            hurried = certificate.effort.stopped == "interrupted" or (seconds is not None and not recheck)
            limit, recheck = _REPORTING if hurried else None, recheck and not hurried
            with _progress() as progress:
                write_report(certificate, page, recheck=recheck, seconds=limit, progress=progress)
            typer.echo(f"Report       {page}, {'rechecked' if recheck else 'without a recheck'}")


@app.command()
def certify(
    file: Annotated[Path, typer.Argument(help="A saved certificate or controller. No code in it is run.")],
    out: Annotated[Path, typer.Option(help="The folder for the new certificate.")] = Path(),
    seconds: _Seconds = None,
    cluster: _Cluster = None,
    checkpoint: _Checkpoint = True,
) -> None:
    """Give a saved certificate more time, or prove a saved controller. The file itself is left as it is."""
    with _plain_messages():
        from . import files
        from .model.controller import Controller
        from .output.summary import summary
        from .proof import certify as proof
        from .proof.certificate import Certificate

        if not isinstance(earlier := files.load(file), Certificate | Controller):
            raise FileError(f"{file} holds a {type(earlier).__name__}, not a Certificate or a Controller.")
        out = _writable(out)
        content = hashlib.sha256(file.expanduser().read_bytes()).hexdigest()
        log = out / f"{file.stem}.{content[:8]}.checkpoint" if checkpoint else None
        prove = partial(proof.certify, earlier, seconds=seconds)
        certificate, (saved,) = _prove_and_save(prove, cluster, log, out, file.stem)
        typer.echo(f"{summary(certificate)}\nSaved        {saved}")


@app.command()
def report(
    file: _SavedCertificate,
    out: Annotated[Path, typer.Option(help="The folder for NAME.html.")] = Path(),
    recheck: Annotated[bool, typer.Option(help="Prove it again, which may take as long as its search.")] = True,
    lqr: Annotated[bool, typer.Option(help="Simulate LQR for comparison.")] = True,
    seconds: Annotated[float | None, typer.Option(help="Leave out what is not done in about this long.")] = None,
) -> None:
    """Write one offline HTML page about a saved certificate. Exits with 1 if its recheck fails."""
    with _plain_messages():
        certificate = _certificate_in(file)
        out = _writable(out)
        from .output.report import report as write_report

        (page,) = _unused(out, file.stem, ".html")
        with _progress() as progress:
            write_report(
                certificate, page, title=file.stem, recheck=recheck, lqr=lqr, seconds=seconds, progress=progress
            )
    typer.echo(f"Saved {page}")


@app.command()
def recheck(
    file: _SavedCertificate,
    samples: Annotated[int, typer.Option(help="How many random pieces to prove in Arb as well.")] = 16,
    everything: Annotated[bool, typer.Option("--all", help="Prove every cell in Arb, which may take days.")] = False,
    seed: Annotated[int | None, typer.Option(help="The seed for those pieces; by default a new one.")] = None,
) -> None:
    """Prove a saved certificate again. Exits with 1 if its claim is false or cannot be confirmed."""
    with _plain_messages():
        certificate = _certificate_in(file)
        from .proof import recheck as proof

        with _progress() as progress:
            result = proof.recheck(certificate, samples="all" if everything else samples, seed=seed, progress=progress)
    typer.echo(f"{certificate.claim}\n{result}")


@app.command()
def export(
    file: Annotated[Path, typer.Argument(help="A saved controller or certificate.")],
    out: Annotated[Path, typer.Option(help="The folder for NAME.h and NAME.c.")] = Path(),
    name: Annotated[str | None, typer.Option(help="Of the files and functions; by default the file's.")] = None,
    dtype: Annotated[str, typer.Option(help="float32 or float64.")] = "float32",
    region_bytes: Annotated[int, typer.Option(help="The most flash for the region's cells.")] = 8192,
) -> None:
    """Write the law, and a test for its proved region, as C99, with a bound on its rounding error."""
    with _plain_messages():
        from . import files
        from .output.c.export import export_c

        typer.echo(export_c(files.load(file), out, name=name or file.stem, dtype=dtype, region_bytes=region_bytes))


@contextmanager
def _plain_messages() -> Iterator[None]:
    """Warnings and the errors that a user can mend, without tracebacks."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)
            yield
    except (TrimtabError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None


def _problem_in(file: Path) -> "Problem":
    from .model.problem import Problem

    if not file.is_file():
        raise FileError(f"There is no file {file}.")
    if file.suffix.lower() != ".py":
        raise FileError(f"{file} is not a Python file. Give one that defines `problem`, such as examples/pendulum.py.")
    if b"\0" in file.read_bytes():
        raise FileError(f"{file} is not text that Python can read. If it is UTF-16, save it again as UTF-8.")
    sys.path.insert(0, str(file.resolve().parent))  # as `python FILE` does, for the user's own modules
    try:
        names = runpy.run_path(str(file), run_name="trimtab_problem")
    except TrimtabError:
        raise
    except (Exception, SystemExit) as error:
        frames: Any = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(file):
            frames = frames.tb_next
        details = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        raise FileError(f"{file} failed to run:\n{details}") from None
    if not isinstance(names.get("problem"), Problem):
        raise ProblemError(f"{file} must define `problem = trimtab.Problem(...)` at its top level.")
    return names["problem"]


def _certificate_in(file: Path) -> "Certificate":
    from . import files
    from .proof.certificate import Certificate

    if not isinstance(certificate := files.load(file), Certificate):
        raise FileError(f"{file} holds a {type(certificate).__name__}, not a Certificate.")
    return certificate


def _writable(folder: Path) -> Path:
    """Fail now, and not after the proof, if nothing can be saved."""
    folder = folder.expanduser()  # as saving does, so that `_unused` looks in the same place
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FileError(f"Cannot write in the folder {folder}: {error.strerror}.") from None
    return folder


def _prove_and_save(
    prove: Callable[..., "Certificate"], cluster: str | None, log: Path | None, out: Path, stem: str, *suffixes: str
) -> tuple["Certificate", list[Path]]:
    """The certificate, and its path followed by a free one for each suffix. The log goes only once it is saved."""
    from . import files
    from .cache import keep_compiled
    from .cluster import connected

    keep_compiled()
    if log and log.exists():
        typer.echo(f"Resuming     {log}")
    with connected(cluster) as executor, _progress() as progress:
        certificate = prove(executor=executor, checkpoint=log, progress=progress)
    paths = _unused(out, stem, ".trimtab", *suffixes)
    files.save(certificate, paths[0])
    if log:
        log.unlink(missing_ok=True)
    return certificate, paths


def _unused(folder: Path, stem: str, *suffixes: str) -> list[Path]:
    """Names that overwrite nothing: an earlier proof may have taken an hour."""
    for count in itertools.count(1):
        paths = [folder / f"{stem}{f'-{count}' * (count > 1)}{suffix}" for suffix in suffixes]
        if not any(path.exists() for path in paths):
            break
    return paths


@contextmanager
def _progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield silent
        return
    from rich import console, progress

    columns = (
        "{task.description}",
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        "{task.fields[note]}",
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bars:
        task = bars.add_task("Starting", total=1.001, note="")
        yield lambda phase, done, note: bars.update(task, description=phase, completed=min(done, 1), note=note)
