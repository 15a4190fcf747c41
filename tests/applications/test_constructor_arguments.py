"""`input_tensor` and `alpha`, which follow `keras.applications`."""

import keras
import numpy as np
import pytest

import keras_gesture as kg
from tests.helpers import TINY, assert_close, skip_random_initializers

CLIPS = np.random.default_rng(0).integers(0, 256, (2, 4, 20, 20, 3), "uint8")


def test_input_tensor_becomes_the_input_of_the_model():
    inputs = keras.Input((4, 20, 20, 1))
    model = TINY(input_tensor=inputs, classes=2)
    assert model.input is inputs
    assert kg.clip_of(model) == kg.ClipSpec(4, 20, modalities=["depth"])


def test_layers_before_input_tensor_are_run_and_saved(tmp_path):
    reference = TINY(input_shape=(2, 16, 16, 3), classes=["wave", "push"])
    cropped = keras.layers.Cropping3D((1, 2, 2))(keras.Input((4, 20, 20, 3)))
    TINY(weights=reference, input_tensor=cropped).save(tmp_path / "model.keras")
    model = kg.applications.load(tmp_path / "model.keras")
    expected = reference(CLIPS[:, 1:-1, 2:-2, 2:-2])
    assert_close(model(CLIPS), expected)
    assert_close(dict(kg.predict(model, CLIPS[0]))["wave"], expected[0, 0])


def test_invalid_input_tensor_raises():
    with pytest.raises(TypeError, match=r"type\(input_tensor\)=ndarray"):
        TINY(input_tensor=CLIPS)
    with pytest.raises(ValueError, match=r"input_tensor\.shape=\(None, 20, 20, 3\)"):
        TINY(input_tensor=keras.Input((20, 20, 3)))
    with pytest.raises(ValueError, match=r"input_shape=\(8, 20, 20, 3\)"):
        TINY(input_tensor=keras.Input((4, 20, 20, 3)), input_shape=(8, 20, 20, 3))


@pytest.mark.parametrize(
    ("name", "alpha"),
    [*(("MobileNet3DV2", x) for x in (0.05, np.nan, np.inf, "1")), ("ShuffleNet3DV2", 0.75)],
)
def test_invalid_alpha_raises(name, alpha):
    with pytest.raises(ValueError, match=f"Received: alpha={alpha!r}"):
        kg.applications.get(name)(alpha=alpha)


def test_default_attention_heads_divide_the_channels_of_a_narrow_backbone():
    with skip_random_initializers():
        model = kg.applications.Fusion(
            "MobileNet3DV2", classes=2, alpha=0.45, places=["unit7", "unit11"]
        )
    blocks = [layer for layer in model.layers if isinstance(layer, kg.layers.CTFB)]
    assert [(x.output.shape[-1], x.heads) for x in blocks] == [(28, 4), (43, 1)]
