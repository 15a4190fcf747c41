"""The arguments of `from_directory` that follow Keras's own loaders."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_gesture as kg
from tests.helpers import build_tiny_model

PEOPLE = "ann", "bob", "cy", "di"


def load(path, **options):
    return kg.data.from_directory(path, **{"frames": 4, "size": 16, "batch_size": 64} | options)


def read_batch(dataset):
    return next(dataset.as_numpy_iterator())


def read_ids(dataset):
    """Returns the id of each clip, which is the value of all its pixels."""
    return read_batch(dataset)[0][:, 0, 0, 0, 0].tolist()


def write_videos(root, directories):
    for index, directory in enumerate(directories, 1):
        (root / directory).mkdir(parents=True, exist_ok=True)
        np.save(root / directory / f"{index:02}.npy", np.full((4, 16, 16, 3), 10 * index, "uint8"))
    return root


@pytest.fixture
def people(tmp_path):
    directories = [f"{label}/{name}" for label in ("push", "wave") for name in PEOPLE * 2]
    return write_videos(tmp_path / "people", directories)


@pytest.mark.parametrize("seed", range(3))
def test_separate_calls_partition_the_people(people, seed):
    split = {"validation_split": 0.25, "seed": seed}
    train, val = load(people, subset="both", **split)
    names = [{Path(path).parent.name for path in x.file_paths} for x in (train, val)]
    assert len(names[1]) == 1 and names[0] == set(PEOPLE) - names[1]
    assert sorted(train.file_paths + val.file_paths) == sorted(map(str, people.rglob("*.npy")))
    assert load(people, subset="training", **split).file_paths == train.file_paths
    assert load(people, subset="validation", like=train, **split).file_paths == val.file_paths


@pytest.mark.parametrize("seed", range(3))
def test_duplicates_stay_together_with_any_label_order_or_broken_file(tmp_path, seed):
    write_videos(tmp_path, ["push", "wave"] * 6)
    for path in list(tmp_path.rglob("*.npy")):
        shutil.copy(path, path.with_stem(f"{path.stem} copy"))
    (tmp_path / "push/00.npy").write_bytes(b"corrupt")
    options = {"validation_split": 0.3, "seed": seed, "skip_broken": True}
    train = read_ids(load(tmp_path, subset="training", **options))
    val = read_ids(load(tmp_path, subset="validation", class_names=["wave", "push"], **options))
    assert val and set(train).isdisjoint(val) and len(train + val) == 24


def test_split_that_would_divide_a_person_raises(tmp_path):
    write_videos(tmp_path, ["push/ann", "wave/bob"] * 2)
    with pytest.raises(ValueError, match="No split by person"):
        load(tmp_path, validation_split=0.5, subset="both")


def test_validation_subset_that_overlaps_like_raises(people):
    train = load(people, validation_split=0.25, subset="training")
    with pytest.raises(ValueError, match="overlaps the training subset `like`"):
        load(people, validation_split=0.5, subset="validation", like=train)


def test_only_the_training_subset_is_shuffled_and_augmented(people):
    def list_file_ids(dataset):
        return [10 * int(Path(path).stem) for path in dataset.file_paths]

    train, val = load(people, validation_split=0.5, subset="both", training=True, shuffle=True)
    assert read_ids(val) == list_file_ids(val)
    assert sorted(read_ids(train)) != sorted(list_file_ids(train))
    val = load(people, validation_split=0.5, subset="validation", training=True)
    assert read_ids(val) == list_file_ids(val)
    train = load(people, validation_split=0.5, subset="training")
    epochs = read_ids(train), read_ids(train)
    assert epochs[0] != epochs[1] and sorted(epochs[0]) == sorted(list_file_ids(train))
    labels = read_batch(load(people, training=True, shuffle=False))[1]
    assert labels.tolist() == [0] * 8 + [1] * 8


@pytest.mark.parametrize("batch_size", [64, None])
@pytest.mark.parametrize("label_mode", ["int", "categorical", "binary"])
def test_labels_and_file_paths_equal_those_of_keras(tmp_path, label_mode, batch_size):
    for name in ("push/1.png", "wave/1.png", "wave/2.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        keras.utils.save_img(tmp_path / name, np.zeros((16, 16, 3), "uint8"), scale=False)
    options = {"label_mode": label_mode, "batch_size": batch_size, "shuffle": False}
    actual = load(tmp_path, **options)
    expected = keras.utils.image_dataset_from_directory(tmp_path, **options)
    assert actual.element_spec[1] == expected.element_spec[1]
    assert (actual.class_names, actual.file_paths) == (expected.class_names, expected.file_paths)
    np.testing.assert_equal(*([y for _, y in x.as_numpy_iterator()] for x in (actual, expected)))


def test_one_hot_labels_are_remapped_to_the_order_of_the_model(people):
    model = kg.layers.accelerate(build_tiny_model(["wave", "push"], deformable=False))
    model.compile(loss="categorical_crossentropy")
    dataset = load(people, label_mode="categorical")
    clips, one_hot = read_batch(dataset)
    expected = -np.log(model.predict_on_batch(clips)[one_hot[:, ::-1] == 1]).mean()
    assert model.evaluate(dataset, verbose=0) == pytest.approx(expected, rel=1e-4)


def test_binary_labels_are_accepted_for_one_sigmoid_output(people, tiny):
    model = kg.applications.get(tiny)(classes=1, classifier_activation="sigmoid")
    assert read_batch(load(people, like=model, label_mode="binary"))[1].shape == (16, 1)


def test_label_mode_none_yields_clips_of_flat_and_class_directories(people):
    model = build_tiny_model(["other", "classes"], deformable=False)
    for path, count in ((people / "wave/ann", 2), (people, 16)):
        dataset = load(path, like=model, label_mode=None)
        assert read_batch(dataset).shape == (count, 4, 16, 16, 3)
        assert len(dataset.file_paths) == count


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation_split": 0.2}, "must be set together"),
        ({"subset": "training"}, "must be set together"),
        ({"validation_split": 20, "subset": "both"}, "validation_split=20"),
        ({"validation_split": 0.2, "subset": "val"}, "subset='val'"),
        ({"label_mode": "one_hot"}, "label_mode='one_hot'"),
        ({"label_mode": "binary", "class_names": ["push", "wave", "ok"]}, "requires 2 classes"),
    ],
)
def test_invalid_arguments_raise(people, options, message):
    with pytest.raises(ValueError, match=message):
        load(people, **options)


def test_unlabeled_sample_has_no_one_hot_label():
    catalog = kg.data.Catalog([kg.data.Sample({"rgb": np.zeros((4, 16, 16, 3), "uint8")})], ["a"])
    with pytest.raises(ValueError, match="label_mode='categorical'` requires a label"):
        load(catalog, label_mode="categorical")
