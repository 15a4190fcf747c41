"""Runs each exported file directly in its runtime, and compares it with Keras."""

import dataclasses
import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_gesture as kg
from keras_gesture.cli import main
from keras_gesture.exporting import exporter, formats
from keras_gesture.ops.geometry import Window
from keras_gesture.ops.portable.planar import planar_conv
from tests.helpers import (
    ROOT,
    TINY,
    assert_close,
    build_tiny_model,
    list_offset_convs,
    randomize_weights,
    run_python,
)

RNG = np.random.default_rng(0)


def run_onnx(path, feed):
    import onnx
    import onnxruntime

    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    session = onnxruntime.InferenceSession(path)
    metadata = session.get_modelmeta().custom_metadata_map["keras_gesture"]
    return session.run(["scores"], feed)[0], metadata


def run_litert(path, feed):
    from ai_edge_litert.interpreter import Interpreter

    assert b"Flex" not in path.read_bytes()
    runner = Interpreter(str(path)).get_signature_runner()
    indices = range(len(feed["rgb"]))
    rows = [runner(**{name: x[[n]] for name, x in feed.items()})["scores"] for n in indices]
    return np.concatenate(rows), zipfile.Path(path, "keras_gesture.json").read_text()


def run_saved_model(path, feed):
    import tensorflow as tf

    assert b"KerasGesture" not in (path / "saved_model.pb").read_bytes()
    loaded = tf.saved_model.load(str(path))
    scores = loaded.signatures["serving_default"](**feed)["scores"]
    return scores, (path / "assets.extra/keras_gesture.json").read_text()


RUNTIMES = {"m.onnx": run_onnx, "m.tflite": run_litert, "m": run_saved_model}


@pytest.fixture(scope="module")
def all_layers_model():
    """A small model whose scores depend on every layer type that the model families use."""
    from keras_gesture.applications.builder import Builder
    from keras_gesture.layers.reshaping import Halves, Interleave, PaddedShortcut, Regroup

    keras.utils.set_random_seed(0)
    clip, net = kg.ClipSpec(6, (17, 20), ("rgb", "depth")), Builder(deformable=["deformable"])
    inputs = {name: keras.Input(clip.shape(name), name=name) for name in clip.modalities}
    maps = [
        net.conv(kg.layers.Preprocessing(clip, m)(x), f"{m}_stem", 8, 3, (1, 2, 2))
        for m, x in inputs.items()
    ]
    x = net.conv(kg.layers.CTFB(2)(maps), "grouped", 8, 3, groups=2, max_value=6)
    x = net.sum([net.pool(x, "pool", 3, 2), PaddedShortcut(8, 2)(x)], "sum")
    x = keras.layers.AveragePooling3D(3, 1, "same")(Interleave()(Halves()(x)))
    x = net.conv(net.conv(x, "depthwise", 8, 3, groups=8), "deformable", 8, 3, groups=2)
    x = keras.layers.LSTM(8)(Regroup((3, 200))(x))
    model = keras.Model(inputs, kg.layers.Labels(["a", "é", "c"], None)(keras.layers.Dense(3)(x)))
    randomize_weights(list_offset_convs(model), 0.5)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.set_weights([RNG.uniform(0.5, 1.5, w.shape) for w in layer.weights])
    return model


@pytest.mark.parametrize("name", RUNTIMES)
def test_all_layer_types_match_keras(name, all_layers_model, tmp_path):
    kg.export(all_layers_model, tmp_path / name)
    clip = kg.clip_of(all_layers_model)
    feed = {m: RNG.integers(0, 256, (2, *clip.shape(m))).astype("float32") for m in clip.modalities}
    scores, metadata = RUNTIMES[name](tmp_path / name, feed)
    expected = np.array(keras.ops.softmax(all_layers_model(feed)))
    assert np.abs(expected[0] - expected[1]).max() > 1e-3
    assert_close(scores, expected)
    assert json.loads(metadata)["labels"] == ["a", "é", "c"]
    assert kg.ClipSpec(**json.loads(metadata)["clip"]) == clip
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_large_graph_skips_quadratic_passes(all_layers_model, tmp_path, monkeypatch):
    from tf2onnx import graph, optimizer

    copied, reordered = [], []

    def record_copy(self):
        copied.append(self.outputs)
        return vars(self)

    monkeypatch.setattr(formats, "_MAX_OPTIMIZED_NODE_COUNT", 0)
    monkeypatch.setattr(graph.Graph, "__getstate__", record_copy, raising=False)
    monkeypatch.setattr(optimizer.TransposeOptimizer, "optimize", lambda *_: reordered.append(1))
    assert kg.export(all_layers_model, tmp_path / "m.onnx").difference < 1e-5
    assert not reordered
    assert copied  # The condition subgraphs of the deformable layer's loop.
    assert ["scores"] not in copied


