import gc
import weakref

import keras
import numpy as np
import pytest

import keras_gesture as kg
from tests.helpers import TINY, assert_close, build_tiny_model, randomize_weights

CLIP = kg.ClipSpec(4, 16)
VIDEO = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), "uint8")


def apply_dense(layer, features):
    kernel, bias = layer.get_weights()
    return features @ kernel + bias


def test_prepared_input_gives_the_scores_of_predict(strokes):
    model, path = build_tiny_model(deformable=False), strokes / "left/01.mp4"
    batch = kg.prepare_input(model, path)
    assert (batch.shape, batch.dtype) == ((1, 4, 16, 16, 3), "uint8")
    scores = dict(kg.predict(model, path))
    assert_close(model(batch)[0], [scores[name] for name in kg.class_names_of(model)])


def test_classifier_and_its_backbones_give_the_input_of_the_head():
    model = TINY(clip=CLIP, classes=3, classifier_activation=None)
    features = kg.embed(model, VIDEO)
    assert (features.shape, features.dtype) == ((32,), "float32")
    assert_close(apply_dense(model.get_layer("logits"), features), model(VIDEO[None])[0])
    for pooling in (None, "avg"):
        backbone = TINY(weights=model, include_top=False, pooling=pooling)
        assert_close(kg.embed(backbone, VIDEO), features)


def test_custom_head_on_a_nested_base_uses_the_current_weights():
    base = TINY(clip=CLIP, include_top=False, pooling="avg")
    model = keras.Sequential([base, keras.layers.Dense(5, "tanh"), keras.layers.Dense(2)])
    for seed in range(2):
        randomize_weights(model.layers[1:], seed=seed)
        actual = apply_dense(model.layers[-1], kg.embed(model, VIDEO))
        assert_close(actual, model(VIDEO[None])[0])


def test_late_fusion_concatenates_the_streams():
    model = kg.applications.Fusion(TINY, pathway="late", classes=2, input_shape=(4, 16, 16))
    video = {"rgb": VIDEO, "depth": VIDEO[..., :1].astype("uint16") + 500}
    batch = kg.prepare_input(model, video)
    assert {name: x.shape[-1] for name, x in batch.items()} == {"rgb": 3, "depth": 1}
    streams = zip(video, np.split(kg.embed(model, video), 2), strict=True)
    scores = [np.exp(apply_dense(model.get_layer(f"{name}_logits"), x)) for name, x in streams]
    assert_close(np.mean([x / x.sum() for x in scores], axis=0), model(batch)[0])


def test_embed_does_not_keep_the_model_alive():
    model = build_tiny_model(deformable=False)
    kg.embed(model, VIDEO)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_invalid_model_and_missing_video_raise():
    with pytest.raises(TypeError, match="must be a Keras model"):
        kg.embed("gesturenet", VIDEO)
    with pytest.raises(FileNotFoundError, match=r"missing\.mp4"):
        kg.embed(build_tiny_model(deformable=False), "missing.mp4")
