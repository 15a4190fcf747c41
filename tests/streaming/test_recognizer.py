import itertools
import tracemalloc

import keras
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.streaming import Recognizer, StreamReport
from keras_gesture.streaming.frame_buffer import FrameBuffer
from tests.streaming.fake_models import (
    LEFT_RIGHT_KEYFRAMES,
    build_rule_based_model,
    render_square_video,
)

RED = 255, 0, 0
POSE_TWICE = [(0, 0.5, 1.2), (1, 0.5, 1.2), (1.5, 0.5, 0.4), (6, 0.5, 0.4), (6.5, 0.5, 1.2)]
POSE_TWICE += [(7 + time, *position) for time, *position in POSE_TWICE] + [(15, 0.5, 1.2)]


@pytest.fixture(scope="module")
def rule_model():
    return build_rule_based_model()


def recognize_labels(recognizer, frames):
    return [event.label for event in recognizer.run(frames)]


@pytest.mark.parametrize("fps", [5, 10, 30, 120])
@pytest.mark.parametrize("seconds", [0.5, 7])
def test_one_timely_event_at_any_frame_rate_and_duration(fps, seconds, rule_model):
    keyframes = [(0, 0.9, 0.5), (1, 0.9, 0.5), (1 + seconds, 0.1, 0.5), (3 + seconds, 0.1, 0.5)]
    report = StreamReport()
    (event,) = report.add(
        Recognizer(rule_model), render_square_video(keyframes, fps), [("left", 1, 1 + seconds)]
    )
    assert (event.label, event.start, event.end) == (
        "left",
        pytest.approx(1, abs=0.3),
        pytest.approx(1 + seconds, abs=0.3),
    )
    assert report.median_delay < 0.4 + 1 / fps


@pytest.mark.parametrize("has_background", [True, False])
def test_repeated_gesture_emits_two_events(has_background):
    keyframes = [
        (0, 0.9, 0.5),
        (3, 0.9, 0.5),
        (3.5, 0.5, 0.5),
        (4.2, 0.5, 0.5),
        (4.7, 0.1, 0.5),
        (9, 0.1, 0.5),
    ]
    assert recognize_labels(
        Recognizer(build_rule_based_model(has_background)), render_square_video(keyframes)
    ) == [
        "left",
        "left",
    ]


@pytest.mark.parametrize("poses", [["stop"], None])
def test_pose_emits_one_event_per_hold(poses):
    assert (
        recognize_labels(
            Recognizer(build_rule_based_model(poses=poses)),
            render_square_video(POSE_TWICE, color=RED),
        )
        == ["stop"] * 2
    )


def test_jittering_pose_emits_one_event(rule_model):
    keyframes = [(0, 0.5, 1.2), (1, 0.5, 1.2)]
    keyframes += [(1.5 + n / 3, 0.5, 0.4 + n % 2 / 10) for n in range(25)]
    assert recognize_labels(
        Recognizer(rule_model, poses=["stop"], longest=3), render_square_video(keyframes, 15, RED)
    ) == ["stop"]


def test_pose_in_first_frame_is_detected(rule_model):
    frames = render_square_video([(0, 0.5, 0.5), (5, 0.5, 0.5)], color=RED)
    assert recognize_labels(Recognizer(rule_model, poses=["stop"]), frames) == ["stop"]


def build_hesitation(*remaining):
    """Keyframes of a stroke that scores just above the threshold, followed by a 0.5 s pause."""
    return [(0, 0.9, 0.5), (1, 0.9, 0.5), (1.4, 0.782, 0.5), (1.9, 0.782, 0.5), *remaining]


def test_segments_around_short_pause_are_merged(rule_model):
    frames = render_square_video(build_hesitation((2.5, 0.1, 0.5), (4, 0.1, 0.5)))
    (event,) = Recognizer(rule_model).run(frames)
    assert (event.label, event.start, event.end) == (
        "left",
        pytest.approx(1, abs=0.2),
        pytest.approx(2.5, abs=0.2),
    )


@pytest.mark.parametrize("end_time", [1.85, 4])
def test_low_confidence_event_waits_for_timeout_or_flush(end_time, rule_model):
    report = StreamReport()
    frames = render_square_video([*build_hesitation()[:3], (end_time, 0.782, 0.5)])
    (event,) = report.add(Recognizer(rule_model), frames, [("left", 1, 1.4)])
    assert event.score < 0.79
    assert report.median_delay == pytest.approx(min(end_time - 1.4, 0.7), abs=0.15)


