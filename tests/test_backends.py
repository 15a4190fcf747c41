"""The ops, layers and models on JAX and PyTorch, with TensorFlow hidden."""

import importlib.util
import json

import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.applications.pathways import PATHWAYS
from keras_gesture.metadata import FORMAT_VERSION
from tests.helpers import (
    ROOT,
    TINY,
    assert_close,
    build_tiny_model,
    list_offset_convs,
    randomize_weights,
    run_python,
    skip_random_initializers,
)

CHECK = """
    import sys
    sys.modules["tensorflow"] = None

    import keras
    import numpy as np
    import keras_gesture as kg
    from tests.ops.checks import check_against_reference
    from tests.ops.reference import make_random_case

    for seed in (1, 6, 11, 15):
        for deformable in (True, False):
            check_against_reference(make_random_case(seed), deformable, "auto")

    directory = sys.argv[1]
    model = kg.applications.load(f"{directory}/model.keras")
    clips = np.load(f"{directory}/clips.npy")
    np.save(f"{directory}/scores.npy", model.predict(clips, verbose=0))
    model.compile("adam", "sparse_categorical_crossentropy")
    before = model.get_layer("top").offset_conv.get_weights()[0]
    model.fit(clips, np.arange(len(clips)), verbose=0)
    assert (model.get_layer("top").offset_conv.get_weights()[0] != before).any()
    assert len(kg.predict(model, clips[0])) == 4
"""


PREDICT_ALL = """
    import json, sys
    from tests.test_backends import predict_all

    print(json.dumps(predict_all(*sys.argv[1:])))
"""


def predict_all(video_path, *sources):
    """Returns each model's scores for one video, on the current backend."""
    video, scores = np.load(video_path), {}
    streams = {"rgb": video, "depth": video[..., :1].astype("uint16") + 1, "flow": video}
    for source in map(str, sources):
        with skip_random_initializers():
            model = kg.applications.load(source)
        inputs = {name: streams[name] for name in kg.clip_of(model).modalities}
        scores[source] = [score for _, score in sorted(kg.predict(model, inputs))]
    return scores


def test_saved_models_match_across_backends(strokes, tmp_path, require_dependency):
    require_dependency(all(map(importlib.util.find_spec, ("jax", "torch"))), "needs jax and torch")
    options = {"input_shape": (4, 16, 16, 3), "classes": 3}
    runs = kg.ClipSpec(4, 16, sampling="consecutive", runs=2)
    models = [
        kg.finetune(strokes),
        kg.applications.ShuffleNet3DV2(**options),
        kg.applications.I3D(input_shape=(32, 16, 16, 3), classes=3, pair_steps=True),
        kg.applications.ClipLSTM("SqueezeNet3D", 3, clip=runs),
        *(kg.applications.Fusion(TINY, pathway=name, **options) for name in PATHWAYS),
    ]
    sources = ["gesturenet.rgbd", ROOT / f"tests/weights/formats/{FORMAT_VERSION}.keras"]
    for index, model in enumerate(models):
        sources.append(tmp_path / f"{index}.keras")
        kg.weights.save_model(model, sources[-1])
    np.save(tmp_path / "video.npy", kg.data.read_video(strokes / "up/01.mp4"))
    arguments = tmp_path / "video.npy", *sources
    expected = predict_all(*arguments)
    for backend in ("jax", "torch"):
        actual = json.loads(run_python(PREDICT_ALL, *arguments, KERAS_BACKEND=backend)[0])
        for source, scores in expected.items():
            assert actual[source] == pytest.approx(scores, abs=1e-3), source


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_backend(backend, tmp_path, require_dependency):
    require_dependency(importlib.util.find_spec(backend), f"needs {backend}")
    model = build_tiny_model()
    randomize_weights(list_offset_convs(model))
    clips = np.random.default_rng(0).integers(0, 256, (2, 4, 16, 16, 3), "uint8")
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "clips.npy", clips)
    run_python(CHECK, tmp_path, KERAS_BACKEND=backend)
    assert_close(np.load(tmp_path / "scores.npy"), model(clips))
