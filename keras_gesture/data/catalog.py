"""Lists of labeled samples. No function in this module decodes a frame."""

import dataclasses
import functools
import hashlib
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from keras_gesture.data.splits import Groups, check_split_arguments, select_held_out
from keras_gesture.data.video import Source
from keras_gesture.hand_files import HandsUnavailableError
from keras_gesture.utils.concurrency import parallel_map
from keras_gesture.utils.filesystem import compute_fingerprint, get_natural_sort_key
from keras_gesture.utils.logging import format_list, logger, track_progress
from keras_gesture.utils.names import normalize_label, normalize_name
from keras_gesture.utils.types import StrPath

_MAX_LISTED_ERRORS = 100
_MAX_COMPARED_BY_CONTENT = 20_000  # Samples. In a larger set, recordings are identified by path.
UNTAGGED = ""  # The key of a file whose name has no modality tag.


def sort_class_names(labels: Iterable[str], source: StrPath) -> list[str]:
    """Returns the unique `labels` in natural order. Raises if two differ only in spelling."""
    names = sorted(sorted(set(labels)), key=get_natural_sort_key)
    spellings: dict[str, str] = {}
    for name in names:
        if (other := spellings.setdefault(normalize_name(name), name)) != name:
            raise ValueError(f"{source}: labels {other!r} and {name!r} differ only in spelling.")
    return names


def fingerprint_source(source: Source) -> str:
    """Returns a content-based identifier of a video."""
    if isinstance(source, np.ndarray):
        return hashlib.sha256(np.ascontiguousarray(source).data).hexdigest()[:24]
    if isinstance(source, str | os.PathLike):
        return compute_fingerprint(Path(source))
    return getattr(source, "fingerprint", None) or repr(source)


@dataclasses.dataclass(frozen=True, slots=True)
class Sample:
    """One gesture: its video sources, label and time range.

    Args:
        files: The video source (path or array) of each modality.
        label: The class name, or None if unlabeled.
        seconds: (start, end) in seconds, if the sample is a segment of a longer recording.
        frames: (start, stop) as zero-based frame indices, with `stop` exclusive. Either one pair,
            or a dict of pairs by modality.
        person: The identifier of the person who performs the gesture.
        fps: The frame rate of sources without timestamps, such as image directories.
        origin: For a packed sample, (fingerprint, start, end) of its source recording.

    Example:

    >>> kg.data.Sample({"rgb": "monday.mp4"}, "wave", seconds=(1.5, 3), person="ann").name
    'monday.mp4'
    """

    files: Mapping[str, Source]
    label: str | None = None
    seconds: tuple[float, float] | None = None
    frames: tuple[int, int] | Mapping[str, tuple[int, int]] | None = None
    person: str | None = None
    fps: float = 30
    origin: tuple[str, float, float] | None = None

    def get_frame_range(self, modality: str) -> tuple[int, int] | None:
        """Returns the (start, stop) frame indices for `modality`, or None if there are none."""
        return self.frames[modality] if isinstance(self.frames, Mapping) else self.frames

    @property
    def first_source(self) -> Source:
        """The source of the first modality, which identifies the recording."""
        return next(iter(self.files.values()))

    @property
    def name(self) -> str:
        """The name of the sample in messages: the path of its first source."""
        return "The array" if isinstance(self.first_source, np.ndarray) else str(self.first_source)

    @property
    def paths(self) -> list[StrPath]:
        """The files and directories that the sample is read from."""
        return [source for source in self.files.values() if isinstance(source, str | os.PathLike)]

    @property
    def span(self) -> tuple[float, float]:
        """The approximate (start, end) within the recording, in seconds."""
        if frames := self.get_frame_range(next(iter(self.files))):
            return frames[0] / self.fps, frames[1] / self.fps
        return self.origin[1:] if self.origin else self.seconds or (0, math.inf)


def find_groups(samples: Sequence[Sample]) -> Groups:
    """Groups samples by person and recording. A copy listed under two people has no person."""
    is_large = len(samples) > _MAX_COMPARED_BY_CONTENT
    fingerprint_path: Callable[..., str] = functools.cache(fingerprint_source)

    def identify_recording(sample: Sample) -> str:
        if sample.origin:
            return sample.origin[0]
        if isinstance(source := sample.first_source, str | os.PathLike):
            return os.fspath(source) if is_large else fingerprint_path(source)
        return fingerprint_source(source)

    ids: dict[str, int] = {}
    person_ids: dict[str | None, int] = {None: -1}
    for name in sorted({sample.person for sample in samples if sample.person is not None}):
        person_ids[name] = ids.setdefault(normalize_name(name), len(ids))
    segments = [(identify_recording(sample), sample.span) for sample in samples]
    people = defaultdict(set)
    for segment, sample in zip(segments, samples, strict=True):
        people[segment].add(person_ids[sample.person])
    return Groups(
        np.array([min(people[key]) if len(people[key]) == 1 else -1 for key in segments], int),
        np.unique([recording for recording, _ in segments], return_inverse=True)[1],
        np.array([span for _, span in segments], float).reshape(-1, 2),
    )


