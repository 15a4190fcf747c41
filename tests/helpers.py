import os
import subprocess
import sys
import textwrap
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import keras
import numpy as np

import keras_gesture as kg
from keras_gesture.applications import Application
from keras_gesture.applications.network import Network

ROOT = Path(__file__).parents[1]
_PATCH_LOCK = threading.RLock()

# A backbone declares only its stages.
TINY = Application(
    Network(
        "Tiny",
        lambda: {
            "one": lambda net, x: net.conv(x, "stem", 16, 3, (1, 2, 2)),
            "two": lambda net, x: net.conv(x, "two", 32, 3, 2),
        },
        places={"one": 2, "two": 4},
    )
)


# Garbage collection during imports and at exit takes a fifth of a short process's time.
_TUNE_GC = "import atexit, gc; gc.set_threshold(50_000, 5, 5); atexit.register(gc.freeze)"
# TensorFlow and Keras import these if they are installed, though the package depends on neither.
_HIDE_JAX_AND_SCIPY = "import sys; sys.modules.update(jax=None, scipy=None)"


def start_python(code, *args, **env):
    lines = [_TUNE_GC, *([] if "KERAS_BACKEND" in env else [_HIDE_JAX_AND_SCIPY])]
    return subprocess.Popen(
        [sys.executable, "-c", "\n".join([*lines, textwrap.dedent(code)]), *map(str, args)],
        env={**os.environ, "PYTHONPATH": str(ROOT), **{k: str(v) for k, v in env.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_output(process):
    stdout, stderr = process.communicate(timeout=1200)
    assert process.returncode == 0, f"{process.returncode}: {stderr[:3000]}{stderr[3000:][-3000:]}"
    return stdout, stderr


def run_python(code, *args, **env):
    """Runs code in a new process, and returns its standard output and standard error."""
    return wait_for_output(start_python(code, *args, **env))


@contextmanager
def skip_random_initializers():
    """Initializes kernels with zeros, for models whose weights are then loaded."""

    def create_zeros(_, shape, dtype=None):
        # JAX would compile `zeros` for each shape.
        return (np if keras.backend.backend() == "jax" else keras.ops).zeros(shape, dtype)

    with (
        _PATCH_LOCK,
        mock.patch.object(keras.initializers.VarianceScaling, "__call__", create_zeros),
    ):
        yield


def assert_close(actual, expected, tolerance=1e-4):
    """Compares with a tolerance relative to the largest expected value."""
    actual, expected = (
        np.asarray(keras.ops.convert_to_numpy(x), "float64") for x in (actual, expected)
    )
    assert actual.shape == expected.shape
    scale = max(np.abs(expected).max(initial=0), 1e-6)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)


def randomize_weights(layers, scale=0.05, seed=0):
    rng = np.random.default_rng(seed)
    for layer in layers:
        layer.set_weights([rng.normal(0, scale, w.shape) for w in layer.get_weights()])


def list_offset_convs(model):
    return [layer.offset_conv for layer in model.layers if hasattr(layer, "offset_conv")]


def build_tiny_model(classes=("down", "left", "right", "up"), clip=None, deformable=True):
    """Builds a two-layer model with metadata and labels."""
    clip = clip or kg.ClipSpec(frames=4, size=16)
    inputs = keras.Input(clip.shape(clip.modalities[0]))
    x = kg.layers.Preprocessing(clip)(inputs)
    x = keras.layers.Conv3D(8, 3, (1, 2, 2), "same", activation="relu", name="stem")(x)
    conv_class = kg.layers.DeformableConv3D if deformable else keras.layers.Conv3D
    x = conv_class(16, 3, padding="same", activation="relu", name="top")(x)
    x = keras.layers.GlobalAveragePooling3D()(x)
    x = keras.layers.Dense(len(classes), name="logits")(x)
    return keras.Model(inputs, kg.layers.Labels(classes)(x))
