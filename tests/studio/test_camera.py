import json
from contextlib import ExitStack

import cv2
import numpy as np
import pytest
from websockets.exceptions import InvalidStatus

import keras_gesture as kg
from keras_gesture.studio.camera import FrameHistory
from tests.studio.client import (
    draw_moving_square,
    encode_frame,
    list_files,
    receive_message,
    run_studio,
)


def send_clip(socket, frames, label, **request):
    for time, frame in frames:
        socket.send(encode_frame(time, frame))
    socket.send(json.dumps({"id": 1, "start": 0, "end": 4, "label": label, "person": ""} | request))


@pytest.mark.parametrize(("label", "expected_seconds"), [("wave", 1.6), ("background", 4)])
def test_gestures_are_trimmed_and_need_no_hand_networks(studio, label, expected_seconds):
    with studio.connect_camera() as socket:
        send_clip(socket, draw_moving_square(4, (2, 3)), label)
        assert receive_message(socket, "reply")["clips"] == [f"{label}/01.mp4"]
    frame_count = len(kg.data.read_video(studio.root / label / "01.mp4"))
    assert frame_count / 30 == pytest.approx(expected_seconds, abs=0.2)


def test_concurrent_tabs_that_close_while_saving_lose_no_clip(tmp_path):
    with run_studio(tmp_path) as studio, ExitStack() as stack:
        sockets = [stack.enter_context(studio.connect_camera()) for _ in range(4)]
        with pytest.raises(InvalidStatus):
            studio.connect_camera()
        for socket in sockets:
            send_clip(socket, draw_moving_square(1, (0, 1)), "wave")
    assert list_files(tmp_path) == [f"wave/0{number}.mp4" for number in range(1, 5)]


def test_invalid_messages_get_errors_and_save_nothing(studio):
    with studio.connect_camera() as socket:
        for message in (b"short", "{", "[]"):
            socket.send(message)
            assert receive_message(socket, "error")["error"]
        send_clip(socket, draw_moving_square(1), "a/b")
        assert "not a valid name" in receive_message(socket, "reply")["error"]
        send_clip(socket, [], "wave", start=5, end=6)
        assert "no camera frames" in receive_message(socket, "reply")["error"]
    assert list_files(studio.root) == []


def test_history_keeps_one_minute():
    history, frame = FrameHistory(), np.zeros((8, 8, 3), "uint8")
    for time in range(100):
        history.append(encode_frame(time, frame))
    assert [time for time, _ in history.select(0, 100)] == list(range(39, 100))
    with pytest.raises(ValueError, match="non-decreasing"):
        history.append(encode_frame(98, frame))


def test_skeleton_is_on_the_hand(studio, hand_networks):
    recording = kg.data.synthetic.Recording(
        ["wave"], seed=11, size=(180, 240), modalities=("rgb", "mask"), view="facing"
    )
    _, frames = next(recording.between(np.mean(recording.segments[0][1:])))
    with studio.connect_camera() as socket:
        socket.send(encode_frame(0, frames["rgb"]))
        (hand,) = receive_message(socket, "frame")["hands"]
    mask = cv2.dilate(frames["mask"], np.ones((9, 9), "uint8"))
    assert sum(mask[int(p["y"] * 180), int(p["x"] * 240)] > 0 for p in hand["landmarks"]) >= 19


def test_live_events_equal_those_of_the_recognizer(studio):
    model = kg.applications.load("gesturenet")
    kg.weights.save_model(model, studio.root / ".studio/model.keras")
    recording = kg.data.synthetic.Recording(["swipe_left", "swipe_left"], seconds=7, seed=1)
    frames = [(time, streams["rgb"]) for time, streams in recording]
    recognizer, actual, expected = kg.streaming.Recognizer(model), [], []
    with studio.connect_camera("?live") as socket:
        for time, frame in frames:
            socket.send(message := encode_frame(time, frame))
            actual += receive_message(socket, "frame")["events"]
            decoded = cv2.imdecode(np.frombuffer(message[8:], "uint8"), cv2.IMREAD_COLOR_RGB)
            expected += recognizer.push(decoded, time)
    assert expected
    assert actual == [pytest.approx(vars(event)) for event in expected]
