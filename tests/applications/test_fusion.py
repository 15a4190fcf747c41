import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.applications import Fusion
from keras_gesture.applications.pathways import PATHWAYS
from keras_gesture.weights.pretrained import resolve_weights
from tests.applications.test_zoo import build_uninitialized, count_trainable_parameters
from tests.helpers import TINY, assert_close

REDUCED_OPTIONS = {"classes": 25, "reduction": 8, "mlp_reduction": 4}


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({}, 37_050_041),
        ({"pathway": "central"}, 37_651_417),
        ({"pathway": "bidirectional"}, 41_071_225),
        ({"pathway": "early", "classes": 25}, 12_378_745),
        ({"pathway": "mid", "classes": 25}, 21_226_425),
        ({"pathway": "late", "classes": 25}, 24_625_778),
        ({"pathway": "mmtm", "classes": 25}, 31_108_570),
        ({"places": ["pool4", "mixed_5c"], **REDUCED_OPTIONS}, 29_023_145),
        ({"places": ["mixed_5c"], **REDUCED_OPTIONS}, 27_260_761),
        ({"backbone": "ResNet3D50", "pool_strides": 2, **REDUCED_OPTIONS}, 105_673_881),
        ({"backbone": "MobileNet3DV2", **REDUCED_OPTIONS}, 8_996_959),
        ({"backbone": "SqueezeNet3D", **REDUCED_OPTIONS}, 4_746_617),
        ({"backbone": "ShuffleNet3DV2", **REDUCED_OPTIONS}, 3_026_690),
    ],
    ids=str,
)
def test_parameter_count_matches_the_paper(options, count):
    model = build_uninitialized(Fusion, **options)
    assert count_trainable_parameters(model) == count
    if options.get("backbone") == "MobileNet3DV2":  # The paper's count omits unit 16.
        skipped = sum(
            count_trainable_parameters(layer) for layer in model.layers if "_unit16_" in layer.name
        )
        assert count - skipped == 8_322_399


def create_random_inputs(model, batch=2):
    rng = np.random.default_rng(0)
    return {
        m: rng.integers(1, 256, (batch, *x.shape[1:])).astype("f4") for m, x in model.input.items()
    }


@pytest.mark.parametrize("pathway", PATHWAYS)
def test_three_modalities_train_round_trip_and_affect_the_output(pathway, tmp_path):
    model = Fusion(TINY, ("rgb", "depth", "flow"), pathway, 3, input_shape=(4, 9, 10))
    inputs = create_random_inputs(model)
    model.compile("sgd", "sparse_categorical_crossentropy", run_eagerly=True)
    assert np.isfinite(model.train_on_batch(inputs, np.arange(2)))
    model.save(tmp_path / "model.keras")
    scores = kg.applications.load(tmp_path / "model.keras")(inputs).numpy()
    assert_close(scores, model(inputs), 1e-6)
    for name in inputs:
        assert (model(inputs | {name: inputs[name][::-1]}).numpy() != scores).any()


class TinyFusion:
    """A fused model of `TINY`, whose layers can be applied individually."""

    def __init__(self, pathway):
        self.model = Fusion(TINY, pathway=pathway, include_top=False, input_shape=(4, 8, 8))
        inputs = create_random_inputs(self.model)
        self.output = self.model(inputs)
        normalized = [self.apply_layers(x, f"{m}_preprocessing") for m, x in inputs.items()]
        self.stem_outputs = self.apply_stage("stem", *normalized)

    def apply_layers(self, x, *names):
        for name in names:
            x = self.model.get_layer(name)(x)
        return x

    def apply_stage(self, name, rgb, depth):
        return [
            self.apply_layers(x, f"{m}_{name}", f"{m}_{name}_bn", f"{m}_{name}_relu")
            for m, x in (("rgb", rgb), ("depth", depth))
        ]


def test_shared_pathway_matches_the_paper():
    fusion = TinyFusion("shared")
    rgb, depth = fusion.stem_outputs
    fused = fusion.apply_layers([rgb, depth], "fusion_one_ctfb")
    maps = fusion.apply_stage("two", rgb + fused, depth + fused)
    assert_close(fusion.output, fusion.apply_layers(maps, "fusion_two_ctfb"))


def test_bidirectional_pathway_matches_the_paper():
    fusion = TinyFusion("bidirectional")
    rgb, depth = fusion.stem_outputs
    rgb, depth = fusion.apply_stage(
        "two",
        rgb + fusion.apply_layers([depth], "fusion_one_ctfb_depth"),
        depth + fusion.apply_layers([rgb], "fusion_one_ctfb_rgb"),
    )
    rgb = fusion.apply_layers([rgb], "fusion_two_ctfb_rgb")
    depth = fusion.apply_layers([depth], "fusion_two_ctfb_depth")
    assert_close(fusion.output, (rgb + depth) / 2)


def test_central_pathway_matches_the_paper():
    fusion = TinyFusion("central")
    names = "fusion_one_ctfb", "fusion_one_project", "fusion_one_project_pool"
    central = fusion.apply_layers(fusion.stem_outputs, *names)
    maps = [x + central for x in fusion.apply_stage("two", *fusion.stem_outputs)]
    assert_close(fusion.output, fusion.apply_layers(maps, "fusion_two_ctfb", "fusion_two_project"))


