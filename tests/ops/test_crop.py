import cv2
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.ops.crop import crop_image


@pytest.mark.parametrize("replicate_border", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_exported_form_matches_opencv(seed, replicate_border):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, (*rng.integers(1, 40, 2), 3), "uint8")
    matrix = np.float32(rng.normal(size=(2, 3)) * (1, 1, 5))
    border = cv2.BORDER_REPLICATE if replicate_border else cv2.BORDER_CONSTANT
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    expected = cv2.warpAffine(image, matrix, (16, 16), flags=flags, borderMode=border)
    with kg.ops.export_scope():
        actual = crop_image(image, matrix, 16, replicate_border)
    # Older releases of OpenCV round positions to 1/32 of a pixel.
    np.testing.assert_allclose(255 * np.asarray(actual), expected, atol=8)
    assert np.abs(255 * np.asarray(actual) - expected).mean() < 1
