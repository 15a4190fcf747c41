"""Launches the kernels as an XLA custom call, so that a JAX model can still use `jit`."""

import ctypes
from functools import partial

import jax
import numpy as np

from keras_gesture.ops.build import artifacts
from keras_gesture.ops.build.toolchain import NativeOpError
from keras_gesture.ops.cuda.cubin import build_cubin
from keras_gesture.ops.cuda.launcher import ConvSlice, KernelLauncher, Tensors, TensorSpecs
from keras_gesture.ops.gradients import Op
from keras_gesture.utils.types import Tensor

_TARGET = "KerasGestureLaunch"


def _get_architecture() -> str:
    capabilities = {getattr(device, "compute_capability", "") for device in jax.local_devices()}
    if len(capabilities) != 1 or "." not in (capability := capabilities.pop()):
        raise NativeOpError("the visible GPUs must all be NVIDIA GPUs of one architecture.")
    return "sm_" + capability.replace(".", "")


class JaxLauncher(KernelLauncher):
    def __init__(self, architecture: str | None = None) -> None:
        self._cubin = str(build_cubin(architecture or _get_architecture()))
        handler = getattr(ctypes.CDLL(str(artifacts.build_gpu_library())), _TARGET)
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(handler), platform="CUDA")

    def launch(
        self, function: str, conv: ConvSlice, read: Tensors, updated: Tensors, new: TensorSpecs
    ) -> Tensors:
        inputs = *conv.tensors, *read
        specs = [*((tensor.shape, tensor.dtype) for tensor in updated), *new]
        call = jax.ffi.ffi_call(
            _TARGET,
            [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in specs],
            input_output_aliases={len(inputs) + n: n for n in range(len(updated))},
            vmap_method="sequential",
        )
        attributes = {"cubin": self._cubin, "function": function, "read": np.int64(len(inputs))}
        return call(*inputs, *updated, fields=conv.pack_fields(), **attributes)

    def add_dependency(self, dependency: Tensor, tensor: Tensor) -> Tensor:
        return jax.lax.optimization_barrier((dependency, tensor))[1]

    def compile_op(self, op: Op) -> Op:
        return jax.jit(op)

    def select_by_platform(self, op: Op, fallback: Op) -> Op:
        return jax.jit(partial(jax.lax.platform_dependent, cuda=op, default=fallback))
