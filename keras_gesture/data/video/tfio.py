"""An alternative decoder that runs tensorflow-io inside the `tf.data` graph."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_gesture.data.video.base import VideoError
from keras_gesture.data.video.container import VideoFile

MAX_BYTES = 2 * 2**30


@functools.cache
def load_tfio_decoder() -> Callable[[Any], Any]:
    """Returns a function that maps a path tensor to a tensor of decoded frames."""
    import tensorflow as tf

    try:
        import tensorflow_io as tfio
        from tensorflow_io.python.ops import ffmpeg_ops  # noqa: F401  It loads FFmpeg.
    except (ImportError, NotImplementedError, OSError, tf.errors.OpError) as error:
        raise ImportError(
            f"decoder='tfio' cannot be loaded with TensorFlow {tf.__version__}. It needs "
            "tensorflow-io 0.37.1 (the `tfio` extra), TensorFlow 2.16 and FFmpeg 4's shared "
            "libraries, on Linux. The default decoder needs none of those."
        ) from error
    return lambda path: tfio.experimental.ffmpeg.decode_video(tf.io.read_file(path))


class DecodedFile(VideoFile):
    """A video with `pixels` decoded by tensorflow-io. PyAV provides timestamps and rotation."""

    def __init__(self, path: Path, pixels: np.ndarray | None = None) -> None:
        if not path.is_file() or path.suffix.lower() == ".npy":
            raise VideoError(path, "decoder='tfio' reads only video files")
        super().__init__(str(path), lambda: path.open("rb"))
        self._pixels = pixels
        first = next(super()._decode(np.zeros(1, int)))
        if first.dtype != "uint8" or first.nbytes * len(self) > MAX_BYTES:
            raise VideoError(path, "decoder='tfio' supports only 8-bit video, up to 2 GB decoded")
        if self._is_tone_mapped:
            raise VideoError(path, "decoder='tfio' cannot tone-map HDR video")
        if pixels is not None and len(pixels) != len(self):
            raise VideoError(path, f"tensorflow-io decoded {len(pixels)} of its {len(self)} frames")

    def open(self) -> "DecodedFile":
        return self

    def _decode(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        assert self._pixels is not None
        return map(self._display_transform, self._pixels[indices])
