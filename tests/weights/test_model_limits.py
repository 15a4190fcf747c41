import zipfile

import pytest

import keras_gesture as kg
from tests.helpers import build_tiny_model


@pytest.mark.parametrize(
    ("entry", "modify", "message"),
    [
        ("config.json", lambda x: x.replace(b'"filters": 8', b'"filters": 800000000'), "declares"),
        ("config.json", lambda x: x.replace(b'"frames": 4', b'"frames": 400000000'), "pixels"),
        ("config.json", lambda _: b"[" * 500 + b"]" * 500, "nested over 100"),
        ("config.json", lambda x: x + b" " * 2**25, "exceeds 32 MB"),
        ("model.weights.h5", lambda x: x + bytes(2**27), "decompresses"),
    ],
)
def test_excessive_sizes_are_rejected_before_loading(entry, modify, message, tmp_path):
    build_tiny_model().save(tmp_path / "a.keras")
    with (
        zipfile.ZipFile(tmp_path / "a.keras") as source,
        zipfile.ZipFile(tmp_path / "b.keras", "w", zipfile.ZIP_DEFLATED) as target,
    ):
        for name in source.namelist():
            target.writestr(name, modify(source.read(name)) if name == entry else source.read(name))
    with pytest.raises(kg.weights.WeightsError, match=f"b.keras.*{message}"):
        kg.applications.load(tmp_path / "b.keras")
