import functools
import http.server
import itertools
import shutil
import ssl
import subprocess
import threading

import cv2
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.streaming import open_source
from keras_gesture.streaming.live import run_live
from keras_gesture.streaming.overlay import annotated
from keras_gesture.streaming.sources import drop_stale_frames, resample_frames
from tests.data.videos import make_numbered_frames, read_frame_numbers
from tests.helpers import build_tiny_model


def test_file_yields_every_frame_with_synchronized_modalities(tmp_path):
    kg.data.write_video(tmp_path / "a.rgb.mp4", np.zeros((20, 16, 16, 3), "uint8"), 20)
    kg.data.write_video(
        tmp_path / "a.depth.mkv", np.arange(640, dtype="uint16").reshape(10, 8, 8, 1), 10
    )
    frames = list(open_source(tmp_path / "a.rgb.mp4", kg.ClipSpec(modalities=("rgb", "depth"))))
    assert [time for time, _ in frames] == pytest.approx(np.arange(20) / 20)
    assert [streams["depth"][0, 0, 0] // 64 for _, streams in frames] == [n // 2 for n in range(20)]


def test_slow_consumer_receives_only_recent_frames():
    first_consumed, finished = threading.Event(), threading.Event()

    def generate_frames():
        yield 0, 0
        first_consumed.wait()
        yield from ((n / 30, n) for n in range(1, 3000))
        finished.set()

    frames = drop_stale_frames(generate_frames())
    assert next(frames) == (0, 0)
    first_consumed.set()
    finished.wait()
    assert [n for _, n in frames] in (list(range(2984, 3000)), list(range(2985, 3000)))


@pytest.mark.parametrize(
    ("times", "start", "expected"),
    [
        ([0, 0.1, 0.2], 0, [0, 1, 2]),
        ([7, 7.3, 7.5], 7, [0, 0, 0, 1, 1, 2]),
        ([0, 0.04, 0.08, 0.12, 0.16, 0.2], 0, [1, 3, 5]),
        ([0.2, 0.3], 0, [0, 0, 0, 1]),
        ([0], 0, [0]),
        ([], 0, []),
    ],
)
def test_resampling_repeats_or_drops_frames(times, start, expected):
    written = []
    with resample_frames(written.append, 10, start) as add_frame:
        for n, time in enumerate(times):
            add_frame(time, n)
    assert written == expected


class FakeCamera:
    """Returns two blue frames, and then fails as if unplugged."""

    released = False

    def __init__(self, index):
        self.opened, self.remaining = index == 0, 2

    def isOpened(self):
        return self.opened

    def read(self):
        self.remaining -= 1
        return self.remaining >= 0, np.full((4, 4, 3), (255, 0, 0), "uint8")

    def release(self):
        type(self).released = True


def test_missing_or_unplugged_camera_raises(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", FakeCamera)
    frames = open_source("0")
    assert next(frames)[1]["rgb"][0, 0].tolist() == [0, 0, 255]
    with pytest.raises(OSError, match="unplugged"):
        list(frames)
    assert FakeCamera.released
    with pytest.raises(OSError, match="Camera 1 cannot be opened"):
        next(open_source(1))


def test_url_yields_timestamps_and_redacts_credentials(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    kg.data.write_video(tmp_path / "feed.ts", np.zeros((6, 32, 32, 3), "uint8"), 25)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        times = [time for time, _ in open_source(f"http://{host}/feed.ts")]
        with pytest.raises(OSError, match=f"^The stream at http://{host} cannot be read: .*404"):
            next(open_source(f"HTTP://ann:secret@{host}/missing?token=secret"))
        server.shutdown()
    assert times == pytest.approx(np.arange(6) / 25)


def test_codec_artifacts_are_removed_from_lossy_depth(tmp_path):
    frames = np.zeros((4, 32, 32, 3), "uint8")
    frames[:, 5:18, 7:21] = 200
    kg.data.write_video(tmp_path / "a.mp4", frames)
    assert ((raw := kg.data.read_video(tmp_path / "a.mp4")) < 20).sum() > (raw == 0).sum()
    for _, streams in open_source(tmp_path / "a.mp4", kg.ClipSpec(modalities=["depth"])):
        assert ((streams["depth"] > 0) == (frames[0] > 0)).all()


class SlowStartCamera(FakeCamera):
    """Opens on the third attempt, and returns empty frames between valid ones."""

    threads = ()

    def __init__(self, index):
        type(self).threads += (threading.current_thread(),)
        self.opened, self.reads = len(self.threads) == 3, iter([0, 0, 1, 0, 1, 1])

    def read(self):
        return (True, np.zeros((4, 4, 3), "uint8")) if next(self.reads, 0) else (False, None)


def test_camera_retries_permission_and_skips_empty_frames(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", SlowStartCamera)
    monkeypatch.setattr("sys.platform", "darwin")
    assert len(list(itertools.islice(open_source(0), 3))) == 3
    assert SlowStartCamera.threads == (threading.main_thread(),) * 3


class MotionJpegHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=f")
        self.end_headers()
        images = [
            cv2.imencode(".jpg", frame)[1].tobytes() for frame in make_numbered_frames(range(8))
        ]
        for image in [*images[:4], bytes(500), *images[4:]]:
            header = b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(image)
            self.wfile.write(header + image + b"\r\n")


def test_https_is_verified_and_corrupt_frame_is_skipped(tmp_path, monkeypatch, require_dependency):
    require_dependency(shutil.which("openssl"), "needs openssl")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    command += ["-subj", "/CN=localhost", "-days", "1"]
    command += ["-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    monkeypatch.setenv("no_proxy", "localhost")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), MotionJpegHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"https://localhost:{server.server_port}/"
        with pytest.raises(OSError, match="cannot be read"):
            next(open_source(url))
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        frames = [streams["rgb"] for _, streams in itertools.islice(open_source(url), 8)]
        server.shutdown()
    assert read_frame_numbers(frames) == list(range(8))


def test_gesture_before_source_error_is_emitted():
    recording = kg.data.synthetic.Recording(["swipe_left", "swipe_right"], seed=1)

    def fail_after_gesture():
        yield from recording.between(0, recording.segments[0][2] + 0.1)
        raise OSError("The connection was lost.")

    recognizer, events = kg.streaming.Recognizer(kg.applications.load("gesturenet")), []
    with pytest.raises(OSError, match="lost"):
        events.extend(recognizer.run(fail_after_gesture()))
    with pytest.raises(OSError, match="lost"):
        run_live(recognizer, fail_after_gesture(), events.append)
    assert [event.label for event in events] == ["swipe_left"] * 2


@pytest.mark.parametrize("step", [1, 8.3, 33, 33_333_333])
def test_time_in_other_units_raises(step):
    recognizer, frame = kg.streaming.Recognizer(build_tiny_model()), np.zeros((16, 16, 3), "uint8")
    assert not list(recognizer.run((time, frame) for time in (0, 60, 60.1, 70, 80, 90, 100, 110)))
    with pytest.raises(ValueError, match="must be in seconds"):
        list(recognizer.run((n * step, frame) for n in range(10)))


@pytest.mark.parametrize(
    "labels", [("你好", "再见"), ("안녕", "감사"), ("मदद", "गरम"), ("да", "ні")]
)
def test_labels_in_any_script_render_distinctly(labels):
    frame = np.zeros((48, 64, 3), "uint8")
    assert not np.array_equal(*(annotated(frame, headline=label) for label in labels))
    assert not np.array_equal(*(annotated(frame, scores={label: 1}) for label in labels))
