"""Small animated previews of videos, in a format that every browser displays."""

import io

import numpy as np
from PIL import Image

from keras_gesture.data.resize import limit_size
from keras_gesture.data.trimming import get_duration, read_interval
from keras_gesture.data.video import Video
from keras_gesture.data.visualization import to_rgb_frames

_MAX_FPS, _MAX_FRAME_COUNT = 12, 48


def encode_preview(video: Video, max_side: int, start: float = 0, end: float = np.inf) -> bytes:
    """Returns a looping WebP image of an interval in seconds; a still image if `start == end`."""
    seconds = max(min(end, get_duration(video)) - start, 1 / _MAX_FPS)
    timed_frames = read_interval(video, start, end, min(_MAX_FPS, _MAX_FRAME_COUNT / seconds))
    frames = np.stack([limit_size(frame, max_side) for _, frame in timed_frames])
    modality = "hands" if video.has_landmarks else "rgb" if frames.dtype == "uint8" else "depth"
    first, *others = map(Image.fromarray, to_rgb_frames(frames, modality))
    output, frame_ms = io.BytesIO(), round(1000 * seconds / len(frames))
    first.save(output, "WEBP", append_images=others, duration=frame_ms, quality=70, method=0)
    return output.getvalue()
