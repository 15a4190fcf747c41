"""Evaluation of a classifier on labeled videos."""

from collections.abc import Sequence

import keras
import numpy as np

from keras_gesture.data.augmentation import LabelPairs, build_label_permutation
from keras_gesture.data.catalog import Catalog, report_unreadable_samples
from keras_gesture.data.loading import LabeledData, align_classes_with_model, read_catalog
from keras_gesture.graph.input_checks import match_labels, prepare_data
from keras_gesture.inference import predict
from keras_gesture.inference.problems import find_duplicates
from keras_gesture.inference.report import Report
from keras_gesture.metadata import clip_of
from keras_gesture.utils.logging import track_progress
from keras_gesture.utils.types import Dataset


def build_report(
    model: keras.Model,
    catalog: Catalog,
    scores: np.ndarray,
    labels: np.ndarray,
    protocol: str,
    indices: Sequence[int] | None = None,
) -> Report:
    """Returns the `Report` for `scores` of shape `(samples, classes)` and the true `labels`.

    `indices` are those of the scored samples in `catalog`, and default to all.
    """
    return Report(
        catalog.class_names,
        scores,
        labels,
        protocol,
        abstention_count=int(predict.find_abstentions(model, scores).sum()),
        input_paths=list(catalog.list_paths()),
        samples=catalog.samples if indices is None else [catalog.samples[n] for n in indices],
        problems=find_duplicates(catalog.samples),
    )


def read_labeled_catalog(
    model: keras.Model, data: LabeledData | Dataset, alternative: str = "predict"
) -> Catalog:
    """Reads `data` as a `Catalog` whose class order is that of `model`.

    Args:
        model: The classifier to evaluate.
        data: Labeled videos; see `evaluate`.
        alternative: The function or command that the error for unlabeled data suggests.
    """
    class_count = len(predict.get_labels(model))
    catalog = align_classes_with_model(read_catalog(data, clip_of(model).modalities), model)
    if class_count != len(names := list(catalog.class_names)):
        raise ValueError(f"`model` has {class_count} outputs, but `data` has the classes {names}.")
    if not catalog.samples or catalog.get_label_indices().min() < 0:
        raise ValueError(f"`data` must have labels. For unlabeled videos, use `{alternative}`.")
    return catalog


def evaluate(
    model: keras.Model,
    data: LabeledData | Dataset,
    *,
    protocol: str = "center",
    swap: LabelPairs | None = None,
    skip_broken: bool = False,
) -> Report:
    """Evaluates a classifier on labeled videos.

    The model's metadata determines the frame sampling and the label order.

    Args:
        model: The classifier to evaluate.
        data: A directory with one subdirectory per class, a CSV file, a packed dataset, a
            `Catalog`, or a dataset from `kg.data.from_directory`. Any other finite
            `tf.data.Dataset` of (clips, labels), such as `val.take(1)`, is scored without
            resampling.
        protocol: The clips whose scores are averaged for each video:

            - `"center"`: the single center clip that the model's `ClipSpec` defines.
            - `"27-clips"`: three crop sizes, each at the eight corners and the center of the
              spatiotemporal volume.
            - `"even"`: one clip with frames spaced evenly over the video.
            - `"average"`: consecutive clips that cover the video.
            - `"reversed"`: the center clip in reverse order.
            - `"single-frame"`: one static clip for each frame.
            - `"corner-start"`, `"corner-middle"`, `"corner-end"`: one clip from the start and top
              left, the center, or the end and bottom right.
        swap: Pairs of labels to exchange in the ground truth, such as `"left"` and `"right"` with
            `protocol="reversed"`.
        skip_broken: Whether to skip unreadable videos with a warning instead of raising.

    Returns:
        A `Report` with the accuracy, the confusion matrix and the result of each video.

    Raises:
        ValueError: If `data` has no labels, its classes do not match the model's, or a video is
            unreadable and `skip_broken` is false.

    Example:

    >>> kg.data.draw_strokes("test", clips=1)
    >>> model = kg.applications.ResNet3D18(input_shape=(4, 32, 32, 3), classes=4)
    >>> kg.evaluate(model, "test").confusion.sum(axis=1).tolist()
    [1, 1, 1, 1]
    """
    if hasattr(data, "element_spec") and not hasattr(data, "catalog"):
        return _evaluate_batches(model, data, protocol, swap)
    catalog = read_labeled_catalog(model, data)
    labels = catalog.get_label_indices()
    if swap is not None:
        labels = build_label_permutation(swap, catalog.class_names)[labels]
    results = predict.score_videos(model, catalog.samples, protocol)
    rows = list(track_progress(results, "Evaluating", len(labels)))
    errors = [str(row) for row in rows if isinstance(row, Exception)]
    report_unreadable_samples(errors, len(rows), skip_broken, catalog.gaps)
    readable = {index: row for index, row in enumerate(rows) if not isinstance(row, Exception)}
    scores, indices = np.stack([*readable.values()]), [*readable]
    return build_report(model, catalog, scores, labels[indices], protocol, indices)


def _evaluate_batches(
    model: keras.Model, dataset: Dataset, protocol: str, swap: LabelPairs | None
) -> Report:
    """Evaluates a transformed `tf.data.Dataset`, which has no catalog."""
    names = predict.get_labels(model)
    if protocol != "center" or dataset.cardinality() == -1:
        raise ValueError(
            "A transformed dataset must be finite and requires protocol='center', as its clips are "
            "already sampled. Pass the dataset that `from_directory` returns instead."
        )
    prepare_data(model, dataset)
    dataset = match_labels(model, dataset)
    if len(keras.tree.flatten(dataset.element_spec)[0].shape) == 4:
        dataset = dataset.batch(8)
    rows: list[np.ndarray] = []
    labels: list[int] = []
    for batch in track_progress(dataset.as_numpy_iterator(), "Evaluating"):
        clips, targets, _ = keras.utils.unpack_x_y_sample_weight(batch)
        rows.extend(predict.score_batch(model, clips))
        is_one_hot = np.shape(targets)[1:] == (len(names),)
        labels.extend(targets.argmax(axis=1) if is_one_hot else np.ravel(targets))
    if not rows or not set(labels) <= set(range(len(names))):
        raise ValueError(f"`data` must yield at least one clip, with labels in [0, {len(names)}).")
    indices = build_label_permutation(swap or (), names)[np.array(labels, int)]
    return build_report(model, Catalog([], names), np.stack(rows), indices, protocol)
