"""Reads the `"hands"` modality of a sample, from a landmark file or by tracking its pixels."""

import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data import landmarks
from keras_gesture.data.hand_crop import Rectangle
from keras_gesture.data.sampling import View
from keras_gesture.data.timeline import Timeline
from keras_gesture.data.video import Video

_MAX_FILE_STEPS = 1024
_BOX_RESOLUTION = 2**16  # `Box` computes whole pixels, so it is applied to a very large frame.


def read_tracked_frames(
    video: Video, key: str, timeline: Timeline, clip: ClipSpec
) -> list[np.ndarray]:
    """Returns the evenly spaced frames of stream `key` that a hand sequence is made from."""
    count = landmarks.count_tracked_frames(timeline.seconds, clip)
    count = min(_MAX_FILE_STEPS if video.has_landmarks else count, timeline.frame_count)
    indices = timeline.get_frame_indices(key, (np.arange(count) + 0.5) / count)
    return landmarks.read_frames(video, indices)


class HandStream:
    """The landmarks of a whole sample, from which each view is interpolated.

    Args:
        frames: Evenly spaced frames of the sample: either landmarks, or pixels to track.
        seconds: The duration of the sample.

    Attributes:
        sequence: Shape `(steps, 2, 21, 4)`, with short gaps filled.
        aspect_ratio: The width / height of the frame that `sequence` is relative to.
    """

    def __init__(self, frames: list[np.ndarray], seconds: float) -> None:
        is_pixels = frames[0].dtype == "uint8"
        sequence = landmarks.track_with_cache(frames, seconds) if is_pixels else np.stack(frames)
        self.sequence = landmarks.fill_gaps(sequence, seconds)
        self.aspect_ratio = frames[0].shape[1] / frames[0].shape[0] if is_pixels else 1.0

    def crop(self, rectangle: Rectangle, aspect_ratio: float) -> None:
        """Makes the landmarks relative to `rectangle`, in a frame of `aspect_ratio`."""
        self.sequence = rectangle.crop_landmarks(self.sequence, aspect_ratio)
        self.aspect_ratio = rectangle.get_aspect_ratio(aspect_ratio)

    def read(self, view: View, length: int, frame_count: int) -> np.ndarray:
        """Returns `frame_count` frames for a view of a recording with `length` steps."""
        positions = (np.arange(frame_count) + 0.5) * len(view.steps) / frame_count - 0.5
        steps = np.interp(positions, np.arange(len(view.steps)), view.steps)
        frames = landmarks.resample(self.sequence, (steps + 0.5) / length)
        slices = view.box.get_slices(self.aspect_ratio, _BOX_RESOLUTION, _BOX_RESOLUTION)
        rectangle = Rectangle.from_slices(slices[0], slices[1], _BOX_RESOLUTION)
        frames = rectangle.crop_landmarks(frames, self.aspect_ratio)
        return landmarks.transform(frames, landmarks.MIRROR, (0, 0)) if view.mirrored else frames
