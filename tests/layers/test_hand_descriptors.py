import keras
import numpy as np
import pytest

from keras_gesture.data.synthetic.landmarks import generate_batch
from keras_gesture.layers import hand_descriptors as layers
from tests.helpers import assert_close

DESCRIPTORS = layers.PoseDescriptor, layers.MotionDescriptor


@pytest.fixture(scope="module")
def clips():
    return generate_batch(24, seed=0, invented_fraction=1).clips


@pytest.mark.parametrize("descriptor", DESCRIPTORS)
def test_descriptors_ignore_position_scale_and_slot_order(descriptor, clips):
    changed = clips[:, :, ::-1].copy()
    changed[..., :3] = (0.4 * changed[..., :3] + (0.2, -0.1, 0)) * changed[..., 3:]
    np.testing.assert_allclose(descriptor()(changed), descriptor()(clips), atol=5e-3)


def test_pose_ignores_frame_order(clips):
    order = np.random.default_rng(0).permutation(clips.shape[1])
    assert_close(layers.PoseDescriptor()(clips[:, order]), layers.PoseDescriptor()(clips))


def test_quantiles_match_numpy_over_visible_frames():
    rng = np.random.default_rng(0)
    values, is_visible = rng.normal(size=(9, 12, 5)).astype("float32"), rng.random((9, 12)) < 0.5
    is_visible[0], is_visible[1:, 0] = False, True
    pairs = zip(values[1:], is_visible[1:], strict=True)
    expected = [np.quantile(x[mask], (0.15, 0.5, 0.85), axis=0).T.ravel() for x, mask in pairs]
    actual = layers._pool_quantiles(values, is_visible.astype("float32"))
    assert_close(actual, np.float32([np.zeros(15), *expected]))


def test_motion_of_opposite_swipes_has_opposite_paths(clips):
    pose = next(hand for hand in clips.reshape(-1, 21, 4) if hand[0, 3])
    swipes = np.zeros((2, 32, 2, 21, 4), "float32")
    swipes[:, :, 0] = pose
    swipes[:, :, 0, :, 0] += np.outer([1, -1], np.linspace(-0.5, 0.5, 32))[..., None]
    right, left = keras.ops.convert_to_numpy(layers.MotionDescriptor()(swipes))[:, :48]
    assert_close(right, -left)
    assert (np.diff(right.reshape(3, 8, 2)[..., 0]) > 0).all()
    assert_close(right[1::2], np.zeros(24))


@pytest.mark.parametrize("descriptor", DESCRIPTORS)
def test_outputs_and_gradients_are_finite_without_hands(descriptor, clips):
    import tensorflow as tf

    x = tf.constant(np.stack([0 * clips[0], clips[0], clips[0][[0] * 32]]))
    with tf.GradientTape() as tape:
        tape.watch(x)
        outputs = descriptor()(x)
    assert np.isfinite(outputs).all()
    assert np.isfinite(tape.gradient(outputs, x)).all()


def test_gate_weighs_pixels_fully_only_without_hands():
    hands = np.zeros((2, 10, 2, 21, 4), "float32")
    hands[1, :5, 1] = 1
    features = np.ones((2, 1), "float32")
    actual = layers.VisibilityGate(0.25)([hands, 2 * features, 3 * features])
    assert_close(actual, np.float32([[2, 1, 0], [0.5, 0.25, 3]]))
