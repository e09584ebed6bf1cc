"""A step for kernel_peer.py by immrax, compiled: linear bounds on the network, and interval Jacobians elsewhere.

Its linear bounds have no rule for sin or cos, and fall back to intervals for a product.
"""

import immrax
import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)
BATCH = 64
LINEAR = {"copy": lambda a: a, "relu": lambda a: jnp.maximum(a, 0.0), "tanh": lambda a: 2 * jax.nn.sigmoid(2 * a) - 1}
OPERATIONS = LINEAR | {
    "mul": jnp.multiply,
    "square": jnp.square,
    "recip": lambda a: 1 / a,
    "sin": jnp.sin,
    "cos": jnp.cos,
}


def _run(stages, values):
    for op, args in stages:
        values = [*values, OPERATIONS[op](*(sum((w @ values[k] for k, w in ws.items()), b) for b, ws in args))]
    return values[-1]


def _widened(generators, count):
    """An image has the images of the given generators first, and then one for each output's error."""
    return jnp.pad(generators, ((0, 0), (0, count - generators.shape[1])))


def _by_jacobian(stages, centre, generators):
    radius = jnp.abs(generators).sum(axis=1)
    slopes = immrax.natif(jax.jacfwd(lambda x: _run(stages, [x])))(immrax.icentpert(centre, radius))
    error = (slopes.upper - slopes.lower) / 2 @ radius
    return _run(stages, [centre]), jnp.c_[(slopes.upper + slopes.lower) / 2 @ generators, jnp.diag(error)]


def _by_lines(stages, given):
    one = jnp.ones(given[-1][1].shape[1])
    given = [(centre, _widened(generators, len(one))) for centre, generators in given]
    bounded = immrax.linbp_fn(lambda s: _run(stages, [g @ s + c for c, g in given]), "same-slope")
    lines = bounded(immrax.interval(-one, one))
    return (lines.ub + lines.lb) / 2, jnp.c_[lines.uA, jnp.diag((lines.ub - lines.lb) / 2)]


def stepper(law, motion, substeps):
    features = [op in LINEAR for op, _ in law].index(True)

    @jax.jit
    @jax.vmap
    def step(*state):
        given = [state]
        for stage in law[:features]:
            given.append(_by_jacobian([stage], state[0], _widened(state[1], given[-1][1].shape[1])))
        u = _by_lines(law[features:], given)
        for _ in range(substeps):
            count = max(state[1].shape[1], u[1].shape[1])
            state = _by_jacobian(
                motion, jnp.r_[state[0], u[0]], jnp.r_[_widened(state[1], count), _widened(u[1], count)]
            )
        return state

    def padded(centre, generators):
        rows = np.arange(BATCH) % len(centre)
        return [np.asarray(part)[: len(centre)] for part in step(centre[rows], generators[rows])]

    return padded