@dataclasses.dataclass(frozen=True)
class Catalog:
    """An immutable list of samples, with the order of their classes.

    Args:
        samples: The `Sample` objects.
        class_names: The class names, in label index order.
        modalities: The modalities to read by default. If empty, all that the samples have.
        gaps: Messages that describe annotations known to be missing.
        root: The directory or CSV file that the catalog was read from.

    Example:

    >>> samples = [kg.data.Sample({"rgb": f"{n}.mp4"}, "wave") for n in range(10)]
    >>> train, val = kg.data.Catalog(samples, ["wave"]).split(0.2)
    >>> len(train.samples), len(val.samples)
    (8, 2)
    """

    samples: Sequence[Sample]
    class_names: Sequence[str]
    modalities: Sequence[str] = ()
    gaps: Sequence[str] = ()
    root: StrPath | None = dataclasses.field(default=None, compare=False)

    def list_paths(self) -> Iterator[StrPath]:
        """Yields `root` and the path of every source."""
        yield from [self.root] if self.root else []
        for sample in self.samples:
            yield from sample.paths

    def __repr__(self) -> str:
        return f"<Catalog of {len(self.samples)} samples in {len(self.class_names)} classes>"

    def with_samples(self, samples: Sequence[Sample]) -> "Catalog":
        """Returns a copy with `samples` replaced."""
        return dataclasses.replace(self, samples=samples)

    def with_classes(self, class_names: Sequence[str]) -> "Catalog":
        """Returns a copy with `class_names` replaced. Raises if a sample's label is not in it."""
        valid_labels = {normalize_label(name) for name in class_names}
        for sample in self.samples:
            if sample.label is not None and sample.label not in valid_labels:
                raise ValueError(
                    f"{sample.name}: its class {sample.label!r} is not one of {list(class_names)}. "
                    "Rename or remove that class, or train a model that has it."
                )
        return dataclasses.replace(self, class_names=list(class_names))

    def get_label_indices(self) -> np.ndarray:
        """Returns each sample's int32 index into `class_names`, or -1 if it is unlabeled."""
        index = {None: -1} | {normalize_label(name): n for n, name in enumerate(self.class_names)}
        return np.array([index[sample.label] for sample in self.samples], "int32")

    def split(
        self, fraction: float = 0.2, *, by: str = "auto", seed: int = 0
    ) -> tuple["Catalog", "Catalog"]:
        """Splits the samples into training and validation catalogs, stratified by class.

        Args:
            fraction: The approximate fraction of each class to hold out, in (0, 1).
            by: The grouping. `"person"` keeps each person in one split, which measures
                generalization to new people. `"random"` assigns samples independently. `"auto"`
                groups by person the samples that have one, if there are several people. It groups
                the other samples by recording, including its segments and copies.
            seed: The random seed.

        Returns:
            The (training, validation) catalogs.

        Raises:
            ValueError: If no split satisfies `by`.
        """
        check_split_arguments(fraction, by)
        labels, groups = self.get_label_indices(), find_groups(self.samples)
        held_out = select_held_out(labels, groups, fraction, by, seed)
        train, val = (list(compress(self.samples, mask)) for mask in (~held_out, held_out))
        if missing := {sample.label for sample in train} - {sample.label for sample in val}:
            logger.warning(f"No video of {sorted(map(str, missing))} could be held out.")
        return self.with_samples(train), self.with_samples(val)


def map_with_errors[T, R](
    function: Callable[[T], R], items: Sequence[T], progress_label: str
) -> Iterable[R | str]:
    """Maps `function` in parallel. For an unreadable item, yields the error message instead."""

    def call(item: T) -> R | str:
        try:
            return function(item)
        except HandsUnavailableError:  # Not a per-sample error.
            raise
        except (ValueError, OSError) as error:
            return str(error)

    return track_progress(parallel_map(call, items), progress_label, len(items))


def report_unreadable_samples(
    errors: Sequence[str], total: int, skip_broken: bool, gaps: Sequence[str] = ()
) -> None:
    """Raises a `ValueError` that lists `errors` and `gaps`.

    With `skip_broken` it logs a warning instead, unless all `total` samples are unreadable.
    """
    if not errors and not gaps:
        return
    count, lines = f"{len(errors)} of {total} samples", [*gaps, *dict.fromkeys(errors)]
    if not skip_broken or len(errors) == total:
        raise ValueError(
            f"{count + ' cannot be read' if errors else 'The dataset is incomplete'}:"
            f"{format_list(lines)}\n"
            "Fix or remove them, or skip them with `skip_broken=True` (--skip-broken)."
        )
    logger.warning(f"{count} are skipped:{format_list(lines, _MAX_LISTED_ERRORS)}")
