"""Few-shot training: fits a linear probe to frozen features."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import keras
import numpy as np

from keras_gesture import metadata
from keras_gesture.applications import feature_extractor
from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data import loading
from keras_gesture.data.augmentation import LabelPairs
from keras_gesture.data.catalog import Catalog
from keras_gesture.data.leakage import count_held_out, remove_training_samples
from keras_gesture.hand_files import HandsUnavailableError
from keras_gesture.inference import problems
from keras_gesture.inference.evaluate import build_report
from keras_gesture.inference.report import Report
from keras_gesture.inference.report_formats import format_problems
from keras_gesture.training.detector_training import add_detector
from keras_gesture.training.hand_examples import HAND_FRAME_COUNT, has_trackable_hands
from keras_gesture.training.linear_probe import find_testable_rows, softmax
from keras_gesture.training.pixel_features import PixelFeatureExtractor
from keras_gesture.training.probe_classifier import fit_classifier, score_center_clips
from keras_gesture.training.video_set import VideoSet, remove_hands
from keras_gesture.training.view_sampler import AugmentedViewSampler
from keras_gesture.utils.logging import logger
from keras_gesture.weights.hub import UnavailableError
from keras_gesture.weights.pretrained import resolve_weights
from keras_gesture.weights.state_dict import PretrainedWeights

_RECOMMENDED_VIDEOS = 10  # Per class.


def _load_imagenet_weights() -> PretrainedWeights | None:
    try:
        return resolve_weights("imagenet", "MobileNet3DV2")
    except UnavailableError as error:
        logger.warning(f"Using motion features only, which separate hand shapes less well. {error}")
        return None


def _build_cross_validation_report(
    model: keras.Model, sampler: AugmentedViewSampler, out_of_fold_logits: np.ndarray
) -> Report | None:
    """Returns `None` if no class spans two folds, and then logs the problems instead."""
    train, names = sampler.videos, sampler.videos.catalog.class_names
    defects = problems.find_cut_off_gestures(train.catalog, train.activities, train.seconds)
    if train.clip.uses_hands:
        defects += problems.find_missing_hands(train.catalog, train.hand_sequences)
    if not (is_tested := find_testable_rows(sampler.labels, sampler.folds)).any():
        for section in format_problems(defects):
            logger.warning(section)
        return None
    scores = softmax(out_of_fold_logits[is_tested])
    scores = scores[:, : len(names)] + scores[:, len(names) :].sum(1, keepdims=True) / len(names)
    held_out: Counter[str] = Counter()
    for in_fold in (sampler.folds == fold for fold in set(sampler.folds)):
        held_out += sampler.groups.count_held_out(~in_fold, is_tested & in_fold)
    labels, indices = sampler.labels[is_tested], np.flatnonzero(is_tested).tolist()
    report = build_report(model, train.catalog, scores, labels, "cross-validation", indices)
    return dataclasses.replace(report, held_out=held_out, problems=[*report.problems, *defects])


def _select_clip_spec(train: Catalog, modalities: Sequence[str] | None) -> tuple[ClipSpec, str]:
    """Returns the model's input, and a note if hand landmarks would be used but are unavailable."""
    selected = select_modalities(train, modalities)
    spec = feature_extractor.get_clip_spec(remove_hands(selected))
    if "hands" not in selected:
        try:
            if modalities or "rgb" not in selected or not has_trackable_hands(train):
                return spec, ""
        except HandsUnavailableError as error:
            logger.warning(
                note := f"Trained without hand landmarks, which lowers accuracy. {error}"
            )
            return spec, note
    # Depth and landmark files may not be aligned with the color frames, so they rule out the crop.
    has_landmark_files = any("hands" in sample.files for sample in train.samples)
    crop = "hand" if spec.modalities == ("rgb",) and not has_landmark_files else spec.crop
    changes = {"modalities": (*spec.modalities, "hands"), "hand_frames": HAND_FRAME_COUNT}
    return spec.replace(crop=crop, **changes), ""


