"""The convolution ops, compared with those of tvdcn, PyTorch and Keras."""

import os
import subprocess
import tempfile
import venv
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Worker, measure_median_ms, print_table
from keras_gesture.utils.filesystem import get_cache_directory

# Name, input shape, groups, stride.
_DEFORMABLE_CASES = [
    ("ResNeXt conv5", (4, 4, 4, 4, 1024), 32, 1),
    ("dense conv5", (4, 4, 4, 4, 512), 1, 1),
    ("early layer", (1, 16, 28, 28, 64), 1, 1),
    ("depthwise", (2, 8, 14, 14, 144), 144, 1),
    ("dense conv5, one clip", (1, 2, 7, 7, 512), 1, 1),
    ("odd, strided", (3, 9, 17, 23, 40), 5, 2),
]
_GROUPED_CASES = [
    ("32 groups", (1, 32, 28, 28, 128), 32, 1),
    ("32 groups", (1, 8, 7, 7, 512), 32, 1),
    ("32 groups, strided", (2, 16, 14, 14, 512), 32, 2),
    ("depthwise", (2, 16, 28, 28, 144), 144, 1),
    ("depthwise, strided", (2, 16, 56, 56, 96), 96, 2),
    ("depthwise, odd", (3, 7, 13, 17, 58), 58, 1),
]
_MEMORY_CASES = [*_DEFORMABLE_CASES[:4], ("early layer", (10, 16, 28, 28, 64), 1, 1)]
_Variant = tuple[Worker, dict[str, Any]]  # A worker, and the arguments that it adds to a case.


def get_tvdcn_python() -> Path:
    """Returns an interpreter with tvdcn, whose wheel requires PyTorch 2.7.

    This is `TVDCN_PYTHON` if set, and otherwise a virtual environment that is created on first use.
    """
    if override := os.environ.get("TVDCN_PYTHON"):
        return Path(override)
    directory = get_cache_directory() / "tvdcn"
    python, marker = directory / "bin" / "python", directory / "installed"
    if not marker.exists():
        venv.create(directory, with_pip=True)
        packages = ["torch==2.7.1", "tvdcn==1.1.0", "numpy"]
        subprocess.run([python, "-m", "pip", "install", *packages], check=True)
        marker.touch()
    return python


def _compute_max_error(worker: Worker, tvdcn: Worker, case: dict[str, Any]) -> float:
    """Returns the maximum relative error against tvdcn, over the output and the gradients."""
    with tempfile.TemporaryDirectory() as directory:
        actual_path, expected_path, errors = f"{directory}/actual.npz", f"{directory}/tvdcn.npz", []
        tvdcn.call("save_results", path=expected_path, **case)
        for implementation in ("native", "gather"):
            worker.call("save_results", path=actual_path, implementation=implementation, **case)
            with np.load(actual_path) as actual, np.load(expected_path) as expected:
                for key, value in expected.items():
                    errors.append(abs(actual[key] - value).max() / abs(value).max())
    return float(np.max(errors))


def _measure_cells(case: dict[str, Any], *variants: _Variant) -> list[str]:
    """Returns "forward / both passes" ms per variant, then the first's speed-up over the second."""
    forward, both = (
        measure_median_ms(*((w, "build_workload", case | extra | mode) for w, extra in variants))
        for mode in ({"backward": False}, {"backward": True})
    )
    repeats = case.get("repeats", 1)
    times = [f"{a / repeats:.3g} / {b / repeats:.1f}" for a, b in zip(forward, both, strict=True)]
    return [*times, f"{forward[1] / forward[0]:.1f}x / {both[1] / both[0]:.1f}x"]


def benchmark_deformable() -> None:
    rows = []
    with (
        Worker("conv_keras") as worker,
        Worker("conv_torch", get_tvdcn_python()) as tvdcn,
        Worker("conv_torch") as torch,
    ):
        for name, shape, groups, stride in _DEFORMABLE_CASES:
            case = {"shape": shape, "groups": groups, "stride": stride}
            cells = _measure_cells(
                case | {"deformable": True},
                (worker, {"implementation": "native"}),
                (tvdcn, {}),
                (torch, {"deformable": False}),
                (worker, {"implementation": "gather"}),
            )
            rows.append([name, shape, *cells, f"{_compute_max_error(worker, tvdcn, case):.0e}"])
    header = ["", "Shape", "Native", "tvdcn", "Plain PyTorch", "Gather", "Speed-up", "Difference"]
    print_table("Deformable convolution: ms, forward / forward and backward", header, rows)


def benchmark_grouped() -> None:
    rows = []
    with Worker("conv_keras") as worker, Worker("conv_torch") as torch:
        variants: list[_Variant] = [(worker, {"implementation": "native"}), (torch, {})]
        portable = worker, {"implementation": "portable"}
        for name, shape, groups, stride in _GROUPED_CASES:
            case = {"shape": shape, "groups": groups, "stride": stride, "deformable": False}
            cells = _measure_cells(case | {"repeats": 10}, *variants)
            *_, portable_ms, single_call_speedup = _measure_cells(case, *variants, portable)
            keras_case = case | {"implementation": "keras", "backward": False}
            (keras_ms,) = measure_median_ms((worker, "build_workload", keras_case), rounds=1)
            rows.append([name, shape, *cells, single_call_speedup, portable_ms, f"{keras_ms:.0f}"])
    header = ["", "Shape", "Native", "PyTorch", "Speed-up", "Called alone", "Portable", "Keras"]
    print_table("Grouped convolution: ms, forward / forward and backward", header, rows)


def benchmark_memory() -> None:
    rows = []
    for name, shape, groups, stride in _MEMORY_CASES:
        case = {"shape": shape, "groups": groups, "stride": stride}
        row: list[object] = [name, shape]
        for implementation in ("native", "gather", "naive"):
            if implementation == "naive" and shape[0] == 10:
                row.append("too large")
                continue
            case |= {"implementation": implementation, "deformable": True, "backward": True}
            with Worker("conv_keras") as worker:
                row.append(round(worker.request("measure_peak_mb", "build_workload", **case)))
        rows.append(row)
    header = ["", "Shape", "Native", "Gather", "Naive gather"]
    print_table("Deformable convolution: peak MB, forward and backward, with results", header, rows)
