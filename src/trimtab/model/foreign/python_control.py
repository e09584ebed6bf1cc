"""python-control's systems, in and out."""

import math
from typing import Any, NoReturn

import numpy as np

from ...core.arrays import positive, vector
from ...core.errors import ModelError, ProblemError
from ...core.foreign.translation import Translation
from ...core.symbolic_numpy import array, is_symbolic
from ..controller import Controller
from ..plant import Plant
from .common import extra, plant_of
from .matrices import times


class _Time:
    """What a system is given for t. A plant that changes with time would be certified for one instant."""

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise ModelError("The system uses the time t, but a plant must not change with time.")

    __float__ = __int__ = __index__ = __bool__ = __array__ = __neg__ = __pos__ = __abs__ = __round__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __pow__ = __rpow__ = __mod__ = __floordiv__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _refuse


def plant_from(system: Any, dt: float | None, settings: dict[str, Any]) -> Plant:
    control = extra("control")
    if isinstance(system, control.TransferFunction):
        try:
            system = control.ss(system)
        except (ValueError, NotImplementedError, control.ControlMIMONotImplemented) as error:
            raise ModelError(f"python-control cannot give this transfer function states: {error}") from None
    if not isinstance(system, control.NonlinearIOSystem):
        raise ProblemError(
            f"Expected a python-control state-space, transfer-function or nonlinear system, not {system!r:.80}."
        )
    if not (system.nstates and system.ninputs):
        raise ProblemError("The system must have states and inputs, and declare them with states= and inputs=.")
    continuous, period = _time_base(system.dt, dt)
    names = list(settings.get("parameters") or ())
    if unknown := [name for name in names if name not in _parameters(system)]:
        raise ProblemError(f"The system has no parameter {unknown[0]!r}; its params are {_parameters(system)}.")
    update = system.updfcn if type(system) is control.NonlinearIOSystem else None

    def on_symbols(x: Any, u: Any, p: Any = ()) -> Any:
        params = dict(zip(names, p, strict=True))
        # Named here, the user's own function gets stand-ins for what it closes over.
        return update(_Time(), x, u, system.params | params) if update else _rate(system, x, u, params)

    def on_numbers(x: Any, u: Any, p: Any = ()) -> Any:
        try:
            return system.dynamics(0.0, x, u, dict(zip(names, p, strict=True)) or None)
        except RuntimeError:  # it takes a signal that is NaN for an algebraic loop
            return np.full(len(x), np.nan)

    labels = {"states": system.state_labels, "inputs": system.input_labels}
    return plant_of(Translation(on_symbols, on_numbers), continuous, period, labels | settings)


def _time_base(own: Any, asked: float | None) -> tuple[bool, float | None]:
    """Whether the system is continuous, and the period."""
    if own is None:
        raise ProblemError(
            "The system has dt=None, so it may be continuous or discrete. Which is it? Make it with dt=0 for "
            "continuous time, or with its period or dt=True for discrete time."
        )
    if own is True or own == 0:
        return own is not True, asked
    if asked is not None and not math.isclose(positive(asked, "dt"), own, rel_tol=1e-9):
        raise ProblemError(f"The system is discrete with the period {own:g}, so it cannot run at dt = {asked:g}.")
    return False, own


def _parameters(system: Any) -> list[str]:
    return sorted({*system.params, *(name for part in getattr(system, "syslist", ()) for name in _parameters(part))})


# python-control joins systems through arrays of floats, so the joining is done again here, on symbols.


def _rate(system: Any, x: Any, u: Any, params: dict[str, Any]) -> Any:
    control, params = extra("control"), system.params | params
    if isinstance(system, control.StateSpace):
        return times(np.c_[system.A, system.B], [*x, *u])
    if isinstance(system, control.InterconnectedSystem):
        parts = _parts(system, x, _signals(system, x, u, params)[0])
        return array([entry for part in parts if part[0].nstates for entry in _rate(*part, params)])
    return _flat(system.updfcn(_Time(), x, u, params))


