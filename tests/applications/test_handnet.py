"""HandNet, its bundled weights, and its fusion with pixels. No test needs the hand networks."""

import importlib.util
import io
import zipfile

import h5py
import keras
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.applications.registry import get_endpoint
from keras_gesture.data.synthetic.landmarks import generate_batch
from keras_gesture.hand_files import LICENSE_NOTICE
from keras_gesture.layers.hand_geometry import HandGeometry
from keras_gesture.layers.sequences import AlignToMap, MeanAndMax, TemporalWindow
from keras_gesture.metadata import get_metadata, get_poses
from keras_gesture.training import network_training
from keras_gesture.weights.model_card import write_card
from keras_gesture.weights.pretrained import BUNDLED_DIRECTORY, list_tags
from tests.helpers import assert_close, build_tiny_model, run_python

# Flat drawings of the thumb and of one finger, with y up and the wrist at the origin.
THUMBS = {
    "out": [(3, 2), (5.3, 4), (7.2, 6), (9, 7.5)],
    "in": [(2.3, 2), (3.2, 5.5), (1.5, 7.5), (-0.5, 8)],
}
FINGER_HEIGHTS = {"1": (9, 13, 15.5, 17.5), "0": (9, 11.5, 9, 7)}


def draw_hand(fingers, thumb, degrees=0):
    """Returns `(21, 4)` landmarks, turned counterclockwise by `degrees`."""
    points = [(0, 0, 0), *((x, y, -1 - n / 2) for n, (x, y) in enumerate(THUMBS[thumb]))]
    for x, scale, state in zip((2.2, 0, -2, -3.9), (1, 1.04, 0.97, 0.84), fingers, strict=True):
        for n, y in enumerate(FINGER_HEIGHTS[state]):
            is_extended = state == "1"
            points.append(
                (x * (1 + n * 0.2 * is_extended), y * scale, -n * (0.4, 1.1)[1 - is_extended])
            )
    x, y, z = np.transpose(points) / 60
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.stack([cos * x - sin * y, -(sin * x + cos * y), z, np.ones(21)], axis=1)


def move_hand(hand, x=0.0, y=0.0, frame_count=32):
    """Returns a clip in which `hand` follows the path (x, y)."""
    clip = np.zeros((frame_count, 2, 21, 4), "float32")
    clip[:, 0] = hand
    clip[:, 0, :, 0] += np.reshape(x, (-1, 1))
    clip[:, 0, :, 1] += np.reshape(y, (-1, 1))
    return clip


@pytest.fixture(scope="module")
def model():
    return kg.applications.load("gesturenet.hands")


@pytest.fixture(scope="module")
def clips():
    return generate_batch(12, 3, invented_fraction=0.5).clips


@pytest.fixture(scope="module")
def landmark_directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("landmarks"), np.random.default_rng(0)
    for label, fingers in {"horns": "1001", "little": "0001"}.items():
        (directory / label).mkdir()
        for index in range(4):
            clip = move_hand(draw_hand(fingers, "in", rng.normal(0, 10)), frame_count=20)
            np.save(directory / label / f"{index}.hands.npy", clip[:, 0, :, :3] * 640)
    return directory


def embed(model, clips):
    return keras.Model(model.input, get_endpoint(model, "embedding").output)(clips)


def test_bundled_weights_recognize_hands_that_the_generator_did_not_make(model):
    line, angles = np.linspace(-0.35, 0.35, 32), np.linspace(0, 2 * np.pi, 32)
    palm, pointer = draw_hand("1111", "out"), draw_hand("1000", "in")
    examples = {
        "swipe_left": move_hand(palm, x=-line),
        "swipe_right": move_hand(palm, x=line),
        "swipe_up": move_hand(palm, y=-line),
        "swipe_down": move_hand(palm, y=line),
        "circle_cw": move_hand(pointer, 0.25 * np.cos(angles), 0.25 * np.sin(angles)),
        "circle_ccw": move_hand(pointer, 0.25 * np.cos(angles), -0.25 * np.sin(angles)),
        "wave": move_hand(np.stack([draw_hand("1111", "out", 25 * x) for x in np.sin(3 * angles)])),
        "stop": move_hand(palm),
        "fist": move_hand(draw_hand("0000", "in")),
        "thumbs_up": move_hand(draw_hand("0000", "out", 65)),
        "thumbs_down": move_hand(draw_hand("0000", "out", -115)),
        "one": move_hand(pointer),
        "two": move_hand(draw_hand("1100", "in")),
        "three": move_hand(draw_hand("1110", "in")),
        "four": move_hand(draw_hand("1111", "in")),
        "background": move_hand(0),
    }
    names = kg.class_names_of(model)
    scores = model.predict_on_batch(np.stack(list(examples.values())))
    assert [names[index] for index in scores.argmax(axis=1)] == list(examples)
    assert set(names) == {*examples, "ok", "pinch"}
    assert set(get_poses(model)) == {*list(examples)[7:-1], "ok", "pinch"}


