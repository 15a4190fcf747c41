"""Packs a dataset into a few large TFRecord shards, to replace millions of small files.

Each record is a `tf.train.Example` for one stream of one sample. It has `label` and `modality`, and
either `video` (a whole file) or `images` (encoded frames) with `times` and a `lossy` flag.
`index.json` stores the offset of each record. This gives random access, so a packed set is
shuffled and sharded like any other dataset.
"""

import dataclasses
import errno
import io
import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from keras_gesture.data.catalog import (
    Catalog,
    Sample,
    fingerprint_source,
    map_with_errors,
    report_unreadable_samples,
)
from keras_gesture.data.recording import match_files_to_modalities
from keras_gesture.data.timeline import Timeline
from keras_gesture.data.video import Video, VideoError, VideoFile, open_video
from keras_gesture.data.video.base import MAX_SECONDS
from keras_gesture.data.video.images import EncodedImages, ImageDirectory
from keras_gesture.data.video.landmarks import LandmarkArray
from keras_gesture.modalities import get_modality_type
from keras_gesture.utils.filesystem import atomic_path, check_outside_inputs, read_json
from keras_gesture.utils.types import StrPath

INDEX_NAME = "index.json"
_SHARD_NAME = "shard-%05d.tfrecord"
PACK_VERSION = 1
_HEADER_BYTES, _FOOTER_BYTES = 12, 4  # TFRecord framing: the length and two checksums.
_MAX_COPIED_BYTES = 64 * 2**20
_MAX_INDEX_BYTES = 2**30
_MAX_RECORD_BYTES = 2**31 - 1  # The limit of a protocol buffer.


@dataclasses.dataclass(frozen=True, slots=True)
class PackedStream:
    """The location of one record in a shard. It implements `Opener`."""

    shard: str
    offset: int
    length: int
    crc32: int
    origin: str

    def __str__(self) -> str:
        return f"{self.origin} in {self.shard}"

    @property
    def fingerprint(self) -> str:
        return f"{self.length}-{self.crc32}"

    def open(self) -> Video:
        import tensorflow as tf

        with Path(self.shard).open("rb") as file:
            size = file.seek(0, io.SEEK_END)
            file.seek(min(self.offset, size))
            record = file.read(min(self.length, size - file.tell(), _MAX_RECORD_BYTES))
        if zlib.crc32(record) != self.crc32:
            raise VideoError(self, "the shard is corrupt or truncated. Pack the dataset again")
        features = tf.train.Example.FromString(record).features.feature
        if "video" in features:
            content = features["video"].bytes_list.value[0]
            return VideoFile(str(self), lambda: io.BytesIO(content))
        if "landmarks" in features:
            values, shape = features["landmarks"].bytes_list.value
            return LandmarkArray(np.frombuffer(values, "<f8").reshape(-1, *shape), str(self))
        times = np.frombuffer(features["times"].bytes_list.value[0], "<f8")
        images, lossy = list(features["images"].bytes_list.value), "lossy" in features
        return EncodedImages(str(self), images, times, lossy)


def _encode_frame(frame: np.ndarray, lossy: bool) -> bytes:
    """Encodes as JPEG or PNG. Grayscale is always lossless, because it may be depth or a mask."""
    is_color = frame.shape[2] == 3
    lossy = lossy and is_color and float(np.ptp(frame[::4, ::4], axis=2).mean()) > 1
    suffix, options = (".jpg", [cv2.IMWRITE_JPEG_QUALITY, 95]) if lossy else (".png", [])
    return cv2.imencode(suffix, frame[..., ::-1] if is_color else frame, options)[1].tobytes()


def _build_features(sample: Sample, key: str, video: Video, timeline: Timeline) -> dict[str, Any]:
    """Copies whole videos and image files. Re-encodes arrays, segments and videos over 64 MB."""
    source, is_untrimmed = sample.files[key], not (sample.frames or sample.seconds)
    path = Path(source) if isinstance(video, VideoFile) and isinstance(source, str | Path) else None
    if is_untrimmed and path and path.stat().st_size <= _MAX_COPIED_BYTES:
        return {"video": [path.read_bytes()]}
    first, last = timeline.get_frame_indices(key, np.array([1e-9, 1 - 1e-9]))
    indices = np.arange(first, last + 1)
    if isinstance(video, LandmarkArray):
        array = video.array[indices].astype("<f8")
        return {"landmarks": [array.tobytes(), bytes(array.shape[1:])]}
    if isinstance(video, ImageDirectory) and not video.contains_arrays:
        images = [video.read_bytes(index) for index in indices]
    else:
        lossy = video.lossy and get_modality_type(key) == "rgb"
        images = [_encode_frame(frame, lossy) for frame in video.iterate_frames(indices)]
    times = np.zeros(0) if video.times is None else video.times[first : last + 2]
    features = {"images": images, "times": [(times - times[:1]).astype("<f8").tobytes()]}
    return features | {"lossy": [b"1"]} if video.lossy else features


def _select_modalities(sample: Sample, modalities: Sequence[str]) -> Sample:
    files = {x: sample.files[x] for x in match_files_to_modalities(sample, modalities).values()}
    return dataclasses.replace(sample, files=files or sample.files)


