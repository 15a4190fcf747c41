"""`write_site` writes a whole site or nothing, and keeps every file that it did not write."""

import errno
import json
import re
from pathlib import Path

import pytest

from keras_gesture.exporting.web import check_site_directory, write_site
from tests.exporting.web.fake_step import write_fake_step
from tests.exporting.web.sites import RUNTIME_FILE_NAMES, copy_runtime

ROOT = Path(__file__).parents[3]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def other_step(tmp_path_factory):
    return write_fake_step(tmp_path_factory.mktemp("other") / "step.onnx", ["a", "b", "c"])


def test_default_runtime_is_the_tested_and_documented_release(fake_step, tmp_path):
    write_site(fake_step, site := tmp_path / "new/site")
    package = json.loads((ROOT / "package.json").read_text())
    expected = package["devDependencies"]["onnxruntime-web"]
    config = json.loads((site / "runtime.json").read_text())
    assert config["version"] == expected
    assert re.fullmatch(rf"https://.*/onnxruntime-web@{expected}/dist/", config["url"])
    manual = (ROOT / "docs/web.md").read_text()
    assert set(re.findall(r"onnxruntime-web[@-](\d+\.\d+\.\d+)", manual)) == {expected}
    assert all(name in manual for name in RUNTIME_FILE_NAMES)
    assert (site / "model.onnx").read_bytes() == fake_step.read_bytes()
    assert list(site.parent.iterdir()) == [site]


def test_second_export_replaces_only_its_own_files(fake_step, other_step, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("mine")
    write_site(fake_step, ".")
    before = read_files(Path())
    check_site_directory(".")
    write_site(other_step, ".")
    after = read_files(Path())
    assert after.keys() == before.keys()
    assert after[Path("notes.txt")] == b"mine"
    assert after[Path("model.onnx")] == other_step.read_bytes()


@pytest.mark.parametrize("has_earlier_export", [False, True])
@pytest.mark.parametrize("name", ["index.html", "model.onnx"])
def test_foreign_or_edited_file_is_not_replaced(name, has_earlier_export, fake_step, tmp_path):
    if has_earlier_export:
        write_site(fake_step, tmp_path)
    (tmp_path / name).write_text("mine")
    expected = read_files(tmp_path)
    with pytest.raises(FileExistsError, match=name):
        write_site(fake_step, tmp_path)
    assert read_files(tmp_path) == expected


def test_directory_is_checked_without_a_model(tmp_path):
    check_site_directory(tmp_path / "new/site")
    assert not list(tmp_path.iterdir())
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(FileExistsError, match=r"index\.html"):
        check_site_directory(tmp_path)
    with pytest.raises(NotADirectoryError, match=r"index\.html"):
        check_site_directory(tmp_path / "index.html")
    with pytest.raises(OSError, match=r"Cannot write .*index\.html/new"):
        check_site_directory(tmp_path / "index.html/new/site")
    (tmp_path / "index.html").rename(tmp_path / "model.onnx")
    with pytest.raises(FileExistsError, match=r"model\.onnx"):
        check_site_directory(tmp_path)


@pytest.mark.parametrize("name", ["existing", "new"])
def test_full_disk_changes_nothing(name, fake_step, other_step, tmp_path, monkeypatch):
    write_site(fake_step, tmp_path / "existing")
    expected, write_bytes = read_files(tmp_path), Path.write_bytes

    def fail_on_model(path, content):
        if path.name == "model.onnx":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", fail_on_model)
    with pytest.raises(OSError, match="No space left"):
        write_site(other_step, tmp_path / name)
    assert read_files(tmp_path) == expected
    assert not (tmp_path / "new").exists()


def test_file_that_is_not_a_step_is_refused(tmp_path):
    (tmp_path / "text.onnx").write_text("not a model")
    for path in tmp_path / "text.onnx", write_fake_step(tmp_path / "clip.onnx", is_step=False):
        with pytest.raises(ValueError, match=f"{path.name} is not a (valid ONNX|recognizer)"):
            write_site(path, tmp_path / "site")
    assert not (tmp_path / "site").exists()


def test_self_hosted_runtime_is_verified(fake_step, tmp_path):
    copy_runtime(tmp_path / "onnxruntime")
    write_site(fake_step, tmp_path)
    assert not any(b"https://" in path.read_bytes() for path in tmp_path.glob("*.*"))
    (tmp_path / "onnxruntime" / RUNTIME_FILE_NAMES[1]).write_text("another release")
    with pytest.raises(ValueError, match=r"\.wasm is missing, or is not from onnxruntime-web"):
        write_site(fake_step, tmp_path)
