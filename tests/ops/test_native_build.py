"""Every build outcome gives either a working op or an error message with the fix."""

import shlex
import shutil
import sys

import pytest

from keras_gesture.ops.build import artifacts, toolchain
from keras_gesture.ops.build.toolchain import NativeOpError
from tests.helpers import run_python, start_python, wait_for_output

pytestmark = pytest.mark.toolchain

RUN_OP_CODE = """
    import numpy as np
    import keras_gesture as kg

    arrays = np.ones((1, 1, 1, 1, 2), "f4"), np.zeros((1, 1, 1, 1, 3)), np.ones((1, 1, 1, 2, 1))
    for implementation in ("auto", "auto", "native"):
        try:
            print(kg.ops.deform_conv3d(*arrays, implementation=implementation).numpy().item())
        except RuntimeError as error:
            print(error)
"""


def test_two_processes_rebuild_corrupted_library_once(tmp_path, fake_compiler, native):
    fake_compiler(f"shutil.copy({str(native.path)!r}, target)")
    directory = tmp_path / "ops" / native.path.parent.name
    directory.mkdir(parents=True)
    (directory / native.path.name).write_bytes(native.path.read_bytes()[:9000])
    runs = [start_python(RUN_OP_CODE, KERAS_GESTURE_CACHE=tmp_path) for _ in range(2)]
    stdouts, stderrs = zip(*map(wait_for_output, runs), strict=True)
    assert [out.split() for out in stdouts] == [["2.0"] * 3] * 2
    assert "".join(stderrs).count("Compiling the native ops") == 1


def test_without_compiler_auto_warns_once_and_native_raises(tmp_path):
    out, err = run_python(RUN_OP_CODE, KERAS_GESTURE_CACHE=tmp_path, PATH=tmp_path, CXX="")
    assert out.splitlines()[:2] == ["2.0", "2.0"]
    assert "implementation='native' is not available: no C++ compiler" in out
    assert err.count("no C++ compiler was found. Install one") == 1


@pytest.fixture
def fake_compiler(tmp_path, monkeypatch):
    """Installs a fake compiler that runs one line of Python, with `target` set."""

    def install(line):
        code = f"import shutil, sys; target = sys.argv[-1]; {line}"
        monkeypatch.setenv("CXX", shlex.join([sys.executable, "-c", code]))

    monkeypatch.setenv("KERAS_GESTURE_CACHE", str(tmp_path / "cache"))
    return install


def test_unwritable_cache_builds_in_temporary_directory(tmp_path, fake_compiler, native, capsys):
    (tmp_path / "cache").write_text("A file at this path blocks even the root user.")
    fake_compiler(f"shutil.copy({str(native.path)!r}, target)")
    assert artifacts.build_cpu_library().read_bytes() == native.path.read_bytes()
    assert "Set KERAS_GESTURE_CACHE to a writable directory" in capsys.readouterr().err


def test_cache_hit_needs_no_compiler_or_write_access(tmp_path, fake_compiler, native):
    directory = tmp_path / "cache" / "ops" / native.path.parent.name
    directory.mkdir(parents=True)
    shutil.copy(native.path, directory)
    fake_compiler("sys.exit(1)")
    assert artifacts.build_cpu_library() == directory / native.path.name
    assert len(list(directory.iterdir())) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sys.exit('too old for C++17')", "(?s)failed to compile. Set CXX.*too old"),
        ("open(target, 'w').write('junk')", "failed its self-test"),
    ],
)
def test_failed_build_raises_and_leaves_no_library(line, message, tmp_path, fake_compiler):
    fake_compiler(line)
    with pytest.raises(NativeOpError, match=message):
        artifacts.build_cpu_library()
    assert not list(tmp_path.rglob("*.so"))


def test_self_test_detects_inaccurate_results(native):
    from keras_gesture.ops.cpu.self_test import check_library

    class InaccurateLibrary:
        def call(self, *arguments):
            return 1.01 * native.call(*arguments)

    with pytest.raises(AssertionError, match="differs from its portable implementation"):
        check_library(InaccurateLibrary())


def test_cache_key_depends_on_cpu_and_sources(tmp_path, monkeypatch):
    keys = {artifacts._compute_tensorflow_key()}
    monkeypatch.setattr(toolchain, "get_cpu_identity", lambda: "older")
    keys.add(artifacts._compute_tensorflow_key())
    monkeypatch.setattr(toolchain, "SOURCES", shutil.copytree(toolchain.SOURCES, tmp_path / "copy"))
    (tmp_path / "copy" / "sampling.h").write_text("// changed")
    assert len(keys | {artifacts._compute_tensorflow_key()}) == 3


def test_failed_build_is_retried_only_after_clear_failures(tmp_path, fake_compiler):
    log = tmp_path / "log"
    fake_compiler(f"open({str(log)!r}, 'a').write('x'); sys.exit('too old')")
    sizes = []
    for clears_failures in (False, False, True):
        if clears_failures:
            artifacts.clear_failures()
        with pytest.raises(NativeOpError, match="too old"):
            artifacts.build_cpu_library()
        sizes.append(log.stat().st_size)
    assert 0 < sizes[0] == sizes[1] < sizes[2]
