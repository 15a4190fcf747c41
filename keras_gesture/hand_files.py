"""Finds the two files that hold the weights of MediaPipe's hand networks.

A file is identified by its SHA-256, so every source gives the same bytes: the models directory, the
publisher's wheel in that directory, a model that was loaded earlier, or the publisher's server.
"""

import dataclasses
import hashlib
import os
import shlex
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from keras_gesture.utils.filesystem import atomic_path, get_cache_directory
from keras_gesture.utils.logging import logger

LICENSE_NOTICE = (
    "The palm detector and the hand landmark network are part of MediaPipe, copyright Google LLC, "
    "and are licensed under the Apache License 2.0: https://www.apache.org/licenses/LICENSE-2.0"
)
BASE_URL = "https://storage.googleapis.com/mediapipe-assets/model_maker/models/gesture_recognizer"
_TIMEOUT_SECONDS = 15
_contents: dict["HandFile", bytes] = {}


class HandsUnavailableError(OSError):
    """The weights of the hand networks are not on this machine, and cannot be downloaded.

    The message has the command that installs them.

    Example:

    >>> issubclass(kg.hands.HandsUnavailableError, OSError)
    True
    """


def get_models_directory() -> Path:
    override = os.environ.get("KERAS_GESTURE_MODELS")
    return Path(override) if override else get_cache_directory() / "models"


def format_install_command() -> str:
    """Returns the shell command that puts the publisher's wheel into the models directory."""
    return (
        "pip download --no-deps --only-binary :all: --python-version 3.12 "
        f"-d {shlex.quote(str(get_models_directory()))} mediapipe==0.10.14"
    )


@dataclasses.dataclass(frozen=True)
class HandFile:
    """One of the publisher's files.

    Args:
        network: The network's name in MediaPipe.
        size: The length in bytes.
        sha256: The checksum of the content.
        generation: The version of the object on the publisher's server.
    """

    network: str
    size: int
    sha256: str
    generation: int

    @property
    def name(self) -> str:
        return f"{self.network}_full.tflite"

    def register(self, content: bytes) -> bool:
        """Returns whether `content` has the right checksum, and if so keeps it for this process."""
        if is_valid := hashlib.sha256(content).hexdigest() == self.sha256:
            _contents[self] = content
        return is_valid

    def read_local(self) -> bytes | None:
        """Returns the content without using the network, or `None` if there is no valid copy."""
        if self not in _contents:
            any(map(self.register, self._read_candidates()))
        return _contents.get(self)

    def read(self) -> bytes:
        """Returns the content, and downloads it into the models directory if necessary."""
        if content := self.read_local():
            return content
        path = get_models_directory() / self.name
        try:
            content = self._download()
        except (OSError, HTTPException) as error:
            state = "has the wrong checksum" if path.exists() else "is missing"
            raise HandsUnavailableError(
                f"{path} {state}, and cannot be downloaded ({error}). To install the hand "
                f"networks, run: {format_install_command()}"
            ) from error
        with suppress(OSError), atomic_path(path) as temporary_path:
            temporary_path.write_bytes(content)
        return content

    def _read_candidates(self) -> Iterator[bytes]:
        directory = get_models_directory()
        with suppress(OSError), (directory / self.name).open("rb") as file:
            yield file.read(self.size + 1)
        member = f"mediapipe/modules/{self.network}/{self.name}"
        for path in directory.glob("mediapipe-*.whl"):
            # A corrupt archive raises the exception types of `zipfile` and of each decompressor.
            with suppress(Exception), zipfile.ZipFile(path) as wheel, wheel.open(member) as entry:
                yield entry.read(self.size + 1)

    def _download(self) -> bytes:
        if os.environ.get("KERAS_GESTURE_OFFLINE"):
            raise OSError("KERAS_GESTURE_OFFLINE is set")
        url = f"{BASE_URL}/{self.name}?generation={self.generation}"
        logger.info(f"Downloading {self.name} ({self.size / 1e6:.1f} MB).")
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            content = response.read(self.size + 1)
        if not self.register(content):
            raise OSError("the server's file has the wrong checksum")
        return content


PALM_FILE = HandFile(
    "palm_detection",
    2_339_846,
    "1b14e9422c6ad006cde6581a46c8b90dd573c07ab7f3934b5589e7cea3f89a54",
    1782183277660934,
)
LANDMARK_FILE = HandFile(
    "hand_landmark",
    5_478_917,
    "11c272b891e1a99ab034208e23937a8008388cf11ed2a9d776ed3d01d0ba00e3",
    1782183270304229,
)
HAND_FILES = PALM_FILE, LANDMARK_FILE
