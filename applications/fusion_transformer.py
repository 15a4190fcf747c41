"""The experiments of Hampiholi et al. (2023), on convolutional transformer fusion blocks."""

from typing import Any

import keras_gesture as kg
from applications.experiment import Evaluation, Experiment
from keras_gesture.training.two_stage_fusion import FUSION_STAGE, UNIMODAL_STAGE

RGBD = "rgb", "depth"
_REDUCED: dict[str, Any] = {"reduction": 8, "mlp_reduction": 4}
_LAST_TWO_STAGES: dict[str, Any] = {"places": ["pool4", "mixed_5c"], **_REDUCED}


def _create_experiment(
    dataset: str, modalities: tuple[str, ...], reported: float, model: str = "I3D", **options: Any
) -> Experiment:
    return Experiment(
        dataset,
        ("train", "test"),
        model,
        kg.ClipSpec(64, 224, modalities, "consecutive", zoom=224 / 256),
        kg.data.Augmentation("consecutive", "shift", light=0),
        [UNIMODAL_STAGE, FUSION_STAGE] if len(modalities) > 1 else [UNIMODAL_STAGE],
        batch_size=4,
        evaluations=[Evaluation(reported=reported)],
        options=options,
    )


EXPERIMENTS = {
    "table1/rgb": _create_experiment("nvgesture", ("rgb",), 78.42),
    "table1/depth": _create_experiment("nvgesture", ("depth",), 82.28),
    "table1/early": _create_experiment("nvgesture", RGBD, 82.54, pathway="early"),
    "table1/late": _create_experiment("nvgesture", RGBD, 84.43, pathway="late"),
    "table1/mid": _create_experiment("nvgesture", RGBD, 85.27, pathway="mid"),
    "table1/shared": _create_experiment("nvgesture", RGBD, 87.76, **_LAST_TWO_STAGES),
    "table2/rgb": _create_experiment("isogd", ("rgb",), 63.81),
    "table2/depth": _create_experiment("isogd", ("depth",), 63.56),
    "table2/bidirectional": _create_experiment("isogd", RGBD, 65.44, pathway="bidirectional"),
    "table2/central": _create_experiment("isogd", RGBD, 66.94, pathway="central"),
    "table2/shared": _create_experiment("isogd", RGBD, 69.02),
    "table4/mmtm": _create_experiment("nvgesture", RGBD, 86.31, pathway="mmtm"),
    "table5/rgb": _create_experiment("ipn_hand", ("rgb",), 90.1),
    "table5/flow": _create_experiment("ipn_hand", ("flow",), 89.7),
    "table5/mask": _create_experiment("ipn_hand", ("mask",), 89.3),
    "table5/rgb-flow": _create_experiment("ipn_hand", ("rgb", "flow"), 91.4, **_LAST_TWO_STAGES),
    "table5/rgb-mask": _create_experiment("ipn_hand", ("rgb", "mask"), 90.8, **_LAST_TWO_STAGES),
    "table6/ResNet3D50": _create_experiment(
        "nvgesture", RGBD, 84.44, "ResNet3D50", pool_strides=2, **_REDUCED
    ),
    "table6/MobileNet3DV2": _create_experiment(
        "nvgesture", RGBD, 81.45, "MobileNet3DV2", **_REDUCED
    ),
    "table6/SqueezeNet3D": _create_experiment("nvgesture", RGBD, 80.08, "SqueezeNet3D", **_REDUCED),
    "table6/ShuffleNet3DV2": _create_experiment(
        "nvgesture", RGBD, 80.49, "ShuffleNet3DV2", **_REDUCED
    ),
}
