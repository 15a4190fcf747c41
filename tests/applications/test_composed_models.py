"""Zoo models that are nested, in a Sequential, with LoRA, in mixed precision, or traced."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_gesture as kg
from tests.helpers import TINY, assert_close, randomize_weights

VIDEO = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), "uint8")
NAMES = ["a", "b", "c"]


def compose_model(style, base, head):
    if style == "sequential":
        return keras.Sequential([keras.Input(VIDEO.shape), base, *head])
    inputs = base.input if style == "flat" else keras.Input(VIDEO.shape)
    x = base.output if style == "flat" else base(inputs, training=False) * 1
    for layer in head:
        x = layer(x)
    return keras.Model(inputs, x)


@pytest.mark.parametrize("style", ["nested", "sequential"])
def test_composed_model_matches_the_flat_model(style, tmp_path):
    base = TINY(False, input_shape=VIDEO.shape, deformable=["two"])
    head = keras.layers.GlobalAveragePooling3D(), keras.layers.Dense(3, name="logits")
    head = *head, kg.layers.Labels(NAMES)
    flat, model = compose_model("flat", base, head), compose_model(style, base, head)
    expected = kg.predict(flat, VIDEO)
    kg.weights.save_model(model, tmp_path / "a.keras")
    copies = (
        kg.applications.load(tmp_path / "a.keras"),
        kg.applications.make_deformable(model, ["stem"]),
        kg.applications.with_classes(model, NAMES),
    )
    for variant in (model, *copies):
        assert dict(kg.predict(variant, VIDEO)) == pytest.approx(dict(expected), abs=1e-5)
    for explain in (kg.explain.gradcam, kg.explain.saliency):
        assert_close(*(explain(variant, VIDEO).heat["rgb"] for variant in (model, flat)))
    assert_close(*(kg.explain.taps(variant, VIDEO).points["rgb"] for variant in (model, flat)))
    assert kg.export(model, tmp_path / "a.onnx").difference < 1e-5


def test_nested_gesturenet_detects_events():
    inner = kg.applications.load("gesturenet")
    outer = keras.Sequential([keras.Input(inner.input_shape[1:]), inner])
    frames = list(kg.data.synthetic.Recording(["swipe_left", "swipe_right"], seed=1))
    labels = [event.label for event in kg.streaming.Recognizer(outer).run(frames)]
    assert labels == ["swipe_left", "swipe_right"]


def test_lora_adapters_are_merged_into_copies():
    model = TINY(input_shape=VIDEO.shape, classes=NAMES, classifier_activation=None)
    for name in ("stem", "logits"):
        model.get_layer(name).enable_lora(2)
    randomize_weights([model.get_layer("stem"), model.get_layer("logits")], 0.3)
    expected = model(VIDEO[None]).numpy()
    assert_close(kg.applications.with_classes(model, ["c", "a"])(VIDEO[None]), expected[:, [2, 0]])
    assert_close(kg.applications.make_deformable(model, ["stem"])(VIDEO[None]), expected)
    assert_close(TINY(weights=model, classifier_activation=None)(VIDEO[None]), expected)
    assert kg.applications.with_classes(model, ["x", "y"]).get_layer("logits").kernel.trainable


@pytest.mark.parametrize("pooling", ["avg", "max"])
def test_predict_rejects_a_model_without_a_head(pooling):
    with pytest.raises(ValueError, match="has no classifier"):
        kg.predict(TINY(False, input_shape=VIDEO.shape, pooling=pooling), VIDEO)


@pytest.mark.parametrize("name", ["SqueezeNet3D", "DeformableI3D", "GestureNet"])
def test_mixed_float16_trains_and_predicts_on_a_cpu(name, policy, tmp_path):
    def build_model():
        options = {"pair_steps": True} if "I3D" in name else {}
        return kg.applications.get(name)(input_shape=(32, 16, 16, 3), classes=3, **options)

    reference, clips = build_model(), np.tile(VIDEO, (2, 8, 1, 1, 1))
    policy("mixed_float16")
    model = build_model()
    model.set_weights(reference.get_weights())
    assert_close(model.predict_on_batch(clips), reference.predict_on_batch(clips), 0.03)
    model.compile("sgd", "sparse_categorical_crossentropy", run_eagerly="I3D" in name)
    assert np.isfinite(model.train_on_batch(clips, np.arange(2)))


def test_mixed_precision_is_exported_and_checked_in_float32(policy, tmp_path):
    policy("mixed_bfloat16")
    model = TINY(input_shape=VIDEO.shape, classes=3)
    policy("float32")
    assert kg.export(model, tmp_path / "a.tflite").difference < 1e-5


def test_traced_function_is_saved_without_native_ops(native, tmp_path):
    model, spec = TINY(input_shape=VIDEO.shape, classes=3), tf.TensorSpec((1, *VIDEO.shape))
    with pytest.raises(ValueError, match="export_scope"):
        tf.saved_model.save(model, tmp_path, tf.function(model).get_concrete_function(spec))
    with kg.ops.export_scope():
        function = tf.function(model).get_concrete_function(spec)
    tf.saved_model.save(model, tmp_path, function)
    assert b"KerasGesture" not in (tmp_path / "saved_model.pb").read_bytes()


def test_list_models_filters_by_pattern():
    assert kg.applications.list_models("*mobile*") == ["MobileNet3DV2"]
    names = kg.applications.list_models(["*18", "*i3d"], exclude_filters=["deformable*"])
    assert sorted(names) == ["I3D", "ResNet3D18"]
    assert kg.applications.list_models("") == kg.applications.list_models()
    assert kg.applications.list_models("resnet3d18", pretrained=True) == ["ResNet3D18.imagenet"]
    with pytest.raises(TypeError, match="must be a pattern"):
        kg.applications.list_models(True)


def test_gradcam_supports_lambdas_shared_backbones_and_unbuilt_sequentials():
    base = TINY(False, input_shape=VIDEO.shape, pooling="avg")
    inputs, double = keras.Input(VIDEO.shape), keras.layers.Lambda(lambda x: 2 * x)
    mean = keras.layers.Average()([base(inputs), base(keras.ops.flip(inputs, 3))])
    head = keras.layers.Dense(3, "softmax")
    for model in (keras.Model(inputs, head(double(mean))), keras.Sequential([base, double, head])):
        explanation = kg.explain.gradcam(model, VIDEO)
        assert explanation.heat["rgb"].shape == VIDEO.shape[:3]
        assert explanation.score == pytest.approx(kg.predict(model, VIDEO)[0][1], abs=1e-5)
        assert kg.streaming.Recognizer(model).labels == ["0", "1", "2"]
