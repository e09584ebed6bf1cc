"""The network actor and critic, for NumPy, JAX or a tape.

The actor is -K z + N(z), and the critic |C z|^2 exp(N(z)). When they are `pinned`, N leaves the slope
and the curvature at the goal alone, so the law is LQR there, which is optimal and stable. Where there are
constants, K follows them, and the actor's N fades out towards the goal instead, which does the same for all of them.

A network's layers are one array of shape (layers, width, width + 1): weights, then a column of biases.
The first and last use only a corner.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.symbols import Recorder, Symbol, build
from ..core.tape import Tape
from .bellman import NUMPY, System

_FADING = 0.02  # the mean square of the states at which N has about its full effect


def fresh_layers(random: np.random.Generator, inputs: int, width: int, depth: int, spare: int = 0) -> np.ndarray:
    """Hidden layers at random. The output layer and any `spare` ones are zero, so N starts at 0."""
    layers = np.zeros((depth + 1 + spare, width, width + 1))
    layers[0, :, :inputs] = random.normal(size=(width, inputs)) * 2 / inputs**0.5
    layers[1:depth, :, :-1] = random.normal(size=(depth - 1, width, width)) * 2 / width**0.5
    layers[:depth, :, -1] = random.normal(size=(depth, width)) * np.r_[0.7, [0.2] * (depth - 1)][:, None]
    return layers


def _matrices(system: System, layers: Any, outputs: int) -> list[tuple[Any, Any]]:
    # Sines and versines have a smaller range than the other features.
    n = len(system.goal)
    gains = [3 if i in system.periodic or i >= n else 2 for i in range(n + len(system.periodic))]
    first = (layers[0, :, : len(gains)] * np.array(gains, np.float32), layers[0, :, -1:])
    hidden = [(layer[:, :-1], layer[:, -1:]) for layer in layers[1:-1]]
    return [first, *hidden, (layers[-1, :outputs, :-1], 0.0)]


def _run(matrices: list[tuple[Any, Any]], h: Any, xp: Any) -> Any:
    for weights, bias in matrices[:-1]:
        h = xp.tanh(weights @ h + bias)
    return matrices[-1][0] @ h


def _at_goal(matrices: list[tuple[Any, Any]], xp: Any) -> tuple[Any, Any]:
    """N and its slope at 0."""
    slope, bias = matrices[0]
    for weights, next_bias in matrices[1:]:
        h = xp.tanh(bias)
        slope, bias = weights @ ((1 - h * h) * slope), weights @ h + next_bias
    return bias, slope


def actor(system: System, layers: Any, pinned: Any, xp: Any) -> Callable[..., Any]:
    """From z to v, before it is clipped."""
    n, matrices = len(system.goal), _matrices(system, layers, len(system.trim))
    if system.order < n:

        def faded(z: Any, run: Any = _run) -> Any:
            features = system.features(z, xp)
            versines = features[n:] * np.pi  # unscaled, the prover sees that they are exactly 0 at the goal
            distance = (features[: system.order] ** 2).sum(axis=0) + (versines**2).sum(axis=0) * np.pi**-2
            fading = xp.tanh(distance * (1 / (_FADING * system.order)))
            return fading * run(matrices, features, xp) - system.feedback(system.gain.astype(layers.dtype), features)

        return faded
    offset, slope = _at_goal(matrices, xp)
    gain = system.gain.astype(layers.dtype) + pinned * slope[:, :n]

    def act(z: Any, run: Any = _run) -> Any:
        features = system.features(z, xp)
        return run(matrices, features, xp) - offset - gain @ features[:n]

    return act


def critic(system: System, layers: Any, pinned: Any, xp: Any, run: Any = _run) -> Callable[[Any], tuple[Any, Any]]:
    """From z to the quadratic and the exponent. The spare layer reshapes the quadratic, unless it is pinned."""
    n, matrices = len(system.goal), _matrices(system, layers[:-1], 1)
    offset = pinned * _at_goal(matrices, xp)[0]
    factor = system.factor.astype(layers.dtype)
    factor = factor + (1 - pinned) * layers[-1, :n, :n] @ factor

    def parts(z: Any) -> tuple[Any, Any]:
        features = system.features(z, xp)
        return system.quadratic(factor, features), (run(matrices, features, xp) - offset)[0]

    return parts


def _recorded(recorder: Recorder) -> Any:
    """`_run` for a tape, with one operation for each neuron's sum."""

    def run(matrices: list[tuple[Any, Any]], h: Any, xp: Any) -> Any:
        h = list(h[:, 0])
        for weights, bias in matrices[:-1]:
            h = [neuron.apply("tanh") for neuron in recorder.layer(weights, h, bias[:, 0])]
        return np.array(recorder.layer(matrices[-1][0], h))[:, None]

    return run


