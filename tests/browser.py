"""Opens pages in headless Chromium, with a video file as its camera and no network access."""

import os
import re
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest

TIMEOUT_MS = 120_000
_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


def require_browser_dependency(available, reason):
    """Skips the test if a dependency is missing, or fails it in CI. Does not import Keras."""
    if not available:
        (pytest.fail if os.environ.get("KERAS_GESTURE_REQUIRE_ALL") else pytest.skip)(reason)


def write_camera_file(path, frames, fps):
    """Writes RGB `frames` of even height and width as a Y4M file, which Chromium loops."""
    height, width = frames[0].shape[:2]
    with path.open("wb") as file:
        file.write(f"YUV4MPEG2 W{width} H{height} F{round(fps * 1000)}:1000 Ip C420jpeg\n".encode())
        for frame in frames:
            planes = cv2.cvtColor(np.ascontiguousarray(frame), cv2.COLOR_RGB2YUV_I420)
            file.write(b"FRAME\n" + planes.tobytes())
    return path


@contextmanager
def serve_directory(directory, headers=None):
    """Serves `directory` on loopback, adding `headers` to each response. Yields its URL."""

    class Handler(SimpleHTTPRequestHandler):
        def end_headers(self):
            for name, value in (headers or {}).items():
                self.send_header(name, value)
            super().end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def _get_camera_flags(camera_file):
    if camera_file is None:
        return ["--use-fake-device-for-media-stream=device-count=0"]
    return [
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-video-capture={camera_file}",
    ]


@contextmanager
def open_page(url, camera_file=None, allow_camera=True, expected_errors=(), other_urls=()):
    """Yields a Playwright page at `url`, and then asserts that the browser reported no error.

    Console errors, uncaught exceptions and requests to other servers are errors.

    Args:
        url: A page of a server that the test runs on loopback.
        camera_file: A file from `write_camera_file`. With `None` the browser has no camera.
        allow_camera: Whether the user grants the camera permission.
        expected_errors: Regular expressions for the errors that do not fail the test.
        other_urls: URLs of further servers of the test that the page may use.
    """
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    require_browser_dependency(executable, "needs Chromium on PATH")
    require_browser_dependency(find_spec("playwright"), "needs playwright")
    from playwright.sync_api import expect, sync_playwright

    errors = []
    hosts = "|".join(re.escape(urlsplit(x).netloc) for x in (url, *other_urls))
    foreign_url = re.compile(rf"^(?!blob:|data:|(http|ws)://({hosts})/)")

    def block_request(route):
        errors.append(f"Blocked a request to {route.request.url}")
        route.abort()

    def record_message(message):
        if message.type == "error":
            errors.append(f"{message.text} ({message.location['url']})")

    flags = [*_CHROMIUM_FLAGS, *_get_camera_flags(camera_file)]
    flags.append("--use-fake-ui-for-media-stream" + ("" if allow_camera else "=deny"))
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=flags)
        try:
            context = browser.new_context(viewport={"width": 1280, "height": 800})
            context.set_default_timeout(TIMEOUT_MS)
            context.route(foreign_url, block_request)
            context.on("console", record_message)
            context.on("weberror", lambda event: errors.append(f"Uncaught {event.error}"))
            page = context.new_page()
            page.goto(url)
            yield page
        except Exception as error:
            error.add_note(f"Browser errors: {errors}")
            raise
        finally:
            browser.close()
    unexpected = [x for x in errors if not any(re.search(p, x) for p in expected_errors)]
    assert not unexpected, f"Browser errors: {unexpected}"
