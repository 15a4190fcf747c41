"""Directory and CSV layouts that must be read correctly or rejected."""

import pytest

import keras_gesture as kg


def touch_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def read_csv(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, "utf-8")
    return kg.data.read_catalog(tmp_path / "a.csv")


@pytest.mark.parametrize("spelling", ["Wave", "wave.", "\uff57\uff41\uff56\uff45", "wa\u200bve"])
def test_two_spellings_of_a_class_raise(spelling, tmp_path):
    with pytest.raises(ValueError, match="differ only in spelling"):
        read_csv(tmp_path, f"path,label\n1.mp4,wave\n2.mp4,{spelling}\n")
    touch_files(tmp_path / "set", "wave/1.mp4", f"{spelling}/2.mp4")
    if len(list((tmp_path / "set").iterdir())) == 2:  # Some file systems merge them.
        with pytest.raises(ValueError, match="differ only in spelling"):
            kg.data.read_catalog(tmp_path / "set")


@pytest.mark.parametrize("nested", ["val", "backup"])
def test_nested_dataset_raises(nested, tmp_path):
    touch_files(
        tmp_path,
        "up/1.mp4",
        "left/1.mp4",
        f"{nested}/up/2.mp4",
        f"{nested}/left/2.mp4",
        "zz/up/3.mp4",
    )
    with pytest.raises(ValueError, match=f"{nested} is not a class"):
        kg.data.read_catalog(tmp_path)


def test_classes_may_be_named_like_splits_or_people(tmp_path):
    touch_files(tmp_path, "1/1/a.mp4", "1/2/a.mp4", "2/1/a.mp4", "2/2/a.mp4", "train/a.mp4")
    assert kg.data.read_catalog(tmp_path).class_names == ["1", "2", "train"]


@pytest.mark.parametrize("target", ["..", "../..", ".", "../up"])
def test_symlink_to_a_visited_directory_raises(target, tmp_path):
    root = touch_files(tmp_path / "set", "left/1.mp4", "up/1.mp4")
    (root / "left/link").symlink_to(target)
    with pytest.raises(ValueError, match="same directory"):
        kg.data.read_catalog(root)


def test_symlink_to_an_external_directory_is_followed(tmp_path):
    touch_files(tmp_path, "set/left/1.mp4", "elsewhere/1.mp4")
    (tmp_path / "set/up").symlink_to(tmp_path / "elsewhere")
    assert [s.label for s in kg.data.read_catalog(tmp_path / "set").samples] == ["left", "up"]


def test_excessive_nesting_depth_raises(tmp_path):
    touch_files(tmp_path, "left/" + "d/" * 40 + "1.mp4")
    with pytest.raises(ValueError, match="nesting depth of 32"):
        kg.data.read_catalog(tmp_path)


@pytest.mark.parametrize(
    "columns",
    [
        "t_start,t_end",
        "StartTime,EndTime",
        "from,to",
        "onset,duration",
        "first frame,last frame",
        "gesture_start,gesture_end",
        "t0,t1",
        "offset,duration",
    ],
)
def test_nonstandard_time_columns_raise(columns, tmp_path):
    with pytest.raises(ValueError, match="rename the columns"):
        read_csv(tmp_path, f"path,label,{columns}\na.mp4,wave,1,2\nb.mp4,wave,3,4\n")


def test_rows_that_differ_in_an_unknown_column_are_not_merged(tmp_path):
    with pytest.raises(ValueError, match=r"line 3.*another 'debut'"):
        read_csv(tmp_path, "path,label,debut,fin\na.mp4,wave,1,2\na.mp4,wave,3,4\n")
    assert len(read_csv(tmp_path, "path,label,duration\na.mp4,wave,1\nb.mp4,wave,3\n").samples) == 2


@pytest.mark.parametrize(
    "column", ["subject", "Signer ID", "participant_id", "person_id", "person_uid", "user"]
)
def test_person_column_synonyms_are_recognized(column, tmp_path):
    catalog = read_csv(tmp_path, f"path,label,{column}\na.mp4,wave,ann\nb.mp4,wave,bob\n")
    assert [sample.person for sample in catalog.samples] == ["ann", "bob"]


def test_jester_test_labels_are_read_from_the_answers_file(tmp_path):
    (tmp_path / "labels").mkdir()
    files = {"labels": "Stop\nWave\n", "test": "7\n9\n", "test-answers": "7;Wave\n9;Stop\n"}
    for name, text in files.items():
        (tmp_path / f"labels/{name}.csv").write_text(text)
    catalog = kg.data.benchmarks.read("jester", tmp_path, "test")
    assert catalog.get_label_indices().tolist() == [1, 0]
