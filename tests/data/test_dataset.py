import shutil
import unicodedata

import cv2
import numpy as np
import pytest

import keras_gesture as kg
from tests.data.videos import encode_video, make_numbered_frames, read_frame_numbers
from tests.helpers import build_tiny_model


@pytest.fixture
def dataset_directory(tmp_path):
    """Video n of class c has 40 frames, numbered from 1000 * c + 100 * n."""
    for c, label in enumerate(["class2", "class10"]):
        for n in range(3):
            encode_video(
                tmp_path / label / f"{n}.mp4",
                make_numbered_frames(1000 * c + 100 * n + np.arange(40)),
            )
    return tmp_path


def load_dataset(path, **options):
    options = {"frames": 4, "size": (32, 72), "batch_size": None} | options
    return kg.data.from_directory(path, **options)


def read_epoch(dataset):
    return [(read_frame_numbers(clip), int(label)) for clip, label in dataset]


def test_from_directory_returns_clips_labels_and_attributes(dataset_directory):
    (dataset_directory / ".ipynb_checkpoints").mkdir()
    (dataset_directory / "class2" / ".DS_Store").touch()
    (dataset_directory / "class2" / "._0.mp4").touch()
    dataset = load_dataset(dataset_directory)
    assert dataset.class_names == ["class2", "class10"]
    assert dataset.clip == kg.ClipSpec(4, (32, 72))
    starts = [(1000 * c + 100 * n, c) for c in range(2) for n in range(3)]
    assert read_epoch(dataset) == [([s + 5, s + 15, s + 25, s + 35], c) for s, c in starts]
    batches = kg.data.from_directory(dataset_directory, batch_size=4)
    assert len(batches) == 2
    assert [tuple(clips.shape) for clips, _ in batches] == [(n, 16, 112, 112, 3) for n in (4, 2)]


def test_training_clips_depend_on_seed_and_epoch_but_not_cache(dataset_directory):
    def read_two_epochs(**options):
        dataset = load_dataset(dataset_directory, training=True, **options)
        return [np.stack([clip for clip, _ in dataset]) for _ in range(2)]

    first = read_two_epochs()
    assert (first[0] != first[1]).any()
    np.testing.assert_array_equal(first, read_two_epochs(cache_gb=0))
    assert (first[0] != read_two_epochs(seed=1)[0]).any()


