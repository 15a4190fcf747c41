"""Writes sites that host ONNX Runtime Web themselves, from node_modules."""

import shutil
from pathlib import Path

from keras_gesture.exporting.web import write_site
from tests.browser import require_browser_dependency

RUNTIME_PACKAGE = Path(__file__).parents[3] / "node_modules/onnxruntime-web"
RUNTIME_FILE_NAMES = ["ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm"]
BLANK_PAGE = '<link rel="icon" href="data:,"><video></video>'


def copy_runtime(directory):
    require_browser_dependency(RUNTIME_PACKAGE.is_dir(), "needs onnxruntime-web: npm ci")
    directory.mkdir(parents=True)
    for name in RUNTIME_FILE_NAMES:
        shutil.copy(RUNTIME_PACKAGE / "dist" / name, directory)


def write_self_hosted_site(onnx_path, directory):
    """Also adds blank.html, a page that loads nothing."""
    copy_runtime(directory / "onnxruntime")
    write_site(onnx_path, directory)
    (directory / "blank.html").write_text(BLANK_PAGE)
    return directory
