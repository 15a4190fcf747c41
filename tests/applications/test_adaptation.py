import dataclasses

import keras
import numpy as np
import pytest

import keras_gesture as kg
from tests.helpers import TINY, assert_close, list_offset_convs, randomize_weights

SHAPE = (8, 33, 32, 3)
CLIPS = np.random.default_rng(0).integers(0, 256, (2, *SHAPE), "uint8")
NAMES = ["wave", "push", "pull"]


def compute_logits(model, clips=CLIPS):
    return keras.Model(model.input, model.get_layer("labels").input)(clips).numpy()


@pytest.fixture(scope="module")
def shufflenet():
    model = kg.applications.ShuffleNet3DV2(input_shape=SHAPE, classes=NAMES)
    randomize_weights([model.get_layer("logits")], scale=1)
    return model


@pytest.mark.parametrize("name", ["ResNet3D18", "I3D"])
def test_deformable_model_initially_matches_the_plain_model(name):
    plain = kg.applications.get(name)(input_shape=SHAPE, classes=NAMES)
    from_weights, converted = (
        kg.applications.get(f"Deformable{name}")(weights=plain),
        kg.applications.make_deformable(plain),
    )
    assert from_weights.count_params() == converted.count_params() > plain.count_params()
    for deformable in (from_weights, converted):
        assert kg.class_names_of(deformable) == NAMES
        assert_close(compute_logits(deformable), compute_logits(plain))


def test_make_deformable_converts_a_custom_model():
    inputs = keras.Input(SHAPE)
    shared = keras.layers.Conv3D(4, 3, padding="same", activation="relu", name="shared")
    x = keras.layers.Conv3D(4, (1, 5, 4), strides=(1, 2, 2), name="first")(inputs)
    inner = keras.Sequential(
        [keras.layers.Conv3D(6, 2, groups=2, name="inner"), keras.layers.BatchNormalization()]
    )
    plain = keras.Model(inputs, keras.layers.Conv3D(2, 1, name="last")(inner(shared(shared(x)))))
    randomize_weights([inner.layers[0], shared])
    for which, expected in [
        (None, ["first", "shared", "inner"]),
        (1, ["inner"]),
        (["la*"], ["last"]),
    ]:
        deformable = kg.applications.make_deformable(plain, which)
        actual = [
            x.name
            for x in kg.metadata.iterate_layers(deformable)
            if isinstance(x, kg.layers.DeformableConv3D)
        ]
        assert actual == expected
        assert_close(deformable(CLIPS), plain(CLIPS))
    assert not list_offset_convs(plain)
    with pytest.raises(ValueError, match="'nothing' matches none"):
        kg.applications.make_deformable(plain, ["nothing"])


@pytest.mark.parametrize("method", ["weights", "with_classes"])
def test_known_classes_keep_the_head_and_new_classes_keep_the_backbone(method, shufflenet):
    def adapt(classes):
        if method == "weights":
            return kg.applications.ShuffleNet3DV2(weights=shufflenet, classes=classes)
        return kg.applications.with_classes(shufflenet, classes)

    assert_close(compute_logits(adapt(NAMES)), compute_logits(shufflenet))
    assert_close(compute_logits(adapt(3)), compute_logits(shufflenet))
    assert kg.class_names_of(adapt(3)) is None  # A count may refer to other classes.
    assert_close(compute_logits(adapt(["pull", "wave"])), compute_logits(shufflenet)[:, [2, 0]])
    other = adapt(["one", "two", "three"])
    assert kg.class_names_of(other) == ["one", "two", "three"]
    assert not other.get_layer("logits").bias.numpy().any()
    assert_close(other.get_layer("top").kernel, shufflenet.get_layer("top").kernel, 0)


def test_with_classes_keeps_the_clip_spec_unless_overridden():
    clip = kg.ClipSpec(4, 8, sampling="consecutive", crop="center")
    model = TINY(clip=clip, classes=NAMES)
    other = kg.ClipSpec(4, 8)
    assert kg.clip_of(kg.applications.with_classes(model, ["new", "er"])) == clip
    assert kg.clip_of(kg.applications.with_classes(model, ["new", "er"], clip=other)) == other
    assert kg.clip_of(kg.applications.with_classes(model, NAMES[:2])) == clip


def test_with_classes_accepts_a_fused_model():
    late = kg.applications.Fusion("SqueezeNet3D", pathway="late", classes=NAMES, input_shape=SHAPE)
    adapted = kg.applications.with_classes(late, ["a", "b"])
    assert adapted({"rgb": CLIPS, "depth": CLIPS[..., :1]}).shape == (2, 2)
    assert_close(adapted.get_layer("depth_stem").kernel, late.get_layer("depth_stem").kernel, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"top/kernel": None}, "top/kernel is missing"),
        ({"logits/kernel": None}, "logits/kernel is missing"),
        ({"extra/kernel": np.ones(3)}, "extra/kernel is unexpected"),
        ({"top_bn/beta": np.ones(3)}, r"top_bn/beta has shape \(3,\), not \(1024,\)"),
    ],
)
def test_mismatched_tensors_raise(change, message, shufflenet):
    weights = kg.weights.PretrainedWeights.from_model(shufflenet)
    tensors = {
        name: value for name, value in (weights.tensors | change).items() if value is not None
    }
    with pytest.raises(kg.weights.WeightsError, match=message):
        kg.applications.ShuffleNet3DV2(weights=dataclasses.replace(weights, tensors=tensors))


def test_weights_of_another_network_raise(shufflenet):
    with pytest.raises(kg.weights.WeightsError, match="for ShuffleNet3DV2, not I3D"):
        kg.applications.I3D(weights=shufflenet)


def test_lstm_input_is_the_backbone_features_of_each_subclip(shufflenet):
    clip = kg.ClipSpec(8, SHAPE[1:3], sampling="consecutive", runs=2)
    model = kg.applications.ClipLSTM("ShuffleNet3DV2", NAMES, clip=clip, weights=shufflenet)
    steps = keras.Model(model.input, model.get_layer("lstm").input)(CLIPS)
    backbone = kg.applications.ShuffleNet3DV2(False, shufflenet, (4, *SHAPE[1:]), "avg")
    assert_close(steps, np.stack([backbone(CLIPS[:, :4]), backbone(CLIPS[:, 4:])], axis=1))


def test_make_deformable_has_a_default_without_a_deformable_variant():
    model = kg.applications.make_deformable(kg.applications.GestureNet(classes=2))
    names = [layer.name for layer in model.layers if hasattr(layer, "offset_conv")]
    assert names == ["conv7", "conv9", "hands"]
