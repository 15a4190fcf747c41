"""The examples that run an exported recognizer, against a real MQTT broker and X server."""

import json
import os
import queue
import shutil
import socket
import subprocess
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

from tests.helpers import ROOT, run_python

TIMEOUT_SECONDS = 120
RUN_EXAMPLE = """
    import runpy, sys
    sys.modules.update(dict.fromkeys(sys.argv[1].split()))  # Importing these now fails.
    sys.argv = sys.argv[2:]
    runpy.run_path(sys.argv[0])
"""


def run_example(name, *arguments, blocked_modules="keras tensorflow", **env):
    return run_python(RUN_EXAMPLE, blocked_modules, ROOT / "examples" / name, *arguments, **env)[0]


@contextmanager
def run_server(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture
def broker_port(require_dependency, tmp_path):
    executable = shutil.which("mosquitto") or shutil.which("/usr/sbin/mosquitto")
    require_dependency(executable and find_spec("paho"), "needs Mosquitto and paho-mqtt")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    (tmp_path / "broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    with run_server([executable, "-c", tmp_path / "broker.conf"], stderr=subprocess.PIPE) as broker:
        assert any(line.endswith(" running\n") for line in broker.stderr)
        yield port


@pytest.fixture
def display_name(require_dependency):
    require_dependency(shutil.which("Xvfb") and find_spec("pynput"), "needs Xvfb and pynput")
    read_fd, write_fd = os.pipe()
    command = ["Xvfb", "-displayfd", str(write_fd), "-nolisten", "tcp"]
    with run_server(command, pass_fds=[write_fd], stderr=subprocess.DEVNULL):
        os.close(write_fd)
        with os.fdopen(read_fd) as pipe:
            yield f":{pipe.readline().strip()}"


def test_minimal_example_needs_only_onnxruntime_and_opencv(step_path, video_path):
    blocked_modules = "keras tensorflow keras_gesture onnx av"
    stdout = run_example("stream_onnx.py", step_path, video_path, blocked_modules=blocked_modules)
    assert [line.split()[0] for line in stdout.splitlines()] == ["swipe_left", "swipe_up"]


def test_events_are_published_over_mqtt(step_path, video_path, broker_port):
    import paho.mqtt.client as mqtt

    client, received = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2), queue.SimpleQueue()
    client.on_subscribe = lambda *_: received.put("subscribed")
    client.on_message = lambda _client, _data, message: received.put(json.loads(message.payload))
    client.connect("127.0.0.1", broker_port)
    client.subscribe("gestures", qos=1)
    client.loop_start()
    try:
        assert received.get(timeout=TIMEOUT_SECONDS) == "subscribed"
        arguments = "--source", video_path, "--host", "127.0.0.1", "--port", broker_port
        run_example("publish_mqtt.py", step_path, *arguments)
        events = [received.get(timeout=TIMEOUT_SECONDS) for _ in range(2)]
    finally:
        client.disconnect()
        client.loop_stop()
    assert [event["label"] for event in events] == ["swipe_left", "swipe_up"]
    assert [*events[0]] == ["label", "score", "start", "end", "hand"]


def test_keys_reach_the_focused_window(step_path, video_path, display_name):
    from Xlib import XK, X
    from Xlib.display import Display

    display = Display(display_name)
    root = display.screen().root
    window = root.create_window(0, 0, 99, 99, 0, X.CopyFromParent, event_mask=X.KeyPressMask)
    window.map()
    window.set_input_focus(X.RevertToParent, X.CurrentTime)
    display.sync()
    run_example("press_keys.py", step_path, video_path, DISPLAY=display_name)
    display.sync()
    events = [display.next_event() for _ in range(display.pending_events())]
    keys = [display.keycode_to_keysym(x.detail, 0) for x in events if x.type == X.KeyPress]
    display.close()
    assert keys == [XK.XK_Right, XK.XK_Up]
