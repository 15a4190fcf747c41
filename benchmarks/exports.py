"""Exported models: GestureNet's latency in each runtime, and an export of every model family."""

import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import keras_gesture as kg
from benchmarks.harness import Worker, measure_median_ms, print_table, record_seconds

_CLIP = np.random.default_rng(0).integers(0, 256, (1, 16, 64, 64, 3)).astype("float32")
_MODEL = "gesturenet"
_JOBS_BY_SUFFIX = {"onnx": "build_onnx_workload", "tflite": "build_litert_workload"}
_PRECISIONS = "float32", "float16", "int8"
_FAMILIES = (
    *("ModifiedC3D", "DeformableResNet3D18", "DeformableResNeXt3D101", "DeformableI3D"),
    *("InceptionResNet3DV2", "DeformableInceptionResNet3DV2"),
    *("MobileNet3DV2", "SqueezeNet3D", "ShuffleNet3DV2"),
)
_PATHWAYS = "shared", "bidirectional", "central", "mmtm"
_EXPORT_NAMES = "model.onnx", "model.tflite", "saved_model"


def build_keras_workload() -> Callable[[], object]:
    model = kg.applications.load(_MODEL)
    return lambda: model.predict_on_batch(_CLIP)


def build_onnx_workload(path: str) -> Callable[[], object]:
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return lambda: session.run(None, {"rgb": _CLIP})


def build_litert_workload(path: str) -> Callable[[], object]:
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(path, num_threads=2).get_signature_runner()
    return lambda: runner(rgb=_CLIP)


def benchmark_runtimes() -> None:
    model, rows = kg.applications.load(_MODEL), []
    with (
        tempfile.TemporaryDirectory() as directory,
        Worker("exports") as keras_worker,
        Worker("exports") as runtime_worker,
    ):
        for (suffix, job), precision in itertools.product(_JOBS_BY_SUFFIX.items(), _PRECISIONS):
            report = kg.export(model, Path(directory, f"{precision}.{suffix}"), precision=precision)
            keras_ms, ms = measure_median_ms(
                (keras_worker, "build_keras_workload", {}),
                (runtime_worker, job, {"path": report.path}),
            )
            size = f"{report.bytes / 1e6:.1f}"
            rows.append([report.format, precision, size, f"{ms:.1f}", f"{keras_ms / ms:.1f}x"])
    print_table("GestureNet, one clip", ["Runtime", "Precision", "MB", "ms", "Against Keras"], rows)


def export_all_families() -> None:
    """Exports models with random weights. The head is rescaled so that no score saturates."""
    import keras

    options: dict[str, Any] = {"input_shape": (5, 33, 40, 3), "classes": 3}
    for name in (*_FAMILIES, *_PATHWAYS):
        if name in _PATHWAYS:
            model = kg.applications.Fusion("SqueezeNet3D", pathway=name, **options)
        else:
            model = kg.applications.get(name)(**options)
            head = model.get_layer("logits")
            logits = keras.Model(model.input, model.layers[-1].input)(_CLIP[:, :5, :33, :40])
            head.kernel.assign(head.kernel / np.abs(logits).max())
        seconds: list[float] = []
        for export_name in _EXPORT_NAMES:
            with tempfile.TemporaryDirectory() as directory, record_seconds(seconds):
                report = kg.export(model, Path(directory, export_name))
            error = f"maximum score difference {report.difference:.0e}"
            print(f"{name}: {report.format} in {seconds[-1]:.0f} s, {error}")
