"""The landmark generator, checked by geometric rules that share no code with it."""

import numpy as np
import pytest

from keras_gesture.data.synthetic.landmarks import POSE_LABELS, VOCABULARY, generate_batch
from keras_gesture.data.synthetic.landmarks.attributes import NO_LABEL


@pytest.fixture(scope="module")
def batch():
    return generate_batch(2500, 0)


def select_tracks(batch, label):
    """Returns `(visible frames, 21, 3)` for each clip of `label` that shows only one hand."""
    is_selected = batch.attributes.label == VOCABULARY.index(label)
    clips = batch.clips[is_selected & (batch.attributes.second_hand == 0)]
    tracks = [clip.sum(axis=1) for clip in clips]
    return [track[track[:, 0, 3] > 0, :, :3] for track in tracks if track.any()]


def count_extended_fingers(track):
    """Counts, in each frame, the fingers whose tip is well beyond their second joint."""
    distances = np.linalg.norm(track - track[:, :1], axis=-1)
    return (distances[:, 8::4] > 1.2 * distances[:, 6::4]).sum(axis=1)


def test_clips_have_the_format_of_the_modality(batch):
    assert (batch.clips.shape, batch.clips.dtype) == ((2500, 32, 2, 21, 4), "float32")
    presence = batch.clips[..., 3]
    assert np.isfinite(batch.clips).all()
    assert set(np.unique(presence)) == {0, 1}
    assert (presence == presence[..., :1]).all()
    assert not batch.clips[presence == 0].any()
    assert not batch.clips[..., 0, 2].any()  # z is relative to the wrist.
    assert presence[:, :, 0].mean() == pytest.approx(presence[:, :, 1].mean(), abs=0.05)
    assert set(batch.attributes.label) == set(range(len(VOCABULARY)))
    assert set(POSE_LABELS) < set(VOCABULARY)


def test_seed_determines_the_clips():
    first, second, other = (generate_batch(8, seed, frame_count=9).clips for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, second)
    assert first.shape == (8, 9, 2, 21, 4)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("label", "axis", "sign"),
    [("swipe_left", 0, -1), ("swipe_right", 0, 1), ("swipe_up", 1, -1), ("swipe_down", 1, 1)],
)
def test_swipes_follow_image_directions(batch, label, axis, sign):
    paths = [track[:, 9, axis] for track in select_tracks(batch, label)]
    shifts = np.array([path[len(path) * 3 // 4] - path[len(path) // 4] for path in paths])
    assert (shifts * sign > 0).mean() > 0.85


@pytest.mark.parametrize(("label", "sign"), [("circle_cw", 1), ("circle_ccw", -1)])
def test_circles_turn_in_image_directions(batch, label, sign):
    areas = []
    for track in select_tracks(batch, label):
        x, y = (track[:, 8, :2] - track[:, 8, :2].mean(axis=0)).T
        areas.append(
            (x[:-1] * y[1:] - x[1:] * y[:-1]).sum()
        )  # Positive if clockwise, as y is down.
    assert (np.array(areas) * sign > 0).mean() > 0.9


@pytest.mark.parametrize(("label", "count"), [("one", 1), ("two", 2), ("four", 4), ("stop", 4)])
def test_counting_poses_extend_that_many_fingers(batch, label, count):
    matches = [(count_extended_fingers(x) == count).any() for x in select_tracks(batch, label)]
    assert np.mean(matches) > 0.9


@pytest.mark.parametrize(("label", "sign"), [("thumbs_up", -1), ("thumbs_down", 1)])
def test_thumb_points_up_or_down(batch, label, sign):
    tracks = select_tracks(batch, label)
    is_extreme = [((track[..., 1] * sign).argmax(axis=1) == 4).any() for track in tracks]
    assert np.mean(is_extreme) > 0.9


def test_invented_gestures_have_no_label_and_may_use_both_hands():
    clips, attributes, directions, _ = generate_batch(300, 0, invented_fraction=1)
    assert (attributes.label == NO_LABEL).all()
    has_both_hands = clips[:, :, :, 0, 3].all(axis=2).any(axis=1)
    assert has_both_hands[attributes.is_two_handed].mean() > 0.9
    assert not has_both_hands[attributes.second_hand == 0].any()
    np.testing.assert_allclose(np.linalg.norm(directions, axis=1), 1, atol=1e-5)
