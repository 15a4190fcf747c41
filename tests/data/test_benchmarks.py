import shutil

import cv2
import keras
import pytest

import keras_gesture as kg
from keras_gesture.data.benchmarks import read
from tests.data.videos import encode_video, make_numbered_frames, read_frame_numbers


def images(directory, count, pattern="{:06}.jpg"):
    """Writes `count` frames, each displaying the one-based number in its file name."""
    directory.mkdir(parents=True)
    for n, frame in enumerate(make_numbered_frames(range(1, count + 1)), 1):
        cv2.imwrite(str(directory / pattern.format(n)), frame)


def text(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode())


def load_frames_and_labels(reader, root, split, frames, **options):
    dataset = reader(root, split, frames=frames, size=(32, 72), batch_size=None, **options)
    return [
        (keras.tree.map_structure(read_frame_numbers, clip), dataset.class_names[label])
        for clip, label in dataset
    ]


@pytest.mark.parametrize(
    ("name", "directory", "options", "counts", "classes"),
    [
        ("jester", "jester", {}, {"train": 118_562, "val": 14_787, "test": 14_743}, 27),
        ("isogd", "isogd", {}, {"train": 35_878, "val": 5_784}, 249),
        ("nvgesture", "nvgesture", {}, {"train": 1_050, "test": 482}, 25),
        ("ipn_hand", "ipn", {}, {"train": 3_117, "test": 1_101}, 13),
        ("ipn_hand", "ipn", {"background": True}, {"train": 4_039, "test": 1_610}, 14),
    ],
)
def test_sample_counts_match_published_annotations(
    name, directory, options, counts, classes, footage
):
    catalogs = {
        split: read(name, footage / "formats" / directory, split, **options) for split in counts
    }
    assert {split: len(catalog.samples) for split, catalog in catalogs.items()} == counts
    assert set(catalogs["train"].get_label_indices()) == set(range(classes))


def test_egogesture_splits_partition_published_annotations(footage):
    root = footage / "formats/egogesture"
    official = [read("egogesture", root, split) for split in ("train", "val", "test")]
    assert [{s.person for s in c.samples} for c in official] == [{"3"}, {"1", "33"}, {"2"}]
    lines = [line for path in root.rglob("*.csv") for line in path.read_text().split()]
    total = sum(line[0].isdigit() for line in lines)
    assert sum(len(catalog.samples) for catalog in official) == total
    assert (
        sum(len(read("egogesture", root, f"random-{s}").samples) for s in ("train", "test"))
        == total
    )
    assert "no labels for the subjects [7, 12," in official[1].gaps[0]


def test_partial_download_reports_missing_files_and_loads_the_rest(footage):
    with pytest.raises(
        ValueError, match=r"(?s)of 118562 samples.*20bn-jester-v1/34870: there is no"
    ):
        kg.data.jester(footage / "formats/jester", "train")
    actual = {
        sample.name.rpartition("/")[2]: sample.label
        for split in ("train", "val")
        for sample in read("jester", footage / "formats/jester", split).samples
        if sample.name.endswith(("/24", "/177"))
    }
    assert actual == {"24": "Turning Hand Clockwise", "177": "Thumb Down"}
    assert read("jester", footage / "formats/jester", "test").class_names[0] == "Swiping Left"
    assert (
        sorted(read("jester", footage / "formats/jester", "test").class_names)
        == kg.weights.converters.published.JESTER_LABELS
    )
    options = {"frames": 80, "size": (240, 320), "batch_size": None, "modalities": "depth"}
    depth = kg.data.nvgesture(footage / "formats/nvgesture", "train", skip_broken=True, **options)
    recording = kg.data.read_video(depth.catalog.samples[0].files["depth"])
    recording[recording < 20] = 0  # Codec ringing in invalid regions.
    assert (next(iter(depth))[0].numpy() == recording[146:226, :, :, :1]).all()


def test_jester_reads_original_and_kaggle_layouts(tmp_path):
    text(tmp_path / "a/jester-v1-labels.csv", "Thumb Up\nNo gesture\n")
    text(tmp_path / "a/jester-v1-validation.csv", "7;No gesture\n")
    text(tmp_path / "a/jester-v1-test.csv", "7\n")
    images(tmp_path / "a/20bn-jester-v1/7", 3)
    header = "video_id,label,frames,label_id,shape,format\r\n"
    for split in ("Train", "Validation"):
        text(tmp_path / f"b/{split}.csv", f'{header}7,No gesture,3,1,"(100, 176)",JPEG\r\n')
    images(tmp_path / "b/Validation/7", 3)
    for copy in "ab":
        assert load_frames_and_labels(kg.data.jester, tmp_path / copy, "val", 3) == [
            ([1, 2, 3], "No gesture")
        ]
    assert next(iter(kg.data.jester(tmp_path / "a", "test")))[1].numpy().tolist() == [-1]


