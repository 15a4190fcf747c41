"""Validates the config of a saved model before Keras deserializes or allocates anything."""

import json
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MAX_CONFIG_BYTES = 2**25
MAX_CONFIG_DEPTH = 100
_MAX_COMPRESSION_RATIO = 20  # Keras itself stores weights uncompressed.
_MARGIN = 2**26  # Added to the limits on bytes and parameters, so that small models always pass.
_CODE_CLASSES = ("Lambda", "__lambda__", "TorchModuleWrapper", "TFSMLayer", "JaxLayer", "FlaxLayer")


def _iterate_dicts(config: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    if depth > MAX_CONFIG_DEPTH:
        raise ValueError(f"its config is nested over {MAX_CONFIG_DEPTH} levels deep")
    if isinstance(config, dict):
        yield config
    for child in config.values() if isinstance(config, dict) else config:
        if isinstance(child, dict | list):
            yield from _iterate_dicts(child, depth + 1)


def _count_declared_parameters(layer: dict[str, Any]) -> int:
    """Returns a lower bound for a dense, conv, recurrent, embedding or normalization layer."""
    config = layer.get("config")
    shape = (layer.get("build_config") or {}).get("input_shape") or [None]
    if not isinstance(config, dict):
        return 0
    axis = 1 if config.get("data_format") == "channels_first" else -1
    channels = config.get("input_dim") or shape[axis if len(shape) > 1 else 0]
    channels = channels if isinstance(channels, int) else 1
    if not (outputs := config.get("units") or config.get("filters") or config.get("output_dim")):
        return channels if "epsilon" in config else 0
    if layer.get("class_name", "").startswith("Separable"):
        return channels * outputs
    kernel_volume = math.prod(config.get("kernel_size") or ())
    return kernel_volume * max(channels // (config.get("groups") or 1), 1) * outputs


def check_saved_model(path: Path) -> None:
    """Raises `ValueError` if a `.keras` file or directory has code or excessive sizes."""
    if path.is_dir():
        config_file: Any = path / "config.json"
        sizes = {file.name: file.stat().st_size for file in path.iterdir()}
    else:
        config_file = zipfile.Path(path, "config.json")
        sizes = {entry.filename: entry.file_size for entry in config_file.root.infolist()}
        if sum(sizes.values()) > _MAX_COMPRESSION_RATIO * path.stat().st_size + _MARGIN:
            raise ValueError(f"it decompresses to over {_MAX_COMPRESSION_RATIO} times its size")
    if max(sizes.get("config.json", 0), sizes.get("metadata.json", 0)) > MAX_CONFIG_BYTES:
        raise ValueError(f"its config exceeds {MAX_CONFIG_BYTES // 2**20} MB")
    counts = {}  # Keyed by layer, so that a shared layer is counted once.
    for entry in _iterate_dicts(json.loads(config_file.read_bytes())):
        # Safe mode checks this too, but `enable_unsafe_deserialization` overrides safe mode.
        if entry.get("class_name") in _CODE_CLASSES:
            raise ValueError(f"it contains a {entry['class_name']}, which could run arbitrary code")
        counts[entry.get("shared_object_id", id(entry))] = _count_declared_parameters(entry)
    if (total := sum(counts.values())) > 2 * sum(sizes.values()) + _MARGIN:
        raise ValueError(f"it declares {total:,} parameters, far more than it contains")