def test_bundled_file_is_small_and_has_no_hand_networks():
    path, names = BUNDLED_DIRECTORY / "hands.keras", []
    assert path.stat().st_size < 1.5e6
    with zipfile.ZipFile(path) as file, h5py.File(io.BytesIO(file.read("model.weights.h5"))) as h5:
        h5.visit(names.append)
    assert not [name for name in names if "tflite" in name or "license" in name]


def test_gesturenet_tags_are_unchanged():
    assert list_tags("GestureNet") == ["rgb", "depth", "rgbd"]
    assert list_tags("HandNet", ("hands",)) == ["gestures"]


@pytest.mark.parametrize("scale", [0.01, 1, 2000])
def test_invariant_to_translation_scale_and_slot_order(model, clips, scale):
    moved = clips[:, :, ::-1].copy()
    moved[..., :3] = (moved[..., :3] + (0.3, -0.2, 0.1)) * scale * moved[..., 3:]
    assert_close(embed(model, moved), embed(model, clips), 1e-3)


def test_gradients_are_finite_for_absent_and_degenerate_hands(model, clips):
    import tensorflow as tf

    point = move_hand(np.ones((21, 4)))
    inputs = tf.constant(np.stack([move_hand(0), point, clips[0]]))
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        loss = tf.reduce_sum(model(inputs) ** 2)
    gradients = tape.gradient(loss, [inputs, *(weight.value for weight in model.trainable_weights)])
    assert all(np.isfinite(x).all() for x in (loss, *gradients))
    assert np.any(gradients[0][2])


def test_any_frame_count_is_interpolated(model):
    flexible = kg.applications.HandNet(weights="gestures", input_shape=(None, 2, 21, 4))
    hand = draw_hand("1100", "in")
    assert_close(flexible(move_hand(hand, frame_count=1)[None]), model(move_hand(hand)[None]))
    short, long = (move_hand(hand, (np.arange(n) + 0.5) / n, frame_count=n)[None] for n in (32, 80))
    assert_close(embed(flexible, long), embed(model, short), 1e-3)
    fixed = kg.applications.HandNet(input_shape=(7, 2, 21, 4), classes=2)
    assert kg.clip_of(fixed) == kg.ClipSpec(frames=7, modalities=["hands"])


def test_geometry_has_bone_directions_and_velocities():
    hand = draw_hand("1010", "out", 30)
    pose, motion = (
        x.numpy()[0] for x in HandGeometry(4)(move_hand(hand, [0, 0, 0, 9], 0, 4)[None])
    )
    parents = [0, 1, 2, 3, 0, 5, 6, 7, 0, 9, 10, 11, 0, 13, 14, 15, 0, 17, 18, 19]
    bones = (hand[1:] - hand[parents])[:, :3]
    expected = bones / np.linalg.norm(bones, axis=1, keepdims=True)
    assert_close(pose[0, 0, 0, :60].reshape(3, 20).T, expected, 0.02)
    headings = motion[:, 0, 0].reshape(4, 28)[:, 12:16]  # x of the palm and fingertip, then y.
    assert_close(headings, np.array([[0] * 4] * 3 + [[1, 1, 0, 0]]), 1e-3)
    assert not pose[:, 1].any()
    assert not motion[:, 1].any()


