"""Two-stage training from Hampiholi et al. (2023): unimodal backbones, then their fusion."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from keras_gesture import applications
from keras_gesture.training.checkpoint import get_run_inflation
from keras_gesture.training.distribute import redirect_unless_chief
from keras_gesture.training.stages import Stage, fit_stages
from keras_gesture.utils.types import Dataset, StrPath
from keras_gesture.weights.pretrained import Weights
from keras_gesture.weights.serialization import save_model

UNIMODAL_STAGE = Stage("alone", 30, 0.05, drops=(15, 25), l2=1e-4)
FUSION_STAGE = Stage("fused", 30, 0.005, drops=(15, 25), l2=1e-4)


def fit_fusion(
    train: Dataset,
    val: Dataset | None = None,
    *,
    folder: StrPath,
    backbone: str = "I3D",
    weights: Weights | Mapping[str, Weights] = None,
    alone: Stage = UNIMODAL_STAGE,
    fused: Stage = FUSION_STAGE,
    accumulate: int = 1,
    **options: Any,
) -> keras.Model:
    """Trains one backbone per modality, and then a fusion model initialized from them.

    An interrupted run resumes as with `fit_stages`.

    Args:
        train: A dataset from `kg.data.from_directory` with two or more modalities.
        val: A validation dataset with the same modalities.
        folder: The run directory. Each modality and the fusion pathway get a subdirectory with logs
            and `model.keras`. Another pathway trained in the same directory reuses the backbones.
        backbone: A name from `kg.applications.list_models()`.
        weights: The initial backbone weights: one source for all modalities, or a dict by modality.
        alone: The stage that trains each backbone on its modality.
        fused: The stage that trains the fusion model.
        accumulate: The number of batches over which each step's gradient is averaged.
        **options: Passed to `kg.applications.Fusion`.

    Returns:
        The trained fusion model.

    Example:

    >>> kg.data.draw_strokes("paired", clips=1)
    >>> train = kg.data.from_directory("paired", frames=4, size=32, modalities=("rgb", "flow"))
    >>> short = kg.training.Stage("short", epochs=1, learning_rate=0.01)
    >>> options = {"backbone": "SqueezeNet3D", "pathway": "late", "alone": short, "fused": short}
    >>> model = kg.training.fit_fusion(train, folder="fusion", **options)
    >>> kg.clip_of(model).modalities
    ('rgb', 'flow')
    """
    application, modalities = applications.get(backbone), train.clip.modalities
    inflation = options.pop("inflation", get_run_inflation(Path(folder, modalities[0])))
    common = {"classes": train.class_names, "inflation": inflation}
    # Build the fusion model once now, so that an invalid argument raises before the first stage.
    applications.Fusion(backbone, clip=train.clip, weights=weights, **common, **options)
    stream_options = {
        k: options[k] for k in options.keys() & application.get_backbone_argument_names()
    }

    def fit_and_save(model: keras.Model, data: list[Dataset], name: str, stage: Stage) -> None:
        fit_stages(model, *data, folder=Path(folder, name), stages=[stage], accumulate=accumulate)
        with redirect_unless_chief(model, Path(folder, name, "model.keras")) as path:
            save_model(model, path)

    datasets, trained = [train] if val is None else [train, val], {}
    for modality in modalities:
        data = [dataset.with_loader_options(modalities=[modality]) for dataset in datasets]
        initial_weights = weights[modality] if isinstance(weights, Mapping) else weights
        model = application(weights=initial_weights, clip=data[0].clip, **common, **stream_options)
        fit_and_save(model, data, modality, alone)
        trained[modality] = model
    model = applications.Fusion(backbone, clip=train.clip, weights=trained, **common, **options)
    fit_and_save(model, datasets, options.get("pathway", "shared"), fused)
    return model
