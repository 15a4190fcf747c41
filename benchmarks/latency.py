"""Cold-start latency: imports, a model's first calls, and CLI commands end to end."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import speed
from benchmarks.harness import Worker, print_table, record_seconds, run_python

_IMPORTS = "keras_gesture", "keras", "keras_gesture.applications", "torch"
COMMANDS = (
    "--help",
    "doctor",
    "demo",
    "predict gesturenet clip.mp4",
    "live gesturenet --source clip.mp4 --json",
    "inspect clips",
    "pack clips -o packed",
    "train clips -o model.keras",
    "evaluate model.keras clips",
    "explain gesturenet clip.mp4 -o why.png",
    "export gesturenet -o model.onnx",
)


def benchmark_models(patterns: Sequence[str]) -> None:
    rows, case = [], {"size": speed.SIZES["paper"], "batch_size": speed.TASKS["train"][0]}
    for name in speed.match_models(patterns):
        with tempfile.TemporaryDirectory() as directory, Worker("speed_keras") as worker:
            durations = worker.call("measure_first_calls", directory=directory, name=name, **case)
        rows.append([name, *(f"{seconds:.1f}" for seconds in durations)])
    header = ["Model", "Build", "First prediction", "First training step", "Save", "Load"]
    print_table("Seconds, in a new process", header, rows)


def benchmark_commands() -> None:
    """Times commands on twelve synthetic clips.

    `record`, `convert` and `push` are omitted: they need a camera, a checkpoint and the Hub.
    """
    cases = {f"import {name}": ["-c", f"import {name}"] for name in _IMPORTS}
    cases |= {f"keras-gesture {line}": ["-m", "keras_gesture", *line.split()] for line in COMMANDS}
    durations: list[float] = []
    with tempfile.TemporaryDirectory() as directory:
        setup = "kg.ops.cpu.get_unavailable_reason(); kg.data.draw_strokes('clips', clips=3)"
        run_python("-c", f"import keras_gesture as kg; {setup}", cwd=directory)
        shutil.copy(min(Path(directory).glob("clips/*/*")), Path(directory, "clip.mp4"))
        for arguments in cases.values():
            with record_seconds(durations):
                run_python(*arguments, cwd=directory)
    rows = [[name, f"{seconds:.2f}"] for name, seconds in zip(cases, durations, strict=True)]
    print_table("Seconds from a cold start, with the native ops built", ["Command", "s"], rows)