def test_sequence_layers_match_worked_examples():
    x = np.arange(1, 7, dtype="float32").reshape(1, 6, 1, 1, 1)
    assert_close(
        TemporalWindow(2)(x[:, :5])[0, :, 0, 0], np.array([[0, 1, 2], [2, 3, 4], [4, 5, 0]])
    )
    assert_close(MeanAndMax(1)(x)[0, :, 0, 0], np.array([[3.5, 6]]))
    expected = np.broadcast_to(np.reshape([4, 8, 13, 17], (1, 4, 1, 1, 1)) / 3, (1, 4, 2, 3, 1))
    assert_close(AlignToMap()([x, np.ones((1, 4, 2, 3, 1), "float32")]), expected)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("HandNet", {"input_shape": (8, 64, 64, 3)}, r"\(frames, 2, 21, 4\)"),
        ("HandNet", {"clip": kg.ClipSpec()}, "modalities='hands'"),
        ("HandNet", {"steps": 5}, "must be even"),
        ("SqueezeNet3D", {"clip": kg.ClipSpec(modalities=["hands"])}, "takes pixels.*HandNet"),
        ("Fusion", {"modalities": ["rgb", "hands"], "pathway": "early"}, "fuse hands with pixels"),
    ],
)
def test_invalid_arguments_raise(name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(kg.applications, name)(**options)


def test_fit_learns_from_random_weights(landmark_directory):
    data = kg.data.from_directory(landmark_directory, modalities="hands", training=True)
    model = kg.applications.HandNet(classes=data.class_names, clip=data.clip)
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(data.repeat(), steps_per_epoch=30, verbose=0, shuffle=False)
    assert kg.predict(model, move_hand(draw_hand("1001", "in")))[0][0] == "horns"
    assert kg.predict(model, move_hand(draw_hand("0001", "in")))[0][0] == "little"


def test_finetune_defaults_to_pretrained_handnet_for_landmarks(landmark_directory):
    model = kg.finetune(landmark_directory, method="network", epochs=1)
    metadata = get_metadata(model)
    assert (metadata.network, metadata.clip.frames) == ("HandNet", 32)
    assert metadata.origins[0].description == "HandNet.gestures"
    assert kg.class_names_of(model) == ["horns", "little"]


@pytest.mark.parametrize("pathway", ["shared", "central", "late"])
def test_fusion_with_pixels_depends_on_both_streams(tiny, pathway, clips, tmp_path):
    weights = {"hands": "gestures", "rgb": None}
    options = {"classes": 3, "input_shape": (4, 8, 8), "weights": weights}
    model = kg.applications.Fusion(tiny, ("hands", "rgb"), pathway, **options)
    assert get_metadata(model).network == tiny
    rgb = np.random.default_rng(0).integers(0, 256, (2, 4, 8, 8, 3), "uint8")
    scores = model({"rgb": rgb[[0, 0, 1]], "hands": clips[[0, 1, 0]]}).numpy()
    assert (np.abs(scores[1:] - scores[0]).max(axis=1) > 1e-5).all()
    if pathway == "shared":
        model.get_layer("hands_preprocessing").saves_hand_networks = False
        model.save(tmp_path / "fused.keras")
        loaded = kg.applications.load(tmp_path / "fused.keras")
        assert_close(loaded({"rgb": rgb[:1], "hands": clips[:1]}), scores[:1])


def test_model_card_describes_hands_and_credits_mediapipe(model):
    cropped = build_tiny_model(clip=kg.ClipSpec(4, 16, crop="hand"), deformable=False)
    cards = [
        write_card(x, "ann/model", None, None, "", "")
        for x in (model, cropped, build_tiny_model(deformable=False))
    ]
    assert "`hands`: hand landmarks of shape (32, 2, 21, 4)" in cards[0]
    assert "around the tracked hands" in cards[1]
    assert [LICENSE_NOTICE in card for card in cards] == [True, True, False]


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_other_backends_give_the_same_scores(backend, model, clips, tmp_path, require_dependency):
    require_dependency(importlib.util.find_spec(backend), f"needs {backend}")
    code = """
        import sys
        sys.modules["tensorflow"] = None
        import numpy as np
        import keras_gesture as kg
        model = kg.applications.load("gesturenet.hands")
        np.save(sys.argv[1], model.predict_on_batch(np.load(sys.argv[1])))
    """
    np.save(path := tmp_path / "values.npy", clips)
    run_python(code, path, KERAS_BACKEND=backend)
    assert_close(np.load(path), model(clips), 1e-3)


def test_finetune_fuses_pixels_with_32_frames_of_pretrained_hands(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(network_training, "fit_model", lambda *args, **kwargs: None)
    for label in ("a", "b"):
        (tmp_path / label).mkdir()
        np.save(tmp_path / label / "1.hands.npy", move_hand(draw_hand("1100", "in")))
        np.save(tmp_path / label / "1.rgb.npy", np.zeros((32, 16, 16, 3), "uint8"))
    model = kg.finetune(tmp_path, model=tiny, modalities=("rgb", "hands"), size=16)
    shapes = {name: x.shape for name, x in model.input.items()}
    assert shapes == {"rgb": (None, 8, 16, 16, 3), "hands": (None, 32, 2, 21, 4)}
    expected = kg.applications.load("gesturenet.hands").get_layer("pose1").kernel
    assert_close(model.get_layer("hands_pose1").kernel, expected, 0)
