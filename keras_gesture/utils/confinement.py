"""Confines paths from an untrusted source to one directory."""

import os
import re
from pathlib import Path

from keras_gesture.utils.names import normalize_label

_MAX_NAME_BYTES = 200
_INVALID_NAME = re.compile(
    r'[<>:"/\\|?*\x00-\x1f]|^\.|\.$|^$|^(con|prn|aux|nul|com\d|lpt\d|__MACOSX|__pycache__|@eaDir'
    r"|Thumbs\.db|desktop\.ini)$",
    re.IGNORECASE,
)


def validate_name(name: str) -> str:
    """Returns `name` normalized. Raises unless it is a visible file name on all platforms."""
    name = normalize_label(name)
    if _INVALID_NAME.search(name) or len(name.encode()) > _MAX_NAME_BYTES:
        raise ValueError(
            f"{name[:60]!r} is not a valid name. A name has 1 to {_MAX_NAME_BYTES} bytes, is not "
            'reserved by the system, has none of < > : " / \\ | ? * and no dot at either end.'
        )
    return name


def check_inside(root: Path, path: Path) -> Path:
    """Returns `path`. Raises if it resolves to a location outside `root`, a resolved directory."""
    if not path.resolve().is_relative_to(root):
        raise PermissionError(
            f"{path} leads outside {root}. Replace the symbolic link with a copy, or remove it."
        )
    return path


def list_tree(root: Path) -> list[str]:
    """Lists the non-hidden paths under `root`. Raises if a symbolic link leads outside it."""
    paths, directories = [], [str(root)]
    while directories:
        with os.scandir(directories.pop()) as entries:
            for entry in entries:
                if entry.name.startswith("."):
                    continue
                paths.append(entry.path)
                if entry.is_symlink() or entry.is_junction():
                    check_inside(root, Path(entry.path))
                elif entry.is_dir():
                    directories.append(entry.path)
    return paths
