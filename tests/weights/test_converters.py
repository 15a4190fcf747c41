import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.cli import main
from tests.helpers import assert_close, skip_random_initializers

CLIP = np.random.default_rng(0).integers(0, 256, (1, 24, 50, 60, 3), "uint8")
ACTIVITYNET_MEAN = (114.77, 107.74, 99.48)
PREPROCESSORS = {
    "rgb": lambda x: x - ACTIVITYNET_MEAN,
    "bgr": lambda x: x[..., ::-1] - ACTIVITYNET_MEAN,
    "hara2020": lambda x: (x / 255 - (0.4345, 0.4051, 0.3775)) / (0.2768, 0.2713, 0.2737),
    "torchvision": lambda x: (
        (x / 255 - (0.43216, 0.394666, 0.37645)) / (0.22803, 0.22145, 0.216989)
    ),
    "unit": lambda x: x / 127.5 - 1,
    "flow": lambda x: (x[..., :2] - 128.0) / 127.5,
}
# (model name, architecture in `torch_3d`, its arguments, key of `PREPROCESSORS`)
CASES = {
    "hara 2018": (
        "ResNet3D34",
        "resnet",
        {"classes": 400, "depths": (3, 4, 6, 3), "shortcut": "A"},
        "rgb",
    ),
    "hara 2020": (
        "ResNet3D50",
        "resnet",
        {"classes": 700, "depths": (3, 4, 6, 3), "groups": 1},
        "hara2020",
    ),
    "torchvision": (
        "ResNet3D18",
        "resnet",
        {"classes": 400, "stem": (3, 7, 7), "nested": True},
        "torchvision",
    ),
    "resnext": (
        "ResNeXt3D101",
        "resnet",
        {"classes": 27, "depths": (3, 4, 23, 3), "groups": 32, "stem": (3, 7, 7)},
        "rgb",
    ),
    "mobilenet": ("MobileNet3DV2", "mobilenet", {"classes": 600}, "bgr"),
    "squeezenet": ("SqueezeNet3D", "squeezenet", {"classes": 27}, "rgb"),
    "shufflenet": ("ShuffleNet3DV2", "shufflenet", {"classes": 600}, "bgr"),
    "i3d": ("I3D", "i3d", {"classes": 400}, "unit"),
    "i3d flow": ("I3D", "i3d", {"classes": 157, "channels": 2}, "flow"),
}


def build_reference(torch, architecture, options, x):
    """Builds a PyTorch model with random batch norm parameters and statistics of flipped `x`."""
    from tests.weights import torch_3d

    model = getattr(torch_3d, f"build_{architecture}")(**options)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm3d):
            module.momentum = None
            torch.nn.init.uniform_(module.weight, 0.2, 0.6)
            torch.nn.init.uniform_(module.bias, 0, 0.5)
    with torch.no_grad():
        model(torch.cat([x.flip(2), x.flip(3)]))
    return model.eval()


@pytest.mark.parametrize("case", CASES)
def test_converted_model_matches_the_pytorch_reference(case, torch, tmp_path):
    network, architecture, options, preprocessing = CASES[case]
    x = torch.from_numpy(PREPROCESSORS[preprocessing](CLIP)).float().permute(0, 4, 1, 2, 3)
    reference = build_reference(torch, architecture, options, x)
    state = {f"module.{key}": value for key, value in reference.state_dict().items()}
    names = {27: "jester_best", 700: "r3d50_K_200ep", 157: "flow_charades"}
    path = tmp_path / f"{names.get(options['classes'], 'kinetics')}.pth"
    content = {"epoch": 9, "arch": architecture, "state_dict": state, "best_prec1": np.float64(90)}
    torch.save(content, path, _use_new_zipfile_serialization=case == "torchvision")
    clip = CLIP[..., : x.shape[1]]
    model = kg.applications.get(network)(
        weights=path, input_shape=clip.shape[1:], classifier_activation=None
    )
    if case in ("i3d", "torchvision"):
        assert kg.class_names_of(model)[::399] == ["abseiling", "zumba"]
    assert_close(model(clip), reference(x).detach().numpy(), 2e-4)


