"""The description of each set of pretrained weights. Importing this module loads no library.

`weights/pretrained.py` has the locations of the same weights. A test compares every field here with
the weight file or its model card.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

# Other names that `load` accepts, in lowercase.
ALIASES = {"gesturenet.hands": "HandNet.gestures"}


@dataclasses.dataclass(frozen=True)
class Score:
    """The top-1 accuracy on `samples` clips of `dataset`, without fine-tuning."""

    dataset: str
    accuracy: float
    samples: int


@dataclasses.dataclass(frozen=True)
class WeightInfo:
    """One set of pretrained weights.

    Args:
        name: The `"network.tag"` that `kg.applications.load` accepts.
        size_bytes: The size of the file.
        inputs: The default clip shape, by modality.
        classes: The number of classes.
        scores: The results on gestures. ImageNet weights have none.
        source: `"bundled"`, or the Hub repository that the file is downloaded from.
        license: The SPDX identifier.
    """

    name: str
    size_bytes: int
    inputs: Mapping[str, tuple[int, ...]]
    classes: int
    scores: Sequence[Score] = ()
    source: str = "bundled"
    license: str = "Apache-2.0"

    @property
    def aliases(self) -> list[str]:
        return [alias for alias, name in ALIASES.items() if name == self.name]


def _describe_imagenet(network: str, timm_name: str, size_bytes: int) -> WeightInfo:
    inputs = {"rgb": (16, 112, 112, 3)}
    return WeightInfo(f"{network}.imagenet", size_bytes, inputs, 1000, (), f"timm/{timm_name}")


_RGB, _DEPTH = {"rgb": (16, 64, 64, 3)}, {"depth": (16, 64, 64, 1)}
WEIGHT_INDEX = (
    WeightInfo(
        "GestureNet.rgb",
        2_837_714,
        _RGB,
        12,
        (Score("synthetic", 0.794, 1200), Score("real first-person swipes", 1.0, 24)),
    ),
    WeightInfo(
        "GestureNet.depth",
        2_837_726,
        _DEPTH,
        12,
        (Score("synthetic", 0.869, 1200), Score("real whole-arm gestures", 0.229, 48)),
    ),
    WeightInfo("GestureNet.rgbd", 3_377_463, _RGB | _DEPTH, 12, (Score("synthetic", 0.922, 1200),)),
    WeightInfo(
        "HandNet.gestures",
        1_420_287,
        {"hands": (32, 2, 21, 4)},
        18,
        (
            Score("synthetic", 0.962, 2000),
            Score("real webcam clips", 0.911, 101),
            Score("real photos", 0.95, 240),
        ),
    ),
    _describe_imagenet("ResNet3D18", "resnet18.a1_in1k", 46_807_446),
    _describe_imagenet("ResNet3D34", "resnet34.a1_in1k", 87_278_522),
    _describe_imagenet("ResNet3D50", "resnet50.a1_in1k", 102_469_840),
    _describe_imagenet("MobileNet3DV2", "mobilenetv2_100.ra_in1k", 14_184_144),
    _describe_imagenet("InceptionResNet3DV2", "inception_resnet_v2.tf_in1k", 223_748_230),
)


def matches_any_pattern(name: str, patterns: Sequence[str]) -> bool:
    """Returns whether a wildcard pattern matches `name` with or without its tag, ignoring case."""
    candidates = name.lower(), name.lower().partition(".")[0]
    return any(fnmatchcase(x, pattern.lower()) for x in candidates for pattern in patterns)
