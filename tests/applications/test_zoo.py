"""Every model: its parameter count, docstring, a training step, and a save/load round trip."""

import doctest
import inspect
import pydoc
import re

import keras
import numpy as np
import pytest

import keras_gesture as kg
from tests.helpers import assert_close, list_offset_convs

# (class count, trainable parameter count)
PARAMETER_COUNTS = {
    "C3D": (249, 79_015_929),
    "ModifiedC3D": (249, 27_789_177),
    "ResNet3D18": (249, 33_331_641),
    "DeformableResNet3D18": (249, 37_251_069),
    "ResNet3D34": (249, 63_641_273),
    "DeformableResNet3D34": (249, 69_800_351),
    "ResNet3D50": (25, 46_250_201),
    "DeformableResNet3D50": (25, 46_250_201 + 89_653_950 - 85_755_321),
    "ResNet3D101": (249, 85_755_321),
    "DeformableResNet3D101": (249, 89_653_950),
    "ResNeXt3D101": (249, 48_031_417),
    "DeformableResNeXt3D101": (249, 54_750_124),
    "I3D": (249, 12_542_489),
    "DeformableI3D": (249, 13_067_531),
    "InceptionResNet3DV2": (249, 116_892_761),
    "DeformableInceptionResNet3DV2": (249, 123_826_994),
    "MobileNet3DV2": (25, 2_386_073),
    "SqueezeNet3D": (25, 1_850_585),
    "ShuffleNet3DV2": (25, 1_324_805),
    "GestureNet": (12, 668_523),
    "HandNet": (18, 292_130),
}


def count_trainable_parameters(model):
    return sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)


def build_uninitialized(build, *args, **kwargs):
    """Builds a model without initializing its weights, which is much faster."""
    with keras.StatelessScope(initialize_variables=False):
        return build(*args, **kwargs)


def test_every_registered_model_is_tested_and_exported():
    assert sorted(kg.applications.list_models()) == sorted(PARAMETER_COUNTS)
    assert all(
        getattr(kg.applications, name) is kg.applications.get(name) for name in PARAMETER_COUNTS
    )


@pytest.mark.parametrize("name", PARAMETER_COUNTS)
def test_docstring_documents_the_signature_and_weights(name):
    application = kg.applications.get(name)
    docstring = application.__doc__
    arguments = docstring.partition("\nArgs:")[2].partition("\nReturns:")[0]
    documented = re.findall(r"^    (\w+):", arguments, re.MULTILINE)
    assert documented == list(inspect.signature(application).parameters)
    pretrained = kg.applications.list_models(name, pretrained=True)
    tags = re.findall(r'^- `(?:weights="|load\("\w+\.)(\w+)"', docstring, re.MULTILINE)
    assert [f"{name}.{tag}" for tag in tags] == pretrained
    assert docstring.splitlines()[0] in pydoc.render_doc(application, renderer=pydoc.plaintext)


def test_each_model_has_its_own_summary_line():
    summaries = {kg.applications.get(name).__doc__.splitlines()[0] for name in PARAMETER_COUNTS}
    assert len(summaries) == len(PARAMETER_COUNTS)


def test_signature_and_docstring_are_specific_to_the_model():
    resnet, i3d = kg.applications.DeformableResNet3D18, kg.applications.I3D
    assert inspect.signature(resnet).parameters["stem_size"].default == 7
    assert list(inspect.signature(i3d).parameters)[-2:] == ["name", "pair_steps"]
    assert "`deformable`: 2, of at most 8 blocks" in resnet.__doc__
    assert "torchvision" in resnet.__doc__
    assert "torchvision" not in kg.applications.ResNet3D34.__doc__
    assert "`dropout`: 0.5" in i3d.__doc__


@pytest.mark.parametrize("name", ["GestureNet", "DeformableResNet3D18"])
def test_docstring_example_runs(name):
    docstring = kg.applications.get(name).__doc__
    test = doctest.DocTestParser().get_doctest(docstring, {"kg": kg}, name, None, 0)
    assert tuple(build_uninitialized(doctest.DocTestRunner().run, test)) == (0, 2)