def select_modalities(train: Catalog, modalities: Sequence[str] | None) -> tuple[str, ...]:
    """Returns `modalities`, or by default those of the files in `train`, with RGB first."""
    clip = ClipSpec(modalities=modalities) if modalities else loading.infer_clip_spec(train)
    return tuple(sorted(clip.modalities, reverse=True))


def _log_suggestions(catalog: Catalog, report: Report | None) -> None:
    counts = Counter(sample.label for sample in catalog.samples)
    if names := [name for name in catalog.class_names if counts[name] < _RECOMMENDED_VIDEOS]:
        logger.info(
            f"Record more of {', '.join(names)}: aim for {_RECOMMENDED_VIDEOS} videos each."
        )
    if report is None:
        logger.warning("Skipped cross-validation: it needs a class with two or more videos.")
    if metadata.find_background_label(catalog.class_names) is None:
        logger.info("For live use, add a class named background with non-gesture motion.")
    for line in report.list_suggestions() if report else ():
        logger.info(line)


def _check_classes(train: Catalog) -> None:
    if any(sample.label is None for sample in train.samples):
        raise ValueError("Training requires a label for every sample.")
    loading.check_no_empty_classes(train)
    if len(names := list(train.class_names)) < 2:
        raise ValueError(f"Training requires two or more gestures. Received: class_names={names}")


def _read_val(train: VideoSet, val: loading.LabeledData, skip_broken: bool) -> VideoSet:
    catalog = loading.read_catalog(val, train.clip.modalities)
    catalog = remove_training_samples(train.catalog, catalog)
    catalog = catalog.with_classes(train.catalog.class_names)
    if not catalog.samples or catalog.get_label_indices().min() < 0:
        raise ValueError("`val` must have at least one video, and a label for each.")
    return VideoSet(catalog, train.clip, skip_broken, is_training=False)


def fit_probe(
    train: Catalog,
    val: loading.LabeledData | None,
    *,
    modalities: Sequence[str] | None,
    seed: int,
    flip: LabelPairs | None = None,
    skip_broken: bool = False,
) -> keras.Model:
    """Implements `finetune(method="probe")`. See `finetune` for the arguments."""
    _check_classes(train)
    clip, note = _select_clip_spec(train, modalities)
    train_set = VideoSet(train, clip, skip_broken, is_training=True)
    _check_classes(train_set.catalog)  # `skip_broken` may have emptied a class.
    logger.info(f"Training on {len(train_set.keys)} videos of {list(train.class_names)}.")
    val_set = None if val is None else _read_val(train_set, val, skip_broken)
    extractor = PixelFeatureExtractor(train_set.pixel_spec.modalities, _load_imagenet_weights())
    sampler = AugmentedViewSampler(train_set, seed, flip)
    model, logits = fit_classifier(sampler, extractor)
    stream_scores = add_detector(model, sampler)
    report = _build_cross_validation_report(model, sampler, logits)
    _log_suggestions(train_set.catalog, report)
    if val_set is not None:
        held_out = count_held_out(train_set.catalog, val_set.catalog)
        if report and held_out["nothing"]:
            logger.warning("Skipped validation: every video in `val` is also in the training set.")
        else:
            if report:
                logger.info(f"Cross-validated accuracy: {report.accuracy:.1%}. {report.scope}")
            scores = score_center_clips(model, extractor, val_set)
            labels = val_set.catalog.get_label_indices()
            val_report = build_report(model, val_set.catalog, scores, labels, "center")
            report = dataclasses.replace(
                val_report,
                held_out=held_out,
                input_paths=[*train_set.catalog.list_paths(), *val_report.input_paths],
                problems=[*(report.problems if report else ()), *val_report.problems],
                cross_validation=report,
            )
    stream = dataclasses.asdict(stream_scores) if stream_scores else {}
    model.report = report and dataclasses.replace(report, note=note, stream=stream)
    return model
