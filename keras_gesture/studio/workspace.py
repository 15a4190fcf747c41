"""The studio's state: the clips, the model and the last two training results."""

import hashlib
import json
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import keras

import keras_gesture as kg
from keras_gesture.data.catalog import Catalog
from keras_gesture.data.resize import limit_size
from keras_gesture.data.store import ClipStore
from keras_gesture.data.trimming import TimedFrames
from keras_gesture.layers.detector_record import find_detector
from keras_gesture.streaming.sources import open_timestamped_writer
from keras_gesture.studio.jobs import Job, JobRunner
from keras_gesture.utils.confinement import check_inside, list_tree
from keras_gesture.utils.filesystem import (
    atomic_path,
    override_video_cache_directory,
    read_json,
    scratch_directory,
)
from keras_gesture.utils.logging import logger

MAX_FRAME_SIDE = 640
_STATE_DIRECTORY = ".studio"  # Hidden, so that the dataset reader skips it.
_MAX_RESULTS_BYTES = 2**26


def get_file_key(path: str | Path) -> str:
    """Identifies a file across renames, so that a result still refers to a relabeled clip."""
    status = Path(path).lstat()
    return f"{status.st_ino:x}-{status.st_size:x}-{status.st_mtime_ns:x}"


def write_frames(path: Path, frames: TimedFrames) -> Path:
    iterator = iter(frames)
    start_time, first_frame = next(iterator)
    with open_timestamped_writer(path, start_time) as write:
        write(start_time, limit_size(first_frame, MAX_FRAME_SIDE))
        for frame_time, frame in iterator:
            write(frame_time, limit_size(frame, MAX_FRAME_SIDE))
    return path


def _hash_labels(keys_and_labels: Iterable[tuple[str, str | None]]) -> str:
    return hashlib.sha256(repr(sorted(keys_and_labels)).encode()).hexdigest()


class Workspace:
    """A dataset directory, with the studio's own files in its `.studio` subdirectory.

    Attributes:
        results: The summaries of the last two trainings, newest first.
        revision: Increases with each change, so that every open tab can reload its state.
    """

    def __init__(self, directory: Path) -> None:
        self.root = directory.resolve()
        self.get_path().mkdir(parents=True, exist_ok=True)
        self.store, self.jobs = ClipStore(self.root, self.get_path("trash")), JobRunner()
        self.results, self.revision = self._read_results(), 0
        self._model: keras.Model | None = None
        self._model_lock, self._pause_lock = threading.Lock(), threading.Lock()

    def get_path(self, *parts: str) -> Path:
        """Returns a path in the state directory. Raises if a link leads out of `root`."""
        return check_inside(self.root, self.root.joinpath(_STATE_DIRECTORY, *parts))

    def create_scratch_directory(self) -> AbstractContextManager[Path]:
        return scratch_directory(self.get_path())

    def describe_clips(self) -> dict[str, Any]:
        """Returns the classes and clips, and whether they differ from those last trained on."""
        catalog = self.store.read_catalog()
        clips: list[dict[str, Any]] = [
            {"id": self.store.get_id(x.name), "key": get_file_key(x.name)}
            | {"label": x.label, "person": x.person or ""}
            for x in catalog.samples
        ]
        digest = _hash_labels((clip["key"], clip["label"]) for clip in clips)
        is_stale = bool(self.results) and digest != self.results[0]["digest"]
        return {"labels": catalog.class_names, "clips": clips, "isStale": is_stale}

    @contextmanager
    def pause_training(self) -> Iterator[None]:
        """Cancels a running training for the block, which may move its clips, and restarts it."""
        with self._pause_lock:
            if was_training := self.jobs.is_running("train"):
                self.jobs.close()
            try:
                yield
            finally:
                if was_training:
                    with suppress(ValueError):  # Too few classes may be left.
                        self.start_training()

    def empty_trash(self) -> None:
        """Also deletes the cache, whose entries do not record the clip they were computed from."""
        with self.pause_training():
            self.store.empty_trash()
            with suppress(FileNotFoundError):
                shutil.rmtree(self.get_path("cache"))

    def load_model(self) -> keras.Model:
        """Returns the current model, and reads it from its file only once."""
        with self._model_lock:
            if self._model is None:
                if not (path := self.get_path("model.keras")).exists():
                    raise FileNotFoundError("There is no model yet. Train one first.")
                self._model = kg.weights.load_model(path)
            return self._model

    def start_training(self) -> Job:
        """Starts training. If it is already running, it repeats with the clips added since."""
        self._read_training_catalog()  # Raises before a job starts.
        return self.jobs.start("train", self._train, repeat=True)

    def _read_training_catalog(self) -> Catalog:
        catalog = self.store.read_catalog()
        labels = {sample.label for sample in catalog.samples}
        if len(labels) < 2:
            raise ValueError("Training needs clips of at least two classes. Record more first.")
        return catalog.with_classes([name for name in catalog.class_names if name in labels])

    def _train(self, job: Job) -> None:
        started_at, catalog = time.monotonic(), self._read_training_catalog()
        keys = {sample.name: get_file_key(sample.name) for sample in catalog.samples}
        (cache_directory := self.get_path("cache")).mkdir(exist_ok=True)
        list_tree(cache_directory)  # Raises if a symbolic link leads out of it.
        with override_video_cache_directory(cache_directory):
            model = kg.finetune(
                catalog, method="probe", skip_broken=True, progress=job.report_count
            )
        job.report_progress("Saving the model")
        kg.weights.save_model(model, self.get_path("model.keras"))
        result = {
            "number": self.results[0]["number"] + 1 if self.results else 1,
            "seconds": time.monotonic() - started_at,
            "clipCount": len(keys),
            "canStream": find_detector(model) is not None,
            "digest": _hash_labels((keys[x.name], x.label) for x in catalog.samples),
            "report": model.report and _describe_report(model.report, keys),
        }
        results = [result, *self.results[:1]]
        with atomic_path(self.get_path("results.json")) as path:
            path.write_text(json.dumps(results))
        with self._model_lock:
            self._model, self.results = model, results
        self.revision += 1

    def _read_results(self) -> list[dict[str, Any]]:
        path = self.get_path("results.json")
        if not (path.exists() and self.get_path("model.keras").exists()):
            return []
        try:
            names = "number", "seconds", "clipCount", "canStream", "digest", "report"
            return [{name: x[name] for name in names} for x in read_json(path, _MAX_RESULTS_BYTES)]
        except (ValueError, KeyError, TypeError) as error:
            logger.warning(f"Ignored {path}, which is invalid: {error}")
            return []


def _describe_report(report: Any, keys: dict[str, str]) -> dict[str, Any]:
    """Returns what the page shows of a `Report`, with each path replaced by its file key."""

    def replace_paths(rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        return [{"key": keys[x["path"]]} | {k: x[k] for k in x if k != "path"} for x in rows]

    return {
        "accuracy": report.accuracy,
        "scope": report.scope,
        "note": report.note,
        "labels": list(report.class_names),
        "confusion": report.confusion.tolist(),
        "recall": [row["recall"] for row in report.per_class.values()],
        "people": [{"name": name} | row for name, row in report.per_person.items()],
        "rows": replace_paths(report.rows),
        "suspects": replace_paths(report.suspects),
        "problems": replace_paths(report.problems),
    }
