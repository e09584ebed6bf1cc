"""Saving and loading. docs/reference.md describes the format."""

import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .core.arrays import frozen
from .core.errors import FileError
from .core.table import Table
from .core.tape import OPERATIONS, Node, Tape
from .model import plant
from .model.controller import Controller, Iteration
from .model.integrators import Integrators
from .model.observer import Observer
from .model.plant import MAX_CONSTANTS, MAX_INPUTS, MAX_STATES, MAX_SUBSTEPS, Plant
from .model.problem import Problem
from .model.schedule import Schedule
from .model.uncertainty import Uncertainty
from .proof.certificate import Certificate, Effort
from .proof.ellipsoid import Ellipsoid
from .proof.tree import UNPROVED, Tree

FORMAT, VERSION = "trimtab", 2
MAX_BYTES = 2**32  # unpacked

Saved = Plant | Problem | Controller | Certificate

# Each kind of object that a file may hold: how to make one, and from which of its attributes.
_KINDS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "Table": (Table, ("values",)),
    "Node": (Node, Node._fields),
    "Tape": (Tape, ("inputs", "nodes", "outputs")),
    "Plant": (Plant, plant.STORED),
    "Schedule": (Schedule, Schedule._fields),
    "Integrators": (Integrators, Integrators._fields),
    "Observer": (Observer, Observer._fields),
    "Uncertainty": (Uncertainty, ("per_step", "measurement", "actuator")),
    "Problem": (Problem.restore, Problem.STORED),
    "Iteration": (Iteration, Iteration._fields),
    "Controller": (Controller, ("problem", "law", "critic", "history")),
    "Ellipsoid": (Ellipsoid, Ellipsoid._fields),
    "Tree": (Tree, ("box", "axes", "priced", "bounds")),
    "Effort": (Effort, Effort._fields),
    "Certificate": (Certificate, ("controller", "ellipsoid", "settling", "tree", "effort")),
}
_SINCE_VERSION_2 = {
    *("parameters", "parameter_bounds", "delay", "measure"),
    *("schedule", "rate_bounds", "constraints", "integrators", "observer"),
}
_WHOLE = {"axes": np.int8, "priced": np.int32}  # every other array is float64


