"""Serves the studio on the loopback interface."""

import secrets
import socket
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Self

import filelock
import uvicorn

from keras_gesture.data.readers.directories import check_not_splits
from keras_gesture.studio.app import create_app
from keras_gesture.studio.camera import MAX_MESSAGE_BYTES
from keras_gesture.studio.workspace import Workspace
from keras_gesture.utils.filesystem import list_visible_names

_LOOPBACK = "127.0.0.1"
_DEFAULT_PORT = 8642  # Browsers remember the camera permission per port.


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(OSError):
            return socket.create_server((_LOOPBACK, _DEFAULT_PORT))
    try:
        return socket.create_server((_LOOPBACK, port or 0))
    except (OSError, OverflowError) as error:
        raise OSError(f"Cannot listen on port {port}: {error}. Choose another --port.") from error


class StudioServer:
    """Locks `directory` and listens. `run` then serves until a signal or `stop`.

    Args:
        directory: The dataset directory, which is created if it does not exist.
        port: 0 selects a free port. None selects 8642 if it is free.

    Attributes:
        url: The page's address, which contains this run's token.
    """

    def __init__(self, directory: Path, port: int | None = None) -> None:
        if directory.exists():
            if not directory.is_dir():
                raise NotADirectoryError(f"{directory} is not a directory.")
            names = list_visible_names(directory)
            check_not_splits(directory, [name for name in names if (directory / name).is_dir()])
        with ExitStack() as stack:
            self.socket = stack.enter_context(_listen(port))
            self.workspace = Workspace(directory)
            lock_path = self.workspace.get_path("lock")
            try:
                stack.enter_context(filelock.FileLock(lock_path, 0, thread_local=False))
            except filelock.Timeout:
                raise OSError(f"{directory} is already open in another studio.") from None
            stack.enter_context(closing(self.workspace.jobs))
            self._resources = stack.pop_all()
        port, token = self.socket.getsockname()[1], secrets.token_urlsafe(24)
        self.url = f"http://{_LOOPBACK}:{port}/{token}/"
        config = uvicorn.Config(
            create_app(self.workspace, port, token),
            ws="websockets-sansio",
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,  # JPEG does not compress.
            lifespan="off",
            log_config=None,
            access_log=False,  # It would contain the token.
            proxy_headers=False,
            timeout_graceful_shutdown=10,
        )
        self._server = uvicorn.Server(config)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def run(self) -> None:
        self._server.run([self.socket])

    def stop(self) -> None:
        self._server.should_exit = True
