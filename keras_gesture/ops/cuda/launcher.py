"""The interface that a framework implements to run the CUDA kernels on its tensors."""

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_gesture.ops.geometry import Window
from keras_gesture.ops.gradients import Op
from keras_gesture.utils.types import Tensor

Tensors = Sequence[Tensor]
TensorSpecs = Sequence[tuple[tuple[Any, ...], str]]  # The shape and dtype of each.


@dataclasses.dataclass(frozen=True)
class ConvSlice:
    """A convolution and its output positions `[start, stop)`, which may be scalar tensors."""

    window: Window
    x: Tensor
    offsets: Tensor
    kernel: Tensor
    start: Any
    stop: Any

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.x, self.offsets, self.kernel

    def pack_fields(self) -> np.ndarray:
        """Returns the struct `ConvSlice` of `custom_ops/cuda/launch.h`. Shapes must be static."""
        shapes = self.x.shape, self.offsets.shape, self.kernel.shape
        return _pack_fields(self.window, *shapes, self.start, self.stop)


@functools.lru_cache(1024)
def _pack_fields(window: Window, x: Any, offsets: Any, kernel: Any, start: int, stop: int) -> Any:
    pads = [window.get_padding(axis, size)[0] for axis, size in enumerate(x[1:4])]
    counts = x[0], x[4], kernel[4], x[4] // kernel[3], offsets[4] // (3 * window.tap_count)
    dimensions = *x[1:4], *offsets[1:4], *window.size, *window.strides, *window.dilations, *pads
    return np.array([*counts, *dimensions, start, stop - start], "int64")


class KernelLauncher(abc.ABC):
    """Launches kernels. `arrays` provides NumPy's `reshape`, `swapaxes`, `concatenate`, `sum`."""

    arrays: Any = keras.ops

    @abc.abstractmethod
    def launch(
        self, function: str, conv: ConvSlice, read: Tensors, updated: Tensors, new: TensorSpecs
    ) -> Tensors:
        """Runs a kernel of `custom_ops/cuda/deform_conv.cu`; returns the updated and new tensors.

        The kernel's arguments are `conv.tensors`, `read`, `updated` and `new`, in that order. The
        buffers of `updated` are donated, and must not be used afterward.
        """

    def zeros(self, shape: Sequence[Any], dtype: str, like: Tensor) -> Tensor:
        return keras.ops.zeros(shape, dtype)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Multiplies with the precision that the framework uses for convolutions."""
        return keras.ops.matmul(a, b)

    def add_dependency(self, dependency: Tensor, tensor: Tensor) -> Tensor:
        """Returns `tensor` once `dependency` is computed, so a graph runs slices in sequence."""
        return tensor

    def compile_op(self, op: Op) -> Op:
        """Compiles `op` as a model would."""
        return op

    def select_by_platform(self, op: Op, fallback: Op) -> Op:
        """Selects `op` on a GPU, for frameworks that know the device only at compile time."""
        return op


def create_launcher() -> KernelLauncher:
    """Returns the launcher for the current backend."""
    if keras.backend.backend() == "tensorflow":
        from keras_gesture.ops.cuda.tensorflow_launcher import TensorFlowLauncher

        return TensorFlowLauncher()
    if keras.backend.backend() == "jax":
        from keras_gesture.ops.cuda.jax_launcher import JaxLauncher

        return JaxLauncher()
    from keras_gesture.ops.cuda.torch_launcher import TorchLauncher

    return TorchLauncher()
