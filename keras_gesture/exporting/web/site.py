"""Writes the site, and replaces only the unmodified files of an earlier export."""

import base64
import hashlib
import json
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from keras_gesture.runtime.step_files import load_step
from keras_gesture.utils.filesystem import (
    atomic_path,
    check_writable,
    list_visible_names,
    read_json,
)
from keras_gesture.utils.logging import logger
from keras_gesture.utils.types import StrPath

STATIC_DIRECTORY = Path(__file__).with_name("static")
RUNTIME_DIRECTORY_NAME = "onnxruntime"
_MODEL_NAME, _RUNTIME_CONFIG_NAME = "model.onnx", "runtime.json"
_MANIFEST_NAME = ".keras_gesture_site.json"  # The hash of each file that the last export wrote.
_MAX_MANIFEST_BYTES = 2**20


def _compute_integrity(content: bytes) -> str:
    """Returns the hash of `content` in the format of Subresource Integrity."""
    return f"sha256-{base64.b64encode(hashlib.sha256(content).digest()).decode()}"


def _encode_json(value: object) -> bytes:
    return f"{json.dumps(value, indent=2)}\n".encode()


def _read_static_files(directory: Path) -> dict[str, bytes]:
    """Returns the files by name, configured for the runtime in `directory` if there is one."""
    names = list_visible_names(STATIC_DIRECTORY)
    files = {name: (STATIC_DIRECTORY / name).read_bytes() for name in names}
    if not (directory / RUNTIME_DIRECTORY_NAME).exists():
        return files
    config = json.loads(files[_RUNTIME_CONFIG_NAME])
    for file in config["script"], config["binary"]:
        path = directory / RUNTIME_DIRECTORY_NAME / file["name"]
        if not path.is_file() or _compute_integrity(path.read_bytes()) != file["integrity"]:
            raise ValueError(
                f"{path} is missing, or is not from onnxruntime-web {config['version']}. Copy it "
                f"from that package's dist directory, or delete {path.parent} to use the CDN."
            )
    config["url"] = f"{RUNTIME_DIRECTORY_NAME}/"
    return files | {_RUNTIME_CONFIG_NAME: _encode_json(config)}


def _check_replaceable(directory: Path, files: Mapping[str, bytes]) -> None:
    """Raises if writing `files` would discard content that no export wrote."""
    if directory.exists() and not directory.is_dir():
        raise NotADirectoryError(f"Cannot write the site to {directory}: it is not a directory.")
    manifest = {}
    with suppress(OSError, TypeError, ValueError):
        manifest = dict(read_json(directory / _MANIFEST_NAME, _MAX_MANIFEST_BYTES))
    for name, content in files.items():
        path, known_hashes = directory / name, (manifest.get(name), _compute_integrity(content))
        if path.exists() and (
            path.is_dir() or _compute_integrity(path.read_bytes()) not in known_hashes
        ):
            raise FileExistsError(
                f"Cannot write the site: {path} exists, and was edited or is not from an earlier "
                "export. Move it, or choose another directory."
            )


def check_site_directory(directory: StrPath) -> None:
    """Raises if `write_site` would refuse `directory` for a new model. Call before an export."""
    directory = Path(directory)
    _check_replaceable(directory, _read_static_files(directory) | {_MODEL_NAME: b""})
    path = directory / _MODEL_NAME
    while not path.parent.exists():  # `check_writable` would create the missing directories.
        path = path.parent
    check_writable(path)


def write_site(onnx_path: StrPath, directory: StrPath) -> None:
    """Writes the model, the ES module that runs it and a demo page to `directory`.

    Every file is written to a temporary path before any is renamed, and other files in
    `directory` are kept. The site loads ONNX Runtime Web from `directory/onnxruntime` if that
    exists, and otherwise from a CDN.

    Args:
        onnx_path: A recognizer step, from `export(model, path, stream=True)`.
        directory: The site's directory. It is created if necessary.

    Raises:
        ValueError: If `onnx_path` is not a recognizer step, or `directory/onnxruntime` does not
            hold the pinned release.
        FileExistsError: If a file to be replaced was edited, or is not from an earlier export.
    """
    load_step(onnx_path)  # Raises unless it is a recognizer step.
    directory = Path(directory)
    files = _read_static_files(directory) | {_MODEL_NAME: Path(onnx_path).read_bytes()}
    _check_replaceable(directory, files)
    manifest = {name: _compute_integrity(content) for name, content in files.items()}
    with ExitStack() as stack:
        if not directory.exists():
            directory = stack.enter_context(atomic_path(directory, is_directory=True))
        # The stack renames in reverse order, so the manifest is replaced last.
        for name, content in {_MANIFEST_NAME: _encode_json(manifest), **files}.items():
            stack.enter_context(atomic_path(directory / name)).write_bytes(content)
    runtime_url = json.loads(files[_RUNTIME_CONFIG_NAME])["url"]
    logger.info(f"The site loads ONNX Runtime Web from {runtime_url}")
