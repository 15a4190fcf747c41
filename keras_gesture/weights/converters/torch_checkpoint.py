"""Reads the tensors of a `torch.save` file without PyTorch, and without running its code.

Since PyTorch 1.6 the file is a zip of one pickle and an entry for each storage. Before that it is
five pickles (magic number, protocol, system, content, storage keys) followed by the storages.
"""

import dataclasses
import io
import math
import pickle
import pickletools
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np

MAX_PICKLE_BYTES = 2**26
_MAX_SIZE_RATIO = 8  # Of tensor bytes to file bytes. Tensors may share a storage.
_LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
    "UntypedStorage": "u1",
}
# Data that training scripts save beside the weights. It is parsed and discarded.
_IGNORED_GLOBALS = {
    "numpy": {"dtype", "ndarray", "scalar", "_reconstruct", "_frombuffer"},
    "torch": {"Size", "device", "TorchVersion", "_rebuild_tensor_v3"},
    "collections": {"Counter", "defaultdict"},
    "builtins": {"set", "frozenset", "dict", "list", "int", "float", "bytes", "range", "slice"},
    "argparse": {"Namespace"},
    "pathlib": {"PosixPath", "WindowsPath"},
    "_codecs": {"encode"},
}


class _Placeholder(dict[Any, Any]):
    """Replaces an ignored object. It accepts any arguments and state."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _OrderedDict(dict[Any, Any]):
    def __setstate__(self, _: Any) -> None:
        pass


@dataclasses.dataclass(frozen=True)
class _TensorView:
    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _RestrictedUnpickler(pickle.Unpickler):
    """Resolves globals to inert placeholders, and never imports one."""

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data), encoding="latin1")  # For files from Python 2.
        self.dtypes: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0].replace("__builtin__", "builtins")
        if (module, name) == ("collections", "OrderedDict"):
            return _OrderedDict
        if package == "torch" and name in _STORAGE_DTYPES:
            return name
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: _TensorView(
                storage[0], storage[1] + offset, tuple(shape), tuple(strides)
            )
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda tensor, *_: tensor
        is_dtype = module == "torch" and re.fullmatch(r"(u?int|b?float|complex)\d+|bool", name)
        if is_dtype or name in _IGNORED_GLOBALS.get(package, ()):
            return _Placeholder
        raise ValueError(
            f"it contains {module}.{name}, which is not a tensor and could run code. Save the "
            "model's `state_dict()` instead"
        )

    def persistent_load(self, pid: Any) -> tuple[str, int]:
        """Returns a storage's key, and the offset of this view into it."""
        _, storage_type, key, _, _, *view = pid
        self.dtypes[key] = np.dtype(_STORAGE_DTYPES[storage_type])
        return key, view[0][1] if view and view[0] else 0


def _read_pickle(file: BinaryIO) -> _RestrictedUnpickler:
    """Advances `file` past one pickle, and validates its declared sizes before they are used."""
    start, data = file.tell(), file.read(MAX_PICKLE_BYTES)
    for opcode, argument, position in pickletools.genops(data):
        if opcode.name.endswith("PUT") and (argument or 0) > (position or 0):
            raise ValueError("it is corrupt: a memo index is out of range")
    file.seek(start + (position or 0) + 1)
    return _RestrictedUnpickler(data)


def _read_zip(file: BinaryIO, max_bytes: int) -> tuple[Any, Callable[[str], np.ndarray]]:
    archive = zipfile.ZipFile(file)
    if sum(entry.file_size for entry in archive.infolist()) > max_bytes:
        raise ValueError(f"it decompresses to over {_MAX_SIZE_RATIO} times its size")
    name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
    unpickler = _read_pickle(io.BytesIO(archive.read(name)))
    prefix, dtypes = name.removesuffix(".pkl"), unpickler.dtypes
    return unpickler.load(), lambda key: np.frombuffer(archive.read(f"{prefix}/{key}"), dtypes[key])


def _read_legacy(file: BinaryIO) -> tuple[Any, Callable[[str], np.ndarray]]:
    magic_number, _, _ = (_read_pickle(file).load() for _ in range(3))
    if magic_number != _LEGACY_MAGIC_NUMBER:
        raise ValueError("it is not a PyTorch checkpoint")
    unpickler = _read_pickle(file)
    content, keys, storages = unpickler.load(), _read_pickle(file).load(), {}
    data, position = file.read(), 0
    for key in keys:  # Each storage is its element count, and then its elements.
        count = int.from_bytes(data[position : position + 8], "little")
        storages[key] = np.frombuffer(data, unpickler.dtypes[key], count, position + 8)
        position += 8 + storages[key].nbytes
    return content, storages.__getitem__


def _materialize(view: _TensorView, storage: np.ndarray) -> np.ndarray:
    """Copies a view to a float32 array. NumPy checks that the view lies within the storage."""
    size = storage.itemsize
    strides = [stride * size for stride in view.strides]
    array: np.ndarray = np.ndarray(view.shape, storage.dtype, storage, view.offset * size, strides)
    return array.astype("float32")


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """Returns the tensors of a checkpoint, or of its `state_dict` entry, in float32."""
    max_bytes = _MAX_SIZE_RATIO * path.stat().st_size + 2**20
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        content, get_storage = _read_zip(file, max_bytes) if is_zip else _read_legacy(file)
        views = content.get("state_dict", content)
        if invalid := [key for key, view in views.items() if not isinstance(view, _TensorView)]:
            raise ValueError(
                f"its entry {invalid[0]!r} is not a tensor, and it has no `state_dict`"
            )
        if 4 * sum(abs(math.prod(view.shape)) for view in views.values()) > max_bytes:
            raise ValueError(f"its tensors exceed {_MAX_SIZE_RATIO} times its size")
        return {key: _materialize(view, get_storage(view.key)) for key, view in views.items()}
