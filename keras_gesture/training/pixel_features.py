"""Extracts the frozen pixel features of views, or reads them from the disk cache."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import keras
import numpy as np

from keras_gesture.applications import feature_extractor
from keras_gesture.data.recording import Clip
from keras_gesture.graph.acceleration import accelerate
from keras_gesture.inference.predict import stack_clips
from keras_gesture.training.feature_cache import (
    Arrays,
    FeatureCache,
    hash_arrays,
    hash_values,
    prune_cache,
)
from keras_gesture.training.views import ViewSpec
from keras_gesture.utils.concurrency import parallel_map
from keras_gesture.utils.progress import track_stage
from keras_gesture.weights.state_dict import PretrainedWeights

_BATCH_SIZE = 4


class FeatureRequest(NamedTuple):
    """The views of one video.

    Attributes:
        key: Identifies the video's content, and how it is read.
        render: Returns the clips of some of `views`. It is called only for those not in the cache.
    """

    key: str
    views: Sequence[ViewSpec]
    render: Callable[[Sequence[ViewSpec]], list[Clip]]


class _CacheEntry(NamedTuple):
    """A request's cached feature vectors, and the clips of its other views, by hash of the view."""

    request: FeatureRequest
    vectors: Arrays
    missing_clips: dict[str, Clip]


class PixelFeatureExtractor:
    """The networks of `feature_extractor.build_features`, with a disk cache of their outputs.

    Attributes:
        model: Maps a batch of clips to a dict of features by group.
        imagenet: The weights of the appearance features, if there are any.
    """

    def __init__(self, modalities: Sequence[str], imagenet: PretrainedWeights | None) -> None:
        self.imagenet = imagenet
        inputs, outputs = feature_extractor.build_features(modalities, imagenet)
        self.model = accelerate(keras.Model(inputs, outputs))
        self._widths = {group: x.shape[1] for group, x in outputs.items()}
        weights = hash_arrays(self.model.get_weights())
        precision = keras.backend.backend(), keras.config.dtype_policy().name
        self._cache = FeatureCache(tuple(modalities), self._widths, weights, precision)

    def extract(self, requests: Sequence[FeatureRequest], stage: str) -> Arrays:
        """Returns each group's features, with a row for each view of each request."""
        entries = track_stage(parallel_map(self._load_entry, requests), stage, len(requests))
        try:
            rows = [
                entry.vectors[hash_values(view)]
                for entry in self._complete_entries(entries)
                for view in entry.request.views
            ]
        finally:
            prune_cache()
        boundaries = np.cumsum([*self._widths.values()])[:-1]
        return dict(zip(self._widths, np.split(np.stack(rows), boundaries, axis=1), strict=True))

    def _load_entry(self, request: FeatureRequest) -> _CacheEntry:
        vectors = self._cache.load(request.key)
        missing = [view for view in request.views if hash_values(view) not in vectors]
        clips = request.render(missing) if missing else []
        return _CacheEntry(
            request, vectors, dict(zip(map(hash_values, missing), clips, strict=True))
        )

    def _complete_entries(self, entries: Iterable[_CacheEntry]) -> list[_CacheEntry]:
        """Computes the missing vectors in batches that span entries, and stores each entry."""
        completed = []

        def iterate_missing() -> Iterator[tuple[_CacheEntry, str]]:
            for entry in entries:
                completed.append(entry)
                yield from [(entry, name) for name in entry.missing_clips]

        for batch in batched(iterate_missing(), _BATCH_SIZE):
            vectors = self._predict([entry.missing_clips[name] for entry, name in batch])
            for (entry, name), vector in zip(batch, vectors, strict=True):
                entry.vectors[name] = vector
                del entry.missing_clips[name]
                if not entry.missing_clips:
                    self._cache.store(entry.request.key, entry.vectors)
        return completed

    def _predict(self, clips: Sequence[Clip]) -> np.ndarray:
        """Pads the batch with repeats, so that the model is traced for one shape only."""
        padded = [clips[index % len(clips)] for index in range(_BATCH_SIZE)]
        outputs = self.model.predict_on_batch(stack_clips(self.model, padded))
        groups = [outputs[group][: len(clips)] for group in self._widths]
        return np.concatenate(groups, axis=1, dtype="float32")