def test_low_confidence_event_is_kept_if_merge_is_rejected(rule_model):
    keyframes = build_hesitation((2.3, 0.9, 0.5), (3.5, 0.9, 0.5), (4, 0.1, 0.5), (5, 0.1, 0.5))
    assert recognize_labels(Recognizer(rule_model), render_square_video(keyframes)) == [
        "left",
        "left",
    ]


def test_single_frame_jump_emits_no_event(rule_model):
    assert not recognize_labels(
        Recognizer(rule_model),
        render_square_video([(0, 0.9, 0.5), (1, 0.9, 0.5), (1.001, 0.1, 0.5), (3, 0.1, 0.5)]),
    )


def test_mirrored_background_and_pause_options(rule_model):
    assert recognize_labels(
        Recognizer(rule_model, mirrored=True), render_square_video(LEFT_RIGHT_KEYFRAMES)
    ) == [
        "right",
        "left",
    ]
    assert recognize_labels(
        Recognizer(rule_model, background="left"), render_square_video(LEFT_RIGHT_KEYFRAMES)
    ) == ["right"]
    assert (
        recognize_labels(
            Recognizer(rule_model, pause=1.5), render_square_video(LEFT_RIGHT_KEYFRAMES)
        )
        == []
    )


def test_flush_emits_unfinished_gesture_from_reused_buffer(rule_model):
    recognizer, buffer = Recognizer(rule_model), np.zeros((64, 64, 3), "uint8")

    def reuse_buffer():
        for time, buffer[:] in render_square_video(LEFT_RIGHT_KEYFRAMES[:3]):
            yield time, buffer

    assert (
        recognize_labels(recognizer, reuse_buffer())
        == recognize_labels(recognizer, reuse_buffer())
        == ["left"]
    )


def test_multimodal_model_requires_dict_of_frames():
    recognizer = Recognizer(build_rule_based_model(modalities=("rgb", "depth")))
    depth = np.full((20, 30), 900, "uint16")
    frames = (
        (time, {"depth": depth, "rgb": rgb})
        for time, rgb in render_square_video(LEFT_RIGHT_KEYFRAMES)
    )
    assert recognize_labels(recognizer, frames) == ["left", "right"]
    with pytest.raises(ValueError, match="must be a dict with the keys"):
        recognizer.push(np.zeros((8, 8, 3), "uint8"), 0)


def test_flow_is_computed_from_rgb_frames():
    spec = kg.ClipSpec(frames=8, size=32, modalities=["flow"])
    inputs = keras.Input(spec.shape("flow"))
    mean_flow = keras.layers.GlobalAveragePooling3D()(kg.layers.Preprocessing(spec)(inputs))
    logits = keras.layers.Dense(2, use_bias=False)
    model = keras.Model(inputs, kg.layers.Labels(["left", "right"])(logits(mean_flow)))
    logits.kernel.assign([[-1000, 1000], [0, 0]])  # The sign of the horizontal flow.
    assert recognize_labels(
        Recognizer(model, poses=[]), render_square_video(LEFT_RIGHT_KEYFRAMES)
    ) == ["left", "right"]


def test_model_does_not_run_without_motion(rule_model, monkeypatch):
    recognizer = Recognizer(rule_model)
    monkeypatch.setattr(rule_model, "predict_on_batch", None)
    assert not recognize_labels(
        recognizer, render_square_video([(0, 0.5, 0.5), (30, 0.5, 0.5)], fps=10)
    )


def test_memory_is_bounded_under_continuous_motion(rule_model):
    recognizer, sizes = Recognizer(rule_model, longest=2), []
    frames = itertools.cycle(
        [
            frame
            for _, frame in render_square_video([(0, 0.1, 0.5), (1, 0.9, 0.5), (2, 0.1, 0.5)], 10)
        ]
    )
    tracemalloc.start()
    for n in range(1500):
        recognizer.push(next(frames), n / 10)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert min(sizes[-300:]) - max(sizes[200:500]) < 100_000


