"""Time and peak memory of whole models, compared with equivalent PyTorch models."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from benchmarks import convolutions, zoo
from benchmarks.harness import Job, Worker, measure_rounds_ms, print_table

_PATHWAYS = "shared", "bidirectional", "central", "early", "mid", "late", "mmtm"
MODELS = [
    *(name for names in zoo.FAMILIES for name in names),
    *(f"I3D/{pathway}" for pathway in _PATHWAYS),
    "MobileNet3DV2/shared",
    "ShuffleNet3DV2/shared",
]
SIZES = {"paper": (32, 112, 112), "small": (16, 64, 64), "odd": (17, 75, 101)}
# (batch_size, training), in order of increasing memory, since a process retains freed memory.
TASKS = {"single": (1, False), "batch": (4, False), "train": (2, True)}
_TOLERANCE = 2e-3


def match_models(patterns: Sequence[str]) -> list[str]:
    """Returns the names in `MODELS` that match any of the glob `patterns`."""
    return [name for name in MODELS if any(fnmatchcase(name, pattern) for pattern in patterns)]


def _measure_model(
    name: str, size: str, tasks: Sequence[str], compiled: bool
) -> Iterator[list[str]]:
    """Yields a row per task. Each library loads the model in a new process, to isolate memory."""
    python = convolutions.get_tvdcn_python() if name.startswith("Deformable") else sys.executable
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        workers = [stack.enter_context(Worker("speed_keras"))]
        workers += [stack.enter_context(Worker("speed_torch", python)) for _ in range(1 + compiled)]
        case = {"name": name, "size": SIZES[size], "batch_size": max(n for n, _ in TASKS.values())}
        with Worker("speed_keras") as writer:
            writer.call("write_model", directory=directory, **case)
        if not (error := workers[1].call("compute_error", directory=directory)) < _TOLERANCE:
            raise SystemExit(f"The PyTorch and Keras scores of {name} differ by {error:.1e}.")
        for task in (task for task in TASKS if task in tasks):
            arguments: dict[str, Any] = {"directory": directory}
            arguments["batch_size"], arguments["training"] = TASKS[task]
            jobs: list[Job] = [(worker, "build_workload", arguments) for worker in workers[:2]]
            jobs += [(w, "build_workload", arguments | {"compiled": True}) for w in workers[2:]]
            with ThreadPoolExecutor() as pool:  # Tracing and compiling each use one core.
                list(pool.map(lambda job: job[0].request("warm_up", job[1], **job[2]), jobs))
            times = measure_rounds_ms(*jobs, rounds=3)
            medians = [f"{ms:.1f}" for ms in np.median(times, axis=0)] + ["-"] * (not compiled)
            speedup = np.median(times[:, 1:] / times[:, :1], axis=0).min()
            peaks = [f"{worker.call('read_peak_mb'):.0f}" for worker in workers[:2]]
            yield [name, size, task, *medians, f"{speedup:.2f}x", *peaks]


def benchmark_models(
    patterns: Sequence[str], sizes: Sequence[str], tasks: Sequence[str], compiled: Sequence[str]
) -> None:
    """`compiled` has the patterns of the models that are also timed with `torch.compile`."""
    rows = []
    for size in sizes:
        for name in match_models(patterns):
            for row in _measure_model(name, size, tasks, name in match_models(compiled)):
                print(*row, file=sys.stderr, flush=True)
                rows.append(row)
    header = ["Model", "Size", "Task", "Ours", "Eager", "Compiled", "Speed-up", "MB", "PyTorch MB"]
    print_table("Whole models: ms per call, and peak memory", header, rows)
