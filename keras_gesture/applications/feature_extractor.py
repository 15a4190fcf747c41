"""Frozen clip features: GestureNet's motion, MobileNetV2's appearance, and hand descriptors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import keras

from keras_gesture import compat
from keras_gesture.applications import gesturenet
from keras_gesture.applications.builder import Builder
from keras_gesture.applications.mobilenet import MobileNet3DV2
from keras_gesture.applications.registry import get_endpoint, load
from keras_gesture.clip_spec import ClipSpec
from keras_gesture.graph.batch_norm_folding import fold_batch_norm
from keras_gesture.layers.features import ChangePooling, EveryNth, QuarterPooling, StepCovariance
from keras_gesture.layers.hand_descriptors import MotionDescriptor, PoseDescriptor
from keras_gesture.layers.preprocessing import Preprocessing
from keras_gesture.metadata import WeightsOrigin, replace_metadata
from keras_gesture.ops.geometry import IntOrTriple, to_triple
from keras_gesture.utils.types import Tensor
from keras_gesture.weights.pretrained import list_tags
from keras_gesture.weights.state_dict import PretrainedWeights

# The layers whose outputs are pooled. Later layers carry less information about hands.
_POOLED_LAYERS = (
    *("unit4_depthwise", "unit7_expand", "unit7_depthwise", "unit11_expand", "unit11_depthwise"),
    *("unit14_expand", "unit14_depthwise"),
)
_COVARIANCE_LAYERS = "unit7_expand", "unit14_expand"  # Their inputs, with few channels, are used.
_EMBEDDING_SCALE = 6  # Gives HandNet's unit embedding about the variance of the other descriptors.


def get_clip_spec(modalities: Sequence[str]) -> ClipSpec:
    """Returns GestureNet's clip spec at twice the resolution, to resolve the fingers."""
    return gesturenet.CLIP.replace(size=2 * gesturenet.CLIP.size[0], modalities=modalities)


class _FramewiseBuilder(Builder):
    """Builds the per-frame 2D form of a network from 2D tensors, with batch norm folded in.

    `inputs` and `outputs` map the name of each convolution to its input and activated output.
    """

    def __init__(self, prefix: str, pretrained: PretrainedWeights) -> None:
        super().__init__(prefix)
        self.tensors = pretrained.tensors
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Tensor] = {}

    def conv(
        self,
        x: Tensor,
        name: str,
        filters: int,
        size: IntOrTriple = 1,
        strides: IntOrTriple = 1,
        **kwargs: Any,
    ) -> Tensor:
        size, strides = ((1, *to_triple(value, "size")[1:]) for value in (size, strides))
        index, kernel = len(self.layers), self.tensors[f"{name}/kernel"][None]
        y = super().conv(x, name, filters, size, strides, bias=True, norm=False, **kwargs)
        keys = "gamma", "beta", "moving_mean", "moving_variance"
        norm = [self.tensors[f"{name}_bn/{key}"] for key in keys]
        self.layers[index].set_weights(fold_batch_norm(kernel, 0, norm, self.epsilon))
        self.inputs[name], self.outputs[name] = x, y
        return y


def _build_appearance(x: Tensor, modality: str, imagenet: PretrainedWeights) -> dict[str, Tensor]:
    net = _FramewiseBuilder(f"{modality}_looks_", imagenet)
    x = net.add(EveryNth, x, "frames", 2)
    for stage in MobileNet3DV2.network.stages().values():
        if _POOLED_LAYERS[-1] not in net.outputs:
            x = stage(net, x)
    pooled = [net.add(ChangePooling, net.outputs[name], f"{name}_pool") for name in _POOLED_LAYERS]
    covariances = [net.add(StepCovariance, net.inputs[n], f"{n}_pairs") for n in _COVARIANCE_LAYERS]
    return {
        f"{modality} appearance": net.concatenate(pooled, "appearance"),
        f"{modality} change of appearance": net.concatenate(covariances, "change"),
    }


def build_features(
    modalities: Sequence[str], imagenet: PretrainedWeights | None
) -> tuple[Any, dict[str, Tensor]]:
    """Builds the graph of the feature extractor.

    The metadata gets a `pathway`, so that the model is not accepted as another model's `weights`.

    Args:
        modalities: The modalities of one of GestureNet's pretrained models.
        imagenet: The MobileNetV2 weights. `None` omits the appearance features.

    Returns:
        The model input, and a `(batch, features)` tensor for each feature group.
    """
    (tag,), clip = list_tags("GestureNet", tuple(modalities)), get_clip_spec(modalities)
    build: Any = gesturenet.GestureNet if len(modalities) == 1 else gesturenet.fused
    backbone, pretrained = build(include_top=False, clip=clip), load(f"GestureNet.{tag}")
    for layer in backbone.layers:
        if layer.weights:
            layer.set_weights(pretrained.get_layer(layer.name).get_weights())
    replace_metadata(backbone, pathway="described", origins=(WeightsOrigin(f"GestureNet.{tag}"),))

    net, endpoint = Builder("features_"), partial(get_endpoint, backbone)
    flattened = net.add(keras.layers.Flatten, backbone.output, "flat")
    motion = [net.add(keras.layers.UnitNormalization, flattened, "unit")]
    motion += [net.add(QuarterPooling, endpoint(x).output, x) for x in ("motion2", "motion4")]
    features = {
        "motion": net.concatenate(motion, "motion"),
        "trajectory": net.add(keras.layers.Flatten, endpoint("trajectory").output, "path"),
        "local motion": net.add(StepCovariance, endpoint("context").input, "local_motion"),
    }
    if imagenet is not None:
        for modality in modalities:
            name = f"{modality}_preprocessing" if len(modalities) > 1 else "preprocessing"
            features |= _build_appearance(backbone.get_layer(name).output, modality, imagenet)
    return backbone.input, features


def build_hand_descriptors(hands: Tensor) -> dict[str, Tensor]:
    """Returns the `(batch, features)` descriptors of a clip of landmarks, by name."""
    handnet, net = load("HandNet"), Builder("features_")

    def alias_layer(layer: keras.Layer) -> Any:
        if isinstance(layer, Preprocessing):  # `hands` has passed through the caller's own.
            return lambda x: x
        return compat.alias_operation(layer, f"handnet_{layer.name}")

    embedder = keras.Model(handnet.input, get_endpoint(handnet, "embedding").output)
    x = compat.run_graph(embedder, hands, alias_layer)
    x = net.add(keras.layers.UnitNormalization, x, "hand_unit")
    return {
        "embedding": net.add(keras.layers.Rescaling, x, "hand_embedding", _EMBEDDING_SCALE),
        "pose": net.add(PoseDescriptor, hands, "hand_pose"),
        "motion": net.add(MotionDescriptor, hands, "hand_motion"),
    }
