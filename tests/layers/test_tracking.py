import cv2
import numpy as np
import pytest

from keras_gesture.layers import features, reshaping, tracking
from tests.helpers import assert_close

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("side", [8, 16])
def test_contrast_matches_reference(side):
    clips = RNG.normal(3, 2, (2, 5, side, side, 3)).astype("float32")
    x = np.array([[cv2.resize(f, (8, 8), interpolation=cv2.INTER_AREA) for f in c] for c in clips])
    x = x - x.mean(axis=(1, 2, 3), keepdims=True)
    x /= np.sqrt((x**2).mean(axis=(1, 2, 3, 4), keepdims=True) + 1e-3)
    delta = 2 * (x - x.mean(axis=1, keepdims=True))
    magnitude = np.abs(delta).mean(axis=-1, keepdims=True)
    average = 2 * magnitude.mean(axis=1, keepdims=True).repeat(5, axis=1)
    assert_close(
        tracking.Contrast(8)(clips), np.concatenate([x, delta, magnitude, average], axis=-1)
    )


def test_hand_track_decodes_heatmap_peak():
    maps = np.zeros((1, 1, 4, 4, tracking.TRACK_WIDTH), "float32")
    maps[..., :3] = -30
    maps[0, 0, 1, 2] = [20, 0, -30, 0.5, 0, 0, -0.25, 0, 0, 1, 2, 3, 4, 5, 6]
    track = np.array(tracking.HandTrack()(maps))[0, 0]
    assert_close(
        track[[0, 1, 2, 3, 6, 4, 7]], np.array([1, 0.5, 0, 3 / 4, 1.25 / 4, 2.5 / 4, 1.5 / 4])
    )
    assert_close(track[9:], np.arange(1, 7))


def test_hand_path_ignores_translation_and_invisible_points():
    track = RNG.random((1, 16, tracking.TRACK_WIDTH)).astype("float32")
    track[..., :3], track[:, 5, :3] = 1, 0
    shifted = track.copy()
    shifted[..., 3:9] += 0.2
    shifted[:, 5, 3:] = 9
    assert_close(tracking.HandPath(16)(shifted), tracking.HandPath(16)(track), 1e-3)


def test_enlarge_repeats_pixels():
    x = RNG.random((2, 3, 2, 4, 5)).astype("float32")
    assert_close(reshaping.Enlarge()(x), x.repeat(2, axis=2).repeat(2, axis=3))


def test_change_pooling_ignores_static_background():
    x = np.zeros((2, 6, 4, 4, 8), "float32") + RNG.random((2, 1, 4, 4, 8)).astype("float32")
    x[:, :, 1, 1] = 10 * RNG.random((6, 8))
    first, second = np.array(features.ChangePooling()(x))
    assert_close(first, second, 1e-3)
    moving = x[0, :, 1, 1]
    assert_close(
        first,
        np.concatenate([v / np.linalg.norm(v) for v in (moving.std(0), moving.mean(0))]),
        1e-3,
    )


def test_abstain_distributes_background_score_and_keeps_argmax():
    logits = RNG.normal(0, 3, (50, 4)).astype("float32")
    background = RNG.normal(0, 2, (50, 1)).astype("float32")
    exps, share = np.exp(logits), np.exp(background) / 4
    actual = np.exp(features.Abstain()([logits, background]))
    assert_close(
        actual / actual.sum(1, keepdims=True), (exps + share) / (exps + share).sum(1, keepdims=True)
    )
    assert (np.argmax(features.Abstain()([logits, background + 500]), 1) == logits.argmax(1)).all()


def test_step_covariance_matches_reference_and_is_zero_for_static_clip():
    x = np.random.default_rng(0).normal(size=(2, 5, 3, 4, 6)).astype("float32")
    covariance = np.einsum("bthwi,bthwj->bij", *[np.diff(x, axis=1)] * 2)[:, *np.tril_indices(6)]
    roots = np.sign(covariance) * np.abs(covariance) ** 0.5
    assert_close(
        features.StepCovariance()(x), roots / np.linalg.norm(roots, axis=1, keepdims=True), 1e-3
    )
    assert np.abs(features.StepCovariance()(x[:, [0] * 5] + 1e-6 * x)).max() < 1e-6


def test_quarter_pooling_matches_reference():
    x = np.random.default_rng(0).normal(size=(2, 8, 1, 1, 3)).astype("float32")
    parts = np.hstack([q.mean(axis=(1, 2, 3)) for q in np.split(x, 4, 1)]), x.mean(axis=(1, 2, 3))
    units = [part / np.linalg.norm(part, axis=1, keepdims=True) for part in parts]
    assert_close(features.QuarterPooling()(x), np.hstack(units))
    with pytest.raises(ValueError, match="multiple of 4"):
        features.QuarterPooling()(x[:, :6])
