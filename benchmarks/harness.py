"""Times implementations in interleaved rounds, with one worker process per library.

A job is a function in this package that sets up a workload and returns a callable that runs it.
Separate processes isolate the libraries' thread pools, and let tvdcn use its own PyTorch version.
"""

import ctypes
import gc
import importlib
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
_MIN_ROUND_SECONDS = 0.15
_COOLDOWN_SECONDS = 0.03  # Lets spinning threads sleep before the next implementation is timed.


class Worker:
    """A subprocess that runs the functions of `benchmarks.<module>`. Values are sent as JSON."""

    def __init__(
        self, module: str, python: str | Path = sys.executable, env: dict[str, str] | None = None
    ) -> None:
        self._process = subprocess.Popen(
            [python, "-m", "benchmarks.harness", module],
            cwd=ROOT,
            env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"} | (env or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def _send(self, request: str) -> str:
        assert self._process.stdin and self._process.stdout
        print(request, file=self._process.stdin, flush=True)
        return self._process.stdout.readline()

    def request(self, method: str, job: str, /, **arguments: Any) -> Any:
        """Calls a method of the worker's `JobRunner`, and returns its result."""
        if not (response := self._send(json.dumps([method, job, arguments]))):
            raise SystemExit(f"The worker exited during `{job}`. See its traceback above.")
        return json.loads(response)

    def call(self, function: str, /, **arguments: Any) -> Any:
        """Returns `function(**arguments)`."""
        return self.request("call", function, **arguments)


class JobRunner:
    """The subprocess side of a `Worker`."""

    def __init__(self, module: str) -> None:
        self._module = importlib.import_module(f"benchmarks.{module}")
        self._workloads: dict[str, Callable[[], object]] = {}

    def handle_request(self, request: str) -> str:
        method, job, arguments = json.loads(request)
        return json.dumps(getattr(self, method)(job, arguments))

    def call(self, function: str, arguments: dict[str, Any]) -> Any:
        return getattr(self._module, function)(**arguments)

    def _get_workload(self, job: str, arguments: dict[str, Any]) -> Callable[[], object]:
        """Sets up and warms up a workload. The last three are cached: enough for one comparison."""
        if (key := json.dumps([job, arguments])) not in self._workloads:
            self._workloads = dict(list(self._workloads.items())[-2:])
            self._workloads[key] = self.call(job, arguments)
            self._workloads[key]()
        return self._workloads[key]

    def warm_up(self, job: str, arguments: dict[str, Any]) -> None:
        """Sets up a workload, then releases free memory, so that the next peak excludes setup."""
        self._get_workload(job, arguments)
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        _reset_peak_memory()

    def measure_seconds(self, job: str, arguments: dict[str, Any]) -> float:
        """Returns the median duration of a call in one round."""
        workload = self._get_workload(job, arguments)
        durations: list[float] = []
        while sum(durations) < _MIN_ROUND_SECONDS:
            start = time.perf_counter()
            workload()
            durations.append(time.perf_counter() - start)
        time.sleep(_COOLDOWN_SECONDS)
        return float(np.median(durations))

    def measure_peak_mb(self, job: str, arguments: dict[str, Any]) -> float:
        """Returns the peak increase in resident memory during the workload's first call."""
        workload = self.call(job, arguments)
        _reset_peak_memory()
        baseline = read_memory_mb("VmRSS")
        workload()
        return read_memory_mb("VmHWM") - baseline


Job = tuple[Worker, str, dict[str, Any]]  # A worker, a function's name and its arguments.


def measure_rounds_ms(*jobs: Job, rounds: int = 5) -> np.ndarray:
    """Returns `(rounds, jobs)` durations in milliseconds. Jobs alternate within each round."""
    seconds = [w.request("measure_seconds", name, **kwargs) for w, name, kwargs in jobs * rounds]
    return 1e3 * np.reshape(seconds, (rounds, len(jobs)))


def measure_median_ms(*jobs: Job, rounds: int = 5) -> list[float]:
    """Returns each job's median duration in milliseconds."""
    return np.median(measure_rounds_ms(*jobs, rounds=rounds), axis=0).tolist()


@contextmanager
def record_seconds(durations: list[float]) -> Iterator[None]:
    """Appends the wall-clock duration of the block to `durations`."""
    start = time.perf_counter()
    yield
    durations.append(time.perf_counter() - start)


def read_memory_mb(field: str) -> float:
    """Returns a field of /proc/self/status, such as `"VmRSS"`, in MiB. Requires Linux."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _reset_peak_memory() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def run_python(*arguments: object, cwd: str | Path | None = None) -> None:
    """Runs a new interpreter with its output captured, and exits with its stderr if it fails."""
    command = [sys.executable, *map(str, arguments)]
    if (result := subprocess.run(command, cwd=cwd, capture_output=True)).returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{result.stderr.decode()}")


def run_parts(parts: Mapping[str, Callable[[Path], None]], usage: str | None) -> None:
    """Runs the command line `FOOTAGE [PART...]`. By default, all `parts` run."""
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= parts.keys():
        sys.exit(usage)
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]))


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Prints a Markdown table."""
    cells = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for row in cells:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |", flush=True)


if __name__ == "__main__":
    responses, sys.stdout = sys.stdout, sys.stderr
    runner = JobRunner(sys.argv[1])
    for line in sys.stdin:
        print(runner.handle_request(line), file=responses, flush=True)
