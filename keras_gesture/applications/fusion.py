"""Multimodal models."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from keras_gesture import layers
from keras_gesture.applications import registry
from keras_gesture.applications.application import Application
from keras_gesture.applications.builder import Builder
from keras_gesture.applications.handnet import HandNet
from keras_gesture.applications.network import Network, build_linear_head
from keras_gesture.applications.pathways import HAND_PATHWAYS, PATHWAYS, FusionBuilder
from keras_gesture.applications.stream import BackboneStream, Classes, parse_classes, resize_clip
from keras_gesture.clip_spec import ClipSpec
from keras_gesture.graph.acceleration import accelerate
from keras_gesture.layers.reshaping import MeanOfSoftmaxes
from keras_gesture.modalities import is_hands
from keras_gesture.utils.types import Shape, Tensor
from keras_gesture.utils.validation import check_choice
from keras_gesture.weights.pretrained import Weights, list_tags, resolve_weights
from keras_gesture.weights.state_dict import PretrainedWeights

_StreamWeights = Mapping[str, PretrainedWeights | None]


def Fusion(
    backbone: str | Application = "I3D",
    modalities: Sequence[str] | None = None,
    pathway: str = "shared",
    classes: Classes = 249,
    *,
    include_top: bool = True,
    weights: Weights | Mapping[str, Weights] = None,
    input_shape: Shape | None = None,
    pooling: str | None = None,
    clip: ClipSpec | None = None,
    places: Sequence[str] | None = None,
    heads: int | Sequence[int] | None = None,
    reduction: int = 4,
    mlp_reduction: int = 1,
    join: str = "add",
    modality_dropout: float = 0.0,
    deformable: int | Sequence[str] | None = None,
    offset_groups: int = 1,
    implementation: str = "auto",
    inflation: str = "auto",
    classifier_activation: str | None = "softmax",
    name: str | None = None,
    **options: Any,
) -> keras.Model:
    """Builds a multimodal model with one backbone per modality.

    The defaults build the model of Table 2 in Hampiholi et al., "Convolutional Transformer Fusion
    Blocks for Multi-Modal Gesture Recognition", 2023.

    Beside a pixel backbone, a `"hands"` stream has a `HandNet`. Its features are repeated over the
    positions of each fused feature map. This requires the shared, central or late pathway.

    Args:
        backbone: A name from `list_models()`, or a model constructor.
        modalities: Two or more modalities; see `ClipSpec`. Defaults to those of `clip`, or to
            `("rgb", "depth")`.
        pathway: The fusion scheme: `"shared"`, `"bidirectional"` or `"central"`, which use `CTFB`
            layers; or one of the baselines `"early"`, `"mid"`, `"late"` and `"mmtm"`.
        classes: The class names, or their count.
        include_top: Whether to include the classification head.
        weights: The backbone's `weights` argument, for all streams or as a dict by modality, such
            as models trained on each modality. The fusion layers and their head are randomly
            initialized. One value for all streams gives a `"hands"` stream beside a pixel backbone
            the pretrained weights of `HandNet`, unless it is `None`.
        input_shape: `(frames, height, width)`. Each modality determines its channel count, so a
            fourth entry is ignored.
        pooling: With `include_top=False`: `None`, `"avg"` or `"max"`.
        clip: The `ClipSpec`. Defaults to the size and ranges that `weights` were trained with.
        places: The names of the stages after which streams are fused. Defaults to the backbone's.
        heads: The number of attention heads, for all places or for each. Defaults to the
            backbone's or to 4, reduced if necessary to a divisor of the channel count.
        reduction: The channel reduction ratio of the attention; see `CTFB`.
        mlp_reduction: The channel reduction ratio of the MLP; see `CTFB`.
        join: `"add"`, `"multiply"` or `"concatenate"`; see `CTFB`.
        modality_dropout: The probability of zeroing each stream in training. Above 0, the model
            learns to tolerate missing streams, and `predict` accepts missing files.
        deformable: As for the backbone.
        offset_groups: As for the backbone.
        implementation: As for the backbone.
        inflation: As for the backbone.
        classifier_activation: `"softmax"`, or `None` to output logits.
        name: The model name. Defaults to `"<backbone>_<pathway>"`.
        **options: The backbone's architecture options.

    Returns:
        A Functional model whose input is a dict of raw values by modality, each of shape
        `(batch, frames, height, width, channels)`.

    Raises:
        ValueError: If an argument is invalid.
        WeightsError: If `weights` cannot be loaded or do not match the backbone.

    Example:

    >>> model = kg.applications.Fusion("ShuffleNet3DV2", ("rgb", "depth"), classes=["wave", "push"])
    >>> {name: x.shape for name, x in model.input.items()}
    {'rgb': (None, 16, 112, 112, 3), 'depth': (None, 16, 112, 112, 1)}
    """
    check_choice("pathway", pathway, PATHWAYS)
    application = registry.get(backbone) if isinstance(backbone, str) else backbone
    network, (count, names) = application.network, parse_classes(classes)
    modalities = _resolve_modalities(modalities, clip)
    hands = _select_hand_streams(network, modalities, pathway)
    if hands and pathway == "late" and not include_top:
        raise ValueError("Late fusion of hands with pixels requires `include_top=True`.")
    pretrained = _resolve_stream_weights(weights, network.name, modalities, hands, inflation)
    is_explicit = clip is not None
    clip = clip or _get_default_clip([x for m, x in pretrained.items() if m not in hands], network)
    clip = clip.replace(modalities=modalities, optional=modality_dropout > 0)
    if hands and not is_explicit:
        clip = clip.replace(hand_frames=HandNet.network.clip.frames)
    if input_shape is not None:
        clip = resize_clip(clip, input_shape, is_explicit)
    has_stream_heads = include_top and pathway in ("late", "mmtm")
    blocks = application.deformable_blocks if deformable is None else deformable
    streams = {}
    for modality, initial in pretrained.items():
        if initial and has_stream_heads:
            initial = initial.select_classes(names or count)
        elif initial:
            initial = initial.remove_head()
        streams[modality] = BackboneStream(
            HandNet.network if modality in hands else network,
            initial,
            {} if modality in hands else options,
            0 if modality in hands else blocks,
            offset_groups,
            implementation,
            prefix=f"{modality}_",
        )

    inputs = {m: _create_input(clip, m, None if m in hands else input_shape) for m in streams}
    maps = list(inputs.values())
    if modality_dropout:
        maps = layers.ModalityDropout(modality_dropout, name="modality_dropout")(maps)
    normalized = {
        m: streams[m].normalize(x, clip, m, pathway) for m, x in zip(streams, maps, strict=True)
    }
    backbones = {m: stream for m, stream in streams.items() if m not in hands}
    first = next(iter(backbones.values()))
    hand_features = {m: _encode_hands(streams[m], normalized.pop(m), first) for m in hands}
    head_counts = _resolve_places(network, list(first.stages), pathway, places, heads)
    ctfb_options = {"reduction": reduction, "mlp_reduction": mlp_reduction, "join": join}
    fusion_net = Builder("fusion_", implementation=implementation)
    arguments = backbones, [*normalized.values()], head_counts, fusion_net, ctfb_options
    maps = PATHWAYS[pathway](FusionBuilder(*arguments, hand_features, adapts_heads=heads is None))
    if pathway == "late":
        maps += [pooled for _, pooled in hand_features.values()]

    x, net = maps[0], Builder(implementation=implementation)
    if has_stream_heads:
        pairs = zip((streams[m] for m in (*backbones, *hands)), maps, strict=True)
        logits = [s.network.head(s.net, x, count, s.network.dropout) for s, x in pairs]
        x = MeanOfSoftmaxes(name="mean_of_softmaxes")(logits)
    elif not include_top:
        x = net.global_pool(
            fusion_net.concatenate(maps, "streams") if len(maps) > 1 else x, pooling
        )
    elif pathway in ("early", "mid"):
        x = network.head(net, x, count, network.dropout)
    else:
        x = build_linear_head(net, x, count, dropout=0)
    if include_top:
        x = layers.Labels(names, classifier_activation, name="labels")(x)
    for stream in streams.values():
        stream.finalize()
    return accelerate(keras.Model(inputs, x, name=name or f"{application.__name__}_{pathway}"))


def _resolve_modalities(modalities: Sequence[str] | None, clip: ClipSpec | None) -> Sequence[str]:
    default = clip.modalities if clip else ("rgb", "depth")
    resolved = ClipSpec(modalities=default if modalities is None else modalities).modalities
    if len(resolved) < 2 or (clip and resolved != default):
        raise ValueError(
            "`modalities` must have two or more entries, and equal `clip.modalities` if `clip` is "
            f"passed. Received: {modalities=}, {clip=}"
        )
    return resolved


def _select_hand_streams(network: Network, modalities: Sequence[str], pathway: str) -> list[str]:
    """Returns the landmark streams that need a `HandNet`, because `network` takes pixels."""
    hands = [name for name in modalities if is_hands(name)]
    if network.takes_hands or len(hands) in (0, len(modalities)):
        return []
    if pathway not in HAND_PATHWAYS:
        raise ValueError(
            f"`pathway` must be one of {HAND_PATHWAYS} to fuse hands with pixels. "
            f"Received: {pathway=}"
        )
    return hands


def _create_input(clip: ClipSpec, modality: str, input_shape: Shape | None) -> Tensor:
    shape = clip.shape(modality)
    return keras.Input((*(input_shape or shape)[:3], shape[3]), dtype="float32", name=modality)


def _encode_hands(stream: BackboneStream, x: Tensor, backbone: BackboneStream) -> list[Tensor]:
    """Returns the outputs of the last two stages: features over time, and pooled features."""
    (preprocessing,) = stream.net.layers  # The metadata of any stream describes the whole model.
    preprocessing.metadata = dataclasses.replace(
        preprocessing.metadata, network=backbone.network.name, options=backbone.options
    )
    *stages, last_stage = stream.stages
    sequence = stream.apply_stages(x, stages)
    return [sequence, stream.apply_stages(sequence, [last_stage])]


def _resolve_stream_weights(
    weights: Any, network: str, modalities: Sequence[str], hands: Sequence[str], inflation: str
) -> _StreamWeights:
    hand_network = HandNet.network.name
    if not isinstance(weights, Mapping):
        shared = resolve_weights(weights, network, inflation)
        hand_tag = shared and list_tags(hand_network)[0]
        return {
            x: resolve_weights(hand_tag, hand_network) if x in hands else shared for x in modalities
        }
    if set(weights) != set(modalities):
        raise ValueError(f"`weights` must have the keys {modalities}. Received: {[*weights]}")
    networks = {name: hand_network if name in hands else network for name in modalities}
    return {name: resolve_weights(weights[name], x, inflation) for name, x in networks.items()}


def _get_default_clip(pretrained: Sequence[PretrainedWeights | None], network: Network) -> ClipSpec:
    """Returns a clip spec with the size and value ranges that the streams were trained with."""
    clips = [clip for x in pretrained if x and (clip := x.remove_head().clip)]
    ranges = {name: limits for clip in clips for name, limits in clip.ranges.items()}
    return dataclasses.replace(next(iter(clips), network.clip), ranges=ranges)


def _resolve_places(
    network: Network,
    stages: Sequence[str],
    pathway: str,
    places: Sequence[str] | None,
    heads: int | Sequence[int] | None,
) -> dict[str, int]:
    """Returns the number of attention heads at each fusion point, in stage order."""
    if pathway in ("early", "late"):
        return {}
    if places is None:
        places = list(network.places)
        places = {"mid": places[-2:-1], "mmtm": network.mmtm_places or places}.get(pathway, places)
    ordered = [stage for stage in stages if stage in places]
    if not ordered or ordered != list(places) or (pathway == "mid" and len(places) > 1):
        raise ValueError(
            f"`places` must be stages of {network.name}, in order, and only one for mid "
            f"fusion: {list(stages)}. Received: {places=}"
        )
    if heads is None:
        heads = [network.places.get(stage, 4) for stage in places]
    heads = heads if isinstance(heads, Sequence) else [heads] * len(places)
    if len(heads) != len(places):
        raise ValueError(f"`heads` must have one entry for each of {places}. Received: {heads=}")
    return dict(zip(places, heads, strict=True))
