import dataclasses
import shutil

import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.data import Catalog, Sample
from keras_gesture.data.catalog import find_groups
from keras_gesture.data.leakage import count_held_out, remove_training_samples
from keras_gesture.data.splits import assign_folds


def make_random_catalog(rng):
    """Returns segments of 12 recordings. Most have a person, in random letter case."""
    samples = []
    for recording in range(12):
        person = [None, "ann", "bob", "cy", "di"][recording % 5]
        for start, label in enumerate(rng.permutation([*"abc", *rng.choice([*"abc"], 2)])):
            spelling = person and rng.choice([person, person.title()])
            files = {"rgb": f"{recording}.mp4"}
            samples.append(Sample(files, str(label), (start, start + 1), person=spelling))
    return Catalog(samples, [*"abc"])


def get_keys(samples):
    return {s.name for s in samples} | {s.person.lower() for s in samples if s.person}


@pytest.mark.parametrize("seed", range(10))
def test_splits_and_folds_share_no_person_or_recording(seed):
    catalog = make_random_catalog(np.random.default_rng(seed))
    train, val = catalog.split(0.25, seed=seed)
    assert not get_keys(train.samples) & get_keys(val.samples)
    assert {s.label for s in train.samples} == {s.label for s in val.samples} == {*"abc"}
    assert len(train.samples) + len(val.samples) == 60
    folds = assign_folds(catalog.get_label_indices(), find_groups(catalog.samples), 5)
    for fold in set(folds):
        inside, outside = (np.array(catalog.samples)[(folds == fold) == x] for x in (True, False))
        assert not get_keys(inside) & get_keys(outside)


def test_single_recording_is_split_only_with_by_random():
    samples = [Sample({"rgb": "a.mp4"}, "ab"[n % 2], (n, n + 1)) for n in range(10)]
    catalog = Catalog(samples, ["a", "b"])
    with pytest.raises(ValueError, match="one recording stay in one split"):
        catalog.split()
    assert count_held_out(*catalog.split(by="random")) == {"segment": 2}
    folds = assign_folds(catalog.get_label_indices(), find_groups(samples), 5)
    assert folds.tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_duplicate_files_stay_in_one_split(strokes, tmp_path):
    for path in shutil.copytree(strokes, tmp_path / "set").glob("*/0?.mp4"):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))
    for seed in range(5):
        splits = kg.data.read_catalog(tmp_path / "set").split(0.3, seed=seed)
        train, val = ({s.paths[0].read_bytes() for s in split.samples} for split in splits)
        assert (len(train), len(val), len(train & val)) == (8, 4, 0)


@pytest.mark.parametrize("is_packed", [False, True])
def test_only_overlapping_validation_samples_are_removed(is_packed, strokes, tmp_path):
    def make_catalog(name, *rows):
        samples = [Sample({"rgb": strokes / path}, "a", span) for path, span in rows]
        if not is_packed:
            return Catalog(samples, ["a"])
        kg.data.pack(Catalog(samples, ["a"]), tmp_path / name)
        return kg.data.read_catalog(tmp_path / name)

    train = make_catalog("train", ("up/01.mp4", None), ("up/02.mp4", (0, 0.4)))
    spans = ("up/01.mp4", (0.2, 0.5)), ("up/02.mp4", (0.3, 0.6)), ("up/02.mp4", (0.4, 0.7))
    val = make_catalog("val", *spans, ("up/03.mp4", None))
    kept = remove_training_samples(train, val)
    assert kept.samples == val.samples[2:]
    assert count_held_out(train, kept) == {"segment": 1, "recording": 1}
    assert count_held_out(train, remove_training_samples(train, train)) == {"nothing": 2}


def test_duplicate_under_two_people_is_not_a_held_out_person(strokes):
    samples = kg.data.read_catalog(strokes).samples
    copies = [dataclasses.replace(x, person=name) for name in ("ann", "bob") for x in samples]
    train, val = kg.data.read_catalog(strokes).with_samples(copies).split(0.3)
    assert count_held_out(train, val) == {"recording": 8}


def test_split_falls_back_to_recordings_if_people_cannot_be_split():
    people = {0: "extra", 1: "more"}
    samples = [Sample({"rgb": f"{n}.mp4"}, "ab"[n % 2], person=people.get(n)) for n in range(8)]
    assert sorted(x.label for x in Catalog(samples, [*"ab"]).split(0.25)[1].samples) == ["a", "b"]