def _output(system: Any, x: Any, u: Any, params: dict[str, Any]) -> Any:
    control, params = extra("control"), system.params | params
    if isinstance(system, control.StateSpace):
        return times(np.c_[system.C, system.D], [*x, *u])
    if isinstance(system, control.InterconnectedSystem):
        inputs, outputs = _signals(system, x, u, params)
        return times(system.output_map, [*outputs, *inputs])
    return x if system.outfcn is None else _flat(system.outfcn(_Time(), x, u, params))


def _signals(system: Any, x: Any, u: Any, params: dict[str, Any]) -> tuple[Any, Any]:
    """Every part's inputs and outputs. Without an algebraic loop, a pass for each part settles them."""
    inputs = times(system.input_map, u)
    for _ in range(len(system.syslist) + 1):
        outputs = [entry for part in _parts(system, x, inputs) for entry in _output(*part, params)]
        before, inputs = inputs, times(np.c_[system.connect_map, system.input_map], [*outputs, *u])
        if all(map(_same, before, inputs)):
            return inputs, outputs
    raise ModelError("The system has an algebraic loop: a signal depends on itself, with no state between.")


def _same(a: Any, b: Any) -> bool:
    """Equal operations are recorded once, so a signal that has settled is the very same symbol."""
    return a is b if is_symbolic([a, b]) else a == b


def _parts(system: Any, x: Any, inputs: Any) -> list[tuple[Any, Any, Any]]:
    """Each subsystem, with its own states and inputs."""
    offsets = zip(system.syslist, system.state_offset, system.input_offset, strict=True)
    return [(part, x[i : i + part.nstates].copy(), inputs[j : j + part.ninputs].copy()) for part, i, j in offsets]


def _flat(value: Any) -> Any:
    return array(value).reshape(-1)


def system_of_law(controller: Controller, keywords: dict[str, Any]) -> Any:
    plant, extension = controller.problem.plant, controller.problem.extension

    def parts(signals: Any) -> tuple[list[float], list[float]]:
        """The readings and the constants, which are clipped since `interconnect` first tries every signal at 0."""
        y, constants = np.split(vector(signals, len(inputs), "The law's input"), [len(plant.outputs)])
        return y.tolist(), np.clip(constants, *extension.ranges.T).tolist()

    def output(t: Any, memory: Any, signals: Any, params: Any) -> list[float]:
        y, constants = parts(signals)
        state = extension.known_state(y, list(memory[: extension.memory])) + constants
        return controller.input_once(state, extension.targets_once(constants))

    def update(t: Any, memory: Any, signals: Any, params: Any) -> list[float]:
        y, constants = parts(signals)
        return extension.staged_update.one([*y, *memory, *output(t, memory, signals, params), *constants])

    inputs = [*plant.outputs, *plant.parameters, *(f"{name}_setpoint" for name in extension.setpoints)]
    names = {"inputs": inputs, "outputs": list(plant.inputs), "states": list(extension.memory_names) or None}
    return _system(update if extension.memory else None, output, plant, names | keywords)


def system_of_plant(plant: Plant, keywords: dict[str, Any]) -> Any:
    n, m = len(plant.states), len(plant.inputs)

    def update(t: Any, state: Any, signals: Any, params: Any) -> Any:
        queue = np.r_[state[n:], signals[:m]]
        return np.r_[plant.step(state[:n], queue[:m], signals[m:] if plant.parameters else None), queue[m:]]

    def output(t: Any, state: Any, signals: Any, params: Any) -> Any:
        return plant.measure(np.array([state[:n]], dtype=float))[0] if plant.measure else state[:n]

    waiting = [f"{name}[-{age}]" for age in range(plant.delay, 0, -1) for name in plant.inputs]
    inputs, states = [*plant.inputs, *plant.parameters], [*plant.states, *waiting]
    return _system(
        update, output, plant, {"inputs": inputs, "outputs": list(plant.outputs), "states": states} | keywords
    )


def _system(update: Any, output: Any, plant: Plant, keywords: dict[str, Any]) -> Any:
    own = plant.dt or True
    asked = keywords.setdefault("dt", own)
    if update and not asked:
        raise ProblemError("This system has a state that is updated once a sample, so it cannot be continuous.")
    if asked and asked is not True:
        _time_base(own, asked)
    try:
        return extra("control").nlsys(update, output, **keywords)
    except ValueError as error:
        raise ProblemError(f"python-control refuses the system: {error}. Pass inputs= or outputs= to rename.") from None
