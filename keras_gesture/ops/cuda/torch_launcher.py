"""Compiles and launches the kernels with CuPy, on PyTorch tensors and without copies."""

import functools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from keras_gesture.ops.build.toolchain import NativeOpError, compute_source_hash
from keras_gesture.ops.cuda.cubin import FLAGS, SOURCE
from keras_gesture.ops.cuda.launcher import ConvSlice, KernelLauncher, Tensors, TensorSpecs
from keras_gesture.utils.types import Tensor

_GRID = (4096,), (128,)  # As in custom_ops/cuda/launch.h.
_SLICE_DTYPE = np.dtype([("fields", "int64", 25)])  # CuPy passes a single record by value.
_lock = threading.Lock()


@contextmanager
def _use_conv_precision() -> Iterator[None]:
    """Enables TF32 for matmul if convolutions use it, which is PyTorch's default for them only."""
    backends: Any = torch.backends
    with _lock:
        matmul, previous = backends.cuda.matmul, backends.cuda.matmul.fp32_precision
        if previous == "tf32" or backends.cudnn.conv.fp32_precision != "tf32":
            yield
            return
        matmul.allow_tf32 = True
        try:
            yield
        finally:
            matmul.allow_tf32, matmul.fp32_precision = False, previous


class TorchLauncher(KernelLauncher):
    arrays = torch  # A tenth of the Python overhead of `keras.ops`, which limits small shapes.

    def __init__(self) -> None:
        try:
            import cupy
        except ImportError as error:
            raise NativeOpError(
                "CuPy is not installed. Install cupy-cuda12x or cupy-cuda13x, to match PyTorch's "
                "CUDA version, or the `cuda12` or `cuda13` extra."
            ) from error
        # CuPy's cache key covers the code but not its headers, so the hash is appended.
        code = f"{SOURCE.read_text()}// {compute_source_hash()}\n"
        self._get_function = functools.cache(cupy.RawModule(code=code, options=FLAGS).get_function)
        self._cuda, self._get_stream = cupy.cuda, functools.lru_cache(64)(self._wrap_stream)

    def _wrap_stream(self, device: int, handle: int) -> Any:
        return self._cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))

    @torch.compiler.disable
    def launch(
        self, function: str, conv: ConvSlice, read: Tensors, updated: Tensors, new: TensorSpecs
    ) -> Tensors:
        outputs = [conv.x.new_empty(shape, dtype=getattr(torch, dtype)) for shape, dtype in new]
        tensors = [tensor.contiguous() for tensor in (*conv.tensors, *read, *updated, *outputs)]
        if conv.stop > conv.start:
            pointers = [np.uint64(tensor.data_ptr()) for tensor in tensors]
            device = conv.x.get_device()
            handle = torch.cuda.current_stream(device).cuda_stream
            with self._cuda.Device(device), self._get_stream(device, handle):
                fields = conv.pack_fields().view(_SLICE_DTYPE)
                self._get_function(function)(*_GRID, (fields, *pointers))
        return tensors[3 + len(read) :]

    def zeros(self, shape: Sequence[Any], dtype: str, like: Tensor) -> Tensor:
        return like.new_zeros(shape, dtype=getattr(torch, dtype))

    @torch.compiler.disable
    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        result = a.new_empty((*a.shape[:2], b.shape[2]))  # Autocast skips calls with `out`.
        with _use_conv_precision() if a.dtype == torch.float32 else nullcontext():
            return torch.bmm(a, b, out=result)
