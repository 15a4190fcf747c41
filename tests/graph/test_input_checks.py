"""A model and its data must agree in label order, sampling and pixel range."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_gesture as kg
from tests.helpers import TINY, assert_close

CLASSES = ["up", "right", "left", "down"]  # The reverse of the directories' order.
CLIPS = np.random.default_rng(0).integers(0, 256, (3, 4, 16, 16, 3), "uint8")


def build_model(classes=CLASSES, input_shape=(4, 16, 16, 3)):
    model = TINY(input_shape=input_shape, classes=classes)
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def set_constant_prediction(model, label):
    kernel, bias = model.get_layer("logits").get_weights()
    model.get_layer("logits").set_weights([0 * kernel, 9.0 * (np.arange(len(bias)) == label)])
    return model


@pytest.fixture
def up_only(strokes):
    catalog = kg.data.read_catalog(strokes)
    catalog = catalog.with_samples([sample for sample in catalog.samples if sample.label == "up"])
    return kg.data.from_directory(catalog, frames=4, size=16)


def test_labels_are_remapped_to_model_order(up_only, tmp_path):
    model = set_constant_prediction(build_model(), CLASSES.index("up"))
    logs = model.fit(up_only, validation_data=up_only, shuffle=False, verbose=0).history
    assert logs["accuracy"] == logs["val_accuracy"] == [1]
    assert model.evaluate(up_only, verbose=0)[1] == 1
    stages = [kg.training.Stage("only", 1, 1e-3)]
    (row,) = kg.training.fit_stages(model, up_only, up_only, folder=tmp_path, stages=stages)["only"]
    assert row["accuracy"] == row["val_accuracy"] == 1


def test_validation_uses_training_order_if_model_has_no_class_names(up_only):
    val = kg.data.from_directory(up_only.catalog, frames=4, size=16, class_names=["up"])
    model = set_constant_prediction(build_model(4), up_only.class_names.index("up"))
    logs = model.fit(up_only, validation_data=val, shuffle=False, verbose=0).history
    assert logs["val_accuracy"] == [1]


def test_labels_that_cannot_be_remapped_raise(up_only):
    with pytest.raises(ValueError, match="like=model"):
        build_model().fit(up_only.take(1))
    with pytest.raises(ValueError, match="`class_weight` is ambiguous"):
        build_model().fit(up_only, class_weight={0: 2})
    with pytest.raises(ValueError, match="its class 'up' is not one of"):
        build_model([*"abcd"]).fit(up_only)


@pytest.mark.parametrize("input_shape", [(4, 16, 16, 3), (None, None, None, 3)])
def test_model_records_training_sampling(input_shape, strokes, tmp_path):
    clip = kg.ClipSpec(4, 16, sampling="consecutive", crop="center", zoom=0.8)
    train = kg.data.from_directory(strokes, clip=clip, training=True)
    model = build_model(train.class_names, input_shape)
    with pytest.raises(ValueError, match=r"sampling='even'\. Received: a dataset"):
        model.evaluate(train)
    model.fit(train.take(1), shuffle=False, verbose=0)
    model.save(tmp_path / "a.keras")
    assert kg.clip_of(kg.applications.load(tmp_path / "a.keras")) == clip
    assert kg.clip_of(kg.applications.with_classes(model, ["a", "b"])) == clip
    with pytest.raises(ValueError, match="like=model"):
        model.fit(train, validation_data=kg.data.from_directory(strokes, frames=4, size=16))


def test_mismatched_modality_raises(strokes):
    masks = kg.data.from_directory(strokes, frames=4, size=16, modalities="mask")
    with pytest.raises(ValueError, match=r"modalities \('depth',\).*dataset with \('mask',\)"):
        build_model(masks.class_names, (4, 16, 16, 1)).fit(masks)


def test_pixels_divided_by_255_give_the_same_scores():
    model = TINY(input_shape=CLIPS.shape[1:], classes=4, classifier_activation=None)
    clips = np.concatenate([CLIPS, CLIPS[:1] % 2])  # The last is nearly black, and not scaled.
    mixed = clips / np.reshape([255, 1, 255, 1], (4, 1, 1, 1, 1))
    expected = model.predict_on_batch(clips)
    for actual in (model(mixed), model.predict(mixed, verbose=0), model(clips)):
        assert_close(actual, expected)


def test_normalized_pixels_raise(up_only):
    model = build_model(up_only.class_names)
    with pytest.raises(ValueError, match=r"expects raw rgb values.*Received: -1 to 1"):
        model.predict(np.sort(CLIPS, axis=3) / 127.5 - 1)
    with pytest.warns(UserWarning, match="expects raw rgb values"):
        model.predict(np.random.default_rng(0).normal(size=CLIPS.shape), verbose=0)
    with pytest.raises(ValueError, match="expects raw rgb values"):
        model.fit(up_only.map(lambda x, y: (keras.ops.cast(x, "float32") / 64 - 2, y)))
    depth = TINY(clip=kg.ClipSpec(4, 16, ["depth"], ranges={"depth": (500, 3000)}))
    with pytest.raises(ValueError, match="from about 500 to 3000"):
        depth.predict(np.full((1, 4, 16, 16, 1), 1.2))


@pytest.mark.parametrize("batch_size", [2, None])
def test_evaluate_accepts_transformed_dataset(batch_size, strokes):
    model = build_model()
    val = kg.data.from_directory(strokes, like=model, batch_size=batch_size)
    full, subset = kg.evaluate(model, val), kg.evaluate(model, val.take(2))
    count = 2 * (batch_size or 1)
    assert subset.labels.tolist() == full.labels[:count].tolist()
    assert_close(subset.scores, full.scores[:count])


def test_overshoot_after_dividing_by_255_is_still_scaled_back():
    model, clips = TINY(input_shape=CLIPS.shape[1:], classes=4), 1.1 * CLIPS
    assert_close(model(clips / 255), model(clips))


def test_one_shot_generator_loses_no_batch():
    clips, spec = iter(CLIPS.astype("float32")), tf.TensorSpec(CLIPS.shape[1:])
    dataset = tf.data.Dataset.from_generator(lambda: clips, output_signature=spec).batch(1)
    assert len(build_model().predict(dataset, verbose=0)) == 3


def test_labels_may_be_mapped_to_other_classes(up_only):
    model = set_constant_prediction(build_model(["idle", "gesture"]), 1)
    assert model.evaluate(up_only.map(lambda x, y: (x, 0 * y + 1)), verbose=0)[1] == 1
