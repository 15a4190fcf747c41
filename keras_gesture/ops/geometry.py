"""Validation of the convolution arguments, and the output sizes and padding they imply."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

from keras_gesture.utils.types import Shape
from keras_gesture.utils.validation import check_choice

Triple = tuple[int, int, int]
IntOrTriple = int | Sequence[int]
Padding = str | IntOrTriple


def to_triple(value: IntOrTriple, name: str, minimum: int = 1) -> Triple:
    values: list[Any] = list(value) if isinstance(value, Sequence) else [value] * 3
    if len(values) != 3 or not all(isinstance(n, Integral) and int(n) >= minimum for n in values):
        raise ValueError(
            f"`{name}` must be an integer >= {minimum}, or three such integers "
            f"(time, height, width). Received: {name}={value!r}"
        )
    return int(values[0]), int(values[1]), int(values[2])


def check_implementation(implementation: str) -> str:
    """Validates and returns `implementation`. "gather" and "portable" are synonyms."""
    check_choice("implementation", implementation, ("auto", "native", "gather", "portable"))
    return implementation


def normalize_padding(padding: Padding) -> str | Triple:
    if not isinstance(padding, str):
        return to_triple(padding, "padding", minimum=0)
    if padding.lower() not in ("valid", "same"):
        raise ValueError(f"`padding` must be 'valid', 'same' or integers. Received: {padding=}")
    return padding.lower()


@dataclass(frozen=True)
class Window:
    """A kernel's size, strides, dilations and padding. Sizes may be ints or scalar tensors."""

    size: Triple
    strides: Triple
    dilations: Triple
    pads: Triple
    same: bool

    @classmethod
    def create(
        cls, size: IntOrTriple, strides: IntOrTriple, padding: Padding, dilation_rate: IntOrTriple
    ) -> Self:
        padding = normalize_padding(padding)
        return cls(
            to_triple(size, "kernel_size"),
            to_triple(strides, "strides"),
            to_triple(dilation_rate, "dilation_rate"),
            (0, 0, 0) if isinstance(padding, str) else padding,
            padding == "same",
        )

    @property
    def tap_count(self) -> int:
        return math.prod(self.size)

    def get_extent(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilations[axis] + 1

    def compute_output_size(self, axis: int, size: Any) -> Any:
        span = size - 1 if self.same else size + 2 * self.pads[axis] - self.get_extent(axis)
        return span // self.strides[axis] + 1

    def get_padding(self, axis: int, size: Any) -> tuple[Any, Any]:
        """Returns the padding before and after an input of length `size` along `axis`."""
        if not self.same:
            return self.pads[axis], self.pads[axis]
        total = self.get_extent(axis) - 1 - (size - 1) % self.strides[axis]
        total = (total + abs(total)) // 2  # max(total, 0), for tensors too.
        return total // 2, total - total // 2

    def compute_output_shape(self, x: Shape, kernel: Shape, offsets: Shape | None = None) -> Shape:
        """Validates the known dimensions of the given shapes, and returns the output shape."""

        def require(condition: bool, rule: str) -> None:
            if not condition:
                shapes = f"x {tuple(x)}, kernel {tuple(kernel)}"
                shapes += "" if offsets is None else f", offsets {tuple(offsets)}"
                raise ValueError(f"{rule}. Received shapes: {shapes}")

        require(len(x) == 5, "`x` must have shape (batch, time, height, width, channels)")
        require(bool(x[4]) and 0 not in x[1:], "`x` must have known channels and non-empty clips")
        channels, group_channels, filters = x[4] or 0, kernel[3] or 0, kernel[4] or 0
        require(
            channels % group_channels == 0 and filters % (channels // group_channels) == 0,
            "`kernel` must have shape (t, h, w, channels / groups, filters), where groups "
            "divides both channels and filters",
        )
        sizes = [n and self.compute_output_size(axis, n) for axis, n in enumerate(x[1:4])]
        require(all(n is None or n > 0 for n in sizes), "`kernel` must fit in the padded input")
        grid = (x[0], *sizes)
        if offsets is not None:
            require(
                len(offsets) == 5
                and all(None in (a, b) or a == b for a, b in zip(grid, offsets, strict=False)),
                f"`offsets` must have rank 5, with the output's leading dimensions {grid}",
            )
            groups, remainder = divmod(offsets[4] or 0, 3 * self.tap_count)
            require(
                groups > 0 and remainder == 0 and channels % groups == 0,
                f"`offsets` must have {3 * self.tap_count} channels per offset group, and the "
                "number of offset groups must divide the input channels",
            )
        return (*grid, filters)


def get_kernel_window(
    kernel: Shape, strides: IntOrTriple, padding: Padding, dilation_rate: IntOrTriple
) -> Window:
    if len(kernel) != 5 or not all(kernel):
        raise ValueError(
            "`kernel` must have a static, non-empty shape (t, h, w, channels / groups, filters). "
            f"Received shape: {tuple(kernel)}"
        )
    return Window.create([int(n or 0) for n in kernel[:3]], strides, padding, dilation_rate)
