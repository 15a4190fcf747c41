"""The ECSA and CTFB attention blocks of Hampiholi et al. (2023)."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_gesture.layers.convolution import GroupedConv3D
from keras_gesture.ops import attention
from keras_gesture.utils.types import Shape, Tensor
from keras_gesture.utils.validation import check_choice, check_integer

_Conv = functools.partial(GroupedConv3D, data_format="channels_last")


def _convolve(conv: GroupedConv3D, x: Tensor, shortcut: Tensor = None) -> Tensor:
    return attention.convolve_with_bias(x, conv.kernel, conv.bias, conv.implementation, shortcut)


def _softmax(x: Tensor) -> Tensor:
    """Softmax over the last axis, avoiding Keras's warning when a small clip makes its size 1."""
    return 1 + 0 * x if x.shape[-1] == 1 else ops.softmax(x)


def _get_dense_weights(conv: keras.Layer) -> tuple[Tensor, Tensor]:
    """Returns a pointwise convolution's weight matrix and bias, in float32."""
    matrix = ops.reshape(conv.kernel, conv.kernel.shape[3:])
    return ops.cast(matrix, "float32"), ops.cast(conv.bias, "float32")


def _flatten_positions(x: Tensor) -> Tensor:
    """Reshapes `x` to `(batch, positions, channels)`."""
    return ops.reshape(x, (ops.shape(x)[0], -1, x.shape[4]))


def _get_channel_count(shape: Shape, layer: keras.Layer) -> int:
    if len(shape) != 5 or not isinstance(shape[4], int):
        raise ValueError(
            f"{layer.name!r} expects inputs of shape (batch, time, height, width, channels), "
            f"with known channels. Received: input_shape={shape}"
        )
    return shape[4]


