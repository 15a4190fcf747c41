"""An LSTM over the sub-clips of a long video."""

from typing import Any

import keras

from keras_gesture import layers
from keras_gesture.applications import registry
from keras_gesture.applications.stream import BackboneStream, Classes, parse_classes
from keras_gesture.clip_spec import ClipSpec
from keras_gesture.graph.acceleration import accelerate
from keras_gesture.layers.reshaping import Regroup
from keras_gesture.weights.pretrained import Weights, resolve_weights


def ClipLSTM(
    backbone: str = "C3D",
    classes: Classes = 1000,
    *,
    clip: ClipSpec,
    weights: Weights = None,
    units: int = 256,
    **options: Any,
) -> keras.Model:
    """Builds a model that applies a backbone to each sub-clip, and an LSTM to the pooled features.

    This is a baseline of Zhang et al., "Gesture Recognition Based on Deep Deformable 3D
    Convolutional Neural Networks", 2020. The LSTM and the head have no pretrained weights.

    Args:
        backbone: A name from `list_models()`.
        classes: The class names, or their count.
        clip: A `ClipSpec` with one modality, `sampling="consecutive"` and `runs` of 2 or more.
            Each run is one sub-clip, and one time step of the LSTM.
        weights: The backbone's weights, as in its `weights` argument.
        units: The number of LSTM units.
        **options: The backbone's architecture options.

    Returns:
        A Functional model that maps raw values of shape `(batch, frames, height, width, channels)`
        to probabilities of shape `(batch, classes)`.

    Raises:
        ValueError: If an argument is invalid.

    Example:

    >>> clip = kg.ClipSpec(frames=48, sampling="consecutive", runs=3)
    >>> kg.applications.ClipLSTM("ShuffleNet3DV2", classes=5, clip=clip).output_shape
    (None, 5)
    """
    if clip.sampling != "consecutive" or clip.runs < 2 or len(clip.modalities) > 1:
        raise ValueError(f"`clip` must have 1 modality and 2+ consecutive runs. Received: {clip=}")
    application, (count, names) = registry.get(backbone), parse_classes(classes)
    pretrained, modality = resolve_weights(weights, application.network.name), clip.modalities[0]
    pretrained = pretrained and pretrained.remove_head()
    stream = BackboneStream(application.network, pretrained, options, application.deformable_blocks)
    inputs = keras.Input(clip.shape(modality), dtype="float32", name=modality)
    x = stream.normalize(inputs, clip, modality, pathway="lstm")
    x = Regroup((clip.frames // clip.runs, *x.shape[2:]), name="runs")(x)
    x = stream.net.global_pool(stream.apply_stages(x, stream.stages), "avg", "mean")
    stream.finalize()
    x = keras.layers.LSTM(units, name="lstm")(Regroup((clip.runs, x.shape[-1]), name="steps")(x))
    x = layers.Labels(names, name="labels")(keras.layers.Dense(count, name="logits")(x))
    return accelerate(keras.Model(inputs, x, name=f"{application.__name__}_lstm"))
