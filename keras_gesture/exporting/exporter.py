"""Exports a model, and verifies the file against Keras before moving it to its destination."""

from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data import synthetic
from keras_gesture.data.loading import LabeledData, from_directory, read_catalog
from keras_gesture.data.recording import Clip
from keras_gesture.data.synthetic.landmarks import generate_batch
from keras_gesture.exporting.formats import FORMATS, Feed, Format
from keras_gesture.exporting.report import ExportReport
from keras_gesture.graph.acceleration import accelerate
from keras_gesture.graph.transforms import cast_to_float32
from keras_gesture.inference.predict import get_labels, score_clips
from keras_gesture.metadata import clip_of
from keras_gesture.modalities import get_modality_type, is_hands
from keras_gesture.ops import export_scope
from keras_gesture.runtime.step_files import METADATA_FILENAME, check_step_suffix
from keras_gesture.utils.filesystem import atomic_path, check_outside_inputs, check_writable
from keras_gesture.utils.logging import logger, track_progress
from keras_gesture.utils.types import StrPath
from keras_gesture.utils.validation import check_choice

_FLOAT32_TOLERANCE, _QUANTIZED_TOLERANCE = 2e-3, 0.25
_FLOAT32_CLIP_COUNT, _QUANTIZED_CLIP_COUNT = 6, 24
LabeledClips = Iterable[tuple[Clip, int]]


def _generate_synthetic_clips(spec: ClipSpec, seeds: range) -> LabeledClips:
    """Yields clips with label -1. Modalities that cannot be rendered, such as flow, reuse RGB."""
    options: dict[str, Any] = {"frames": spec.frames, "size": tuple(np.clip(spec.size, 16, 2048))}
    for seed, gesture in zip(seeds, cycle(synthetic.VOCABULARY), strict=False):
        sample = synthetic.clip(gesture, seed=seed, modalities=("rgb", "depth", "mask"), **options)
        clip = {}
        for name in spec.modalities:
            if is_hands(name):
                clip[name] = generate_batch(1, seed, frame_count=spec.shape(name)[0]).clips[0]
                continue
            frames = sample.streams.get(get_modality_type(name), sample.streams["rgb"])
            frames = frames[tuple(map(slice, spec.shape(name)))]
            if name in spec.ranges:
                frames = np.interp(frames, (0, max(frames.max(), 1)), spec.ranges[name])
            clip[name] = frames.astype("float32")
        yield clip, -1


def _to_feed(clip: Clip) -> Feed:
    return {name: frames[None].astype("float32") for name, frames in clip.items()}


