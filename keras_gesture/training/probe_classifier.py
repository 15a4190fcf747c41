"""Fits the probes on pixels and on landmarks, and assembles them into one Keras model."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from keras_gesture import compat, layers, metadata
from keras_gesture.graph.acceleration import accelerate
from keras_gesture.layers.features import Abstain
from keras_gesture.layers.hand_descriptors import VisibilityGate
from keras_gesture.training.hand_probe import HandProbe
from keras_gesture.training.linear_probe import LinearProbe
from keras_gesture.training.optimizers import Adam
from keras_gesture.training.pixel_features import PixelFeatureExtractor
from keras_gesture.training.video_set import VideoSet
from keras_gesture.training.view_sampler import NO_GESTURE, AugmentedViewSampler
from keras_gesture.training.views import ViewSpec
from keras_gesture.utils.logging import logger
from keras_gesture.utils.progress import notify_progress
from keras_gesture.utils.types import Tensor


@dataclasses.dataclass(frozen=True)
class _Classifier:
    """A linear classifier on symbolic features.

    Attributes:
        groups: The names of the feature groups in `features`.
        out_of_fold_logits: Each training video's logits from a fit without its fold.
    """

    inputs: Any
    features: Tensor
    kernel: np.ndarray
    bias: np.ndarray
    groups: list[str]
    out_of_fold_logits: np.ndarray

    def build_model(self, names: Sequence[str], poses: list[str]) -> keras.Model:
        """Adds `Dense` layers. A class beyond `names` becomes the input of `Abstain`."""

        def apply_dense(name: str, columns: slice) -> Tensor:
            layer = keras.layers.Dense(len(self.bias[columns]), dtype="float32", name=name)
            outputs = layer(self.features)
            layer.set_weights([self.kernel[:, columns], self.bias[columns]])
            return outputs

        logits = apply_dense("logits", slice(len(names)))
        if len(self.bias) > len(names):
            logits = Abstain(name="abstain")([logits, apply_dense("idle", slice(len(names), None))])
        scores = layers.Labels(names, poses=poses, name="labels")(logits)
        return accelerate(keras.Model(self.inputs, scores, name="GestureNet"))


def _fit_pixels(
    sampler: AugmentedViewSampler, extractor: PixelFeatureExtractor, background_index: int
) -> _Classifier:
    inputs, outputs = extractor.model.input, extractor.model.output
    features, rows = sampler.extract_features(extractor)
    notify_progress("Fitting")
    labels, folds, is_center = rows.T
    targets = np.where(labels == NO_GESTURE, background_index, labels)
    probe = LinearProbe.fit(features, targets, folds, sampler.view_count)
    selected = [outputs[group] for group in probe.kernels]
    x = keras.layers.Concatenate(name="features")(selected) if len(selected) > 1 else selected[0]
    kernel, logits = np.concatenate([*probe.kernels.values()]), probe.out_of_fold_logits
    return _Classifier(inputs, x, kernel, probe.bias, [*probe.kernels], logits[is_center > 0])


def _add_hands(
    pixels: _Classifier, sampler: AugmentedViewSampler, background_index: int
) -> _Classifier:
    """Returns `pixels` combined with a classifier on the landmarks."""
    pixel_model, train = keras.Model(pixels.inputs, pixels.features), sampler.videos
    inputs = keras.Input(train.clip.shape("hands"), name="hands")
    for layer in pixel_model.layers:  # Layer names must be unique, and an input's is its key.
        layer.name = "rgb_hands" if layer.name == inputs.name else layer.name
    model_metadata = dataclasses.replace(metadata.get_metadata(pixel_model), clip=train.clip)
    hands = layers.Preprocessing(model_metadata, "hands", name="hands_preprocessing")(inputs)
    names, logits = train.catalog.class_names, pixels.out_of_fold_logits
    probe = HandProbe.fit(hands, sampler, names, logits, background_index, sampler.seed)
    features, kernel = probe.build_features()
    pixel_inputs = pixels.inputs if isinstance(pixels.inputs, dict) else {"rgb": pixels.inputs}
    return _Classifier(
        {**pixel_inputs, "hands": inputs},
        VisibilityGate(probe.pixel_weight, name="gate")([hands, pixels.features, features]),
        np.vstack([pixels.kernel, pixels.bias, kernel]),
        np.zeros_like(pixels.bias),
        [*probe.probes, *pixels.groups],
        probe.out_of_fold_logits,
    )


def fit_classifier(
    sampler: AugmentedViewSampler, extractor: PixelFeatureExtractor
) -> tuple[keras.Model, np.ndarray]:
    """Returns the compiled model with its metadata, and the out-of-fold logits of each video."""
    clip, names = sampler.videos.clip, sampler.videos.catalog.class_names
    background = metadata.find_background_label(names)
    background_index = len(names) if background is None else names.index(background)
    classifier = _fit_pixels(sampler, extractor, background_index)
    if clip.uses_hands:
        classifier = _add_hands(classifier, sampler, background_index)

    poses = [names[index] for index in sorted(sampler.pose_labels - {background_index})]
    model = classifier.build_model(names, poses)
    model.compile(Adam(1e-4), "sparse_categorical_crossentropy", metrics=["accuracy"])
    if clip.uses_hands:
        metadata.replace_metadata(model, clip=clip)
    if extractor.imagenet and any("appearance" in group for group in classifier.groups):
        origins = metadata.format_origins(metadata.get_metadata(model).origins)
        origin = metadata.WeightsOrigin(f"{origins}, and {extractor.imagenet.origin}")
        metadata.replace_metadata(model, origins=(origin,))
    logger.info(f"Feature groups selected: {', '.join(classifier.groups)}.")
    notify_progress("Fitting", 1)
    return model, classifier.out_of_fold_logits


def score_center_clips(
    model: keras.Model, extractor: PixelFeatureExtractor, videos: VideoSet
) -> np.ndarray:
    """Returns the scores of `model`, with the layers of `extractor` replaced by their features."""
    requests = [videos.create_request(index, [ViewSpec()]) for index in range(len(videos.keys))]
    features = extractor.extract(requests, "Evaluating")
    known = {id(x): features[group] for group, x in extractor.model.output.items()}
    replaced = set(extractor.model.layers)
    placeholder = np.zeros(1, "float32")  # The value of each tensor that only `extractor` reads.

    def select_call(layer: keras.Layer) -> Callable[..., Any]:
        if layer not in replaced:
            return layer
        return lambda *_, **__: keras.tree.map_structure(
            lambda x: keras.ops.convert_to_tensor(known.get(id(x), placeholder)), layer.output
        )

    inputs = keras.tree.map_structure(lambda _: placeholder, model.input)
    if videos.clip.uses_hands:
        inputs["hands"] = keras.ops.convert_to_tensor(videos.hand_clips)
    return keras.ops.convert_to_numpy(compat.run_graph(model, inputs, select_call))
