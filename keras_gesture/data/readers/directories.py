"""Reads datasets with one directory per class, and groups a sample's files by modality.

    root/<class>/<sample>.<suffix>               one stream
    root/<class>/<sample>.<modality>.<suffix>    several streams: 01.rgb.mp4 and 01.depth.mkv
    root/<class>/<person>/...                    either layout, grouped by person

A directory of images can replace any video file. An image directly in a class directory is a
sample of one frame.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from keras_gesture.data.catalog import UNTAGGED, Catalog, Sample, sort_class_names
from keras_gesture.data.video import VideoError
from keras_gesture.data.video.arrays import map_array
from keras_gesture.data.video.images import IMAGE_SUFFIXES
from keras_gesture.data.video.landmarks import is_landmark_array
from keras_gesture.modalities import CHANNELS, is_derived, is_hands
from keras_gesture.utils.filesystem import list_visible_names
from keras_gesture.utils.logging import format_list, logger
from keras_gesture.utils.names import normalize_label, normalize_name

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".vob", ".mxf", ".ogv", ".gif", ".apng", ".y4m"),
    *(".h264", ".h265", ".hevc", ".mjpeg", ".mjpg", ".nut", ".npy"),
)
_SAMPLE_SUFFIXES = (*VIDEO_SUFFIXES, *IMAGE_SUFFIXES)
_THUMBNAIL_STEM = re.compile(r"(.*[-_. ])?(cover|folder|poster|preview|thumb|thumbnail)")
_PIXEL_MODALITIES = CHANNELS.keys() - {"hands"}
_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}
MAX_DEPTH = 32  # The maximum nesting depth inside a class directory.


def _parse_name(name: str, modalities: Sequence[str]) -> tuple[str, str]:
    """Returns the (sample name, modality tag) of a file name."""
    stem = name.rpartition(".")[0] if name.lower().endswith(_SAMPLE_SUFFIXES) else name
    sample, _, tag = stem.rpartition(".")
    tag = tag.lower()
    is_tagged = sample and (tag in modalities or tag.split("_")[0] in CHANNELS)
    if is_hands(tag) and not name.lower().endswith(".npy"):  # As in two.hands.mp4.
        is_tagged = False
    return (sample, tag) if is_tagged else (stem, UNTAGGED)


def group_by_sample(paths: Sequence[Path], modalities: Sequence[str]) -> list[dict[str, Path]]:
    """Groups the `paths` of one directory into one dict by modality tag per sample."""
    groups: dict[tuple[str, str], dict[str, Path]] = {}
    for path in paths:
        sample, tag = _parse_name(path.name, modalities)
        files = groups.setdefault((sample, ""), {})
        if tag in files and tag == UNTAGGED:  # 01.mp4 and 01.mov are two samples.
            files = groups.setdefault((sample, path.name), {})
        if tag in files:
            raise VideoError(path, f"{files[tag].name} is already this sample's {tag} stream")
        files[tag] = path
    return list(groups.values())


def _find_still_images(paths: Sequence[Path]) -> set[Path]:
    """Returns the images among the `paths` of one directory, except the thumbnails of videos."""
    images = {path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES}
    videos = (x for x in paths if x.suffix.lower() in VIDEO_SUFFIXES or x.is_dir())
    names = {_parse_name(path.name, ())[0].lower() for path in videos} if images else set()

    def is_thumbnail(stem: str) -> bool:
        prefixes = (stem[: match.start()] for match in re.finditer(r"\.|$", stem))
        return not names.isdisjoint(prefixes) or bool(names and _THUMBNAIL_STEM.fullmatch(stem))

    return {path for path in images if not is_thumbnail(path.stem.lower())}


def list_samples(directory: Path, modalities: Sequence[str] = ()) -> list[dict[str, Path]]:
    """Returns the files of each video sample in `directory`, without recursion."""
    paths = [directory / name for name in list_visible_names(directory)]
    videos = [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES or path.is_dir()]
    return group_by_sample(videos, modalities)


class ModalityFileResolver:
    """Finds the sibling files that hold a sample's other modalities. Lists each directory once."""

    def __init__(self, modalities: Sequence[str]) -> None:
        self.modalities = modalities
        self._names: dict[Path, dict[str, list[str]]] = {}

    def resolve(self, path: Path) -> dict[str, Path]:
        sample, tag = _parse_name(path.name, self.modalities)
        is_complete = len(self.modalities) < 2 and tag == UNTAGGED
        if is_complete or [tag] == list(self.modalities) or not path.exists():
            return {tag: path}
        is_image = path.suffix.lower() in IMAGE_SUFFIXES
        siblings = [
            sibling
            for sibling in map(path.with_name, self._list_names(path.parent).get(sample, ()))
            if sibling.name.lower().endswith(IMAGE_SUFFIXES if is_image else VIDEO_SUFFIXES)
            or sibling.is_dir()
        ]
        groups = group_by_sample(siblings, self.modalities)
        files = next((group for group in groups if path in group.values()), {tag: path})
        recorded = [name for name in self.modalities if not is_derived(name)] or ["rgb"]
        if tag == UNTAGGED and files.keys() >= set(recorded):  # `path` would be left unread.
            del files[recorded[0]]
        return files

    def _list_names(self, directory: Path) -> dict[str, list[str]]:
        """Returns the file names in `directory` by sample name."""
        if directory not in self._names:
            names = defaultdict(list)
            for name in list_visible_names(directory):
                names[_parse_name(name, self.modalities)[0]].append(name)
            self._names[directory] = names
        return self._names[directory]


