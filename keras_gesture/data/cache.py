"""An in-memory cache of decoded frames, shared by a dataset and its subsets."""

import threading

from keras_gesture.data.recording import Recording

_ESTIMATE_SAMPLE_COUNT = 16


class FrameCache:
    """Stores recordings with their decoded frames by sample index, up to `max_bytes`.

    There is no eviction, because an epoch reads each sample once. The cache stops growing if the
    first 16 entries predict that it would hold less than a quarter of the `sample_count` samples.
    """

    def __init__(self, max_bytes: float, sample_count: int) -> None:
        self._free_bytes, self._sample_count = max_bytes, sample_count
        self._recordings: dict[int, Recording] = {}
        self._lock = threading.Lock()

    @property
    def is_full(self) -> bool:
        return self._free_bytes <= 0

    def get(self, index: int) -> Recording | None:
        return self._recordings.get(index)

    def put(self, index: int, recording: Recording) -> None:
        with self._lock:
            self._free_bytes -= recording.nbytes
            self._recordings[index] = recording
            if len(self._recordings) == _ESTIMATE_SAMPLE_COUNT:
                used_bytes = sum(entry.nbytes for entry in self._recordings.values())
                required_bytes = used_bytes / _ESTIMATE_SAMPLE_COUNT * self._sample_count
                if required_bytes > 4 * (self._free_bytes + used_bytes):
                    self._free_bytes = 0