def _serialize_sample(sample: Sample) -> dict[str, bytes]:
    """Returns one serialized `tf.train.Example` per file key of `sample`."""
    import tensorflow as tf

    videos = {key: open_video(source) for key, source in sample.files.items()}
    timeline, records = Timeline(sample, videos), {}
    for key, video in videos.items():
        example = tf.train.Example()
        metadata = {"label": [(sample.label or "").encode()], "modality": [key.encode()]}
        for name, values in (metadata | _build_features(sample, key, video, timeline)).items():
            example.features.feature[name].bytes_list.value.extend(values)
        if example.ByteSize() > _MAX_RECORD_BYTES:
            raise VideoError(video.name, "its frames exceed the 2 GB limit of a record")
        records[key] = example.SerializeToString(deterministic=True)
    return records


@contextmanager
def _translate_write_errors() -> Iterator[None]:
    import tensorflow as tf

    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise OSError(errno.ENOSPC, error.message) from error
    except tf.errors.OpError as error:
        raise OSError(error.message) from error


class _ShardWriter:
    """Writes records, and starts a new shard when the current one reaches `max_bytes`."""

    def __init__(self, directory: Path, max_bytes: float) -> None:
        directory.mkdir()
        self._directory, self._max_bytes = directory, max_bytes
        self._shard, self._size = -1, 0
        self._file: Any = None

    def write(self, record: bytes) -> tuple[int, int, int, int]:
        """Writes `record`, and returns its (shard, offset, length, CRC-32)."""
        import tensorflow as tf

        if self._file is None or self._size >= self._max_bytes:
            self.close()
            self._shard, self._size = self._shard + 1, 0
            self._file = tf.io.TFRecordWriter(f"{self._directory}/{_SHARD_NAME % self._shard}")
        self._file.write(record)
        offset = self._size + _HEADER_BYTES
        self._size = offset + len(record) + _FOOTER_BYTES
        return self._shard, offset, len(record), zlib.crc32(record)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def pack(
    catalog: Catalog,
    folder: StrPath,
    *,
    modalities: Sequence[str] | None = None,
    shard_mb: float = 256,
    skip_broken: bool = False,
) -> None:
    """Writes a catalog as TFRecord shards, which `from_directory` can read.

    Args:
        catalog: The samples to pack.
        folder: The output directory. It must not exist.
        modalities: The modalities to include. Defaults to `catalog.modalities`, or else all.
        shard_mb: The approximate size of a shard, in MB.
        skip_broken: Whether to skip unreadable samples with a warning instead of raising.

    Raises:
        FileExistsError: If `folder` exists.
        ValueError: If a sample cannot be read, or `folder` is inside the input.

    Example:

    >>> kg.data.draw_strokes("loose", clips=2)
    >>> kg.data.pack(kg.data.read_catalog("loose"), "packed")
    >>> len(kg.data.from_directory("packed", batch_size=None))
    8
    """
    if Path(folder).exists():
        raise FileExistsError(f"{folder} already exists. Choose a new output directory.")
    check_outside_inputs(folder, catalog.list_paths())
    samples, modalities = catalog.samples, modalities or catalog.modalities
    if modalities:
        samples = [_select_modalities(sample, modalities) for sample in samples]
    entries, origins, errors = [], [], []
    with (
        atomic_path(folder) as temporary_path,
        _translate_write_errors(),
        closing(_ShardWriter(temporary_path, shard_mb * 2**20)) as writer,
    ):
        results = map_with_errors(_serialize_sample, samples, "Packing")
        for sample, records in zip(samples, results, strict=True):
            if isinstance(records, str):
                errors.append(records)
            elif skip_broken or not errors:
                name, (start, end) = Path(sample.name).name, sample.span
                streams = {key: writer.write(record) for key, record in records.items()}
                entries.append([name, sample.label, sample.person, sample.fps, streams])
                origin = sample.origin or [fingerprint_source(sample.first_source)]
                origins.append([origin[0], start, min(end, MAX_SECONDS)])
        report_unreadable_samples(errors, len(samples), skip_broken, catalog.gaps)
        index = {
            "version": PACK_VERSION,
            "classes": list(catalog.class_names),
            "modalities": list(modalities),
            "samples": entries,
            "origins": origins,
        }
        (temporary_path / INDEX_NAME).write_text(json.dumps(index, separators=(",", ":")))


def is_packed(directory: Path) -> bool:
    return (directory / INDEX_NAME).exists() and any(directory.glob("shard-*.tfrecord"))


def read_packed(directory: Path) -> Catalog:
    """Lists the samples of a packed set. Indexes of earlier versions have no "origins"."""
    path, samples = directory / INDEX_NAME, []
    try:
        index = read_json(path, _MAX_INDEX_BYTES)
        if index["version"] > PACK_VERSION:
            raise ValueError("it was written by a newer version of keras_gesture")
        origins = index.get("origins") or [None] * len(index["samples"])
        for entry, origin in zip(index["samples"], origins, strict=True):
            name, label, person, fps, streams = entry
            files = {
                key: PackedStream(f"{directory}/{_SHARD_NAME % n}", offset, size, crc, name)
                for key, (n, offset, size, crc) in streams.items()
            }
            origin = origin and tuple(origin)
            samples.append(Sample(files, label, person=person, fps=fps, origin=origin))
        return Catalog(samples, index["classes"], index["modalities"])
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} cannot be read ({error}). Pack the dataset again.") from error