# The filter counts of Köpüklü's code, by architecture and width multiplier.
WIDTHS = {
    ("mobilenet", 0.2): (6, 3, 4, 6, 12, 19, 32, 64, 1280),
    ("mobilenet", 0.45): (14, 7, 10, 14, 28, 43, 72, 144, 1280),
    ("mobilenet", 0.7): (22, 11, 16, 22, 44, 67, 112, 224, 1280),
    ("mobilenet", 1.33): (42, 21, 31, 42, 85, 127, 212, 425, 1702),
    ("shufflenet", 0.25): (32, 64, 128, 1024),
    ("shufflenet", 0.5): (48, 96, 192, 1024),
    ("shufflenet", 1.5): (176, 352, 704, 1024),
    ("shufflenet", 2.0): (224, 488, 976, 2048),
}


@pytest.mark.parametrize(("architecture", "alpha"), WIDTHS)
def test_other_widths_match_the_pytorch_reference(architecture, alpha, torch, tmp_path):
    x = torch.from_numpy(PREPROCESSORS["rgb"](CLIP)).float().permute(0, 4, 1, 2, 3)
    options = {"classes": 27, "filters": WIDTHS[architecture, alpha]}
    reference = build_reference(torch, architecture, options, x)
    torch.save(reference.state_dict(), tmp_path / "jester.pth")
    weights = kg.weights.convert(tmp_path / "jester.pth")
    with skip_random_initializers():
        model = kg.applications.get(weights.network)(
            weights=weights, input_shape=CLIP.shape[1:], classifier_activation=None
        )
    assert kg.metadata.get_metadata(model).options == {"alpha": alpha}
    assert_close(model.predict_on_batch(CLIP), reference(x).detach().numpy(), 2e-4)


@pytest.fixture
def save_checkpoint(torch, tmp_path):
    def save(classes=27, **changes):
        from safetensors.torch import save_file

        from tests.weights import torch_3d

        state = torch_3d.build_shufflenet(classes).state_dict() | changes
        path = tmp_path / "jester_shufflenetv2_1.0x_RGB_8_best.safetensors"
        save_file({key: value for key, value in state.items() if value is not None}, path)
        return path

    return save


def test_convert_command_records_labels_clip_spec_and_origin(save_checkpoint, tmp_path):
    assert main(["convert", str(save_checkpoint()), "-o", str(tmp_path / "jester.keras")]) == 0
    model = kg.applications.load(tmp_path / "jester.keras")
    names = kg.class_names_of(model)
    assert names[:3] == ["Doing other things", "Drumming Fingers", "No gesture"]
    assert names == sorted(names)
    assert kg.clip_of(model) == kg.ClipSpec(8, 112, crop="center")
    assert "Köpüklü" in kg.metadata.get_metadata(model).origins[0].description
    assert (
        kg.clip_of(kg.applications.ShuffleNet3DV2(weights=model, classes=["new", "ones"])).crop
        == "whole"
    )


def test_unknown_source_and_mismatched_tensors_raise(save_checkpoint, torch):
    with pytest.raises(
        kg.weights.WeightsError, match="13 classes, so its normalization is unknown"
    ):
        kg.applications.load(save_checkpoint(13))
    assert (
        kg.weights.convert(save_checkpoint(13), "kopuklu-jester", list("abcdefghijklm")).classes
        == 13
    )
    with pytest.raises(kg.weights.WeightsError, match=r"unexpected tensor: extra\.weight"):
        kg.applications.load(save_checkpoint(**{"extra.weight": torch.ones(1)}))
    with pytest.raises(kg.weights.WeightsError, match="top_bn/moving_mean is missing"):
        kg.applications.load(save_checkpoint(**{"conv_last.1.running_mean": None}))


def test_alpha_that_differs_from_the_weights_is_named(save_checkpoint):
    with pytest.raises(kg.weights.WeightsError, match=r"options \{'alpha': 0\.25\}, and the"):
        kg.applications.ShuffleNet3DV2(weights=save_checkpoint(), alpha=0.25)


def test_class_count_alone_does_not_identify_the_source(save_checkpoint, tmp_path):
    with pytest.raises(
        kg.weights.WeightsError, match="27 classes, so its normalization is unknown"
    ):
        kg.weights.convert(save_checkpoint().rename(tmp_path / "alphabet.safetensors"))


def test_pickle_with_code_is_rejected(torch, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"state_dict": Payload()}, tmp_path / "bad.pth")
    with pytest.raises(kg.weights.WeightsError, match="is not a tensor and could run code"):
        kg.applications.load(tmp_path / "bad.pth")
    assert not (tmp_path / "ran").exists()
