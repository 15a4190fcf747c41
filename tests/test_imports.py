import re

import pytest

from tests.helpers import ROOT, run_python

ORDER = [
    "utils",
    "runtime",
    "ops",
    "layers",
    "graph",
    "weights",
    "applications",
    "hands",
    "detector",
    "data",
]
ORDER += ["inference", "training", "streaming", "explain", "exporting", "studio", "cli"]


def test_import_and_help_load_no_heavy_dependency(tmp_path):
    code = """
        import sys
        import keras_gesture.cli
        keras_gesture.cli._build_parser().format_help()
        print(sorted({"keras", "tensorflow", "av", "cv2", "numpy"} & set(sys.modules)))
    """
    assert run_python(code, KERAS_GESTURE_CACHE=tmp_path)[0].strip() == "[]"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("first", ["keras", "keras_gesture", "keras_gesture.ops.portable.gather"])
def test_layers_are_registered_in_any_import_order(first):
    code = f"""
        import {first}, keras_gesture, keras
        print(keras.saving.get_registered_object("keras_gesture>DeformableConv3D").__name__)
    """
    assert run_python(code)[0].strip() == "DeformableConv3D"


@pytest.mark.parametrize("package", ORDER)
def test_imports_point_one_way(package):
    later = "|".join(ORDER[ORDER.index(package) + 1 :]) or "nothing"
    pattern = rf"^\s*(from|import) keras_gesture(\.| import .*\b)({later})\b"
    files = (ROOT / "keras_gesture" / package).rglob("*.py")
    assert not [path for path in files if re.search(pattern, path.read_text(), re.MULTILINE)]
