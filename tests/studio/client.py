"""Runs a studio on a free loopback port, and sends it requests as its page would."""

import http.client
import json
import struct
import threading
from contextlib import closing, contextmanager
from time import monotonic
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import cv2
import numpy as np
from websockets.sync.client import connect

from keras_gesture.studio.server import StudioServer

TIMEOUT_SECONDS = 600


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def parse_json(self):
        return json.loads(self.body)


class Client:
    def __init__(self, url):
        self.url, self.address = url, urlsplit(url)
        assert self.address.hostname == "127.0.0.1", url
        self.origin = f"http://{self.address.netloc}"

    def send_request(self, path, body=None, headers=None, **query):
        """Sends a POST if there is a `body`. A header whose value is None is omitted."""
        path = path if path.startswith("/") else self.address.path + path
        headers = {k: v for k, v in ({"Origin": self.origin} | (headers or {})).items() if v}
        connection = http.client.HTTPConnection(self.address.netloc, timeout=TIMEOUT_SECONDS)
        with closing(connection):
            target = f"{path}?{urlencode(query)}" if query else path
            connection.request("GET" if body is None else "POST", target, body, headers)
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())

    def run_command(self, name, expected_status=200, **parameters):
        response = self.send_request(f"api/{name}", json.dumps(parameters))
        assert response.status == expected_status, response.body
        return response.parse_json()

    def get_state(self):
        return self.send_request("api/state").parse_json()

    def wait_for_job(self):
        deadline = monotonic() + TIMEOUT_SECONDS
        while monotonic() < deadline:
            job = self.send_request("api/status").parse_json()["job"]
            if job["status"] not in ("running", "canceling"):
                return job
            threading.Event().wait(0.05)
        raise TimeoutError(job)

    def connect_camera(self, query="", origin=None):
        url = f"{self.url.replace('http', 'ws', 1)}api/camera{query}"
        return connect(url, origin=origin or self.origin, proxy=None, open_timeout=TIMEOUT_SECONDS)


@contextmanager
def run_studio(directory):
    with StudioServer(directory, port=0) as server:
        (thread := threading.Thread(target=server.run)).start()
        client = Client(server.url)
        client.server, client.root = server, server.workspace.root
        try:
            yield client
        finally:
            server.stop()
            thread.join()


def encode_frame(time, frame):
    return struct.pack("<d", time) + cv2.imencode(".jpg", frame[..., ::-1])[1].tobytes()


def receive_message(socket, message_type):
    while (message := json.loads(socket.recv(TIMEOUT_SECONDS)))["type"] != message_type:
        pass
    return message


def draw_moving_square(seconds, *intervals, fps=15):
    """Returns the timed frames of a square that moves only during the `(start, end)` intervals."""
    frames = []
    for time in np.arange(round(seconds * fps)) / fps:
        distance = sum(np.clip(time, start, end) - start for start, end in intervals)
        x = 8 + round(abs((60 * distance) % 200 - 100))
        frame = np.full((96, 128, 3), 40, "uint8")
        frame[36:56, x : x + 16] = 230
        frames.append((float(time), frame))
    return frames


def list_files(directory):
    """Lists the files outside hidden directories, as sorted POSIX paths."""
    paths = [x.relative_to(directory).as_posix() for x in directory.rglob("*") if x.is_file()]
    return sorted(path for path in paths if not path.startswith("."))
