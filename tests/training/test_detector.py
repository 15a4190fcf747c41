"""Training of the live detector, on landmarks that follow scripts."""

import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.data.synthetic.skeleton import FINGERS
from keras_gesture.detector.keypoints import KeypointStep, downsample_frame
from keras_gesture.ops.tracing import compile_function
from keras_gesture.training import detector_inputs
from keras_gesture.training.detector_examples import LandmarkClip, annotate_clips, observe_sequences
from keras_gesture.training.detector_network import detect_events
from keras_gesture.training.detector_training import fit_detector
from tests.streaming.scripted_hands import BLADE, PALM, PINCH, locate_hand

NAMES = ["left", "left_down", "pinch", "vee"]
PATHS = {
    "left": [(0, 0), (-3, 0)],
    "left_down": [(0, 0), (-3, 0), (-3, 2.5)],
    "vee": [(0, 0), (1.2, 2.5), (2.4, 0)],
    "up": [(0, 0), (0, -3)],
    "zigzag": [(0, 0), (2.5, 0), (0, -1.5), (2.5, -1.5)],
}


def perform(name, rng, fps=10):
    """Returns the landmarks of one performance in either slot, and its duration."""
    size, points = rng.uniform(0.08, 0.12), np.array(PATHS.get(name, [(0, 0), (0, 0), (0, 0)]))
    points = (points * rng.uniform(0.8, 1.2) + rng.normal(0, 0.08, points.shape)) * size
    times = 0.3 + np.arange(len(points)) * rng.uniform(0.5, 0.8)
    keyframes = [(0, *points[0]), *np.column_stack([times, points]), (times[-1] + 1, *points[-1])]
    frame_times = np.arange(0, keyframes[-1][0], 1 / fps)
    hands, pose = np.zeros((len(frame_times), 2, 21, 4), "float32"), {"pinch": PINCH, "palm": PALM}
    points = [locate_hand(keyframes, time, pose.get(name, BLADE), size) for time in frame_times]
    points += rng.normal(0, 0.015 * size, np.shape(points))
    hands[:, rng.integers(2)] = np.pad(points, [(0, 0), (0, 0), (0, 1)], constant_values=1)
    return hands, len(frame_times) / fps


def test_detector_learns_strokes_and_a_pose_and_rejects_other_gestures():
    rng, labels = np.random.default_rng(0), np.arange(16) % 4
    clips = [LandmarkClip(*perform(NAMES[label], rng), label) for label in labels]
    record, scores = fit_detector(clips, np.arange(16) // 4, NAMES, set(), None, rng)
    assert record.is_pose.tolist() == [False, False, True, False]
    assert scores.levenshtein_accuracy > 0.6

    shown = [*NAMES, "up", "zigzag", "palm"] * 3
    sequences = observe_sequences([perform(name, rng, fps=20)[0] for name in shown])
    observations = np.stack([np.pad(x, [(0, 80 - len(x)), (0, 0), (0, 0)]) for x in sequences], 1)
    elapsed, thresholds = np.full((80, 21, 1), 0.05, "float32"), np.tile(record.thresholds, (21, 1))
    events = detect_events(record.weights, thresholds, record.is_pose, observations, elapsed)
    actual = [[NAMES[int(index)] for index in row if index >= 0] for row in events[..., 0].T]
    expected = [[name] if name in NAMES else [] for name in shown]
    assert sum(a != b for a, b in zip(actual, expected, strict=True)) <= 2, actual


def test_rest_between_repetitions_is_not_part_of_a_pose():
    def show(pose):
        points = np.array([BLADE] * 6 + [pose] * 8 + [BLADE] * 6 + [pose] * 8)[:, None] * 0.1
        hands = np.pad(points, [(0, 0), (0, 0), (0, 0), (0, 1)], constant_values=1)
        return np.concatenate([hands, 0 * hands], axis=1)

    clips = [LandmarkClip(show(pose), 2.8, label) for label, pose in enumerate([PALM, PINCH])]
    annotated, is_pose = annotate_clips(clips, 2, set())
    assert is_pose.all()
    for clip in annotated:
        assert (clip.key_weights[[2, 16]] < 0.3).all()
        assert (clip.key_weights[[9, 24]] > 0.8).all()


def test_time_between_segments_of_a_recording_is_listed():
    video = np.zeros((200, 8, 8, 3), "uint8")
    spans = [(1, 2), (2.5, 4), (6, 9), (7, 8), (15, 16)]
    samples = [kg.data.Sample({"rgb": video}, "wave", span, fps=10) for span in spans]
    samples.append(kg.data.Sample({"rgb": video.copy()}, "wave"))
    gaps = detector_inputs.list_gaps(kg.data.Catalog(samples, ["wave"]))
    np.testing.assert_allclose([gap.seconds for gap in gaps], [(4.2, 5.8), (9.2, 12.2)])
    assert {gap.label for gap in gaps} == {None}


@pytest.mark.parametrize("modality", ["rgb", "depth"])
def test_keypoints_follow_a_drawn_fingertip_frame_by_frame(modality):
    step = KeypointStep(modality)
    run = compile_function(
        lambda frame, *rest: step(downsample_frame(frame)[None], *rest),
        *((x, "float32") for x in [(96, 128, 1 + 2 * (modality == "rgb")), (1, 1), (1, None)]),
    )
    errors = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        scene = kg.data.synthetic.SceneSpec.from_gesture("circle_cw", rng, "wearer")
        times = scene.sample_times(24)
        footage, state = (
            scene.render(rng, times, (96, 128), [modality]),
            np.zeros((1, step.layout.size)),
        )
        tips = footage.joints[:, 0, FINGERS[1, 3], :2]
        for frame, tip in zip(footage.streams[modality], tips, strict=True):
            hands, state = run(frame.astype("float32"), np.diff(times)[None, :1], state)
            errors += [np.linalg.norm(hands[0, 8, :2] + 0.5 - tip)] * bool(hands[0, 8, 3])
    assert len(errors) > 40
    assert np.median(errors) < 0.06