def _shortened(layers: np.ndarray) -> np.ndarray:
    """With a wide network's hidden weights rounded to 16 bits, so that C holds the very same law in half the flash."""
    layers = layers.astype(float)
    if layers.shape[1] >= 32:
        for weights in layers[1:-1, :, :-1]:
            step = 2.0 ** np.frexp(np.abs(weights).max() / 32767)[1]
            weights[:] = np.rint(weights / step) * step
    return layers


def actor_tape(system: System, layers: np.ndarray, pinned: float) -> Tape:
    def body(recorder: Recorder, e: list[Symbol]) -> Any:
        act = actor(system, _shortened(layers), pinned, NUMPY)
        return (act(system.symbolic(e), _recorded(recorder)) * system.u_scale)[:, 0]

    return build(len(system.goal), body)


def critic_tape(system: System, layers: np.ndarray, pinned: float, weight: float) -> Tape:
    def body(recorder: Recorder, e: list[Symbol]) -> Any:
        parts = critic(system, layers.astype(float), pinned, NUMPY, _recorded(recorder))
        quadratic, exponent = parts(system.symbolic(e))
        return quadratic * np.exp(exponent) * (weight * system.unit)

    return build(len(system.goal), body)


def roughness(system: System, act: Callable[..., Any], layers: Any, a: Any, b: Any, xp: Any) -> Any:
    """About how much the prover will lose in one step, on a cell that holds each pair of states a and b.

    It bounds each neuron's curvature on its own, so this adds them up without letting them cancel.
    """
    trail, features = [], []

    def run(matrices: list[tuple[Any, Any]], h: Any, xp: Any) -> Any:
        features.extend(xp.split(h, 2, axis=1))
        for weights, bias in matrices[:-1]:
            h = xp.tanh(sums := weights @ h + bias)
            trail.append((weights, xp.split(sums, 2, axis=1), xp.split(h, 2, axis=1)))
        return matrices[-1][0] @ h

    v = xp.split(act(xp.concatenate([a, b], axis=1), run), 2, axis=1)
    effect, curvature = layers[-1, : len(system.trim), :-1, None], 0
    for weights, sums, hs in reversed(trail):
        radius, h = xp.abs(sums[0] - sums[1]), (hs[0] + hs[1]) / 2
        steep = 1 - h * h
        curvature += (xp.abs(effect) * (steep * radius**2 * (xp.sqrt(h * h + 0.01) / 2 + 0.15 * radius))).sum(axis=1)
        effect = xp.einsum("oib,ij->ojb", effect * steep, weights)
    v, curvature = xp.stored((v, curvature))  # else all that follows is differentiated again for each neuron
    # Past a limit the input is exact, and across one it loses a quarter of its range.
    radius = xp.sqrt((v[0] - v[1]) ** 2 + 1e-4) + curvature
    limits = xp.clip(system.input_limits, -1e6, 1e6).astype(a.dtype)
    ends = [xp.tanh((limit - (v[0] + v[1]) / 2) / radius) for limit in limits]
    unclipped, kinks = (ends[1] - ends[0]) / 2, sum(1 - end**2 for end in ends) * radius / 4
    apart = features[0] - features[1]  # the plant's own curvature goes with this, squared
    return ((0.1 + unclipped) * curvature + kinks).sum(axis=0) + (apart * apart).sum(axis=0) / 2
