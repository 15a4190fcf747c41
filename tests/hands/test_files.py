import functools
import hashlib
import http.server
import shlex
import threading
import zipfile

import pytest

from keras_gesture import hand_files
from keras_gesture.hand_files import HandFile, HandsUnavailableError

CONTENT = bytes(range(256)) * 9
FILE = HandFile("palm_detection", len(CONTENT), hashlib.sha256(CONTENT).hexdigest(), 7)
MEMBER = "mediapipe/modules/palm_detection/palm_detection_full.tflite"


@pytest.fixture
def models_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "my models").mkdir()
    monkeypatch.setenv("KERAS_GESTURE_MODELS", str(directory))
    return directory


@pytest.fixture
def served_path(tmp_path, monkeypatch):
    """The path that a loopback server returns instead of the publisher's file."""
    (root := tmp_path / "server").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(hand_files, "BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("KERAS_GESTURE_OFFLINE")
        yield root / FILE.name
        server.shutdown()


def test_file_is_read_from_the_models_directory(models_directory):
    (models_directory / "palm_detection_full.tflite").write_bytes(CONTENT)
    assert FILE.read() == CONTENT


def test_wheel_is_read_despite_corrupt_neighbors(models_directory):
    (models_directory / FILE.name).write_bytes(CONTENT[:-1])
    (models_directory / "mediapipe-0.1.whl").write_text("not an archive")
    with zipfile.ZipFile(models_directory / "mediapipe-0.10.14-cp312.whl", "w") as wheel:
        wheel.writestr(MEMBER, CONTENT)
    assert FILE.read() == CONTENT


def test_download_replaces_a_corrupt_file(models_directory, served_path):
    (models_directory / FILE.name).write_bytes(b"corrupt")
    served_path.write_bytes(CONTENT)
    assert FILE.read() == (models_directory / FILE.name).read_bytes() == CONTENT


@pytest.mark.parametrize(("served", "cause"), [(CONTENT + b"!", "wrong checksum"), (None, "404")])
def test_failed_download_stores_nothing(served, cause, models_directory, served_path):
    if served:
        served_path.write_bytes(served)
    with pytest.raises(HandsUnavailableError, match=cause):
        FILE.read()
    assert not list(models_directory.iterdir())


def test_error_gives_the_command_for_this_directory(models_directory):
    with pytest.raises(HandsUnavailableError, match="is missing") as error_info:
        FILE.read()
    command = shlex.split(str(error_info.value).partition("run: ")[2])
    assert command[:2] == ["pip", "download"]
    assert command[command.index("-d") + 1] == str(models_directory)
