"""The tracker on real hands, which are pasted at known positions into larger frames."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.hands.sequences import HandEncoder, track_frames
from keras_gesture.ops import crop
from tests.helpers import run_python


@pytest.fixture
def photo(footage, hand_networks):
    """An open right hand, upright, with its palm toward the camera, that fills 100x110 pixels."""
    return cv2.resize(kg.data.read_video(footage / "photos/train/palm/01.jpg")[0], (100, 110))


def paste(*placements, size=(360, 480)):
    frame = np.full((*size, 3), 120, "uint8")
    for image, x, y in placements:
        frame[y : y + image.shape[0], x : x + image.shape[1]] = image
    return frame


def test_hand_that_fills_the_image_is_found(photo):
    (hand,) = kg.hands.HandTracker().update(photo)
    wrist, middle_tip = hand.landmarks[[0, 12]]
    assert wrist[1] > 90
    assert middle_tip[1] < 20
    assert 0.13 < np.linalg.norm(hand.world_landmarks[12] - hand.world_landmarks[0]) < 0.22


@pytest.mark.parametrize(("x", "y"), [(40, 30), (590, 300), (1150, 580)])
def test_distant_hand_is_found_anywhere(x, y, photo):
    (expected,) = kg.hands.HandTracker().update(photo)
    (actual,) = kg.hands.HandTracker().update(paste((photo, x, y), size=(720, 1280)))
    assert np.abs(actual.landmarks[:, :2] - expected.landmarks[:, :2] - (x, y)).mean() < 3


def test_landmarks_follow_rotation_and_mirroring(photo):
    frame = paste((photo, 100, 120), size=(360, 360))
    upright, turned, mirrored = (
        kg.hands.HandTracker().update(x)[0] for x in (frame, np.rot90(frame), frame[:, ::-1])
    )
    x, y, _ = upright.landmarks.T
    assert np.abs(turned.landmarks[:, :2] - np.column_stack([y, 360 - x])).mean() < 2
    assert np.abs(mirrored.landmarks[:, :2] - np.column_stack([360 - x, y])).mean() < 3
    expected_world = upright.world_landmarks[:, [1, 0, 2]] * (1, -1, 1)
    assert np.abs(turned.world_landmarks - expected_world).mean() < 0.005
    # With the palm toward the camera, a right hand's thumb is on the right of the image.
    expected = ["right", "left"] if x[4] > x[20] else ["left", "right"]
    assert [upright.handedness, mirrored.handedness] == expected


def test_two_hands_keep_their_ids_through_motion_and_a_short_loss(photo):
    tracker, results = kg.hands.HandTracker(), []
    for step in range(12):
        moving = [] if step in (5, 6) else [(photo, 30 + 8 * step, 200 - 10 * step)]
        results.append(tracker.update(paste(*moving, (photo[:, ::-1], 340, 120)), step / 12))
    moving_id = min(results[0], key=lambda hand: hand.landmarks[0, 0]).id
    assert [[hand.id for hand in hands] for hands in results[:7]] == [[0, 1]] * 7
    assert [step for step in range(7) if not results[step][moving_id].score] == [5, 6]
    assert [hand.id for hand in results[-1]] == [0, 1]
    shift = results[-1][moving_id].landmarks - results[0][moving_id].landmarks
    np.testing.assert_allclose(shift[:, :2].mean(axis=0), (88, -110), atol=3)


def test_a_lost_hand_is_dropped_and_returns_with_a_new_id(photo):
    tracker, frame = kg.hands.HandTracker(max_hands=1), paste((photo, 200, 100))
    frames = {0: frame, 0.3: paste(), 1: paste(), 2: frame}
    ids = [[hand.id for hand in tracker.update(x, time)] for time, x in frames.items()]
    assert ids == [[0], [], [], [1]]


@pytest.mark.parametrize("other_count", [1, 2])
def test_a_larger_hand_is_found_while_others_are_tracked(other_count, photo):
    tracker, size = kg.hands.HandTracker(), (720, 1280)
    others = [(photo, 590, 300), (photo[:, ::-1], 740, 300)][:other_count]
    for step in range(3):
        hands = tracker.update(paste(*others, size=size), 0.7 * step)
    assert len(hands) == other_count
    frame = paste(*others, (cv2.resize(photo, None, fx=3, fy=3), 20, 100), size=size)
    for step in range(3, 6):
        hands = tracker.update(frame, 0.7 * step)
    other, larger = hands
    assert other.id < larger.id == other_count
    assert larger.landmarks[:, 0].max() < 330


def test_a_static_image_is_searched_rarely_until_it_changes(photo, monkeypatch):
    crop_sizes, warp = [], cv2.warpAffine

    def record_crop(image, matrix, size, **options):
        crop_sizes.append(size[0])
        return warp(image, matrix, size, **options)

    tracker, rng = kg.hands.HandTracker(), np.random.default_rng(0)
    for step in range(70):
        if step == 10:
            monkeypatch.setattr(crop.cv2, "warpAffine", record_crop)
        noise = rng.integers(0, 8, (120, 160, 3), "uint8")
        assert not tracker.update(paste(size=(120, 160)) + noise, step / 10)
    assert crop_sizes.count(192) == 6  # In 6 s, the palm detector searches two windows thrice.
    assert len(tracker.update(paste((photo, 30, 5), size=(120, 160)), 7.0)) == 1


def test_threads_with_different_frame_sizes_share_the_networks(photo):
    def track(width):
        return kg.hands.HandTracker().update(paste((photo, 60, 40), size=(200, width)))[0].landmarks

    with ThreadPoolExecutor(3) as executor:
        actual = list(executor.map(track, (200, 240, 280)))
    np.testing.assert_allclose(actual, list(map(track, (200, 240, 280))), atol=1e-3)


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_other_backends_give_the_same_landmarks(backend, photo, require_dependency, tmp_path):
    require_dependency(importlib.util.find_spec(backend), f"needs {backend}")
    frames = [paste(size=(160, 160)), *(paste((photo, x, 30), size=(160, 160)) for x in (30, 40))]
    np.save(tmp_path / "frames.npy", frames)
    code = """
        import sys
        sys.modules["tensorflow"] = None
        import numpy as np
        from keras_gesture.hands.sequences import track_frames
        np.save(sys.argv[2], track_frames(np.load(sys.argv[1]), np.arange(3) / 2))
    """
    run_python(code, tmp_path / "frames.npy", tmp_path / "hands.npy", KERAS_BACKEND=backend)
    expected = track_frames(frames, np.arange(3) / 2)
    assert expected[:, 0, 0, 3].tolist() == [0, 1, 1]
    np.testing.assert_allclose(np.load(tmp_path / "hands.npy"), expected, atol=0.02)


def test_video_is_tracked_from_the_first_frame_with_a_hand(photo):
    frames = [paste(), *[paste((photo, 190, 125))] * 7]
    sequence = track_frames(frames, np.arange(8) / 10)
    assert sequence[:, :, 0, 3].sum(axis=1).tolist() == [0, 1, 1, 1, 1, 1, 1, 1]
    points = sequence[-1, 0, :, :2]
    np.testing.assert_allclose((points.min(axis=0) + points.max(axis=0)) / 2, 0, atol=0.02)


def test_a_hand_with_a_new_id_takes_the_slot_of_the_nearest_lost_hand():
    shape = np.random.default_rng(0).uniform(0, 40, (21, 3))

    def create_hand(hand_id, x):
        return kg.hands.Hand(hand_id, shape + np.array([x, 0, 0]), shape, "left", 0.9)

    encoder = HandEncoder()
    encoder.encode([create_hand(0, 0), create_hand(1, 300)], 400, 400)
    assert encoder.encode([create_hand(2, 290)], 400, 400)[:, 0, 3].tolist() == [0, 1]


@pytest.mark.parametrize(
    "frame", [np.zeros((8, 8), "uint8"), np.zeros((8, 8, 3)), np.zeros((0, 8, 3), "uint8")]
)
def test_invalid_frame_raises(frame, hand_networks):
    with pytest.raises(ValueError, match="must be uint8 RGB"):
        kg.hands.HandTracker().update(frame)


def test_decreasing_time_raises(hand_networks):
    tracker = kg.hands.HandTracker()
    tracker.update(paste(size=(8, 8)), 1)
    with pytest.raises(ValueError, match="non-decreasing"):
        tracker.update(paste(size=(8, 8)), 0.5)