def _split_clips(
    model: keras.Model, data: LabeledData | None, precision: str, calibrate: bool
) -> tuple[LabeledClips, LabeledClips]:
    """Returns disjoint calibration and verification clips."""
    calibration_count = _QUANTIZED_CLIP_COUNT if calibrate else 0
    if data is None:
        count = _FLOAT32_CLIP_COUNT if precision == "float32" else _QUANTIZED_CLIP_COUNT
        spec, seeds = clip_of(model), range(count, count + calibration_count)
        return _generate_synthetic_clips(spec, seeds), _generate_synthetic_clips(spec, range(count))
    clips = from_directory(data, like=model).clips
    if calibrate and len(clips) < 2:
        raise ValueError(f"`data` must have 2 or more videos for ONNX int8. Received: {len(clips)}")
    order = np.random.default_rng(0).permutation(len(clips))
    count = min(calibration_count, len(clips) // 2)
    return (clips[index] for index in order[:count]), (clips[index] for index in order[count:])


def _select_format(path: Path, precision: str) -> Format:
    """Returns the format for the suffix of `path`. Raises if it cannot be written there."""
    if keras.backend.backend() != "tensorflow":
        raise ValueError("Export requires the TensorFlow backend. Save the model and reload it.")
    if not (target := FORMATS.get(path.suffix.lower())):
        raise ValueError(
            "`path` must end in .onnx or .tflite, or have no suffix for a SavedModel. "
            f"Received: path={path}"
        )
    check_choice("precision", precision, target.precisions)
    if missing := ", ".join(name for name in target.packages if not find_spec(name)):
        raise ImportError(f'{target.name} export requires {missing}: pip install ".[export]"')
    if not path.suffix and path.exists() and not _is_replaceable(path):
        raise FileExistsError(f"{path} exists and is not just an earlier export. Use another path.")
    check_writable(path if path.suffix else path.with_name(f"{path.name}.tmp"))
    return target


def _is_replaceable(directory: Path) -> bool:
    """Returns whether `directory` is empty, or contains only a SavedModel that `export` wrote."""
    names = {"saved_model.pb", "fingerprint.pb", "assets", "assets.extra", METADATA_FILENAME}
    names |= {"variables", "variables.index", "variables.data-00000-of-00001"}
    if not (directory.is_dir() and all(path.name in names for path in directory.rglob("*"))):
        return False
    return (directory / "assets.extra" / METADATA_FILENAME).exists() or not any(directory.iterdir())


def _write_and_run(
    model: keras.Model, target: Format, path: Path, precision: str, data: LabeledData | None
) -> Iterator[np.ndarray]:
    """Writes the file, and returns Keras's scores, the file's scores and the true labels.

    Keras runs on the CPU, since a GPU would use TF32 with its 10-bit mantissa. The reference is a
    new `Model` of the same layers, since `model.predict` may already be traced for a GPU.
    """
    import tensorflow as tf

    calibrate = precision == "int8" and target.needs_calibration
    calibration_clips, verification_clips = _split_clips(model, data, precision, calibrate)
    feeds = [_to_feed(clip) for clip, _ in calibration_clips]
    try:
        with tf.device("CPU:0"):
            with export_scope():
                target.write(model, path, precision, feeds)
                predict = target.load(path)
            reference = accelerate(keras.Model(model.input, model.output, name=model.name))
            rows = [
                (*score_clips(reference, [clip]), *predict(_to_feed(clip)), label)
                for clip, label in track_progress(verification_clips, "Verifying")
            ]
    except OSError:
        raise
    except tf.errors.ResourceExhaustedError as error:
        raise OSError(f"Cannot write {path.name}: {error.message}") from error
    except Exception as error:  # Each converter and runtime has its own exception types.
        message = f"Cannot export {model.name!r} to {target.name} in {precision}"
        raise ValueError(f"{message}: {str(error)[:600]}") from error
    return map(np.array, zip(*rows, strict=True))


def _is_within_tolerance(actual: np.ndarray, expected: np.ndarray, precision: str) -> bool:
    """Bounds each clip's maximum score error in float32, and the mean of those errors otherwise.

    The float32 bound shrinks with the range of a clip's scores, which is small for an idle scene.
    """
    errors = np.abs(actual - expected).max(axis=1)
    if precision != "float32":
        return bool(errors.mean() <= _QUANTIZED_TOLERANCE)
    tolerances = np.minimum(_FLOAT32_TOLERANCE, 2e-6 + 0.02 * np.ptp(expected, axis=1))
    return bool((errors <= tolerances).all())


def export(
    model: keras.Model,
    path: StrPath,
    *,
    precision: str = "float32",
    data: LabeledData | None = None,
    stream: bool = False,
) -> ExportReport:
    """Exports a model to ONNX, LiteRT or SavedModel, and verifies it against Keras.

    The file uses only standard ops, and includes the labels and the `ClipSpec` as JSON. It has one
    float32 input of raw pixels per modality, of shape `(batch, frames, height, width, channels)`,
    and one output, `scores`. A file that fails verification replaces nothing.

    Args:
        model: A keras_gesture model with a classifier, on the TensorFlow backend.
        path: A path that ends in `.onnx` or `.tflite`, or one with no suffix for a SavedModel
            directory.
        precision: `"float32"`, `"float16"` (weights of half the size) or `"int8"` (weights of a
            quarter of the size, and 8-bit convolutions). A SavedModel supports only `"float32"`.
        data: Labeled videos for the verification. Defaults to synthetic clips. For ONNX in int8,
            up to 24 of them calibrate the activation ranges and are excluded from the verification.
        stream: Whether to export one step of the whole recognizer instead, with hand tracking and
            event detection. It takes one frame at a time, and `kg.runtime.Recognizer` runs it.
            It supports ONNX and LiteRT, and also writes the metadata to a `.json` beside `path`.

    Returns:
        An `ExportReport`.

    Raises:
        ValueError: If an argument is invalid, the model cannot stream, the conversion fails, or
            the outputs differ from Keras's by more than the tolerance.
        FileExistsError: If a SavedModel's `path` contains anything but an earlier export.
        ImportError: If the format requires the `export` extra and it is not installed.

    Example:

    >>> model = kg.applications.ShuffleNet3DV2(input_shape=(4, 32, 32, 3), classes=2)
    >>> kg.export(model, "served").format
    'SavedModel'
    """
    get_labels(model)  # Raises if the model has no classifier.
    path = Path(path)
    if data is not None:
        data = read_catalog(data, ["rgb"] if stream else clip_of(model).modalities)
        check_outside_inputs(path, data.list_paths())
    if stream:
        check_step_suffix(path)
        target = _select_format(path, precision)
        check_choice("precision", precision, target.step_precisions)
        from keras_gesture.exporting.stream import export_stream  # It imports TensorFlow.

        return export_stream(model, target.name, path, precision, data)
    target, model = _select_format(path, precision), cast_to_float32(model)
    with atomic_path(path, is_directory=not path.suffix) as temporary_path:
        expected, actual, labels = _write_and_run(model, target, temporary_path, precision, data)
        difference = float(np.abs(actual - expected).max())
        if not _is_within_tolerance(actual, expected, precision):
            raise ValueError(
                f"{path} was not written: the {precision} {target.name} model's scores differ from "
                f"Keras's by up to {difference:.2g}."
            )
    if clip_of(model).uses_hands:
        logger.warning(
            f"{path} needs hand tracking, which it does not contain. Export with `stream=True` "
            '(--stream), or train a model that reads only pixels with `modalities=["rgb"]` '
            "(--modalities rgb)."
        )
    size = sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
    predicted_scores = expected[np.arange(len(actual)), actual.argmax(axis=1)]
    agreement = float((predicted_scores > expected.max(axis=1) - _FLOAT32_TOLERANCE).mean())
    is_correct = [scores.argmax(axis=1) == labels for scores in (expected, actual)]
    accuracies = [float(mask.mean()) if data else None for mask in is_correct]
    metrics = size, len(actual), difference, agreement
    return ExportReport(str(path), target.name, precision, *metrics, *accuracies)
