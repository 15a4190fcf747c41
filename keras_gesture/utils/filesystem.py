"""The cache directory, atomic writes, fingerprints and directory listings."""

import errno
import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from keras_gesture.utils.types import StrPath

_NUMBER = re.compile("[0-9]+")
_IGNORED_NAMES = {"__MACOSX", "__pycache__", "@eaDir", "Thumbs.db", "desktop.ini"}
_SCRATCH_PREFIX = ".writing-"
_FINGERPRINT_BLOCK_BYTES = 2**14
_DISK_FULL_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_video_cache_overrides: list[Path] = []


def get_cache_directory() -> Path:
    override = os.environ.get("KERAS_GESTURE_CACHE")
    return Path(override) if override else platformdirs.user_cache_path("keras_gesture")


def get_video_cache_directory() -> Path:
    """Returns the parent directory of the caches of landmarks and features."""
    return _video_cache_overrides[-1] if _video_cache_overrides else get_cache_directory()


@contextmanager
def override_video_cache_directory(directory: Path) -> Iterator[None]:
    """Makes `get_video_cache_directory` return `directory` in all threads, within the block."""
    _video_cache_overrides.append(directory)
    try:
        yield
    finally:
        _video_cache_overrides.remove(directory)


@contextmanager
def _lock_scratch_directory(directory: Path) -> Iterator[None]:
    """Locks `directory` for the block, and then deletes it. Raises `TimeoutError` if locked."""
    import filelock

    lock_path = directory.with_name(f"{directory.name}.lock")
    with filelock.FileLock(lock_path, blocking=False):
        try:
            yield
        finally:
            shutil.rmtree(directory, ignore_errors=True)
            with suppress(OSError):  # Windows deletes it on release instead.
                lock_path.unlink()


@contextmanager
def scratch_directory(parent: Path) -> Iterator[Path]:
    """Creates a hidden temporary directory in `parent`, and deletes those of killed processes."""
    parent.mkdir(parents=True, exist_ok=True)
    for other in parent.glob(f"{_SCRATCH_PREFIX}*/"):
        with suppress(OSError), _lock_scratch_directory(other):
            pass
    directory = parent / f"{_SCRATCH_PREFIX}{secrets.token_hex(8)}"
    with _lock_scratch_directory(directory):  # Locked before it exists, so never deleted as stale.
        directory.mkdir()
        yield directory


def _enter_scratch_directory(stack: ExitStack, path: Path, is_directory: bool) -> Path:
    if path.is_dir() and not is_directory:
        raise IsADirectoryError(f"Cannot write {path}: it is a directory.")
    try:
        return stack.enter_context(scratch_directory(path.parent))
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror}.") from error


def _get_inode(path: StrPath) -> tuple[int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def check_outside_inputs(path: StrPath, inputs: Iterable[StrPath]) -> None:
    """Raises if `path` is one of `inputs` or lies inside one, by any link or spelling."""
    path = Path(path)
    location = path.parent.resolve() / path.name
    candidates = location, *location.parents, *path.resolve().parents
    enclosing = {_get_inode(candidate) for candidate in candidates} - {None}
    for source in inputs:
        if (inode := _get_inode(source)) in enclosing:
            effect = "overwrite" if inode == _get_inode(path) else "add a file to"
            raise ValueError(
                f"Writing {path} would {effect} the input {source}. Choose a path outside it."
            )


def check_writable(path: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    """Raises if `path` is not writable or would modify one of `inputs`. Call before a long job."""
    check_outside_inputs(path, inputs)
    with ExitStack() as stack:
        _enter_scratch_directory(stack, Path(path), is_directory=False)


def _flush_to_disk(path: Path) -> None:
    for file in (path, *path.rglob("*")):
        if file.is_file():
            with file.open("r+b") as handle:
                os.fsync(handle)


@contextmanager
def atomic_path(path: StrPath, is_directory: bool = False) -> Iterator[Path]:
    """Yields a temporary path of the same name, which replaces `path` if the block succeeds.

    An existing directory is replaced only with `is_directory=True`.
    """
    path = Path(path)
    with ExitStack() as stack:
        temporary_path = _enter_scratch_directory(stack, path, is_directory) / path.name
        try:
            yield temporary_path
            _flush_to_disk(temporary_path)
        except OSError as error:
            if error.errno in _DISK_FULL_ERRNOS:
                raise OSError(f"Cannot write {path}: {os.strerror(error.errno)}.") from error
            raise
        backup_path = Path(f"{temporary_path}.old")
        try:
            if is_directory and path.exists():
                path.replace(backup_path)
            temporary_path.replace(path)
        finally:
            if backup_path.exists() and not path.exists():
                backup_path.replace(path)


def read_json(path: Path, max_bytes: int) -> Any:
    """Parses a JSON file. Raises `ValueError` if it is malformed, too large or too deep."""
    if path.stat().st_size > max_bytes:
        raise ValueError(f"it exceeds the limit of {max_bytes // 2**20} MB")
    try:
        return json.loads(path.read_bytes())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def compute_fingerprint(path: Path) -> str:
    """Identifies a file or a directory of frames by a sample of its content, in constant time.

    It hashes the size and nine blocks of a file, or the count and nine files of a directory.
    Where there is no content, it hashes the path.
    """
    parts: list[object] = []
    if path.is_dir() and (names := list_visible_names(path)):
        files = [path / names[(len(names) - 1) * step // 8] for step in range(9)]
        parts = [len(names), *(compute_fingerprint(file) for file in files if file.is_file())]
    elif path.is_file() and (size := path.stat().st_size):
        parts, last_offset = [size], max(size - _FINGERPRINT_BLOCK_BYTES, 0)
        with path.open("rb", buffering=0) as file:
            for offset in sorted({last_offset * step // 8 for step in range(9)}):
                file.seek(offset)
                parts.append(hashlib.sha256(file.read(_FINGERPRINT_BLOCK_BYTES)).digest())
    return hashlib.sha256(repr(parts or path.absolute()).encode()).hexdigest()[:24]


def get_natural_sort_key(name: str) -> str:
    """Sorts "2" before "10"."""
    return _NUMBER.sub(lambda number: number[0].zfill(24), name)


def list_visible_names(directory: Path, sort: bool = True) -> list[str]:
    """Lists `directory` in natural order, without hidden files and operating system metadata."""
    names = [n for n in os.listdir(directory) if n[0] != "." and n not in _IGNORED_NAMES]  # noqa: PTH208
    return sorted(sorted(names), key=get_natural_sort_key) if sort else names
