"""A dataset directory that can be edited: clips are added, moved and deleted, with undo."""

import dataclasses
import itertools
import os
import secrets
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from keras_gesture.data.catalog import UNTAGGED, Catalog, Sample
from keras_gesture.data.readers.directories import check_not_splits, read_class_directories
from keras_gesture.data.video.images import IMAGE_SUFFIXES
from keras_gesture.modalities import CHANNELS
from keras_gesture.utils.confinement import check_inside, list_tree, validate_name
from keras_gesture.utils.filesystem import list_visible_names
from keras_gesture.utils.names import normalize_label, normalize_name

Move = tuple[Path, Path]


@dataclasses.dataclass
class Edit:
    """One step of the undo history: a list of `(source, destination)` renames."""

    description: str
    moves: list[Move] = dataclasses.field(default_factory=list)
    id: str = dataclasses.field(default_factory=lambda: secrets.token_hex(8))


def _get_stem(sample: Sample) -> str:
    """Returns the file name of `sample` without its modality tag and suffix."""
    tag, path = next(iter(sample.files)), Path(sample.name)
    if tag == UNTAGGED:
        return path.name if path.is_dir() else path.stem
    return path.name[: path.name.lower().rindex(f".{tag}")]


class ClipStore:
    """Edits the class directories in `root`. Safe to use from several threads.

    Every change is a rename, so a killed process loses no clip. Deleted clips stay in `trash`, a
    hidden directory in `root`, until `empty_trash`. A clip's id is its POSIX path relative to
    `root`. No operation follows a symbolic link out of `root`.

    Attributes:
        history: The edits that `undo` can revert, oldest first.
    """

    def __init__(self, root: Path, trash: Path) -> None:
        self.root, self.trash, self.history = root, trash, list[Edit]()
        self._lock, self._tree = threading.RLock(), list[str]()
        self._catalog, self._samples = Catalog([], []), dict[str, Sample]()

    def read_catalog(self) -> Catalog:
        """Lists the clips and all classes, including empty ones. Raises for an invalid layout."""
        with self._lock:
            if (tree := list_tree(self.root)) != self._tree:
                labels = [normalize_label(path.name) for path in self._list_classes()]
                samples: Sequence[Sample] = []
                if any(map(list_visible_names, self._list_classes())):
                    samples = read_class_directories(self.root).samples
                self._tree, self._catalog = tree, Catalog(samples, labels, root=self.root)
                self._samples = {self.get_id(sample.name): sample for sample in samples}
            return self._catalog

    def get_id(self, path: str | Path) -> str:
        return str(path)[len(str(self.root)) + 1 :].replace(os.sep, "/")

    def get_sample(self, clip_id: str) -> Sample:
        """Returns a listed clip, so that an id never becomes a path by itself."""
        with self._lock:
            if clip_id not in self._samples:
                self.read_catalog()
            sample = self._samples.get(clip_id)
        if sample is None or not all(Path(path).exists() for path in sample.paths):
            raise FileNotFoundError(f"The clip {clip_id} no longer exists.")
        for path in map(Path, sample.paths):
            if check_inside(self.root, path).is_dir():
                for frame_path in path.iterdir():
                    check_inside(self.root, frame_path)
        return sample

    def add_class(self, label: str) -> str:
        """Creates a class unless it exists, and returns its label in the existing spelling."""
        with self._edit(""):
            (directory := self._resolve_directory(label)).mkdir(exist_ok=True)
            return normalize_label(directory.name)

    def rename_class(self, label: str, new_label: str) -> None:
        with self._edit(f"Renamed {label} to {new_label}") as edit:
            source, destination = self._resolve_directory(label), self._resolve_directory(new_label)
            if destination == source:  # Only the spelling changes.
                destination = self.root / validate_name(new_label)
            elif destination.exists():
                raise FileExistsError(f"The class {destination.name} already exists.")
            self._move(edit, source, destination)

    def delete_class(self, label: str) -> None:
        with self._edit(f"Deleted {label}") as edit:
            self._move_to_trash(edit, self._resolve_directory(label))

    def add_clips(self, files: Sequence[tuple[Path, str]], person: str = "") -> Edit:
        """Moves each `(file, label)` into its class, under the next unused number."""
        with self._edit(f"Added {_describe_count(files)}") as edit:
            for file, label in files:
                directory = self._resolve_directory(label, person, file)
                path = directory / f"{_find_unused_stem(directory)}{file.suffix.lower()}"
                self._move(edit, file, path)
                edit.moves[-1] = self._get_trash_path(edit, path), path  # Undo deletes the clip.
        return edit

    def delete_file(self, path: Path, description: str) -> None:
        """Moves a file in `root` that is not a clip to the trash."""
        with self._edit(description) as edit:
            self._move_to_trash(edit, path)

    def move_clips(
        self, clip_ids: Sequence[str], label: str, person: str | None = None, stem: str = ""
    ) -> None:
        """Relabels clips. Each keeps its person if `person` is None, and its name if it is unused.

        A `stem` renames the clip, and must be unused.
        """
        if "." in (stem := stem and validate_name(stem)) or stem.lower() in CHANNELS:
            raise ValueError(f"A clip's name must have no dot and not be a modality: {stem!r}.")
        with self._edit(f"Moved {_describe_count(clip_ids)} to {label}") as edit:
            for sample in [self.get_sample(clip_id) for clip_id in dict.fromkeys(clip_ids)]:
                source, old_stem = Path(sample.name), _get_stem(sample)
                new_person = sample.person or "" if person is None else person
                directory = self._resolve_directory(label, new_person, source)
                if (directory, stem or old_stem) == (source.parent, old_stem):
                    continue
                new_stem = _find_unused_stem(directory, stem or old_stem)
                if stem not in ("", new_stem):
                    raise FileExistsError(f"{self.get_id(directory / stem)} already exists.")
                for path in map(Path, sample.paths):
                    self._move(edit, path, directory / f"{new_stem}{path.name[len(old_stem) :]}")

    def delete_clips(self, clip_ids: Sequence[str]) -> None:
        with self._edit(f"Deleted {_describe_count(clip_ids)}") as edit:
            for sample in [self.get_sample(clip_id) for clip_id in dict.fromkeys(clip_ids)]:
                for path in sample.paths:
                    self._move_to_trash(edit, Path(path))

    def undo(self, edit_id: str) -> None:
        """Reverts the last edit. `edit_id` guards against reverting another client's edit."""
        with self._edit("") as reversal:
            if not self.history or self.history[-1].id != edit_id:
                raise ValueError("Only the last change can be undone, and this is not the last.")
            for source, destination in reversed(self.history[-1].moves):
                self._move(reversal, destination, source)
            self.history.pop()
            reversal.moves.clear()

    def empty_trash(self) -> None:
        """Deletes the trash permanently, and clears the history, which may refer to it."""
        with self._lock:
            self.history.clear()
            if check_inside(self.root, self.trash).exists():
                shutil.rmtree(self.trash)

    def _list_classes(self) -> list[Path]:
        return [x for name in list_visible_names(self.root) if (x := self.root / name).is_dir()]

    def _resolve_directory(self, label: str, person: str = "", file: Path | None = None) -> Path:
        """Returns the directory of a class or of its person. Raises if the reader would reject it.

        An image `file` has no person, since images in a subdirectory are the frames of one video.
        """
        classes = {normalize_name(path.name): path for path in self._list_classes()}
        people = {normalize_name(x): x for x in {s.person for s in self._catalog.samples} if x}
        if (directory := classes.get(normalize_name(label))) is None:
            directory = self.root / validate_name(label)
            check_not_splits(self.root, [directory.name])
            if normalize_name(label) in people:
                raise ValueError(f"{label!r} is a person's name, and cannot also be a class.")
        if person.strip() and not (file and file.suffix.lower() in IMAGE_SUFFIXES):
            if (key := normalize_name(person)) in {*classes, normalize_name(label), *CHANNELS}:
                raise ValueError(f"{person!r} is a class or a modality, and cannot be a person.")
            directory /= people.get(key) or validate_name(person)
        return check_inside(self.root, directory)

    @contextmanager
    def _edit(self, description: str) -> Iterator[Edit]:
        """Records the moves of the block as one edit, or reverts them if the block raises."""
        with self._lock:
            self.read_catalog()
            edit = Edit(description)
            try:
                yield edit
            except BaseException:
                for source, destination in reversed(edit.moves):
                    self._move(Edit(""), destination, source)
                raise
            self.history += [edit] if edit.moves else []

    def _move(self, edit: Edit, source: Path, destination: Path) -> None:
        for path in (source, destination):
            check_inside(self.root, path)
        # A reverted edit may restore a class that was created again since, in any spelling.
        label = destination.relative_to(self.root).parts[0]
        for directory in self._list_classes():
            is_same_class = normalize_name(directory.name) == normalize_name(label)
            is_conflict = directory == destination or directory.name != label
            if is_same_class and is_conflict and directory != source:
                if any(directory.iterdir()):
                    raise FileExistsError(f"The class {directory.name} already exists.")
                directory.rmdir()
        if destination.exists() and not (source.is_dir() and destination.samefile(source)):
            raise FileExistsError(f"{self.get_id(destination)} already exists.")
        destination.parent.mkdir(parents=True, exist_ok=True)
        try:
            source.rename(destination)
            edit.moves.append((source, destination))
        finally:
            self._prune_parents(source)
            self._prune_parents(destination)

    def _prune_parents(self, path: Path) -> None:
        """Removes empty directories inside a class, which the reader would take for clips."""
        for parent in path.relative_to(self.root).parents[:-2]:
            directory = self.root / parent
            if parent.parts[0].startswith(".") or not directory.is_dir():
                return
            if not any(directory.iterdir()):
                directory.rmdir()
            elif not list_visible_names(directory):  # Its hidden files are not ours to delete.
                self._move_to_trash(Edit(""), directory)

    def _get_trash_path(self, edit: Edit, path: Path) -> Path:
        return self.trash / edit.id / path.relative_to(self.root)

    def _move_to_trash(self, edit: Edit, path: Path) -> None:
        self._move(edit, path, self._get_trash_path(edit, path))


def _describe_count(clips: Sequence[object]) -> str:
    return "1 clip" if len(clips) == 1 else f"{len(clips)} clips"


def _find_unused_stem(directory: Path, preferred: str = "") -> str:
    """Returns `preferred` or a number that no file in `directory` starts with."""
    names = list_visible_names(directory, sort=False) if directory.is_dir() else []
    used = {name.partition(".")[0].casefold() for name in names}
    numbers = (f"{number:02}" for number in itertools.count(len(used) + 1))
    candidates = itertools.chain([preferred] if preferred else [], numbers)
    return next(stem for stem in candidates if stem.partition(".")[0].casefold() not in used)