@pytest.mark.parametrize("seed", range(12))
def test_planar_conv_matches_conv3d(seed):
    rng = np.random.default_rng(seed)
    groups, size = rng.choice([1, 2, 4]), rng.integers(1, 4, 3).tolist()
    strides, dilations = [rng.integers(1, 3, 3).tolist(), [1, 1, 1]][:: rng.choice([1, -1])]
    padding = ["same", "valid", (1, 0, 2)][seed % 3]
    x = rng.normal(0, 1, (2, 6, 7, 8, 4)).astype("float32")
    kernel = rng.normal(0, 1, (*size, 4 // groups, 8)).astype("float32")
    expected = kg.ops.grouped_conv3d(
        x, kernel, strides=strides, padding=padding, dilation_rate=dilations
    )
    assert_close(planar_conv(Window.create(size, strides, padding, dilations), x, kernel), expected)


@pytest.fixture(scope="module")
def labeled_videos(tmp_path_factory):
    """A directory of videos, their clips and label indices, and GestureNet's accuracy in Keras."""
    directory, model = tmp_path_factory.mktemp("val"), kg.applications.load("gesturenet")
    gestures = ["circle_cw", "circle_ccw", "swipe_left", "swipe_right"]
    kg.data.synthetic.write_set(directory, gestures, 3, view="wearer")
    dataset = kg.data.from_directory(directory, like=model).clips
    clips, labels = zip(*(dataset[index] for index in range(len(dataset))), strict=True)
    batch = np.stack([clip["rgb"] for clip in clips]).astype("float32")
    return directory, batch, labels, kg.evaluate(model, directory).accuracy


@pytest.mark.parametrize(
    ("name", "precision", "max_bytes"),
    [("g.onnx", "int8", 1.2e6), ("g.tflite", "int8", 1.2e6), ("g.tflite", "float16", 1.6e6)],
)
def test_quantized_export_is_smaller_and_matches_keras_accuracy(
    name, precision, max_bytes, labeled_videos, tmp_path, capfd
):
    path, (directory, clips, labels, keras_accuracy) = tmp_path / name, labeled_videos
    command = ["export", "gesturenet", "-o", path, "--data", directory]
    assert main([*map(str, command), "--precision", precision, "--json"]) == 0
    report = json.loads(capfd.readouterr().out)
    assert report["bytes"] == path.stat().st_size < max_bytes
    assert report["accuracy"] == report["keras_accuracy"]
    if path.suffix == ".onnx":  # The other half of the clips calibrates the quantization.
        assert report["clips"] == len(labels) // 2
        assert report["keras_accuracy"] >= 5 / 6
    else:
        assert (report["clips"], report["keras_accuracy"]) == (len(labels), keras_accuracy)
    scores, _ = RUNTIMES[f"m{path.suffix}"](path, {"rgb": clips})
    assert (scores.argmax(axis=1) == labels).mean() == keras_accuracy >= 11 / 12


def test_onnx_example_runs_without_tensorflow(tmp_path):
    kg.export(kg.applications.load("gesturenet"), tmp_path / "g.onnx", precision="float16")
    kg.data.write_video(
        tmp_path / "a.mp4", kg.data.synthetic.clip("circle_cw", view="wearer").streams["rgb"]
    )
    code = """
        import runpy, sys
        sys.modules.update(dict.fromkeys(["tensorflow", "keras", "keras_gesture"]))
        runpy.run_path(sys.argv.pop(1))
    """
    out, _ = run_python(
        code, ROOT / "examples/run_onnx.py", tmp_path / "g.onnx", tmp_path / "a.mp4"
    )
    assert out.startswith("circle_cw")


def test_failed_verification_keeps_existing_export(tmp_path, monkeypatch):
    model = build_tiny_model(deformable=False)
    kg.export(model, tmp_path / "served")
    kg.export(model, tmp_path / "served")
    inode = (tmp_path / "served/saved_model.pb").stat().st_ino
    for wrong_scores in (np.eye(4)[:1], np.full((1, 4), np.nan)):
        broken = dataclasses.replace(
            formats.FORMATS[""], load=lambda _, x=wrong_scores: lambda _: x
        )
        monkeypatch.setitem(formats.FORMATS, "", broken)
        with pytest.raises(ValueError, match="was not written"):
            kg.export(model, tmp_path / "served")
    assert (tmp_path / "served/saved_model.pb").stat().st_ino == inode

    (tmp_path / "served/notes.txt").touch()
    with pytest.raises(FileExistsError, match="not just an earlier export"):
        kg.export(model, tmp_path / "served")


def test_invalid_arguments_raise(tmp_path):
    with pytest.raises(ValueError, match=r"must end in \.onnx"):
        kg.export(build_tiny_model(), tmp_path / "m.pb")
    with pytest.raises(ValueError, match=r"must be one of 'float32'\. Received: precision='int8'"):
        kg.export(build_tiny_model(), tmp_path / "m", precision="int8")


def test_lora_before_batch_norm_is_exported(tmp_path):
    model = TINY(input_shape=(4, 16, 16, 3), classes=["a", "b", "c"])
    (conv := model.get_layer("two")).enable_lora(2)
    conv.lora_kernel_b.assign(RNG.normal(0, 0.1, conv.lora_kernel_b.shape))
    model.get_layer("two_bn").gamma.assign(RNG.uniform(0.2, 0.5, 32))
    assert kg.export(model, tmp_path / "served").difference < 1e-5


@pytest.mark.parametrize("has_data", [False, True])
def test_int8_calibration_and_verification_clips_are_disjoint(has_data, strokes):
    splits = exporter._split_clips(build_tiny_model(), strokes if has_data else None, "int8", True)
    calibration, verification = ({clip["rgb"].tobytes() for clip, _ in split} for split in splits)
    assert len(calibration) == len(verification) == (6 if has_data else 24)
    assert not calibration & verification


def test_direct_tflite_conversion_uses_no_native_op(native):
    assert (
        b"KerasGesture"
        not in tf.lite.TFLiteConverter.from_keras_model(build_tiny_model()).convert()
    )
