"""How trimtab's kernels are compiled."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, wraps
from typing import Any

import jax

# Left alone, XLA's CPU backend recomputes a shared value in each loop that reads it, which makes the
# prover 25 times slower. `stored` marks values to be computed once; the first option keeps those marks.
stored = jax.lax.optimization_barrier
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
    """Whether JAX's default device is the CPU."""
    return jax.default_backend() == "cpu"


def compiled(function: Callable[..., Any], cpu: bool = False) -> Callable[..., Any]:
    """The function under `jit` with float64 on, leaving the caller's own JAX settings alone."""

    @cache
    def jitted() -> Any:
        return jax.jit(function, compiler_options=_CPU_OPTIONS if cpu or on_cpu() else _GPU_OPTIONS)

    @wraps(function)
    def call(*args: Any) -> Any:
        with (
            jax.default_device("cpu") if cpu else nullcontext(),
            jax.enable_x64(True),
            jax.numpy_rank_promotion("allow"),
            jax.default_matmul_precision("highest"),
        ):
            return jitted()(*args)

    return call


def compiled_for_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """For long chains of tiny steps, as in training, which a GPU only slows down."""
    return compiled(function, cpu=True)


def on_device(arrays: Any) -> Any:
    """Copied once, for several calls."""
    with jax.enable_x64(True):
        return jax.device_put(arrays)