@pytest.mark.parametrize("name", PARAMETER_COUNTS)
def test_parameter_count_training_step_and_round_trip(name, tmp_path):
    classes, count = PARAMETER_COUNTS[name]
    shape = {"C3D": (16, 112, 112, 3), "HandNet": (9, 2, 21, 4)}.get(name, (9, 33, 40, 3))
    model = kg.applications.get(name)(input_shape=shape, classes=classes)
    assert count_trainable_parameters(model) == count
    assert not any(isinstance(layer, keras.Model | keras.layers.Lambda) for layer in model.layers)

    clips = np.random.default_rng(0).integers(0, 256, (2, *shape), "uint8")
    stem = next(layer for layer in model.layers if layer.weights)
    checked_layers = [stem, model.get_layer("logits"), *list_offset_convs(model)[-1:]]
    initial_kernels = [layer.kernel.numpy() for layer in checked_layers]
    model.compile(
        keras.optimizers.SGD(1e-4, clipnorm=1), "sparse_categorical_crossentropy", run_eagerly=True
    )
    assert np.isfinite(model.train_on_batch(clips, np.arange(2)))
    assert all(
        (layer.kernel.numpy() != old).any()
        for layer, old in zip(checked_layers, initial_kernels, strict=True)
    )

    model.save(tmp_path / "model.keras")
    loaded = kg.applications.load(tmp_path / "model.keras")
    (tmp_path / "model.keras").unlink()
    logits = [keras.Model(m.input, m.get_layer("labels").input)(clips[:1]) for m in (model, loaded)]
    assert_close(*logits, 1e-6)


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("ResNeXt3D101", {"classes": 249, "deformable": 1}, 50_270_986),
        ("ResNeXt3D101", {"classes": 249, "deformable": 2}, 52_510_555),
        ("I3D", {"include_top": False}, 12_287_264),
        ("I3D", {"classes": 25}, 12_312_889),
        ("ResNet3D18", {"classes": 400, "stem_size": (3, 7, 7), "pool_strides": None}, 33_371_472),
        (
            "ResNet3D18",
            {"classes": 249, "deformable": ["conv2_1_a"], "offset_groups": 4},
            33_331_641 + (27 * 64 + 1) * 81 * 4,
        ),
    ],
)
def test_parameter_count_with_options(name, options, count):
    assert (
        count_trainable_parameters(build_uninitialized(kg.applications.get(name), **options))
        == count
    )


@pytest.mark.parametrize(
    ("name", "clip_shape", "expected"),
    [
        ("ResNet3D18", (32, 112, 112), (4, 4, 4, 512)),
        ("InceptionResNet3DV2", (32, 112, 112), (4, 4, 4, 1536)),
        ("I3D", (64, 224, 224), (8, 7, 7, 1024)),
        ("MobileNet3DV2", (None, None, None), (None, None, None, 1280)),
    ],
)
def test_feature_map_shape(name, clip_shape, expected):
    model = build_uninitialized(kg.applications.get(name), False, input_shape=(*clip_shape, 3))
    assert model.output_shape[1:] == expected


@pytest.mark.parametrize(("channels", "modality"), [(1, "depth"), (2, "flow"), (5, "rgb")])
def test_any_channel_count_and_frame_count_is_accepted(channels, modality):
    model = kg.applications.ShuffleNet3DV2(False, None, (None, 20, 31, channels), "max")
    assert kg.clip_of(model).modalities == (modality,)
    for frame_count in (1, 7):
        assert model(np.ones((2, frame_count, 20, 31, channels))).shape == (2, 1024)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["a", "b", "a"]}, r"more than once: \['a'\]"),
        ({"classes": "wave"}, "a count or a list"),
        ({"classes": 0}, "classes=0"),
        ({"input_shape": (112, 112, 3)}, r"\(112, 112, 3\)"),
        ({"input_shape": (8, 112, 112, 3), "clip": kg.ClipSpec()}, "omitted or match `clip`"),
        ({"input_shape": (16, 112, 112, 1), "clip": kg.ClipSpec()}, "omitted or match `clip`"),
        ({"include_top": False, "pooling": "sum"}, "pooling='sum'"),
        ({"weights": "kinetics"}, "must be None, 'imagenet'"),
        ({"deformable": 9}, "at most 8"),
        ({"deformable": ["conv9_*"]}, "conv9_.*matches none"),
        ({"clip": kg.ClipSpec(modalities=("rgb", "depth"))}, "Fusion"),
        ({"color": "red"}, "no argument 'color'"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build_uninitialized(kg.applications.ResNet3D18, **options)