def save(thing: Saved, path: str | os.PathLike[str]) -> None:
    """Write a plant, problem, controller or certificate to one file, which is replaced whole or not at all."""
    if not isinstance(thing, Saved):
        raise FileError(f"save(thing, path) takes a Plant, Problem, Controller or Certificate, not {thing!r:.60}.")
    arrays: dict[str, Any] = {}
    header = json.dumps({"format": FORMAT, "version": VERSION, "content": encode(thing, arrays)})
    with replacing(path) as file:
        np.savez_compressed(file, header=np.frombuffer(header.encode(), np.uint8), **arrays)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` only if the block ends well."""
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".trimtab-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(OSError):  # there may be no old file, or no permissions on this file system
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        if draft.exists():
            draft.unlink()


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. It runs no code from the file, and does not prove a certificate again."""
    try:
        with Path(path).expanduser().open("rb") as file:
            if file.read(2) != b"PK":
                raise FileError(f"{path} is not a trimtab file.")
            file.seek(0)
            return _read(np.load(file, allow_pickle=False), path)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise FileError(f"{path} is truncated or damaged: {error}.") from error
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, TypeError, LookupError, AttributeError, MemoryError) as error:
        raise FileError(f"{path} is damaged, or is not a trimtab file: {error}.") from error


def _read(archive: Any, path: Any) -> Saved:
    if sum(member.file_size for member in archive.zip.infolist()) > MAX_BYTES:
        raise FileError(f"{path} unpacks to more than {MAX_BYTES >> 30} GiB, the limit.")
    header = json.loads(archive["header"].tobytes()) if "header" in archive else {}
    if header.get("format") != FORMAT:
        raise FileError(f"{path} is not a trimtab file.")
    if header["version"] > VERSION:
        raise FileError(
            f"{path} has format version {header['version']}, newer than this trimtab reads ({VERSION}). "
            "Upgrade trimtab."
        )
    thing = _decode(header["content"], archive)
    _require(isinstance(thing, Saved), "content")
    return thing


def encode(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, Problem) and value.finer:
        raise FileError("What `.flat` and `.known` give cannot be saved. Save the object that it came from.")
    for base in type(value).__mro__:  # a user's subclass is saved as trimtab's own class
        if (kind := base.__name__) in _KINDS:
            return {"kind": kind} | {name: encode(getattr(value, name), arrays) for name in _KINDS[kind][1]}
    if isinstance(value, tuple):
        return [encode(entry, arrays) for entry in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, archive: Any, field: str = "array") -> Any:
    if isinstance(value, list):
        return tuple(_decode(entry, archive) for entry in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        _require((array := archive[value["array"]]).dtype == _WHOLE.get(field, np.float64), field)
        return frozen(array)
    make, names = _KINDS[value["kind"]]
    names = tuple(name for name in names if name in value or name not in _SINCE_VERSION_2)
    thing = make(**{name: _decode(value[name], archive, name) for name in names})
    _require(_well_formed(thing), value["kind"])
    return thing


def _require(condition: bool, part: str) -> None:
    if not condition:
        raise ValueError(f"its {part} is malformed")


def _maps(tape: Tape, inputs: int, outputs: int) -> bool:
    return (tape.inputs, len(tape.outputs)) == (inputs, outputs)


def _well_formed(thing: Any) -> Any:
    """Whether the parts fit together, so that a damaged file fails here and not in use."""
    match thing:
        case Table(values):
            return min(values.shape) >= 2 and np.isfinite(values).all()
        case Node(op="linear"):
            return len(thing.args) == len(thing.weights) and np.isfinite([thing.bias, *thing.weights]).all()
        case Node(op="table"):
            return thing.table and len(thing.args) == thing.table.values.ndim
        case Node():
            return thing.table is None and len(thing.args) == OPERATIONS[thing.op].__code__.co_argcount - 1
        case Tape(inputs, nodes, outputs):
            reads = [*(node.args for node in nodes), outputs]
            return all(0 <= i < before for before, args in enumerate(reads, inputs) for i in args)
        case Plant(tape, states, inputs):
            sized = len(states) <= MAX_STATES and len(inputs) <= MAX_INPUTS
            counted = type(thing.substeps) is int and 0 < thing.substeps <= (MAX_SUBSTEPS if thing.is_continuous else 1)
            unchosen = thing.is_continuous and thing.substeps is None
            ranged = _are_ranges(thing.parameter_bounds, len(thing.parameters))
            delayed = type(thing.delay) is int and 0 <= thing.delay <= MAX_STATES
            sensed = thing.measure is None or thing.measure.inputs == len(states)
            maps = _maps(tape, len(states + inputs + thing.parameters), len(states))
            timed = not thing.is_continuous if thing.dt is None else 0 < thing.dt < np.inf
            return sized and maps and (counted or unchosen) and ranged and delayed and sensed and timed
        case Uncertainty():
            return all((bound >= 0).all() for bound in vars(thing).values())
        case Problem():
            n, m = len(thing.plant.states), len(thing.plant.inputs)
            shapes = {
                "R": (m, m),
                "N": (n, m),
                "x_bounds": (n, 2),
                "u_bounds": (m, 2),
                "domain": (n, 2),
                "goal": (n,),
                "trim": (m,),
            }
            cost = _maps(thing.Q, n, 1) if isinstance(thing.Q, Tape) else thing.Q.shape == (n, n)
            fits = all(getattr(thing, name).shape == shape for name, shape in shapes.items())
            fits = fits and [bound.shape for bound in thing.disturbances] == [(n,), (len(thing.plant.outputs),), (m,)]
            nested = (thing.x_bounds[:, 0] <= thing.domain[:, 0]) & (thing.domain[:, 1] <= thing.x_bounds[:, 1])
            held = (thing.u_bounds[:, 0] <= thing.trim) & (thing.trim <= thing.u_bounds[:, 1])
            periodic = thing.periodic == tuple(sorted(set(thing.periodic) & set(range(n))))
            fits = fits and _extension_fits(thing, n, m)
            return cost and fits and nested.all() and held.all() and periodic and thing.plant.substeps
        case Controller(problem, law, critic):
            size = len(problem.known.goal)
            return _maps(law, size, len(problem.trim)) and _maps(critic, size, 1)
        case Tree(box, axes, priced, bounds):
            connected = axes.ndim == priced.ndim == 1 and thing.is_connected
            in_range = UNPROVED <= axes.min() <= axes.max() < len(box) and ((priced >= 0) & (priced < len(axes))).all()
            return connected and in_range and bounds.shape == (len(priced), len(box) + 1)
        case Effort():
            return type(thing.cell_steps) is type(thing.longest_run) is int
        case Ellipsoid(factor, level, share):
            triangular = (
                np.array_equal(factor, np.triu(factor)) and np.isfinite(factor).all() and factor.diagonal().all()
            )
            return triangular and 0 < level < np.inf and share > 0
        case Certificate(controller, ellipsoid, settling, tree):
            flat = controller.problem.flat
            fits = np.array_equal(tree.box, flat.box) and (settling is None or settling.shape == (flat.order, 2))
            return fits and ellipsoid.factor.shape == (flat.order,) * 2
    return True


def _are_ranges(box: Any, count: int) -> Any:
    return box.shape == (count, 2) and np.isfinite(box).all() and (np.diff(box) > 0).all()


def _extension_fits(problem: Problem, n: int, m: int) -> bool:
    own, outputs, count = problem.plant, len(problem.plant.outputs), len(problem.plant.parameters)
    fits: list[Any] = [bool(problem.schedule) or not count, bool(problem.observer) == bool(own.measure)]
    if schedule := problem.schedule:
        total = count + len(schedule.setpoints)
        fits += [0 < total <= MAX_CONSTANTS, _are_ranges(schedule.ranges, total), _maps(schedule.targets, total, n + m)]
        fits += [np.array_equal(schedule.ranges[:count], own.parameter_bounds), schedule.travel.shape == (n + m, 2)]
    if (rates := problem.rate_bounds) is not None:
        fits.append(rates.shape == (m, 2) and (rates * [-1, 1] > 0).all())
    if problem.constraints:
        fits.append(problem.constraints.inputs == n)
    if problem.integrators:
        states, *numbers = problem.integrators
        fits += [each.shape == (len(states),) and ((each > 0) & (each < np.inf)).all() for each in numbers]
        fits += [0 <= i < n and own.states[i] in own.outputs for i in states]
    if observer := problem.observer:
        fits += [_maps(observer.step, n + outputs + m + count, n), observer.first_gain.shape == (n, outputs)]
        fits.append(observer.periods.shape == (outputs,) and (observer.periods >= 0).all())
    return all(fits)