class _Bottleneck(keras.layers.Layer):
    """Pointwise, depthwise 3x3x3 and pointwise convolutions, with biases and no activations."""

    def __init__(self, channels: int, reduced: int, implementation: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        conv = functools.partial(_Conv, padding="same", implementation=implementation)
        self.reduce = conv(reduced, 1, dtype=self.dtype_policy, name="reduce")
        options: dict[str, Any] = {"groups": reduced, "kernel_initializer": "lecun_normal"}
        self.depthwise = conv(reduced, 3, dtype=self.dtype_policy, name="depthwise", **options)
        self.expand = conv(channels, 1, dtype=self.dtype_policy, name="expand")

    def build(self, shape: Shape) -> None:
        for layer in (self.reduce, self.depthwise, self.expand):
            layer.build(shape)
            shape = layer.compute_output_shape(shape)


@keras.saving.register_keras_serializable(package="keras_gesture")
class ECSA(keras.layers.Layer):
    """Efficient convolutional self-attention over the positions of a clip.

    Each key channel is a softmax over all positions that pools the values, and each query takes a
    weighted sum of the pooled values. No pairwise attention matrix is formed, so time and memory
    are linear in the number of positions. The result is added to the input and standardized per
    clip. Input and output have shape `(batch, time, height, width, channels)`.

    Args:
        heads: Number of attention heads. Must divide the number of channels.
        reduction: Channel reduction factor of the query, key, value and output bottlenecks.
        implementation: `"auto"`, `"native"` or `"portable"`, as in `GroupedConv3D`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Example:

    >>> tuple(kg.layers.ECSA(heads=2)(np.ones((1, 4, 6, 6, 16), "float32")).shape)
    (1, 4, 6, 6, 16)
    """

    def __init__(
        self, heads: int, reduction: int = 4, *, implementation: str = "auto", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.heads = check_integer("heads", heads)
        self.reduction = check_integer("reduction", reduction)
        self.implementation = implementation

    def build(self, input_shape: Shape) -> None:
        channels = _get_channel_count(input_shape, self)
        if channels % self.heads or channels < self.reduction:
            raise ValueError(
                "`heads` must divide the channels, and `reduction` must not exceed them. Received: "
                f"heads={self.heads}, reduction={self.reduction} and {channels} channels"
            )
        arguments = channels, channels // self.reduction, self.implementation
        self.query, self.key, self.value, self.project = (
            _Bottleneck(*arguments, dtype=self.dtype_policy, name=name)
            for name in ("query", "key", "value", "project")
        )
        for layer in (self.query, self.key, self.value, self.project):
            layer.build(input_shape)

    def _compute_reduced_qkv(self, x: Tensor) -> list[Tensor]:
        """Returns the queries, keys and values before their expansion, in float32.

        The three bottlenecks run as one convolution, so that `x` is read once.
        """
        for name in ("reduce", "depthwise"):
            convs = [getattr(part, name) for part in (self.query, self.key, self.value)]
            kernel = ops.concatenate([conv.kernel for conv in convs], axis=-1)
            bias = ops.concatenate([conv.bias for conv in convs])
            x = attention.convolve_with_bias(x, kernel, bias, self.implementation)
        return ops.split(ops.cast(x, "float32"), 3, axis=4)

    def _compute_key_maps(self, keys: Tensor) -> Tensor:
        """Expands the keys and applies a softmax over positions: `(batch, channels, positions)`.

        The bias is constant over positions, so it cancels in the softmax and has zero gradient.
        """
        kernel, bias = _get_dense_weights(self.key.expand)
        keys = ops.transpose(_flatten_positions(keys), (0, 2, 1))
        return _softmax(ops.matmul(ops.transpose(kernel + 0 * bias)[None], keys))

    def attention_maps(self, x: Tensor) -> Tensor:
        """Returns each head's attention map for the input `x`.

        Args:
            x: Input of shape `(batch, time, height, width, channels)`.

        Returns:
            A tensor of shape `(batch, time, height, width, heads)`, in which each map sums to 1.
        """
        maps = self._compute_key_maps(self._compute_reduced_qkv(x)[1])
        maps = ops.reshape(maps, (ops.shape(x)[0], self.heads, -1, *ops.shape(x)[1:4]))
        return ops.transpose(ops.mean(maps, axis=2), (0, 2, 3, 4, 1))

    def call(self, x: Tensor) -> Tensor:
        """Applies the attention, accumulating in float32.

        The value expansion and the output reduction are linear, so they are applied to the few
        pooled rows instead of to every position.
        """
        batch, channels, heads = ops.shape(x)[0], x.shape[4], self.heads
        reduced, width = channels // self.reduction, channels // heads
        queries, keys, values = self._compute_reduced_qkv(x)

        pooled = ops.matmul(self._compute_key_maps(keys), _flatten_positions(values))
        pooled = ops.reshape(pooled, (batch, heads, width, reduced))
        kernel, bias = _get_dense_weights(self.value.expand)
        kernel = ops.transpose(ops.reshape(kernel, (reduced, heads, width)), (1, 0, 2))
        pooled = ops.matmul(pooled, kernel) + ops.reshape(bias, (heads, 1, width))
        kernel, bias = _get_dense_weights(self.project.reduce)
        # Each head's queries sum to 1, so the output bias can be added to the pooled values.
        pooled = ops.matmul(pooled, ops.reshape(kernel, (heads, width, reduced))) + bias / heads

        queries = ops.reshape(_convolve(self.query.expand, queries), (-1, width))
        queries = ops.reshape(_softmax(queries), (batch, -1, channels))
        attended = ops.matmul(queries, ops.reshape(pooled, (batch, channels, reduced)))
        attended = ops.cast(ops.reshape(attended, (*ops.shape(x)[:4], reduced)), x.dtype)
        y = _convolve(self.project.expand, _convolve(self.project.depthwise, attended), x)
        return attention.standardize(y, self.implementation)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "heads": self.heads, "reduction": self.reduction}


@keras.saving.register_keras_serializable(package="keras_gesture")
class CTFB(keras.layers.Layer):
    """Convolutional transformer fusion block: one `ECSA` per stream, a merge, and an MLP.

    Takes a list of feature maps of the same shape `(batch, time, height, width, channels)`, and
    returns one of that shape. The list may hold a single map, as in the bidirectional pathway.

    Args:
        heads: Number of attention heads in each `ECSA`.
        reduction: Channel reduction factor in each `ECSA`.
        mlp_reduction: Channel reduction factor of the MLP's hidden layer.
        join: How to merge the streams: `"add"`, `"multiply"`, or `"concatenate"`, which is followed
            by a dense projection back to `channels`.
        dropout: Dropout rate in the MLP.
        implementation: `"auto"`, `"native"` or `"portable"`, as in `GroupedConv3D`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Example:

    >>> rgb = depth = np.ones((1, 4, 6, 6, 16), "float32")
    >>> tuple(kg.layers.CTFB(heads=2)([rgb, depth]).shape)
    (1, 4, 6, 6, 16)
    """

    def __init__(
        self,
        heads: int,
        reduction: int = 4,
        mlp_reduction: int = 1,
        join: str = "add",
        dropout: float = 0.1,
        *,
        implementation: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_choice("join", join, ("add", "multiply", "concatenate"))
        self.heads = check_integer("heads", heads)
        self.reduction = check_integer("reduction", reduction)
        self.mlp_reduction = check_integer("mlp_reduction", mlp_reduction)
        self.join, self.implementation = join, implementation
        self.dropout = keras.layers.Dropout(dropout, dtype=self.dtype_policy, name="dropout")

    def build(self, input_shape: Sequence[Shape]) -> None:
        shape = self.compute_output_shape(input_shape)
        channels = _get_channel_count(shape, self)
        options = {"implementation": self.implementation, "dtype": self.dtype_policy}
        names = (f"ecsa{n}" for n in range(len(input_shape)))
        self.attentions = [ECSA(self.heads, self.reduction, name=n, **options) for n in names]
        for layer in self.attentions:
            layer.build(shape)

        def build_dense(in_channels: int, out_channels: int, name: str) -> keras.Layer:
            layer = _Conv(out_channels, 1, name=name, **options)
            layer.build((*shape[:4], in_channels))
            return layer

        if self.join == "concatenate":
            self.narrow = build_dense(channels * len(input_shape), channels, "narrow")
        hidden_channels = max(channels // self.mlp_reduction, 1)
        self.hidden = build_dense(channels, hidden_channels, "hidden")
        self.out = build_dense(hidden_channels, channels, "out")

    def call(self, inputs: Sequence[Tensor], training: bool | None = None) -> Tensor:
        streams = [attend(x) for attend, x in zip(self.attentions, inputs, strict=True)]
        if self.join == "concatenate":
            joined = _convolve(self.narrow, ops.concatenate(streams, axis=-1))
        elif self.join == "multiply":  # Products of a few large values overflow float16.
            product = functools.reduce(ops.multiply, [ops.cast(x, "float32") for x in streams])
            joined = ops.cast(ops.clip(product, -1e4, 1e4), self.compute_dtype)
        else:
            joined = functools.reduce(ops.add, streams)
        hidden = ops.relu(self.dropout(_convolve(self.hidden, joined), training=training))
        return attention.standardize(_convolve(self.out, hidden, joined), self.implementation)

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        shapes = [shape for shape in input_shape if isinstance(shape, Sequence)]
        if len(shapes) != len(input_shape) or len({tuple(shape[1:]) for shape in shapes}) != 1:
            raise ValueError(
                f"{self.name!r} expects a list of tensors of equal shape. Received: {input_shape}"
            )
        return tuple(shapes[0])

    def get_config(self) -> dict[str, Any]:
        names = "heads", "reduction", "mlp_reduction", "join"
        config = {name: getattr(self, name) for name in names}
        return {**super().get_config(), **config, "dropout": self.dropout.rate}