def is_frame_directory(directory: Path) -> bool:
    """Returns whether `directory` holds the frames of one video, as opposed to several videos."""
    entries = list_visible_names(directory, sort=False)
    if any((directory / x).is_dir() for x in entries if not x.lower().endswith(IMAGE_SUFFIXES)):
        return False
    names = [name.lower() for name in entries]
    videos = [name for name in names if name.endswith(VIDEO_SUFFIXES)]
    if videos and all(name.endswith(".npy") for name in videos):
        array = map_array(next(directory.glob("[!.]*.[nN][pP][yY]")))
        is_image = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)
        return is_image and not is_landmark_array(array)
    return not videos and any(name.endswith(IMAGE_SUFFIXES) for name in names)


def _walk_videos(
    directory: Path, ignored: list[Path], visited: dict[Path, Path], depth: int = 0
) -> Iterator[list[Path]]:
    """Yields the list of videos in `directory` and in each of its descendants.

    Args:
        ignored: Receives the paths of files that are not videos.
        visited: Maps each resolved directory to the path by which it was first reached.
    """
    if (first := visited.setdefault(directory.resolve(), directory)) != directory:
        raise ValueError(
            f"{directory} and {first} are the same directory through a symbolic link, so its "
            "videos would be listed more than once. Remove the link."
        )
    if depth > MAX_DEPTH:
        raise ValueError(f"{directory}: exceeds the maximum nesting depth of {MAX_DEPTH}.")
    videos: list[Path] = []
    paths = [directory / name for name in list_visible_names(directory)]
    images = set() if depth else _find_still_images(paths)
    for path in paths:
        if not path.is_dir():
            is_sample = path in images or path.suffix.lower() in VIDEO_SUFFIXES
            (videos if is_sample else ignored).append(path)
        elif is_frame_directory(path) or not list_visible_names(path):
            videos.append(path)
        else:
            yield from _walk_videos(path, ignored, visited, depth + 1)
    yield videos


def _check_stream_layout(videos: Sequence[Path], directory: Path) -> None:
    """Raises for paths like depth/01.mp4 or 01/depth.mp4, which would be read as extra samples."""
    for path in videos:
        *parents, name = (part.lower() for part in path.relative_to(directory).parts)
        if _PIXEL_MODALITIES & {*parents, name.partition(".")[0]} and not _parse_name(name, ())[1]:
            raise ValueError(
                f"{path}: a sample's streams must be in one directory, named <sample>.<modality>"
                ".<suffix>, such as 01.rgb.mp4 and 01.depth.mkv, or be listed in a CSV file."
            )


def check_not_splits(root: Path, names: Sequence[str]) -> None:
    """Raises if all subdirectory `names` of `root` are split names, such as train and val."""
    if names and {name.lower() for name in names} <= _SPLIT_NAMES:
        raise ValueError(f"{root} contains splits, not classes. Pass one split: {root / names[0]}")


def _check_no_nested_dataset(root: Path, samples: Sequence[Sample], names: Sequence[str]) -> None:
    """Raises if a class directory is a split or a copy of the dataset.

    Its subdirectories would be read as people. People may be numbered like the classes, but then
    those classes have such subdirectories too, so only leaf classes are compared.
    """
    classes = set(map(normalize_name, names))
    people: dict[str, set[str]] = {}
    for sample in samples:
        people.setdefault(str(sample.label), set()).add(sample.person or "")
    children = {normalize_name(label): {*map(normalize_name, x)} for label, x in people.items()}
    leaves = {name for name in classes if not children.get(name, set()) & (classes - {name})}
    for label, subdirectories in people.items():
        other_leaves = leaves - {normalize_name(label)}
        if nested := [name for name in subdirectories if normalize_name(name) in other_leaves]:
            raise ValueError(
                f"{root / label} is not a class: it has a subdirectory named after the class "
                f"{min(nested)!r}. Move it out of {root}."
            )


def read_class_directories(root: Path, modalities: Sequence[str] = ()) -> Catalog:
    """Lists the samples in the class directories of `root`."""
    entries = [root / name for name in list_visible_names(root)]
    ignored = [path for path in entries if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()]
    directories = [path for path in entries if path.is_dir()]
    check_not_splits(root, [directory.name for directory in directories])
    names = sort_class_names((normalize_label(directory.name) for directory in directories), root)
    visited = {path: path for path in root.resolve().parents} | {root.resolve(): root}
    samples = []
    for directory in directories:
        for videos in _walk_videos(directory, ignored, visited):
            _check_stream_layout(videos, directory)
            parts = videos[0].parent.relative_to(directory).parts if videos else ()
            label, person = normalize_label(directory.name), next(iter(parts), None)
            groups = group_by_sample(videos, modalities)
            samples += [Sample(files, label, person=person) for files in groups]
    if not samples:
        raise ValueError(
            f"{root} contains no class directories with videos. Expected one directory per "
            f"gesture, as in {root / 'wave' / '01.mp4'}."
            + (f" These files were skipped:{format_list(ignored, 5)}" if ignored else "")
        )
    _check_no_nested_dataset(root, samples, names)
    if ignored:
        logger.warning(f"Skipped files that are not videos of a class:{format_list(ignored, 5)}")
    stills = [x.name for x in samples if x.name.lower().endswith(IMAGE_SUFFIXES)]
    if 0 < len(stills) < len(samples):
        logger.warning(f"Still images beside videos are read as samples:{format_list(stills, 5)}")
    return Catalog(samples, names)