def test_isogd_pairs_rgb_and_depth(tmp_path):
    text(tmp_path / "valid_list.txt", "valid/001/M_00001.avi valid/001/K_00001.avi 249\n")
    for prefix, first in [("M", 0), ("K", 10)]:
        encode_video(
            tmp_path / f"valid/001/{prefix}_00001.avi",
            make_numbered_frames(range(first, first + 2)),
            "mpeg4",
        )
    actual = load_frames_and_labels(kg.data.isogd, tmp_path, "val", 2, modalities=("rgb", "depth"))
    assert actual == [({"rgb": [0, 1], "depth": [10, 11]}, "249")]


def test_nvgesture_ranges_are_zero_based_and_half_open(tmp_path):
    line = "path:./Video_data/class_09/subject3_r0 depth:sk_depth:5:8 color:sk_color:5:8"
    line += " duo_left:duo_left:9:15 label:2 \n"
    text(tmp_path / "nvgesture_test_correct_cvpr2016_v2.lst", line)
    for name in ("sk_color", "sk_depth", "duo_left"):
        encode_video(
            tmp_path / f"Video_data/class_09/subject3_r0/{name}.avi",
            make_numbered_frames(range(20)),
            "mpeg4",
        )
    actual = load_frames_and_labels(
        kg.data.nvgesture, tmp_path, "test", 3, modalities=("rgb", "depth", "infrared")
    )
    assert actual == [({"rgb": [5, 6, 7], "depth": [5, 6, 7], "infrared": [10, 12, 14]}, "2")]
    (recording,) = kg.data.whole_recordings(read("nvgesture", tmp_path, "test"))
    assert recording.segments() == [("2", 5 / 25, 8 / 25)]


def test_ipn_hand_ranges_are_one_based_and_inclusive(tmp_path):
    video = "1CM1_4_R_#229"
    rows = f"video,label,id,t_start,t_end,frames\r\n{video},D0X,1,1,4,4\r\n{video},G11,14,5,7,3\r\n"
    text(tmp_path / "annotations/Annot_TrainList.txt", rows)
    for subdirectory in ("frames", "segment", "flow"):
        images(tmp_path / subdirectory / video, 9, video + "_{:06}.jpg")
    streams = ("rgb", "mask", "rgb_flow")
    expected = [(dict.fromkeys(streams, [5, 6, 7]), "G11")]  # noqa: RUF024
    assert (
        load_frames_and_labels(kg.data.ipn_hand, tmp_path, "train", 3, modalities=streams)
        == expected
    )
    (tmp_path / "frames" / video / f"{video}_000002.jpg").unlink()
    with pytest.raises(ValueError, match=r"1 frame\(s\) up to .*000009\.jpg are missing"):
        kg.data.ipn_hand(tmp_path, "train")
    shutil.rmtree(tmp_path / "frames")
    encode_video(tmp_path / f"videos/{video}.avi", make_numbered_frames(range(1, 10)), "mpeg4")
    assert load_frames_and_labels(kg.data.ipn_hand, tmp_path, "train", 3) == [([5, 6, 7], "G11")]


def test_egogesture_ranges_are_one_based_and_inclusive(tmp_path):
    text(tmp_path / "labels-final-revised1/subject02/scene1/group3.csv", "83,2,4\n1,7,9\n ,,")
    images(tmp_path / "images/Subject02/Scene1/color/RGB3", 10)
    images(tmp_path / "images/Subject02/Scene1/Depth/depth3", 9)
    with pytest.raises(ValueError, match=r"no labels for the subjects \[9, 11,"):
        kg.data.egogesture(tmp_path, "test")
    actual = load_frames_and_labels(
        kg.data.egogesture, tmp_path, "test", 3, modalities=("rgb", "depth"), skip_broken=True
    )
    assert actual == [
        ({"rgb": n, "depth": n}, label) for n, label in [([2, 3, 4], "83"), ([7, 8, 9], "1")]
    ]


def test_missing_or_truncated_annotations_raise(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"has no test_list\.txt"):
        kg.data.isogd(tmp_path, "test")
    text(tmp_path / "Annot_TestList.txt", "a,G01,4,1,9,9\na,G02,5,1")
    with pytest.raises(ValueError, match=r"Annot_TestList\.txt, line 2: cannot parse"):
        kg.data.ipn_hand(tmp_path, "test")
