import dataclasses
import os
import shutil

import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.data import Sample
from keras_gesture.data.video import VideoFile
from keras_gesture.training import feature_cache, probe_training, view_sampler
from keras_gesture.training.feature_cache import FeatureCache, compute_content_keys, prune_cache


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_cache, "get_feature_directory", lambda: tmp_path / "cache")
    return tmp_path / "cache"


def test_key_depends_on_every_byte_and_on_the_segment_but_not_on_names(tmp_path):
    rng = np.random.default_rng(0)
    content = rng.integers(256, size=2**20, dtype="uint8")
    content.tofile(tmp_path / "a.mp4")
    content.tofile(tmp_path / "b.mp4")
    sample = Sample({"rgb": tmp_path / "a.mp4"}, "wave")
    renamed = Sample({"rgb": tmp_path / "b.mp4"}, "push", person="ann")
    assert len(set(compute_content_keys([sample, renamed]))) == 1

    changes = {"seconds": (0, 1)}, {"frames": (0, 9)}, {"fps": 10}
    samples = [sample, *(dataclasses.replace(sample, **change) for change in changes)]
    samples += [Sample({"rgb": content.reshape(-1, side, side, 1)}) for side in (8, 16)]
    for index in rng.choice(len(content), 5):
        content[index] ^= 1
        content.tofile(path := tmp_path / f"{index}.mp4")
        samples.append(Sample({"rgb": path}))
    assert len(set(compute_content_keys(samples))) == len(samples)


def test_other_settings_and_damaged_files_are_misses(cache_directory):
    FeatureCache("a").store("key", {"x": np.arange(100)})
    assert FeatureCache("a").load("key")["x"].tolist() == [*range(100)]
    assert FeatureCache("b").load("key") == FeatureCache("a").load("other") == {}
    (path,) = cache_directory.iterdir()
    content = path.read_bytes()
    for damaged in (b"", content[:-40], content[:500] + b"\xff" + content[501:]):
        path.write_bytes(damaged)
        assert FeatureCache("a").load("key") == {}


def test_an_unwritable_cache_is_ignored(cache_directory):
    cache_directory.write_text("not a directory")
    FeatureCache().store("key", {"x": np.zeros(1)})
    prune_cache()
    assert FeatureCache().load("key") == {}


def test_pruning_keeps_the_most_recently_used_files(cache_directory, monkeypatch):
    cache = FeatureCache()
    for key in "abcd":
        cache.store(key, {"x": np.zeros(1000, "uint8")})
    for path in cache_directory.iterdir():
        os.utime(path, (0, 0))
    assert all(map(cache.load, "ac"))
    monkeypatch.setattr(feature_cache, "_MAX_CACHE_BYTES", 2 * path.stat().st_size)
    prune_cache()
    assert [key for key in "abcd" if cache.load(key)] == ["a", "c"]


def test_retraining_decodes_only_new_videos_and_matches_an_uncached_run(
    strokes, cache_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(probe_training, "_load_imagenet_weights", lambda: None)
    monkeypatch.setattr(view_sampler, "_TARGET_TOTAL_VIEWS", 30)
    monkeypatch.setattr(view_sampler, "_IDLE_SCENE_COUNT", 3)
    train, val = shutil.copytree(strokes, tmp_path / "train"), tmp_path / "val"
    kg.data.draw_strokes(val, clips=1, seed=1)
    added = (train / "down/01.mp4").rename(tmp_path / "added.mp4")
    options = {"modalities": ["rgb"], "flip": [("left", "right")]}
    kg.finetune(train, val, **options)  # With three views per video; the next runs have two.

    added = added.rename(train / "down/00.mp4")
    (train / "left/02.mp4").rename(train / "up/relabeled.mp4")
    decoded, decode = set(), VideoFile.iterate_frames

    def record_decode(video, indices):
        decoded.add(video.name)
        return decode(video, indices)

    monkeypatch.setattr(VideoFile, "iterate_frames", record_decode)
    actual = kg.finetune(train, val, **options)
    assert decoded == {str(added)}

    shutil.rmtree(cache_directory)
    expected = kg.finetune(train, val, **options)
    assert len(decoded) == 16
    for pair in zip(actual.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_array_equal(*pair)
    np.testing.assert_allclose(actual.report.scores, kg.evaluate(actual, val).scores, atol=1e-4)
