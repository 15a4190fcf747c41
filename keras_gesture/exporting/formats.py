"""Writers and loaders for each export format."""

import dataclasses
import json
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_gesture import compat
from keras_gesture.graph.batch_norm_folding import clone_for_inference
from keras_gesture.inference.predict import get_labels, outputs_logits
from keras_gesture.metadata import clip_of, get_poses
from keras_gesture.runtime.step_files import METADATA_FILENAME, METADATA_KEY
from keras_gesture.utils.types import Tensor

Feed = dict[str, np.ndarray]  # A float32 batch of one clip, by modality.
Predictor = Callable[[Feed], np.ndarray]
OPSET = 18
_MAX_OPTIMIZED_NODE_COUNT = 6000  # GestureNet has 1,200 nodes, and up to 5,000 with a probe.
_MIN_FLOAT16_SIZE = 1024  # Smaller tensors are mostly numerical constants, such as 1e-12.


@dataclasses.dataclass(frozen=True)
class Format:
    """An export format.

    Attributes:
        write: Called as `write(model, path, precision, calibration_feeds)`.
        load: Loads a written file in its runtime, and returns a function from a feed to scores.
        packages: The optional dependencies that the format requires.
        needs_calibration: Whether int8 quantization takes its activation ranges from the feeds.
        step_precisions: Those of a recognizer step. LiteRT's float16 rounds its constants too.
    """

    name: str
    write: Callable[[keras.Model, Path, str, Sequence[Feed]], None]
    load: Callable[[Path], Predictor]
    packages: Sequence[str] = ()
    precisions: Sequence[str] = ("float32", "float16", "int8")
    needs_calibration: bool = False
    step_precisions: Sequence[str] = ("float32",)


def _build_serving_function(model: keras.Model, batch_size: int | None) -> tuple[Any, list[Any]]:
    """Returns a `tf.function` of one float32 tensor per modality, and the variables it captures."""
    import tensorflow as tf

    spec, inference_model = clip_of(model), clone_for_inference(model)

    def scores(*clips: Tensor) -> dict[str, Tensor]:
        inputs = dict(zip(spec.modalities, clips, strict=True))
        y = inference_model(inputs if isinstance(model.input, dict) else clips[0], training=False)
        return {"scores": keras.ops.softmax(y) if outputs_logits(model) else y}

    signature = [tf.TensorSpec((batch_size, *spec.shape(m)), "float32", m) for m in spec.modalities]
    function = tf.function(scores, input_signature=signature, autograph=False)
    return function, [variable.value for variable in inference_model.variables]


def serialize_metadata(model: keras.Model) -> str:
    """Returns the JSON that a client needs to preprocess inputs and interpret the scores."""
    labels, spec = get_labels(model), clip_of(model).to_dict()
    return json.dumps({"format": 1, "labels": labels, "poses": get_poses(model), "clip": spec})


def _write_onnx(model: keras.Model, path: Path, precision: str, feeds: Sequence[Feed]) -> None:
    import tf2onnx

    function, _ = _build_serving_function(model, None)
    with compat.avoid_quadratic_tf2onnx_steps(_MAX_OPTIMIZED_NODE_COUNT):
        proto, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=OPSET)
    if precision == "int8":
        proto = _quantize_convolutions(proto, feeds)
    save_onnx(proto, path, precision, serialize_metadata(model))


def save_onnx(proto: Any, path: Path, precision: str, metadata: str) -> None:
    import onnx

    if precision == "float16":
        _cast_weights_to_float16(proto)
    onnx.helper.set_model_props(proto, {METADATA_KEY: metadata})
    onnx.checker.check_model(proto)
    onnx.save(proto, path)


def _cast_weights_to_float16(proto: Any) -> None:
    """Stores weights as float16. Runtimes cast them back on load, and need no float16 kernels."""
    from onnx import TensorProto, helper, numpy_helper

    for tensor in proto.graph.initializer:
        values, name = numpy_helper.to_array(tensor), tensor.name
        if values.dtype == "float32" and values.size >= _MIN_FLOAT16_SIZE:
            tensor.CopyFrom(numpy_helper.from_array(values.astype("float16"), f"{name}_half"))
            cast = helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT)
            proto.graph.node.insert(0, cast)


def _quantize_convolutions(proto: Any, feeds: Sequence[Feed]) -> Any:
    """Applies static int8 quantization to the convolutions, calibrated on `feeds`."""
    import onnx
    from onnxruntime import quantization

    remaining_feeds = iter(feeds)

    class FeedReader(quantization.CalibrationDataReader):
        def get_next(self) -> Feed | None:
            return next(remaining_feeds, None)

    with tempfile.TemporaryDirectory() as directory:
        float_path, quantized_path = Path(directory, "float32.onnx"), Path(directory, "int8.onnx")
        onnx.save(proto, float_path)
        quantization.quantize_static(
            float_path,
            quantized_path,
            FeedReader(),
            op_types_to_quantize=["Conv"],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            reduce_range=True,  # Prevents saturation on x86 processors without VNNI.
        )
        return onnx.load(quantized_path)


def _load_onnx(path: Path) -> Predictor:
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    return lambda feed: session.run(["scores"], feed)[0]


def _write_litert(model: keras.Model, path: Path, precision: str, _: Sequence[Feed]) -> None:
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as directory:
        _write_saved_model(model, Path(directory), batch_size=1)
        converter = tf.lite.TFLiteConverter.from_saved_model(directory)
        save_litert(converter, path, precision, serialize_metadata(model))


def save_litert(converter: Any, path: Path, precision: str, metadata: str) -> None:
    """Appends the metadata as a zip archive, as LiteRT's own tools do with associated files."""
    import tensorflow as tf

    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    if precision != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if precision == "float16":
        converter.target_spec.supported_types = [tf.float16]
    path.write_bytes(converter.convert())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(METADATA_FILENAME, metadata)


def _load_litert(path: Path) -> Predictor:
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(model_content=path.read_bytes()).get_signature_runner()
    return lambda feed: runner(**feed)["scores"]


def _write_saved_model(
    model: keras.Model, path: Path, *_: object, batch_size: int | None = None
) -> None:
    import tensorflow as tf

    module = tf.Module()
    module.serve, module.weights = _build_serving_function(model, batch_size)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(path), signatures=module.serve, options=options)
    (path / "assets.extra").mkdir()
    (path / "assets.extra" / METADATA_FILENAME).write_text(serialize_metadata(model))


def _load_saved_model(path: Path) -> Predictor:
    import tensorflow as tf

    loaded = tf.saved_model.load(str(path))
    return lambda feed: loaded.signatures["serving_default"](**feed)["scores"].numpy()


_ONNX_PACKAGES = "onnx", "onnxruntime", "tf2onnx"
FORMATS = {
    ".onnx": Format(
        "ONNX",
        _write_onnx,
        _load_onnx,
        _ONNX_PACKAGES,
        needs_calibration=True,
        step_precisions=("float32", "float16"),
    ),
    ".tflite": Format("LiteRT", _write_litert, _load_litert, ("ai_edge_litert",)),
    "": Format("SavedModel", _write_saved_model, _load_saved_model, precisions=("float32",)),
}
