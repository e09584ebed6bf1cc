"""A law that does not need to know the parameters, and the states from which it is proved to keep the limits."""

from typing import Any

import numpy as np

from ..core.arrays import Floats
from ..core.errors import ProblemError
from ..core.symbols import Recorder, Symbol, build
from ..core.tape import Tape
from ..model.controller import Controller
from ..model.problem import Problem
from ..proof.certificate import Certificate


def blind(controller: Controller, problem: Problem) -> Controller:
    """The law for the parameters mid-range, on a `problem` in which they may be anything."""
    count, schedule, order = len(problem.plant.parameters), problem.schedule, problem.known.order
    assert schedule

    def fixed(tape: Tape, first: int, values: Any) -> Tape:
        def body(recorder: Recorder, inputs: list[Symbol]) -> Any:
            return recorder.inline(tape, [*inputs[:first], *map(recorder.lift, values), *inputs[first + count :]])

        return build(tape.inputs, body)

    if schedule.setpoints:
        schedule = schedule._replace(targets=fixed(schedule.targets, 0, schedule.ranges[:count].mean(axis=1)))
    else:
        still = build(count, lambda recorder, _: [*problem.goal, *problem.trim])
        schedule = schedule._replace(targets=still, travel=0 * schedule.travel)
    law, critic = (fixed(tape, order, [0.0] * count) for tape in (controller.law, controller.critic))
    return Controller(problem.changed(schedule=schedule), law, critic)


def check_fallback(given: Any, own: Controller) -> None:
    def parts(controller: Controller) -> list[Any]:
        problem = controller.problem
        arrays = [problem.x_bounds, problem.u_bounds, problem.input_steps, problem.period, problem.flat.box]
        arrays += problem.disturbances
        return [controller.law, problem.flat.motion, problem.flat.constraints, *(array.tolist() for array in arrays)]

    if not isinstance(given, Certificate) or parts(given.controller) != parts(own):
        raise ProblemError("safe must be True, False, or the `fallback` of an AdaptiveController just like this one.")


def covers(certificate: Certificate, x: Floats, memory: list[float], p: Floats, setpoint: list[float]) -> bool:
    """Whether the claim holds from all of the box x, for every parameter in the box p."""
    problem = certificate.controller.problem
    flat, n, centre = problem.flat, len(x), x.mean(axis=1)
    errors, searched = problem.extension.flat_errors(np.r_[centre, memory, p.mean(axis=1), setpoint][None])
    box = np.c_[errors[0], errors[0]]
    box[:n] += np.outer(np.diff(x)[:, 0] / 2 + 2.0**-48 * (np.abs(centre) + problem.x_scale), [-1, 1])
    box[flat.order : flat.order + len(p)] = p - flat.goal[flat.order : flat.order + len(p), None]
    boxes = [box]
    for i in flat.periodic:
        turn = np.eye(len(box))[:, i, None] * flat.period[i]
        turned = [each + turns * turn for each in boxes for turns in (-1, 0, 1)]
        boxes = [each for each in turned if each[i, 0] <= flat.box[i, 1] and each[i, 1] >= flat.box[i, 0]]
        for each in boxes:
            each[i] = np.clip(each[i], *flat.box[i])
    narrow = (np.diff(x)[:, 0] < problem.x_scale).all()
    return bool(searched[0] and narrow) and all(map(certificate.tree.covers, boxes))
