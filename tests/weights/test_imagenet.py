import functools

import keras
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.weights.inflation import adapt_stem
from tests.helpers import assert_close, run_python

FRAME = np.random.default_rng(0).integers(0, 256, (1, 1, 45, 64, 3), "uint8")


@pytest.fixture
def run_reference(timm_file, torch):
    """A function that returns a 2D network's (h, w, c) feature map and logits for `FRAME`."""
    from safetensors.torch import load_file

    from tests.weights import torch_2d

    def run(network):
        image = (FRAME[0] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        forward = torch_2d.run_mobilenet if "Mobile" in network else torch_2d.run_resnet
        if "Inception" in network:
            image, forward = FRAME[0] / 127.5 - 1, torch_2d.run_inception_resnet
        x = torch.from_numpy(image).float().permute(0, 3, 1, 2)
        features, logits = forward(load_file(timm_file(network)), x)
        return features[0].permute(1, 2, 0).numpy(), logits.numpy()

    return run


@pytest.mark.parametrize(
    "name", [n for n in kg.applications.list_models(pretrained=True) if n.endswith(".imagenet")]
)
def test_inflated_model_matches_the_2d_network_on_a_static_clip(name, run_reference):
    application = kg.applications.get(name.removesuffix(".imagenet"))
    features, logits = run_reference(application.network.name)
    model = application(weights="imagenet", input_shape=(9, 45, 64, 3))
    probe = keras.Model(
        model.input, [model.get_layer("mean").input, model.get_layer("logits").output]
    )
    actual_features, actual_logits = probe(FRAME.repeat(9, axis=1))
    for step in actual_features[0]:
        assert_close(step, features)
    assert_close(actual_logits, logits)


def test_mean_inflation_matches_away_from_the_temporal_padding(run_reference):
    features, _ = run_reference("ResNet3D18")
    model = kg.applications.ResNet3D18(False, "imagenet", (128, 45, 64, 3), inflation="mean")
    steps = model(FRAME.repeat(128, axis=1)).numpy()[0]
    assert_close(steps[8], features)
    assert abs(steps[0] - features).max() > 0.01 * features.max()


@pytest.mark.parametrize("channels", [1, 2, 4, 6])
def test_adapted_stem_preserves_the_grayscale_response(channels):
    kernel = np.random.default_rng(0).normal(size=(3, 3, 3, 3, 4))
    adapted = adapt_stem(kernel, channels)
    assert adapted.shape[3] == channels
    assert_close(adapted.sum(axis=3), kernel.sum(axis=3))


def test_offline_load_uses_a_warm_cache_and_raises_with_a_cold_one(tmp_path, timm_file):
    timm_file("ResNet3D18")
    code = """
        import keras_gesture as kg
        from keras_gesture.weights.pretrained import resolve_weights
        try:
            print(resolve_weights("imagenet", "ResNet3D18").classes)
        except kg.weights.WeightsError as error:
            print(error)
    """
    assert run_python(code, HF_HUB_OFFLINE=1)[0].strip() == "1000"
    message, _ = run_python(code, HF_HUB_OFFLINE=1, HF_HUB_CACHE=tmp_path)
    assert "timm/resnet18.a1_in1k" in message
    assert "`weights=None`" in message


@pytest.mark.parametrize("name", ["MobileNet3DV2", "ResNet3D18"])
@pytest.mark.parametrize(("frames", "has_static_shape"), [(16, True), (12, True), (5, False)])
def test_every_frame_affects_the_output_and_a_static_clip_matches(
    name, frames, has_static_shape, run_reference
):
    shape = (frames if has_static_shape else None, 45, 64, 3)
    model = kg.applications.get(name)(
        weights="imagenet", input_shape=shape, classifier_activation=None
    )
    clips = FRAME.repeat(frames, axis=1).repeat(frames + 1, axis=0)
    for index in range(frames):
        clips[index + 1, index] = 255 - clips[index + 1, index]
    static, *perturbed = model.predict_on_batch(clips)
    assert_close(static[None], run_reference(name)[1])
    assert np.abs(perturbed - static).max(axis=1).min() > 1e-3


@pytest.mark.parametrize(("source_frames", "frames"), [(16, 8), (16, 10), (8, 16), (5, 12)])
def test_model_as_weights_adapts_to_another_frame_count(source_frames, frames, run_reference):
    build = functools.partial(kg.applications.MobileNet3DV2, classifier_activation=None)
    source = build(weights="imagenet", input_shape=(source_frames, 45, 64, 3))
    clips = FRAME.repeat(frames, axis=1).repeat(2, axis=0)
    clips[1, -1] = 255 - clips[1, -1]
    static, perturbed = build(weights=source, input_shape=clips.shape[1:]).predict_on_batch(clips)
    assert_close(static[None], run_reference("MobileNet3DV2")[1])
    assert np.abs(perturbed - static).max() > 1e-3
