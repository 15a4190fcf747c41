"""Videos stored as one image per frame."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from keras_gesture.data.video.arrays import map_array
from keras_gesture.data.video.base import Video, VideoError, check_frame_size, standardize_frame
from keras_gesture.data.video.frame_names import measure_number_span, sort_frame_names
from keras_gesture.utils.filesystem import list_visible_names

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")


_MAX_IMAGE_BYTES = 2**29


def _read_declared_size(data: bytes) -> tuple[int, int] | None:
    """Returns (height, width) from the image header, or None if the header is invalid."""
    from PIL import Image

    if data[12:16] == b"IHDR":  # Pillow would also decompress PNG text, with its own size limit.
        return int.from_bytes(data[20:24]), int.from_bytes(data[16:20])
    Image.init()
    for image_format in ("JPEG", "BMP", "TIFF", "WEBP", "PPM"):
        # `Image.open` would apply Pillow's process-wide size limit instead of ours.
        open_image, accepts = Image.OPEN[image_format]
        if accepts and accepts(data[:16]):
            with suppress(Exception):  # Each format's parser raises its own exception types.
                width, height = open_image(io.BytesIO(data), "").size
                return height, width
    return None


def read_image_file(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        if os.fstat(file.fileno()).st_size > _MAX_IMAGE_BYTES:
            raise VideoError(path, f"it exceeds {_MAX_IMAGE_BYTES // 2**20} MB")
        return file.read()


def decode_image(data: bytes, name: str) -> np.ndarray:
    image = None
    if size := _read_declared_size(data):
        check_frame_size(name, *size)
        with suppress(cv2.error):
            flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
            image = cv2.imdecode(np.frombuffer(data, "uint8"), flags)
    if image is None:
        raise VideoError(name, "the image is empty, truncated or corrupt")
    image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if image.ndim == 3 else image
    return standardize_frame(image, name)


class ImageDirectory(Video):
    """A directory with one image or `.npy` file per frame."""

    def __init__(self, directory: Path) -> None:
        self.name = str(directory)
        entries = list_visible_names(directory)
        images = [name for name in entries if name.lower().endswith(IMAGE_SUFFIXES)]
        if not (names := images or [name for name in entries if name.lower().endswith(".npy")]):
            raise VideoError(directory, "the directory has no images. Pass video files by name")
        self._names, self.contains_arrays = sort_frame_names(directory, names), not images
        self.lossy = self._names[0].lower().endswith((".jpg", ".jpeg", ".webp"))

    @property
    def number_span(self) -> float | None:
        """The range of the frame numbers or timestamps in the file names."""
        return measure_number_span(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def check_numbering(self) -> None:
        """Raises for missing frame numbers, which would shift frame-based annotations."""
        first, last = (re.findall("[0-9]+", self._names[n])[-1:] for n in (0, -1))
        count = int(last[0]) + 1 - min(int(first[0]), 1) - len(self) if first and last else 0
        if count > 0:
            raise VideoError(self.name, f"{count} frame(s) up to {self._names[-1]} are missing")

    def read_bytes(self, index: int) -> bytes:
        return read_image_file(f"{self.name}/{self._names[index]}")

    def _decode(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        for index in indices:
            name = f"{self.name}/{self._names[index]}"
            if self.contains_arrays:
                yield np.array(standardize_frame(map_array(Path(name)), name))
            else:
                yield decode_image(self.read_bytes(index), name)


class EncodedImages(Video):
    """In-memory encoded images. Pass an empty `times` if they have no timestamps."""

    def __init__(self, name: str, images: Sequence[bytes], times: np.ndarray, lossy: bool) -> None:
        self.name, self._images, self.times = name, images, times if len(times) else None
        self.lossy = lossy or images[0].startswith(b"\xff\xd8")  # JPEG

    def __len__(self) -> int:
        return len(self._images)

    def _decode(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        return (decode_image(self._images[n], f"{self.name}, frame {n + 1}") for n in indices)
