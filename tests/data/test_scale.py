"""Long videos, packed sets, downloads and `survey`."""

import functools
import http.server
import threading
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

import keras_gesture as kg
from keras_gesture.data import Catalog, Sample
from tests.data.test_benchmarks import images
from tests.data.videos import encode_video, make_numbered_frames, read_frame_numbers


def test_peak_memory_is_independent_of_video_length(tmp_path):
    frames = make_numbered_frames(range(7200), 64, 144)  # 200 MB.
    encode_video(tmp_path / "a/hour.mp4", frames, fps=2)
    kg.data.from_directory(Catalog([Sample({"rgb": make_numbered_frames([0])}, "a")], ["a"]))
    tracemalloc.start()
    dataset = kg.data.from_directory(tmp_path, frames=4, size=(64, 144), batch_size=None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert read_frame_numbers(next(iter(dataset))[0]) == [900, 2700, 4500, 6300]
    assert peak < 5e6


@pytest.fixture
def mixed_catalog(tmp_path):
    images(tmp_path / "frames", 12)
    video_path = encode_video(tmp_path / "video.mp4", make_numbered_frames(range(100)))
    samples = [
        Sample({"rgb": video_path}, "b", person="ann"),
        Sample({"rgb": video_path}, "a", seconds=(1, 2)),
        Sample({"rgb": tmp_path / "frames"}, "a", frames=(2, 10), fps=12),
        Sample({"rgb": make_numbered_frames(range(5))}, "b"),
    ]
    return Catalog(samples, ["b", "a"])


def test_packed_set_matches_unpacked_clips(mixed_catalog, tmp_path):
    kg.data.pack(mixed_catalog, tmp_path / "packed", shard_mb=0.005)
    options = {"frames": 4, "size": (32, 72), "batch_size": None, "training": True}
    unpacked, packed = (
        kg.data.from_directory(data, **options) for data in (mixed_catalog, tmp_path / "packed")
    )
    assert packed.class_names == ["b", "a"]
    assert packed.catalog.samples[0].person == "ann"
    differences = []
    for (expected, expected_label), (actual, actual_label) in zip(unpacked, packed, strict=True):
        assert expected_label == actual_label
        differences.append(abs(actual.numpy().astype(int) - expected.numpy()).mean())
    assert sorted(differences)[:3] == [0, 0, 0]  # Only the video segment is re-encoded.
    assert max(differences) < 2

    shards = sorted(map(str, (tmp_path / "packed").glob("*.tfrecord")))
    records = [tf.train.Example.FromString(r.numpy()) for r in tf.data.TFRecordDataset(shards)]
    assert len(shards) > 1
    labels = [record.features.feature["label"].bytes_list.value[0] for record in records]
    assert labels == [b"b", b"a", b"a", b"b"]


def test_depth_is_packed_losslessly(tmp_path):
    depth = np.random.default_rng(0).integers(0, 2**16, (6, 8, 8, 1), "uint16")
    kg.data.pack(
        Catalog([Sample({"rgb": make_numbered_frames(range(6)), "depth": depth}, "a")], ["a"]),
        tmp_path / "p",
    )
    clips, _ = next(iter(kg.data.from_directory(tmp_path / "p", frames=6, size=8)))
    np.testing.assert_array_equal(clips["depth"][0], depth)


def test_pack_is_atomic_rejects_existing_output_and_detects_corruption(mixed_catalog, tmp_path):
    with pytest.raises(FileExistsError):
        kg.data.pack(mixed_catalog, tmp_path / "frames")
    broken = mixed_catalog.with_samples(
        [*mixed_catalog.samples, Sample({"rgb": "missing.mp4"}, "a")]
    )
    with pytest.raises(ValueError, match=r"missing\.mp4"):
        kg.data.pack(broken, tmp_path / "packed")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["frames", "video.mp4"]
    kg.data.pack(broken, tmp_path / "packed", skip_broken=True)
    shard = tmp_path / "packed/shard-00000.tfrecord"
    shard.write_bytes(shard.read_bytes()[:-50])
    with pytest.raises(
        ValueError, match=r"(?s)1 of 4 .*shard-00000\.tfrecord: the shard is corrupt"
    ):
        kg.data.from_directory(tmp_path / "packed")


def test_survey_detects_corruption_in_any_frame(mixed_catalog, tmp_path):
    (tmp_path / "frames/000004.jpg").write_bytes(b"junk")
    summary = kg.data.survey(mixed_catalog.with_classes(["a", "b", "c"])).to_dict()
    assert summary["classes"]["a"] == {
        "samples": 2,
        "readable": 1,
        "frames": [25] * 3,
        "seconds": [1] * 3,
    }
    assert summary["classes"]["b"]["frames"] == [5, 52.5, 100]
    assert "000004.jpg: the image is" in summary["problems"][0]
    assert summary["problems"][1:] == ["The class 'c' has no samples."]


def test_url_is_fetched_only_by_download(tmp_path):
    encode_video(tmp_path / "a.mp4", make_numbered_frames(range(3)))
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.mp4"
        with pytest.raises(FileNotFoundError, match="Only local files"):
            kg.data.read_video(url)
        assert not requests
        with kg.data.download(url) as path:
            assert read_frame_numbers(kg.data.read_video(path)) == [0, 1, 2]
        with (
            pytest.raises(OSError, match=r"a\.mp4x: the download failed.*404"),
            kg.data.download(url + "x"),
        ):
            pass
        server.shutdown()
