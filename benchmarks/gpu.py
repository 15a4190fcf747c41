"""Tests and times the CUDA kernels: `python -m benchmarks.gpu figures.json`.

It requires CuPy, PyTorch, Keras, this package's dependencies wrapt, tqdm, filelock and
platformdirs, and an 80 GB GPU. If JAX is installed, it also tests and times the kernels and the
gather implementation under XLA. If compute-sanitizer is on the PATH, it repeats the tests under it.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, Worker, measure_median_ms, print_table

SHAPES = {
    "ResNeXt conv5": ((32, 4, 4, 4, 1024), 32),
    "dense conv5": ((32, 4, 4, 4, 512), 1),
    "early layer": ((32, 16, 28, 28, 64), 1),
    "depthwise": ((32, 8, 14, 14, 144), 144),
}
_BACKEND_ENV = {
    "torch": {"KERAS_BACKEND": "torch"},
    "jax": {"KERAS_BACKEND": "jax", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
}
_CHECK_ENV = {
    "NVIDIA_TF32_OVERRIDE": "0",
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",
    "XLA_FLAGS": "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false",  # Faster.
    "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",  # Lets the sanitizer see each tensor's bounds.
}
_SANITIZER = "compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"
_CHECKS = "check_kernels(range(18))", "check_edge_cases()"


def _run_check(backend: str, check: str, *launcher: str) -> bool:
    command = [*launcher, sys.executable, "-c", f"from tests.ops.cuda_checks import *; {check}"]
    env = os.environ | _BACKEND_ENV[backend] | _CHECK_ENV
    passed = subprocess.run(command, cwd=ROOT, env=env).returncode == 0
    print(backend, check, *launcher[:1], "passed" if passed else "FAILED", flush=True)
    return passed


def _run_all_checks(backends: list[str]) -> dict[str, bool]:
    runs: list[tuple[str, ...]] = [(backend, check) for backend in backends for check in _CHECKS]
    runs.append(("torch", "check_more_than_32_bits()"))
    if shutil.which(_SANITIZER[0]):
        runs += [("torch", check, *_SANITIZER) for check in _CHECKS]
    with ThreadPoolExecutor(len(runs)) as pool:
        futures = {" ".join(run[:3]): pool.submit(_run_check, *run) for run in runs}
    return {name: future.result() for name, future in futures.items()}


def _measure_op(workers: dict[str, Worker], name: str, dtype: str) -> dict[str, Any]:
    variants = {key: (workers["torch"], key) for key in ("native", "grid_sample", "plain")}
    if jax_worker := workers.get("jax"):
        variants |= {"native, XLA": (jax_worker, "native"), "gather": (jax_worker, "gather")}
    case = {"shape": SHAPES[name][0], "groups": SHAPES[name][1], "dtype": dtype}
    jobs = {
        key: (worker, "build_workload", case | {"implementation": implementation})
        for key, (worker, implementation) in variants.items()
    }
    ms = dict(zip(jobs, measure_median_ms(*jobs.values(), rounds=3), strict=True))
    mb = {key: worker.call("measure_peak_mb", **args) for key, (worker, _, args) in jobs.items()}
    baseline = min({"grid_sample", "gather"} & ms.keys(), key=ms.__getitem__)
    return {
        "shape": name,
        "dtype": dtype,
        **{f"{key} ms / MB": f"{ms[key]:.2f} / {mb[key]:.0f}" for key in jobs},
        "speed-up (goal: 4)": round(ms[baseline] / ms["native"], 1),
        "memory (goal: 0.25)": round(mb["native"] / mb[baseline], 2),
        "against plain (goal on dense conv5: 2)": round(ms["native"] / ms["plain"], 2),
    }


def _measure_fit(backend: str, name: str, plain: Worker, deformable: Worker) -> dict[str, Any]:
    """Subtracts a 2-step `fit` from a 10-step one, so that the step time excludes setup."""
    jobs = [
        (worker, "build_workload", {"name": model_name, "steps": steps})
        for worker, model_name in ((plain, name), (deformable, f"Deformable{name}"))
        for steps in (2, 10)
    ]
    ms = measure_median_ms(*jobs, rounds=3)
    plain_ms, deformable_ms = (ms[1] - ms[0]) / 8, (ms[3] - ms[2]) / 8
    return {
        "backend": backend,
        "model": name,
        "auto": deformable.call("describe_implementation"),
        "plain ms": round(plain_ms, 1),
        "deformable ms": round(deformable_ms, 1),
        "ratio (goal: 1.10)": round(deformable_ms / plain_ms, 2),
    }


def _measure_all_fits(backends: list[str]) -> list[dict[str, Any]]:
    """Runs each model in its own process, so that all of them compile concurrently."""
    cases = [(backend, name) for backend in backends for name in ("ResNet3D18", "ResNeXt3D101")]
    with ExitStack() as stack, ThreadPoolExecutor(2 * len(cases)) as pool:
        pairs = [
            [stack.enter_context(Worker("gpu_fit", env=_BACKEND_ENV[backend])) for _ in range(2)]
            for backend, _ in cases
        ]
        warm_ups = [
            pool.submit(w.request, "measure_seconds", "build_workload", name=prefix + name, steps=2)
            for (_, name), pair in zip(cases, pairs, strict=True)
            for prefix, w in zip(("", "Deformable"), pair, strict=True)
        ]
        wait(warm_ups)
        return [_measure_fit(*case, *pair) for case, pair in zip(cases, pairs, strict=True)]


def main(output_path: Path) -> int:
    results: dict[str, Any] = {}

    def report_table(title: str, rows: list[dict[str, Any]]) -> None:
        results[title] = rows
        output_path.write_text(json.dumps(results, indent=2))
        print_table(title, [*rows[0]], [[*row.values()] for row in rows])

    backends = ["torch", "jax"] if importlib.util.find_spec("jax_plugins") else ["torch"]
    checks = _run_all_checks(backends)
    report_table("Tests", [{"test": name, "passes": passed} for name, passed in checks.items()])
    if not all(checks.values()):
        return 1
    with ExitStack() as stack:
        workers = {
            b: stack.enter_context(Worker(f"gpu_{b}", env=_BACKEND_ENV[b])) for b in backends
        }
        report_table("Device", [{b: workers[b].call("describe_device") for b in backends}])
        rows = [_measure_op(workers, n, dtype) for n in SHAPES for dtype in ("float32", "bfloat16")]
        report_table("Forward and backward; float32 uses TF32", rows)
    report_table("A step of fit, on eight clips of 32x112x112", _measure_all_fits(backends))
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
