import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_gesture.layers.pooling import AveragePooling3D, MaxPooling3D
from keras_gesture.ops.geometry import Window
from tests.helpers import assert_close


def compute_max_pool_gradient(x, size, stride):
    """Returns the gradient of the outputs' sum, for valid padding. Ties go to the first index."""
    gradient = np.zeros_like(x)
    counts = [(side - size) // stride + 1 for side in x.shape[1:4]]
    for batch, *position, channel in np.ndindex(len(x), *counts, x.shape[4]):
        window = batch, *(slice(stride * n, stride * n + size) for n in position), channel
        gradient[window][np.unravel_index(x[window].argmax(), (size,) * 3)] += 1
    return gradient


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 1), (3, 2)])
def test_only_first_tied_maximum_gets_gradient(size, stride, implementation):
    x = tf.constant(np.random.default_rng(0).integers(0, 3, (2, 5, 6, 7, 3)), "float32")
    with tf.GradientTape() as tape:
        tape.watch(x)
        if implementation == "native":
            from keras_gesture.ops import cpu

            y = cpu.get_fused_ops().max_pool(Window.create(size, stride, "valid", 1), x)
        else:
            y = MaxPooling3D(size, stride)(x)
    assert_close(tape.gradient(y, x), compute_max_pool_gradient(x.numpy(), size, stride))


@pytest.mark.parametrize("layer_class", [MaxPooling3D, AveragePooling3D])
@pytest.mark.parametrize("padding", ["valid", "same"])
def test_outputs_equal_keras_in_float16_and_with_unknown_sizes(layer_class, padding):
    x = np.random.default_rng(0).normal(size=(2, 5, 6, 7, 3)).astype("float32")
    arguments = (2, 3, 3), (2, 1, 2), padding
    expected = getattr(keras.layers, layer_class.__name__)(*arguments)(x)
    spec = tf.TensorSpec((None, None, None, None, 3))
    assert_close(tf.function(layer_class(*arguments)).get_concrete_function(spec)(x), expected)
    assert_close(layer_class(*arguments, dtype="mixed_float16")(x), expected, 3e-3)
