"""Reads a directory of video files that has no class directories."""

import os
from collections.abc import Sequence
from pathlib import Path

from keras_gesture.data.catalog import Catalog, Sample
from keras_gesture.data.readers.directories import VIDEO_SUFFIXES, list_samples
from keras_gesture.utils.filesystem import list_visible_names


def read_unlabeled(path: object, modalities: Sequence[str]) -> Catalog | None:
    """Lists the samples in `path`. Returns None unless it is a directory with a video file."""
    if not isinstance(path, str | os.PathLike) or not (root := Path(path)).is_dir():
        return None
    if not any(name.lower().endswith(VIDEO_SUFFIXES) for name in list_visible_names(root)):
        return None
    return Catalog([Sample(files) for files in list_samples(root, modalities)], [], root=root)
