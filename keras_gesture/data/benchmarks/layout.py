"""Helpers for locating and parsing benchmark files, whose case and nesting vary between copies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keras_gesture.utils.filesystem import list_visible_names


def find_path(root: Path, *candidates: str) -> Path | None:
    """Returns the first of the relative `candidates` that exists, ignoring case, or None."""
    for candidate in candidates:
        path = root
        for part in Path(candidate).parts:
            if not (path / part).exists() and path.is_dir():
                matches = (x for x in list_visible_names(path) if x.lower() == part.lower())
                part = next(matches, part)
            path = path / part
        if path.exists():
            return path
    return None


def find_path_or_default(root: Path, *candidates: str) -> Path:
    """Like `find_path`, but defaults to the first candidate, so that later errors can name it."""
    return find_path(root, *candidates) or root / candidates[0]


def require_path(root: Path, *candidates: str) -> Path:
    if not (path := find_path(root, *candidates)):
        raise FileNotFoundError(f"{root} has no {' or '.join(candidates)}. Check the download.")
    return path


@contextmanager
def translate_parse_errors(location: str, row: list[str]) -> Iterator[None]:
    """Converts a parse error into a `ValueError` that names `location` and `row`."""
    try:
        yield
    except (ValueError, LookupError) as error:
        raise ValueError(f"{location}: cannot parse {row}. Check the download.") from error


def parse_frame_range(first: str, last: str) -> tuple[int, int]:
    """Converts a one-based inclusive range to a zero-based half-open one."""
    if not 1 <= int(first) <= int(last):
        raise ValueError(f"Expected 1 <= first <= last. Received: {first=}, {last=}")
    return int(first) - 1, int(last)
