"""The experiments of Zhang et al. (2020), on deformable 3D convolutional networks."""

import keras_gesture as kg
from applications.experiment import Evaluation, Experiment
from keras_gesture.data import Augmentation
from keras_gesture.training import DEFORMABLE_STAGES

CLIP = kg.ClipSpec(32, 112, crop="center", zoom=224 / 240)
AUGMENTATION = Augmentation("random", "square", light=0)
_SPACE_TIME_CROP = Augmentation(crop="space_time", light=0)
_SPLITS = {
    "egogesture": ("random-train", "random-test"),
    "jester": ("train", "val"),
    "isogd": ("train", "val"),
}


def _create_experiment(dataset: str, model: str, reported: float | None = None) -> Experiment:
    """Returns an experiment with the paper's default settings."""
    return Experiment(
        dataset,
        _SPLITS[dataset],
        model,
        CLIP,
        AUGMENTATION,
        DEFORMABLE_STAGES if model.startswith("Deformable") else DEFORMABLE_STAGES[:1],
        batch_size=32 if "ResNeXt" in model or "InceptionResNet" in model else 64,
        evaluations=[Evaluation(reported=reported)],
    )


def _create_table(table: int, dataset: str, **reported: float) -> dict[str, Experiment]:
    return {
        f"table{table}/{model}": _create_experiment(dataset, model, score)
        for model, score in reported.items()
    }


def _create_tuned(dataset: str, model: str, reported: float, dropout: float = 0.5) -> Experiment:
    """Returns an experiment with the augmentation, dropout and test protocol of Table 5."""
    evaluations = [Evaluation("27-clips", reported)]
    return _create_experiment(dataset, model).replace(
        augmentation=_SPACE_TIME_CROP, options={"dropout": dropout}, evaluations=evaluations
    )


def _list_corner_evaluations(*reported: float) -> list[Evaluation]:
    protocols = "corner-middle", "corner-start", "corner-end"
    return list(map(Evaluation, protocols, reported))


_C3D = _create_experiment("egogesture", "C3D", 89.8).replace(
    clip=CLIP.replace(frames=16), pretrained=False
)
_C3D_CONSECUTIVE = _C3D.replace(augmentation=Augmentation("consecutive", "square", light=0))
_SWIPES = ("Swiping Left", "Swiping Right")
_PLAIN, _DEFORMABLE = "ResNeXt3D101", "DeformableResNeXt3D101"

EXPERIMENTS = {
    "table1/average": _C3D_CONSECUTIVE.replace(
        clip=_C3D.clip.replace(sampling="consecutive"), evaluations=[Evaluation("average", 85.1)]
    ),
    "table1/lstm": _C3D_CONSECUTIVE.replace(
        clip=CLIP.replace(frames=48, sampling="consecutive", runs=3),
        evaluations=[Evaluation(reported=88.9)],
    ),
    "table1/even": _C3D,
    "table2/scratch": _create_experiment("egogesture", "ModifiedC3D", 90.4).replace(
        pretrained=False
    ),
    "table2/pretrained": _create_experiment("egogesture", "ModifiedC3D", 91.3),
    **_create_table(3, "egogesture", ResNet3D18=90.7, DeformableResNet3D18=91.7),
    **_create_table(3, "egogesture", ResNet3D34=91.9, DeformableResNet3D34=92.2),
    **_create_table(3, "egogesture", ResNet3D101=94.0, DeformableResNet3D101=94.2),
    **_create_table(3, "egogesture", ResNeXt3D101=94.2, DeformableResNeXt3D101=94.7),
    **_create_table(3, "egogesture", I3D=89.6, DeformableI3D=90.9),
    **_create_table(3, "egogesture", InceptionResNet3DV2=92.3, DeformableInceptionResNet3DV2=92.7),
    # No layer count reproduces the last row's parameter count; eight is the closest.
    **{
        f"table4/{count}": _create_experiment("egogesture", _DEFORMABLE, score).replace(
            options={"deformable": count}
        )
        for count, score in {1: 94.5, 2: 94.6, 3: 94.7, 8: 94.7}.items()
    },
    "table5/crop": _create_tuned("egogesture", _PLAIN, 94.5, dropout=0),
    "table5/flip": _create_tuned("egogesture", _PLAIN, 93.0, dropout=0).replace(
        augmentation=Augmentation(crop="space_time", light=0, flip=[])
    ),
    "table5/dropout": _create_tuned("egogesture", _PLAIN, 94.7),
    "table5/deformable": _create_tuned("egogesture", _DEFORMABLE, 95.1),
    **_create_table(
        8, "jester", ModifiedC3D=92.2, ResNet3D18=93.2, ResNet3D34=93.9, ResNet3D101=94.4
    ),
    **_create_table(8, "jester", I3D=92.6, InceptionResNet3DV2=95.4),
    # These two models also cover Table 11, and the second covers Table 10's reversed row.
    f"table8/{_PLAIN}": _create_tuned("jester", _PLAIN, 96.4).replace(
        evaluations=[Evaluation("27-clips", 96.4), *_list_corner_evaluations(95.6, 91.5, 81.1)]
    ),
    f"table8/{_DEFORMABLE}": _create_tuned("jester", _DEFORMABLE, 97.1).replace(
        evaluations=[
            Evaluation("27-clips", 97.1),
            Evaluation("reversed", 45.5),
            *_list_corner_evaluations(96.1, 92.3, 82.6),
        ]
    ),
    "table9/reversed": _create_experiment("jester", "ResNet3D18").replace(
        classes=_SWIPES,
        evaluations=[
            Evaluation(reported=98.3),
            Evaluation("reversed", 1.2),
            Evaluation("reversed", 94.3, [_SWIPES]),
        ],
    ),
    # With one frame, only each kernel's central temporal slice is used, as in the 2D network.
    "table10/single-frame": _create_experiment("jester", _PLAIN).replace(
        clip=CLIP.replace(frames=1), evaluations=[Evaluation("single-frame", 58.5)]
    ),
    **_create_table(13, "isogd", ResNeXt3D101=53.0, DeformableResNeXt3D101=54.3),
    **_create_table(13, "isogd", InceptionResNet3DV2=55.1, DeformableInceptionResNet3DV2=55.8),
}
