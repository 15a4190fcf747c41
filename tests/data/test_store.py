import random
from contextlib import suppress

import pytest

import keras_gesture as kg
from keras_gesture.data.store import ClipStore


def create_store(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    return ClipStore(root, root / ".trash")


def read_files(root):
    """Maps the path of each file outside hidden directories to its content."""
    files = {x.relative_to(root).as_posix(): x.read_text() for x in root.rglob("*") if x.is_file()}
    return {path: text for path, text in files.items() if not path.startswith(".")}


def test_relabeling_moves_all_streams_and_overwrites_nothing(tmp_path):
    store = create_store(tmp_path, "a/ann/01.rgb.mp4", "a/ann/01.depth.mkv", "b/ann/01.rgb.mp4")
    store.move_clips(["a/ann/01.depth.mkv"], "B")
    assert read_files(tmp_path) == {
        "b/ann/01.rgb.mp4": "b/ann/01.rgb.mp4",
        "b/ann/02.rgb.mp4": "a/ann/01.rgb.mp4",
        "b/ann/02.depth.mkv": "a/ann/01.depth.mkv",
    }
    assert not list((tmp_path / "a").iterdir())


def test_names_that_the_reader_would_reject_are_refused(tmp_path):
    store = create_store(tmp_path, "a/ann/01.mp4", "a/ann/02.mp4", "b/01.mp4")
    expected = read_files(tmp_path)
    for label, person, stem in [
        *(("Ann", None, ""), ("train", None, ""), ("con", None, ""), ("é" * 101, None, "")),
        *(("a", "B", ""), ("a", "depth", ""), ("a", None, "02"), ("a", None, "02.depth")),
    ]:
        with pytest.raises((ValueError, FileExistsError)):
            store.move_clips(["a/ann/01.mp4"], label, person, stem)
    with pytest.raises(FileExistsError):
        store.rename_class("a", "B")
    assert (read_files(tmp_path), store.history) == (expected, [])


def test_undo_reverts_only_the_last_edit_and_overwrites_nothing(tmp_path):
    store = create_store(tmp_path, "a/01.mp4", "a/02.mp4", "a/03.mp4")
    store.delete_clips(["a/03.mp4"])
    store.delete_clips(["a/01.mp4", "a/02.mp4"])
    with pytest.raises(ValueError, match="not the last"):
        store.undo(store.history[0].id)
    (tmp_path / "a/01.mp4").write_text("new")
    with pytest.raises(FileExistsError):
        store.undo(store.history[1].id)
    assert read_files(tmp_path) == {"a/01.mp4": "new"}
    store.empty_trash()
    assert ([x.name for x in tmp_path.rglob("*.mp4")], store.history) == (["01.mp4"], [])


@pytest.mark.parametrize("seed", range(10))
def test_random_edits_lose_no_file_and_undo_restores_the_directory(tmp_path, seed):
    names = "a/01.mp4", "a/02.png", "a/ann/01.mp4", "b/01.mp4", "b/bob/01.mp4", "c/03.mp4"
    store, rng = create_store(tmp_path, *names), random.Random(seed)
    original, contents = read_files(tmp_path), list(names)
    for step in range(25):
        files = sorted(read_files(tmp_path))
        clip_ids = rng.sample(files, min(2, len(files)))
        label, person = rng.choice("abcdA"), rng.choice(["", "ann", "Bob"])
        with suppress(FileExistsError, FileNotFoundError):
            match rng.randrange(7):
                case 0:
                    store.delete_clips(clip_ids)
                case 1:
                    store.rename_class(label, rng.choice("abcdA"))
                case 2:
                    store.delete_class(label)
                case 3 | 4:
                    (path := tmp_path / rng.choice([".new.mp4", ".new.jpg"])).write_text(str(step))
                    contents.append(str(step))
                    store.add_clips([(path, label)], person)
                case _:
                    store.move_clips(clip_ids, label, rng.choice([None, person]))
        assert sorted(x.read_text() for x in tmp_path.rglob("*") if x.is_file()) == sorted(contents)
        if files := read_files(tmp_path):
            assert len(kg.data.read_catalog(tmp_path).samples) == len(files)
    while store.history:
        store.undo(store.history[-1].id)
    assert read_files(tmp_path) == original
