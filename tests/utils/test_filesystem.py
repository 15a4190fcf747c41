import errno
import os

import pytest

from keras_gesture.utils.filesystem import (
    atomic_path,
    check_outside_inputs,
    compute_fingerprint,
    read_json,
)
from tests.helpers import start_python


def test_scratch_directories_of_dead_processes_are_removed_and_live_ones_kept(tmp_path):
    code = """
        import sys, time
        from keras_gesture.utils.filesystem import atomic_path
        with atomic_path(sys.argv[1]) as path:
            path.write_text("partial")
            print(flush=True)
            time.sleep(60)
    """
    with start_python(code, tmp_path / "first") as process:
        process.stdout.readline()
        with atomic_path(tmp_path / "second") as path:
            path.touch()
        assert [path.read_text() for path in tmp_path.glob(".*/first")] == ["partial"]
        process.kill()
    with atomic_path(tmp_path / "third") as path:
        path.touch()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["second", "third"]


def test_a_full_disk_names_the_output_and_keeps_the_old_file(tmp_path):
    (output := tmp_path / "out").write_text("old")
    with pytest.raises(OSError, match=r"Cannot write .*out: No space"), atomic_path(output):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "output", ["set/a", "set/new/b", "other/../set/b", "link/b", "file_link", "hard_link"]
)
def test_inputs_are_recognized_by_any_spelling(output, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("set", "other"):
        (tmp_path / name).mkdir()
    (tmp_path / "set/a").touch()
    (tmp_path / "link").symlink_to("set")
    (tmp_path / "file_link").symlink_to("set/a")
    (tmp_path / "hard_link").hardlink_to("set/a")
    with pytest.raises(ValueError, match="the input set"):
        check_outside_inputs(output, ["set", "set/a"])
    check_outside_inputs("set2/a", ["set", "set/a", "missing"])


def test_fingerprints_follow_content_and_not_names(tmp_path):
    for name, content in {"a": b"xy", "b": b"xy", "c": b"xz", "d": b"", "e": b""}.items():
        (tmp_path / name).write_bytes(content)
    a, b, c, d, e = (compute_fingerprint(tmp_path / name) for name in "abcde")
    assert a == b
    assert len({a, c, d, e}) == 4


def test_deep_json_is_a_value_error(tmp_path):
    (tmp_path / "a").write_text("[" * 10**6)
    with pytest.raises(ValueError, match="nested too deeply"):
        read_json(tmp_path / "a", 2**20)
