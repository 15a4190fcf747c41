import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.data import Catalog, Sample
from tests.data.videos import encode_video, make_numbered_frames, read_frame_numbers

CANONICAL_CSV = (
    "path,label,start,end,person\nsub/take.mp4,wave,0.4,1.2,ann\nsub/take.mp4,été,61,62.2,bo\n"
)
CSV_DIALECTS = {
    "windows": "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n").replace("/", "\\"),
    "european": "sep=;\nPath;Label;Start;End;Person\nsub/take.mp4;wave;0,4;1,2;ann\n"
    ";;;;\nsub/take.mp4;été;61;62,200;bo",
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "free_form": "My takes\n\nlabel, end, start, path, person, note\n"
    'wave , 0:01.2, .4, "sub/take.mp4", ann\n'
    'été, 1:02.2, 0:01:01, sub/take.mp4, bo, "a, b"\n',
}


def write_csv(directory, text):
    (directory / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return directory / "labels.csv"


@pytest.mark.parametrize("name", CSV_DIALECTS)
def test_csv_dialects_give_the_same_catalog(name, tmp_path):
    expected = kg.data.read_catalog(write_csv(tmp_path, CANONICAL_CSV))
    assert expected.samples[1] == Sample(
        {"": tmp_path / "sub/take.mp4"}, "été", (61, 62.2), person="bo"
    )
    assert kg.data.read_catalog(write_csv(tmp_path, CSV_DIALECTS[name])) == expected


def test_segments_select_their_frames_and_group_into_one_recording(tmp_path):
    encode_video(tmp_path / "sub/take.mp4", make_numbered_frames(range(1600)))
    dataset = kg.data.from_directory(
        write_csv(tmp_path, CANONICAL_CSV), frames=10, size=(32, 72), batch_size=None
    )
    assert [read_frame_numbers(clip) for clip, _ in dataset] == [
        [*range(11, 30, 2)],
        [*range(1526, 1555, 3)],
    ]
    (recording,) = kg.data.whole_recordings(dataset.catalog)
    assert recording.segments() == [("wave", 0.4, 1.2), ("été", 61, 62.2)]
    assert [time for time, _ in recording.frames()] == pytest.approx(np.arange(1600) / 25)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.mp4,wave\n", "expected a header row"),
        ("path,label,start,halt\na.mp4,x,0,1\n", "must be used together"),
        ("path,label\n", "lists no samples"),
        ("path,label\na.mp4,x\na.mp4,y\n", "line 3: .* already labeled"),
        ("path,label\na.mp4,\n", "line 2: the label is missing"),
        ("path,label\na.mp4,wave,slowly\n", "line 2: more cells"),
        ("path,label,start,end\na.mp4,wave,soon\n", "line 2: 'soon' is not a time"),
        ('path,label,start,end\na.mp4,wave,"1,500"\n', "ambiguous"),
        (
            "path,label,start,end\na.mp4,wave,2,1\n",
            "`end` must exceed `start`. Received: start=2, end=1",
        ),
        ("path,label,start_frame\na.mp4,wave,2\n", r"rename the columns \['start_frame'\]"),
        ("path,label\na.mp4,Wave\nb.mp4,wave\n", "'Wave' and 'wave' differ only in spelling"),
        ("path,label\na.mp4,été\n".encode("cp1252"), "not UTF-8"),
        ("path,label,start,end\na.mp4,wave,0,90\n", r"a\.mp4: it ends at 0\.40 s"),
        ("path,label\nhttp://127.0.0.1:9/a.mp4,wave\n", "no such file"),
    ],
)
def test_invalid_csv_raises(text, message, tmp_path):
    encode_video(tmp_path / "a.mp4", make_numbered_frames(range(10)))
    with pytest.raises(ValueError, match=message):
        kg.data.from_directory(write_csv(tmp_path, text))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("by", ["person", "random"])
def test_splits_are_seeded_stratified_and_disjoint(by, seed):
    rng = np.random.default_rng(seed)
    labels, people = rng.choice(list("abc"), 300, p=[0.6, 0.3, 0.1]), rng.integers(10, size=300)
    samples = [Sample({"": str(n)}, labels[n], person=str(people[n])) for n in range(300)]
    catalog = Catalog(samples, list("abc"))
    train, val = catalog.split(0.2, by=by, seed=seed)
    assert sorted(int(s.name) for s in [*train.samples, *val.samples]) == list(range(300))
    fractions = np.bincount(val.get_label_indices()) / np.bincount(catalog.get_label_indices())
    np.testing.assert_allclose(fractions, 0.2, atol=0.06 if by == "person" else 0.02)
    assert val == catalog.split(0.2, by=by, seed=seed)[1]
    assert ({s.person for s in train.samples} & {s.person for s in val.samples} == set()) == (
        by == "person"
    )


def test_person_is_read_from_subdirectory(tmp_path):
    # The contents must differ, because identical files are grouped as copies of one recording.
    for index, name in enumerate(["a/ann", "a/bo", "b/ann", "b/bo"]):
        encode_video(tmp_path / name / "1.mp4", make_numbered_frames([index]))
    catalog = kg.data.read_catalog(tmp_path)
    assert [sample.person for sample in catalog.samples] == ["ann", "bo", "ann", "bo"]
    _, val = catalog.split()
    assert len(val.samples) == 2
    assert len({sample.person for sample in val.samples}) == 1