def test_late_fusion_of_trained_streams_is_the_mean_of_their_scores():
    clip = kg.ClipSpec(4, 8, ("rgb", "depth"), ranges={"depth": (10, 200)})
    models = {m: TINY(clip=clip.replace(modalities=m), classes=["a", "b"]) for m in clip.modalities}
    late = Fusion(TINY, pathway="late", classes=["a", "b"], weights=models)
    assert kg.clip_of(late) == clip
    inputs = create_random_inputs(late)
    assert_close(late(inputs), np.mean([models[m](x) for m, x in inputs.items()], axis=0))


@pytest.mark.parametrize("pathway", ["shared", "early", "mid"])
def test_imagenet_weights_initialize_every_stream(pathway, timm_file):
    timm_file("ResNet3D18")
    tensors = resolve_weights("imagenet", "ResNet3D18").tensors
    model = Fusion("DeformableResNet3D18", ("depth", "flow"), pathway, 2, weights="imagenet")
    stems = [x for x in model.layers if x.name in ("depth_stem", "flow_stem")]
    assert [x.kernel.shape[3] for x in stems] == ([5] if pathway == "early" else [3, 2])
    for stem in stems:
        assert_close(stem.kernel.numpy().sum(axis=(0, 3)), tensors["stem/kernel"].sum(axis=2))
    assert_close(model.get_layer("depth_conv5_2_b").kernel[1], tensors["conv5_2_b/kernel"])


def create_xor_clips(count, seed, same=False):
    """Returns clips of a square that moves horizontally or vertically in each stream.

    The label is the XOR of the two directions, so either stream alone is uninformative. With
    `same`, both streams have the same direction, which is the label.
    """
    rng = np.random.default_rng(seed)
    directions = rng.integers(0, 2, (2, count))
    directions[1] = directions[0] if same else directions[1]
    streams = rng.integers(1, 40, (2, count, 4, 12, 12, 1)).astype("float32")
    for stream, n, time in np.ndindex(streams.shape[:3]):
        row, column = [(2 * time + n % 3, n % 9), (n % 9, 2 * time + n % 3)][directions[stream, n]]
        streams[stream, n, time, row : row + 3, column : column + 3] = 250
    labels = directions[0] if same else directions[0] ^ directions[1]
    return {"rgb": streams[0].repeat(3, axis=-1), "depth": 300 - streams[1]}, labels


def train_and_evaluate(model, train, test):
    model.compile(kg.training.Adam(3e-3), "sparse_categorical_crossentropy")
    model.fit(*train, batch_size=32, epochs=12, verbose=0)
    return (model.predict_on_batch(test[0]).argmax(axis=1) == test[1]).mean()


@pytest.mark.parametrize("pathway", ["shared", "bidirectional", "central"])
def test_pathway_learns_xor_of_two_streams(pathway):
    model = Fusion(TINY, pathway=pathway, classes=2, input_shape=(4, 12, 12))
    assert train_and_evaluate(model, create_xor_clips(512, 0), create_xor_clips(400, 1)) > 0.9


@pytest.mark.parametrize("modality", ["rgb", "depth"])
def test_single_stream_has_chance_accuracy_on_xor(modality):
    splits = [
        (clips[modality], labels)
        for clips, labels in (create_xor_clips(512, 0), create_xor_clips(400, 1))
    ]
    model = TINY(clip=kg.ClipSpec(4, 12, modality), classes=2)
    assert abs(train_and_evaluate(model, *splits) - 0.5) < 0.08


def test_modality_dropout_tolerates_a_missing_stream(capsys):
    model = Fusion(TINY, classes=["down", "across"], input_shape=(4, 12, 12), modality_dropout=0.3)
    clips, labels = test = create_xor_clips(200, 1, same=True)
    assert train_and_evaluate(model, create_xor_clips(256, 0, same=True), test) > 0.9
    for name, dtype in [("rgb", "uint8"), ("depth", "uint16")]:
        videos = [{name: clip.astype(dtype)} for clip in clips[name]]
        predictions = [
            scores[0][0] == "across" for scores in kg.training.predict_each(model, videos)
        ]
        assert np.mean(predictions == labels) > 0.9
    assert "continuing without depth" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modalities": ["rgb"]}, "two or more"),
        ({"pathway": "unknown"}, "pathway='unknown'"),
        ({"places": ["two", "one"]}, "in order"),
        ({"heads": [1]}, "one entry for each"),
        ({"heads": 5}, "must divide the channels"),
        ({"weights": {"rgb": None}}, "must have the keys"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        Fusion(TINY, **options)


def test_missing_stream_raises_without_modality_dropout():
    model = Fusion(TINY, classes=2, input_shape=(4, 8, 8))
    with pytest.raises(kg.data.VideoError, match="depth file is missing"):
        kg.predict(model, {"rgb": np.zeros((4, 8, 8, 3), "uint8")})
    with pytest.raises(ValueError, match=r"keys must be in .*'dept'"):
        kg.predict(model, {"rgb": "a.mp4", "dept": "b.mkv"})
