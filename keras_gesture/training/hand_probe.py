"""The classifier on hand landmarks, and its combination with the probe on pixels."""

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np

from keras_gesture.applications import feature_extractor
from keras_gesture.applications.builder import Builder
from keras_gesture.data import landmarks
from keras_gesture.layers.hand_descriptors import RadialBasis, compute_visibility_gate
from keras_gesture.training import hand_examples
from keras_gesture.training.kernel_probe import KernelProbe
from keras_gesture.training.linear_probe import find_testable_rows, fit_stacking, smooth_labels
from keras_gesture.training.view_sampler import AugmentedViewSampler
from keras_gesture.utils.types import Tensor

# Each classifier's descriptors, and its stacking coefficient if there is no evidence for another.
_GROUPS = {
    "hands": (("pose", "motion", "embedding"), 6.0),
    "hand pose": (("pose",), 0.0),
    "hand motion": (("motion",), 0.0),
}
_PIXEL_PRIOR = 0.3
_MIN_PIXEL_WEIGHT, _MIN_COEFFICIENT = 0.05, 0.3
_PRIOR_STRENGTH = 0.1, 4  # For the hand groups, and for the pixels, whose logits are larger.


def _extract_descriptors(
    extractor: keras.Model, examples: hand_examples.HandExamples
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Returns the descriptors by name, of the examples and of their mirror images."""
    clips = examples.clips, landmarks.transform(examples.clips, landmarks.MIRROR, (0, 0))
    outputs = extractor.predict(np.concatenate(clips), batch_size=128, verbose=0)
    count = len(examples.clips)
    return {k: x[:count] for k, x in outputs.items()}, {k: x[count:] for k, x in outputs.items()}


def _concatenate_descriptors(descriptors: dict[str, np.ndarray], group: str) -> np.ndarray:
    return np.concatenate([descriptors[name] for name in _GROUPS[group][0]], axis=1)


@dataclasses.dataclass(frozen=True)
class HandProbe:
    """Kernel classifiers on hand descriptors, stacked with the logits of the pixel probe.

    Attributes:
        descriptors: The symbolic descriptors that `probes` read, by name.
        probes: The selected classifiers, with their stacking coefficients applied.
        pixel_weight: The factor of the pixel logits while a hand is visible.
        out_of_fold_logits: The stacked logits of each training video, without its fold.
    """

    descriptors: dict[str, Tensor]
    probes: dict[str, KernelProbe]
    pixel_weight: float
    out_of_fold_logits: np.ndarray

    @classmethod
    def fit(
        cls,
        hands: Tensor,
        sampler: AugmentedViewSampler,
        names: Sequence[str],
        pixel_logits: np.ndarray,
        background_index: int,
        seed: int,
    ) -> "HandProbe":
        """Fits the classifiers.

        Args:
            hands: The symbolic input of landmarks.
            sampler: The training videos.
            names: The class names.
            pixel_logits: The pixel probe's out-of-fold logits for each video.
            background_index: The class of the negative examples.
            seed: The seed of the augmentation.
        """
        tensors = feature_extractor.build_hand_descriptors(hands)
        examples = hand_examples.HandExamples.sample(sampler, seed)
        original, mirrored = _extract_descriptors(keras.Model(hands, tensors), examples)
        gates = keras.ops.convert_to_numpy(compute_visibility_gate(examples.clips))[:, 0]
        if not (gates[: len(sampler.labels)] > 0.5).any():
            raise ValueError(
                'No training video shows a trackable hand. Remove "hands" from `modalities`.'
            )
        labels = np.where(
            examples.is_negative, background_index, sampler.labels[examples.video_indices]
        )
        descriptors, labels = _add_other_hand(original, mirrored, labels, sampler, names)

        video_count, class_count = pixel_logits.shape
        folds = np.tile(sampler.folds[examples.video_indices], 2)
        rows, probes = np.flatnonzero(np.tile(gates > 0.5, 2) & (labels >= 0)), {}
        logits = np.zeros((len(labels), class_count, len(_GROUPS)))
        for index, group in enumerate(_GROUPS):
            x, targets = (
                _concatenate_descriptors(descriptors, group)[rows],
                np.eye(class_count)[labels[rows]],
            )
            probes[group] = KernelProbe.fit(x, targets, folds[rows])
            logits[rows, :, index] = probes[group].out_of_fold_logits
        logits = np.concatenate([logits[:video_count], pixel_logits[..., None]], axis=2)
        coefs, stacked = _fit_coefficients(logits, gates[:video_count], sampler)
        selected = {
            group: dataclasses.replace(probe, kernel=coef * probe.kernel)
            for (group, probe), coef in zip(probes.items(), coefs, strict=False)
            if coef >= min(_MIN_COEFFICIENT, coefs[:-1].max())
        }
        return cls(tensors, selected, float(coefs[-1]), stacked)

    def build_features(self) -> tuple[Tensor, np.ndarray]:
        """Returns the symbolic features, and the matrix that maps them to logits."""
        net, features = Builder("probe_"), []
        for group, probe in self.probes.items():
            name = group.replace(" ", "_")
            x = net.concatenate([self.descriptors[key] for key in _GROUPS[group][0]], name)
            features.append(
                net.add(RadialBasis, x, f"{name}_basis", len(probe.centers), probe.bandwidth)
            )
            net.layers[-1].set_weights([probe.centers.T])
        kernel = np.concatenate([probe.kernel for probe in self.probes.values()])
        return net.concatenate(features, "hand_features"), kernel


def _add_other_hand(
    original: dict[str, np.ndarray],
    mirrored: dict[str, np.ndarray],
    labels: np.ndarray,
    sampler: AugmentedViewSampler,
    names: Sequence[str],
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Appends each row mirrored to the opposite hand, with the label -1 if it must not be used.

    By default only the pose is mirrored, and the motion is kept: a swipe to the left is one with
    either hand. With flip pairs, the whole example is mirrored and its label is swapped.
    """
    if sampler.flipped_labels is not None:
        other, other_labels = mirrored, np.append(sampler.flipped_labels, len(names))[labels]
    else:
        other, count = original | {"pose": mirrored["pose"]}, len(sampler.labels)
        before, after = (
            _concatenate_descriptors(descriptors, "hands")[:count]
            for descriptors in (original, other)
        )
        lateral = hand_examples.find_lateral_classes(before, after, sampler.labels)
        lateral |= hand_examples.find_lateral_pose_names(names, sampler.pose_labels)
        other_labels = np.where(np.isin(labels, [*lateral]), -1, labels)
    descriptors = {name: np.concatenate([original[name], other[name]]) for name in original}
    return descriptors, np.concatenate([labels, other_labels])


def _fit_coefficients(
    logits: np.ndarray, gates: np.ndarray, sampler: AugmentedViewSampler
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the coefficients of `(videos, classes, groups)` logits, and the out-of-fold sums."""
    labels, folds = sampler.labels, sampler.folds
    is_usable = find_testable_rows(labels, folds) & (gates > 0.5)
    targets = smooth_labels(np.eye(logits.shape[1])[labels], len(labels))
    prior = np.array([*(prior for _, prior in _GROUPS.values()), _PIXEL_PRIOR])
    strength = np.array([*[_PRIOR_STRENGTH[0]] * len(_GROUPS), _PRIOR_STRENGTH[1]])

    def fit_coefficients(mask: np.ndarray) -> np.ndarray:
        coefs = fit_stacking(logits[mask], targets[mask], np.ones(mask.sum()), prior, strength)
        return np.append(coefs[:-1], max(coefs[-1], _MIN_PIXEL_WEIGHT))

    stacked = np.zeros(logits.shape[:2])
    for mask in (folds == fold for fold in set(folds)):
        stacked[mask] = logits[mask] @ fit_coefficients(is_usable & ~mask)
    stacked = gates[:, None] * stacked + (1 - gates[:, None]) * logits[..., -1]
    return fit_coefficients(is_usable), stacked
