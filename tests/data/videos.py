"""Encodes test videos in which each frame displays its own index."""

from fractions import Fraction

import av
import numpy as np

BIT_COUNT = 18


def make_numbered_frames(numbers, height=32, width=4 * BIT_COUNT):
    """Encodes `numbers` as binary stripes, which survive compression and resizing."""
    bits = (np.asarray(numbers)[:, None] >> np.arange(BIT_COUNT)) & 1
    row = bits[:, np.arange(width) * BIT_COUNT // width].astype("uint8") * 255
    return np.broadcast_to(row[:, None, :, None], (len(bits), height, width, 3)).copy()


def read_frame_numbers(frames):
    """Decodes the numbers that `make_numbered_frames` encoded."""
    frames = np.asarray(frames)
    columns = ((np.arange(BIT_COUNT) + 0.5) * frames.shape[2] / BIT_COUNT).astype(int)
    return (
        (frames[:, frames.shape[1] // 2, columns, 0] > 127) @ (1 << np.arange(BIT_COUNT))
    ).tolist()


def encode_video(
    path,
    frames,
    codec="libx264",
    pix_fmt="yuv420p",
    fps=25,
    times=None,
    configure_stream=None,
    **container_options,
):
    """Writes `frames` with PyAV and returns `path`.

    `times` are in milliseconds. `configure_stream` is called with the stream before encoding.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, av.open(file, "w", **container_options) as container:
        stream = container.add_stream(codec, fps)
        stream.codec_context.pix_fmt = pix_fmt
        if codec == "libx264":
            stream.codec_context.options = {"preset": "veryfast", "g": "50"}
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        for index, pixels in enumerate(frames):
            is_depth = pixels.dtype == "uint16"
            frame = av.VideoFrame.from_ndarray(
                pixels.squeeze(), "gray16le" if is_depth else "rgb24"
            )
            if index == 0:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
                if configure_stream:
                    configure_stream(stream)
            if times is not None:
                frame.pts, frame.time_base = times[index], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
