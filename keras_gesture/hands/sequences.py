"""Converts tracked hands to the arrays of the `"hands"` modality."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from keras_gesture.hands.detection import HAND_SIZE, ID, SCORE
from keras_gesture.hands.regions import STABLE_LANDMARKS
from keras_gesture.hands.step import recover_hands
from keras_gesture.hands.tracker import Hand, HandTracker, compile_lock, decode_hands
from keras_gesture.modalities import HAND_FRAME_SHAPE
from keras_gesture.ops.tracing import FRAME_SIGNATURE, compile_function

_SEARCH_INTERVAL_SECONDS = 0.35  # The backward pass recovers the frames between searches.


class HandEncoder:
    """Encodes the hands of consecutive frames, so that each hand stays in one of the two slots."""

    def __init__(self) -> None:
        self._slot_ids = [-1, -1]
        self._slot_centers = np.full((2, 2), np.nan)

    def encode(self, hands: Sequence[Hand], height: int, width: int) -> np.ndarray:
        """Returns one frame of the `"hands"` modality. Bridged hands are left out."""
        frame, ids = np.zeros(HAND_FRAME_SHAPE, "float32"), [hand.id for hand in hands]
        for hand in (hand for hand in hands if hand.score):
            palm = hand.landmarks[STABLE_LANDMARKS, :2]
            if hand.id not in self._slot_ids:
                # A new hand is probably one that was lost. It takes an unused slot only if far.
                distances = np.linalg.norm(self._slot_centers - palm.mean(axis=0), axis=1)
                distances = np.nan_to_num(distances, nan=6 * np.ptp(palm, axis=0).max())
                distances[np.isin(self._slot_ids, ids)] = np.inf
                self._slot_ids[distances.argmin()] = hand.id
            slot = self._slot_ids.index(hand.id)
            self._slot_centers[slot] = palm.mean(axis=0)
            frame[slot, :, :3] = (hand.landmarks - (width / 2, height / 2, 0)) / max(height, width)
            frame[slot, :, 3] = 1
        return frame


@functools.cache
def _compile_recovery() -> Callable[..., np.ndarray]:
    return compile_function(recover_hands, FRAME_SIGNATURE, *[((2, HAND_SIZE), "float32")] * 2)


def track_frames(frames: Sequence[np.ndarray], times: np.ndarray) -> np.ndarray:
    """Tracks a whole video, and returns an array of shape `(frames, 2, 21, 4)`.

    A second pass follows each hand backward from where it was found, since the landmark network
    can track hands that the palm detector misses.
    """
    tracker = HandTracker(search_interval=_SEARCH_INTERVAL_SECONDS)
    results = [tracker.update_rows(frame, time) for frame, time in zip(frames, times, strict=True)]
    for index in reversed(range(len(frames) - 1)):
        ids, later_ids = (set(rows[rows[:, SCORE] > 0, ID]) for rows in results[index : index + 2])
        if later_ids - ids:
            with compile_lock:
                recover = _compile_recovery()
            results[index] = recover(frames[index], results[index], results[index + 1])
    encoder, size = HandEncoder(), frames[0].shape[:2]
    found = ([hand for hand in decode_hands(rows) if hand.score] for rows in results)
    return np.stack([encoder.encode(hands, *size) for hands in found])
