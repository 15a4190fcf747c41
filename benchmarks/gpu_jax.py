"""GPU jobs on JAX: the CUDA kernels and the gather implementation under XLA."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

import keras_gesture as kg
from benchmarks.conv_inputs import generate_inputs


@functools.lru_cache(2)
def _compile_step(
    shape: Sequence[int], groups: int, dtype: str, implementation: str
) -> tuple[Any, list[Any]]:
    arrays, dtypes = generate_inputs(shape, groups, 1), (dtype, "float32", dtype, dtype)
    tensors = list(map(jax.numpy.asarray, arrays, dtypes))

    def step(*tensors: Any) -> Any:
        *inputs, dy = tensors
        op = functools.partial(kg.ops.deform_conv3d, padding=1, implementation=implementation)
        y, vjp = jax.vjp(op, *inputs)
        return y, vjp(dy)

    return jax.jit(step).lower(*tensors).compile(), tensors


def build_workload(
    shape: Sequence[int], groups: int, dtype: str, implementation: str
) -> Callable[[], Any]:
    step, tensors = _compile_step(tuple(shape), groups, dtype, implementation)
    return lambda: jax.block_until_ready(step(*tensors))


def measure_peak_mb(shape: Sequence[int], groups: int, dtype: str, implementation: str) -> float:
    stats = _compile_step(tuple(shape), groups, dtype, implementation)[0].memory_analysis()
    return (stats.temp_size_in_bytes + stats.output_size_in_bytes) / 2**20


def describe_device() -> str:
    return f"{jax.__version__}; auto: {kg.ops.dispatch.get_fallback_reason() or 'native'}"
