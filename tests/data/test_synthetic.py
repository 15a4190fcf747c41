"""Synthetic clips are consistent with their labels and joint positions."""

import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.data import synthetic
from tests.helpers import run_python

WRIST, KNUCKLES, TIPS = 2, [7, 11, 15, 19], [10, 14, 18, 22]
ALL_MODALITIES = "rgb", "depth", "mask"


def sample_visible_arms(name):
    """Returns the dominant arm's joints for the clips whose hand starts and ends in the frame."""
    clips = (
        synthetic.clip(name, seed=seed, frames=24, size=16, view="wearer") for seed in range(30)
    )
    arms = [clip.joints[:, 0] for clip in clips]
    arms = [arm for arm in arms if np.abs(arm[[0, -1], 7, :2] - 0.5).max() < 0.65]
    assert len(arms) > 8
    return arms


def test_clip_is_deterministic_for_a_seed():
    first, same_seed, other_seed = (
        synthetic.clip(3, seed=seed, frames=4, modalities=ALL_MODALITIES) for seed in (1, 1, 2)
    )
    for modality in ALL_MODALITIES:
        np.testing.assert_array_equal(first.streams[modality], same_seed.streams[modality])
    np.testing.assert_array_equal(first.joints, same_seed.joints)
    assert not np.array_equal(first.streams["rgb"], other_seed.streams["rgb"])
    assert [x.dtype.name for x in first.streams.values()] == ["uint8", "uint16", "uint8"]


def test_frames_are_spaced_by_fps():
    times = synthetic.clip("wave", size=16, fps=20).times
    assert np.diff(times) == pytest.approx(1 / 20, rel=0.5 / len(times))


@pytest.mark.parametrize("view", ["wearer", "facing"])
def test_mask_and_depth_align_with_joints(view):
    on_mask, errors = [], []
    for seed in range(12):
        clip = synthetic.clip("wave", seed=seed, frames=4, modalities=ALL_MODALITIES, view=view)
        for frame, palm in enumerate(clip.joints[:, 0, [WRIST, *KNUCKLES]].mean(axis=1)):
            if np.abs(palm[:2] - 0.5).max() < 0.48:
                index = frame, int(palm[1] * 96), int(palm[0] * 128), 0
                on_mask.append(clip.streams["mask"][index] == 255)
                errors.append(abs(clip.streams["depth"][index] / 1000 - palm[2]))
    assert len(on_mask) > 20
    assert np.mean(on_mask) > 0.85
    assert np.median(errors) < 0.04


@pytest.mark.parametrize(
    ("name", "axis", "sign"),
    [
        *[("swipe_left", 0, -1), ("swipe_right", 0, 1), ("swipe_up", 1, -1), ("swipe_down", 1, 1)],
        *[("push", 2, -1), ("pull", 2, 1)],
    ],
)
def test_directions_are_in_image_coordinates(name, axis, sign):
    displacements = [
        sign * (arm[-1, 7, axis] - arm[0, 7, axis]) for arm in sample_visible_arms(name)
    ]
    assert np.mean(np.greater(displacements, 0.05)) > 0.85


@pytest.mark.parametrize(("name", "sign"), [("circle_cw", 1), ("circle_ccw", -1)])
def test_circle_orientation_is_in_image_coordinates(name, sign):
    for arm in sample_visible_arms(name):
        x, y = (arm[:, 7, :2] - arm[:, 7, :2].mean(axis=0)).T
        assert sign * np.sum(x[:-1] * y[1:] - x[1:] * y[:-1]) > 0


@pytest.mark.parametrize(("name", "sign"), [("open_hand", 1), ("close_hand", -1)])
def test_fingers_open_and_close(name, sign):
    lengths = [
        np.linalg.norm(a[:, TIPS, :2] - a[:, [WRIST], :2], axis=-1).mean(1)
        for a in sample_visible_arms(name)
    ]
    assert np.mean([sign * (length[-1] - length[0]) > 0 for length in lengths]) > 0.85


def test_recording_shows_a_hand_only_within_segments():
    recording = synthetic.Recording(["wave", 7], seed=2, modalities=["mask"], view="wearer")
    hand_visible = {time: frames["mask"].any() for time, frames in recording}
    for label, start, end in recording.segments:
        assert hand_visible[min(hand_visible, key=lambda time: abs(time - (start + end) / 2))], (
            label
        )
    for time, has_hand in hand_visible.items():
        assert not has_hand or any(start < time < end for _, start, end in recording.segments)
    assert [label for label, _, _ in recording.segments] == ["wave", "7"]


def test_write_set_is_readable_and_never_overwrites(tmp_path):
    synthetic.write_set(tmp_path, {"hi": "wave"}, 2, size=32, modalities=ALL_MODALITIES)
    assert kg.data.from_directory(tmp_path).clip.modalities == ALL_MODALITIES
    with pytest.raises(FileExistsError, match="hi exists"):
        synthetic.write_set(tmp_path, {"new": "push", "hi": "pull"})
    assert not (tmp_path / "new").exists()


def test_between_yields_the_same_scene_as_full_iteration():
    recording = synthetic.Recording(["wave"], seed=2, size=32, modalities=["mask"], view="wearer")
    expected = {time: frames["mask"] for time, frames in recording if 1.5 <= time < 2.5}
    actual = {time: frames["mask"] for time, frames in recording.between(1.5, 2.5)}
    assert len(actual) == 15
    np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize(
    "arguments",
    [
        {"gesture": "shrug"},
        {"gesture": -1},
        {"size": 4},
        {"view": "above"},
        {"modalities": ["flow"]},
        {"frames": 10**6},
    ],
)
def test_invalid_argument_is_named_in_the_error(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        synthetic.clip(**{"gesture": "wave"} | arguments)


def test_rendering_does_not_require_keras_tensorflow_or_pyav():
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["tensorflow", "av", "keras"]))
        import keras_gesture as kg
        print(kg.data.synthetic.clip("wave", frames=3).streams["rgb"].shape)
    """
    assert run_python(code)[0].strip() == "(3, 96, 128, 3)"