def test_invalid_arguments_raise(rule_model):
    for options in ({"background": "idle"}, {"poses": ["fist"]}, {"threshold": 60}, {"pause": 0}):
        with pytest.raises(ValueError, match=next(iter(options))):
            Recognizer(rule_model, **options)
    for dtype, message in {"float32": "float32 pixels", "uint16": "16-bit depth"}.items():
        with pytest.raises(ValueError, match=message):
            Recognizer(rule_model).push(np.zeros((8, 8), dtype), 0)
    recognizer, frame = Recognizer(rule_model), np.zeros((8, 8, 3), "uint8")
    recognizer.push(frame, 5)
    for time in (4, np.nan):
        with pytest.raises(ValueError, match="finite and non-decreasing"):
            recognizer.push(frame, time)


def test_gesturenet_recognizes_untrimmed_recordings():
    """The busy scene rarely pauses. With seed 0, the hand of one circle has low visibility."""
    recognizer, report = Recognizer(kg.applications.load("gesturenet")), StreamReport()
    gestures = ["swipe_left", "circle_cw", "swipe_right", "swipe_right", "circle_ccw"]
    for seed, busy in enumerate([False, False, True]):
        scene = kg.data.synthetic.Recording(gestures, seed=seed, busy=busy, view="wearer")
        actual = [event.label for event in report.add(recognizer, scene, scene.segments)]
        assert actual == gestures or seed == 0
    assert report.edits <= 1
    assert report.false_events_per_hour == 0


@pytest.mark.parametrize("seed", [0, 1, 33])
def test_gesturenet_emits_no_event_in_idle_scene(seed):
    recognizer = Recognizer(kg.applications.load("gesturenet"))
    assert not recognize_labels(
        recognizer, kg.data.synthetic.Recording(seconds=10, seed=seed, busy=True)
    )


def test_optional_sensor_may_drop_frames_or_disconnect():
    recognizer = Recognizer(build_rule_based_model(modalities=("rgb", "depth"), optional=True))
    depth = {"depth": np.full((8, 8), 900, "uint16")}
    frames = (
        (time, {"rgb": rgb} | (depth if n % 2 and time < 3.2 else {}))
        for n, (time, rgb) in enumerate(render_square_video(LEFT_RIGHT_KEYFRAMES))
    )
    assert recognize_labels(recognizer, frames) == ["left", "right"]


def test_large_fast_motion_is_not_a_scene_cut(rule_model):
    def generate_frames():
        for n, left in enumerate([32] * 5 + [26, 14, 0] + [0] * 6):
            frame = np.zeros((64, 64, 3), "uint8")
            frame[:, left : left + 32] = 255
            yield n / 10, frame

    assert recognize_labels(Recognizer(rule_model), generate_frames()) == ["left"]


def test_consecutive_clip_duration_is_independent_of_frame_rate():
    for fps in (10, 15, 30):
        buffer = FrameBuffer(kg.ClipSpec(16, 8, sampling="consecutive"), 5)
        for n in range(2 * fps):
            buffer.add({"rgb": np.full((8, 8, 3), 100 * n // fps, "uint8")}, n / fps)
        assert np.ptp(buffer.read_clip(0, 2)["rgb"]) == pytest.approx(50, abs=4)


def test_nested_gesturenet_matches_flat_model():
    backbone = kg.applications.GestureNet(include_top=False, pooling="avg", weights="rgb")
    head = keras.layers.Dense(2, "softmax")
    nested = keras.Sequential([keras.Input((16, 64, 64, 3)), backbone, head])
    nested = keras.Model(nested.inputs[0], nested.outputs[0])
    actual, expected = (
        list(
            Recognizer(model, threshold=0, poses=[]).run(render_square_video(LEFT_RIGHT_KEYFRAMES))
        )
        for model in (nested, keras.Model(backbone.input, head(backbone.output)))
    )
    intervals = [(event.start, event.end) for event in actual]
    np.testing.assert_allclose(intervals, [(1, 2), (3, 4)], atol=0.2)
    assert [x.label for x in actual] == [x.label for x in expected]
    assert [x.score for x in actual] == pytest.approx([x.score for x in expected], abs=1e-5)


def test_scores_persist_after_flush(rule_model):
    recognizer = Recognizer(rule_model)
    *_, event = recognizer.run(render_square_video(LEFT_RIGHT_KEYFRAMES))
    assert recognizer.scores[event.label] == event.score