def test_each_sample_appears_once_per_epoch_with_its_label(dataset_directory):
    dataset = load_dataset(
        dataset_directory, training=True, augmentation=kg.data.Augmentation(crop="fixed")
    )
    orders = [
        [(frames[0] // 100, label) for frames, label in read_epoch(dataset)] for _ in range(3)
    ]
    assert all(
        sorted(order) == [(0, 0), (1, 0), (2, 0), (10, 1), (11, 1), (12, 1)] for order in orders
    )
    assert len(set(map(tuple, orders))) > 1


def test_cached_epochs_do_not_read_files(dataset_directory):
    dataset = load_dataset(dataset_directory, training=True)
    shutil.rmtree(dataset_directory)
    assert len(read_epoch(dataset)) == 6


def test_frames_are_sampled_by_time_and_short_videos_repeat(tmp_path):
    times = [*range(0, 300, 10), 1000, 2000, 3000, 3990]  # 30 frames at 100 fps, then 1 fps.
    encode_video(
        tmp_path / "a" / "1 variable.mkv",
        make_numbered_frames(range(34)),
        "ffv1",
        times=times,
        fps=100,
    )
    encode_video(tmp_path / "a" / "2 short.mp4", make_numbered_frames(range(2)))
    assert [frames for frames, _ in read_epoch(load_dataset(tmp_path))] == [
        [29, 30, 31, 32],
        [0, 0, 1, 1],
    ]


def test_like_model_sets_label_order(dataset_directory):
    model = build_tiny_model(["other", "class10", "class2"], kg.ClipSpec(2, (32, 72)))
    dataset = kg.data.from_directory(dataset_directory, like=model, batch_size=None)
    assert [label for _, label in read_epoch(dataset)] == [2, 2, 2, 1, 1, 1]
    assert (dataset.class_names, dataset.clip) == (kg.class_names_of(model), kg.clip_of(model))
    with pytest.raises(ValueError, match=r"class10.0\.mp4: its class 'class10' is not one of"):
        kg.data.from_directory(dataset_directory, like=build_tiny_model(["class2", "other"]))


def test_class_names_are_unicode_normalized(tmp_path):
    encode_video(
        tmp_path / unicodedata.normalize("NFD", "été") / "1.mp4", make_numbered_frames([0])
    )
    assert read_epoch(load_dataset(tmp_path, class_names=["hiver", "été"]))[0][1] == 1


def test_unreadable_files_raise_together_or_are_skipped_with_a_warning(dataset_directory, caplog):
    (dataset_directory / "class2" / "0.mp4").write_bytes(b"")
    (dataset_directory / "class10" / "1.mp4").write_text("junk")
    with pytest.raises(
        ValueError, match=r"(?s)2 of 6 .*0\.mp4: the file is empty.*1\.mp4: it is not"
    ):
        load_dataset(dataset_directory)
    dataset = load_dataset(dataset_directory, skip_broken=True)
    assert [frames[0] // 100 for frames, _ in read_epoch(dataset)] == [1, 2, 10, 12]
    assert len(dataset) == len(dataset.catalog.samples) == 4
    (record,) = [record for record in caplog.records if record.name == "keras_gesture"]
    assert record.levelname == "WARNING"
    assert "0.mp4: the file is empty" in record.getMessage()


def test_invalid_layouts_raise(dataset_directory):
    with pytest.raises(ValueError, match="contains no class directories"):
        load_dataset(dataset_directory / "class2")
    with pytest.raises(FileNotFoundError, match="missing"):
        load_dataset(dataset_directory / "missing")
    (dataset_directory / "empty").mkdir()
    with pytest.raises(ValueError, match=r"no videos to train on.*empty"):
        load_dataset(dataset_directory, training=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("train/wave/1.mp4", "contains splits, not classes"),
        ("wave/depth/1.mp4", "must be in one directory"),
        ("wave/1/rgb.mp4", "must be in one directory"),
    ],
)
def test_ambiguous_layouts_raise(name, message, tmp_path):
    encode_video(tmp_path / name, make_numbered_frames([0]))
    with pytest.raises(ValueError, match=message):
        load_dataset(tmp_path)


def test_extra_image_does_not_hide_frame_directories(tmp_path):
    for name in ("1/1.png", "2/1.png", "preview.jpg"):
        (tmp_path / "wave/ann" / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(tmp_path / "wave/ann" / name), make_numbered_frames([0])[0])
    assert len(load_dataset(tmp_path)) == 2


def test_depth_is_detected_preserved_and_range_estimated(tmp_path):
    depth = np.full((6, 40, 40, 1), 3000, "uint16")
    depth[:, :13], depth[:, :, :7] = 1000, 0
    encode_video(tmp_path / "push" / "1.mkv", depth, "ffv1", "gray16le")
    dataset = load_dataset(tmp_path, size=16)
    assert dataset.clip.modalities == ("depth",)
    assert dataset.clip.ranges == {"depth": (900, 3100)}
    assert np.unique(next(iter(dataset))[0]).tolist() == [0, 1000, 3000]
    with pytest.raises(ValueError, match="expected rgb, received 16-bit depth"):
        load_dataset(tmp_path, modalities=["rgb"])
    encode_video(tmp_path / "push" / "2.mp4", make_numbered_frames([0]))
    with pytest.raises(ValueError, match=r"2\.mp4: it is 8-bit"):
        load_dataset(tmp_path, like=dataset, size=16)
