import keras
import numpy as np
import pytest

import keras_gesture as kg
from tests.helpers import (
    assert_close,
    build_tiny_model,
    list_offset_convs,
    randomize_weights,
    run_python,
)

CLIPS = np.random.default_rng(0).integers(0, 256, (2, 4, 32, 32, 3), "uint8")


def test_reloaded_scores_match_with_and_without_native_ops(tmp_path, native):
    names = ["wave", "поворот", "<b>$1</b>"]
    clip = kg.ClipSpec(4, 32, crop="center")
    model = kg.applications.DeformableResNet3D18(clip=clip, classes=names, implementation="native")
    randomize_weights(list_offset_convs(model), scale=0.01)
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "clips.npy", CLIPS)
    code = f"""
        import keras, numpy as np, keras_gesture as kg
        model = keras.saving.load_model({str(tmp_path / "model.keras")!r})
        assert (kg.class_names_of(model), kg.clip_of(model)) == ({names}, kg.{clip})
        np.save({str(tmp_path / "scores.npy")!r}, model(np.load({str(tmp_path / "clips.npy")!r})))
        print(kg.ops.dispatch.get_fallback_reason() is None)
    """
    for use_native in (1, 0):
        assert run_python(code, KERAS_GESTURE_NATIVE=use_native)[0].strip() == str(bool(use_native))
        assert_close(np.load(tmp_path / "scores.npy"), model(CLIPS), 1e-5)


def test_failed_save_keeps_the_existing_file(tmp_path, monkeypatch):
    path = tmp_path / "model.keras"
    kg.weights.save_model(build_tiny_model(), path)
    original = path.read_bytes()

    def raise_disk_full(self, target):
        target.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(keras.Model, "save", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        kg.weights.save_model(build_tiny_model(), path)
    assert path.read_bytes() == original
    assert list(tmp_path.iterdir()) == [path]


def test_missing_truncated_and_unknown_sources_raise(tmp_path):
    path = tmp_path / "model.keras"
    with pytest.raises(FileNotFoundError, match=r"model\.keras"):
        kg.applications.load(path)
    build_tiny_model().save(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(kg.weights.WeightsError, match=r"model\.keras.*truncated"):
        kg.applications.load(path)
    with pytest.raises(ValueError, match=r"ResNet3D18\.imagenet.*source='ResNet4D'"):
        kg.applications.load("ResNet4D")


def test_model_with_a_lambda_is_rejected(tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x + 1)])
    model.save(tmp_path / "lambda.keras")
    with pytest.raises(kg.weights.WeightsError, match="Lambda"):
        kg.applications.load(tmp_path / "lambda.keras")
