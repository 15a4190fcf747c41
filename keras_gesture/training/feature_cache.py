"""A disk cache of the arrays that are computed from a video, keyed by the video's content."""

import functools
import hashlib
import os
import secrets
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from keras_gesture.data.catalog import Sample
from keras_gesture.data.video import Source, open_video
from keras_gesture.utils.concurrency import parallel_map
from keras_gesture.utils.filesystem import (
    atomic_path,
    get_video_cache_directory,
    list_visible_names,
)

Arrays = dict[str, np.ndarray]
_MAX_CACHE_BYTES = 2 * 2**30
# The source files that determine the cached arrays. A change to any of them invalidates the cache.
_SOURCE_PATTERNS = (
    *("clip_spec.py", "hand_files.py", "data/**/*.py", "hands/*.py", "layers/*.py"),
    *("applications/*.py", "training/video_set.py", "training/views.py"),
    *("detector/keypoints.py", "training/detector_inputs.py"),
)


def hash_values(*values: object) -> str:
    """Returns a digest of the `repr` of `values`."""
    return hashlib.sha256(repr(values).encode(errors="backslashreplace")).hexdigest()[:32]


def hash_arrays(arrays: Iterable[np.ndarray]) -> str:
    return hash_values(
        *((x.shape, x.dtype.str, hashlib.sha256(np.ravel(x).data).digest()) for x in arrays)
    )


def _hash_path(path: Path) -> str:
    """Hashes all bytes of a file, or the names and files of a directory of frames."""
    if path.is_dir():
        names = [name for name in list_visible_names(path) if (path / name).is_file()]
        return hash_values(*((name, _hash_path(path / name)) for name in names))
    if not path.is_file():
        raise FileNotFoundError(path)
    with path.open("rb") as file:
        return hash_values(path.suffix.lower(), hashlib.file_digest(file, "sha256").digest())


def _hash_source(source: Source, hash_path: Callable[[Path], str]) -> str:
    try:
        if isinstance(source, str | os.PathLike):
            return hash_path(Path(source))
        if isinstance(source, np.ndarray):
            return hash_arrays([source])
        if fingerprint := getattr(source, "fingerprint", None):
            return fingerprint
        video = open_video(source)
        frames = video.iterate_frames(np.arange(len(video)))
        return hash_values(hash_arrays(frames), hash_arrays([video.get_times(1)]))
    except (OSError, ValueError):
        return secrets.token_hex()  # It is never cached, and decoding it reports the cause.


def compute_content_keys(samples: Sequence[Sample]) -> list[str]:
    """Returns a key for each sample's frames, which ignores its path, label and person."""
    hash_path = functools.cache(_hash_path)  # Many samples may be segments of one file.

    def compute_key(sample: Sample) -> str:
        sources = {name: _hash_source(source, hash_path) for name, source in sample.files.items()}
        return hash_values(sources, sample.seconds, sample.frames, float(sample.fps))

    return list(parallel_map(compute_key, samples))


@functools.cache
def _hash_source_code() -> str:
    root = Path(__file__).parents[1]
    paths = (path for pattern in _SOURCE_PATTERNS for path in sorted(root.glob(pattern)))
    return hash_values(*map(_hash_path, paths))


def get_feature_directory() -> Path:
    return get_video_cache_directory() / "features"


class FeatureCache:
    """Stores named arrays in one file per video. A file that cannot be used counts as empty.

    Args:
        *settings: Everything other than the video that the arrays depend on.
    """

    def __init__(self, *settings: object) -> None:
        self._directory = get_feature_directory()
        self._settings = hash_values(_hash_source_code(), *settings)

    def _get_path(self, key: str) -> Path:
        return self._directory / f"{hash_values(self._settings, key)}.npz"

    def load(self, key: str) -> Arrays:
        """Returns the arrays of the video with the content key `key`, and marks them as used."""
        path = self._get_path(key)
        with suppress(OSError):
            os.utime(path)
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                return dict(archive)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return {}

    def store(self, key: str, arrays: Mapping[str, np.ndarray]) -> None:
        with suppress(OSError), atomic_path(self._get_path(key)) as temporary_path:
            np.savez(temporary_path, allow_pickle=False, **arrays)


def prune_cache() -> None:
    """Deletes the least recently used files until the cache is within its size limit."""
    files = []
    for path in get_feature_directory().glob("*.npz"):
        with suppress(OSError):  # Another process may have deleted it.
            status = path.stat()
            files.append((status.st_mtime_ns, status.st_size, path))
    total_bytes = 0
    for _, size, path in sorted(files, reverse=True):
        if (total_bytes := total_bytes + size) > _MAX_CACHE_BYTES:
            with suppress(OSError):
                path.unlink()
