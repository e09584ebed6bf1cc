"""Stabilizing value iteration while the plant runs."""

import math
import threading
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, named, vector
from ..core.errors import ProblemError, ProofError
from ..core.sampling import within
from ..core.stages import Staged
from ..model.controller import Controller
from ..model.evaluation import settling_steps
from ..model.problem import Problem
from ..proof.certificate import Certificate
from ..proof.certify import certify
from ..synthesis.critics import Critic
from ..synthesis.solve import Law, controller_of, iterates, scheme_of, set_up
from .handover import Handover, prove_handover

_ROUNDING = 1e-9  # of the starting bound: kept in hand, for the rounding in the running sum of costs
_MOST_EXPECTED = 256


class OnlineLearner:
    """Controls from the first step, while `improve` learns between steps or in another thread.

    A new law takes over only at a state from which it is proved to come home within the limits, for no more
    than is left of the starting law's cost bound. On the model, the whole run therefore keeps its limits,
    converges, and costs at most `cost_bound`.

    `start` is a stabilizing Controller, a function of x, or a Certificate; by default saturated LQR. Unless
    it is a Certificate it is certified here, which takes seconds in two states and minutes in six.
    """

    def __init__(
        self,
        problem: Problem,
        start: Law | Certificate | None = None,
        *,
        critic: Critic | None = None,
        seed: int = 0,
    ) -> None:
        if isinstance(start, Certificate) and start.controller.problem is not problem:
            raise ProblemError("That certificate is for another problem. Pass certificate.controller.problem.")
        if problem.uncertainty:
            raise ProblemError("OnlineLearner keeps its guarantee on the exact model only. Leave out the uncertainty.")
        if problem.flat is not problem:
            raise ProblemError("OnlineLearner is for problems with no parameters, setpoints or memory.")
        self.problem = problem
        self._setup = set_up(
            problem, "stabilizing", start.controller if isinstance(start, Certificate) else start, seed
        )
        self._scheme = scheme_of(self._setup, critic)
        self._iterates = iterates(self._setup, self._scheme, self._scheme.settled)
        self._improving = threading.Lock()
        self._stage_cost = Staged(problem.cost)
        self.certificate = start if isinstance(start, Certificate) else certify(self._setup.start)
        self.latest: Controller | None = None  # the newest iterate, whether or not it is in charge
        self._offer: Handover | None = None
        self.reset()
        self._price(0 * problem.goal, self.controller(problem.goal))  # prepares both, ahead of the first step

    def reset(self) -> None:
        """Begin a new run, under the starting law. What has been learned is kept."""
        self.controller = self.certificate.controller  # the law in charge
        self.cost_bound = math.nan  # of the whole run, from its first step on
        self.cost = 0.0  # so far
        self.switches = 0
        self._error: Floats | None = None

    def __call__(self, x: ArrayLike) -> Floats:
        """The input for this step. Call it once a sample. It never waits for `improve`."""
        problem = self.problem
        state = vector(x, len(problem.goal), "x")
        if self._error is None:
            if (bound := self.certificate.cost_bound(state)) == math.inf:
                raise ProblemError(
                    f"The run starts at {named(problem.plant.states, state)}, outside the starting law's proven "
                    "region, so nothing can be guaranteed. Start within `certificate`, or give a better start."
                )
            self.cost_bound = bound
        e = self._error = problem.error(state)
        offer, left = self._offer, self.cost_bound * (1 - _ROUNDING) - self.cost
        if (
            offer
            and offer.controller is not self.controller
            and within(e, problem.limits)
            and offer.cost_bound(e) <= left
        ):
            self.controller, self.switches = offer.controller, self.switches + 1
        u = self.controller.act_once(e.tolist())
        self.cost += self._price(e, u)
        return u

    def _price(self, e: Floats, u: Floats) -> float:
        return self._stage_cost.one(np.concatenate([e, u]))[0]

    def improve(self) -> bool:
        """Do one iteration, and offer its law to the control loop. Returns whether there is more to learn."""
        with self._improving:
            if (history := next(self._iterates, None)) is not None:
                self.latest = controller_of(self._setup, self._scheme, history)
            if self.latest is not None and self.latest is not self.controller:
                with suppress(ProofError, ProblemError):  # this iterate cannot be proved; a later one may be
                    self._offer = prove_handover(self.latest, self._expected())
            return history is not None

    def _expected(self) -> Floats:
        """The errors to come under the law in charge. The plant may be at any of them once the proof is done."""
        problem, law, e = self.problem, self.controller, self._error
        errors, count = [] if e is None else [e[None]], min(_MOST_EXPECTED, 2 * settling_steps(law))
        with np.errstate(all="ignore"):
            while errors and len(errors) < count:
                errors.append(problem.error(problem.plant.advance(problem.goal + errors[-1], law.act(errors[-1]))))
        return np.reshape(errors, (-1, len(problem.goal)))
