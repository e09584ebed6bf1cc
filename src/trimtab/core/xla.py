"""How trimtab's kernels are compiled."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax

# Left alone, XLA's CPU backend recomputes a shared value in each loop that reads it, which makes the
# prover 25 times slower. The first option keeps the marks that `stored` makes.
_CPU_OPTIONS = {
    # The second pass, and the library's own sums, write out each term before they add it up.
    # The third cuts small loops across the cores, which costs more than it saves.
    "xla_disable_hlo_passes": "cse_barrier_expander,tree_reduction_rewriter,cpu-parallel-task-assigner",
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # keeps each call on one core
    # The proofs assume IEEE arithmetic, whatever XLA_FLAGS says.
    "xla_cpu_enable_fast_math": False,
    "xla_cpu_enable_fast_min_max": False,
    "xla_cpu_prefer_vector_width": 256,  # at 512, jaxlib 0.10 gets float64 arctan wrong in seven lanes of eight
}
_GPU_OPTIONS = {
    "xla_gpu_autotune_level": 0,  # else timings choose the order of summation, and results do not repeat
    "xla_gpu_enable_fast_min_max": False,
}


def on_cpu() -> bool:
    """Whether JAX would now put a computation on the CPU."""
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def stored(values: Any) -> Any:
    """Marks values to be computed once. A GPU does better unmarked, since it is memory that limits it.

    XLA fuses no multiply-adds there, so a value that is computed twice is the same both times.
    """
    return jax.lax.optimization_barrier(values) if on_cpu() else values


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function under `jit` with float64 on, leaving the caller's own JAX settings alone."""

    @cache
    def jitted(for_cpu: bool) -> Any:
        return jax.jit(function, compiler_options=_CPU_OPTIONS if for_cpu else _GPU_OPTIONS)

    @wraps(function)
    def call(*args: Any) -> Any:
        with jax.enable_x64(True), jax.numpy_rank_promotion("allow"), jax.default_matmul_precision("highest"):
            return jitted(on_cpu())(*args)

    return call


def compiled_for_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """For long chains of tiny steps, as in training, which cannot fill a GPU."""
    anywhere = compiled(function)

    @wraps(function)
    def call(*args: Any) -> Any:
        with jax.default_device("cpu"):
            return anywhere(*args)

    return call
