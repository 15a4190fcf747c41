"""Plots of a report: the confusion matrix, and a contact sheet of the errors."""

from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
from matplotlib.figure import Figure

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data.catalog import Catalog, Sample
from keras_gesture.data.loading import infer_clip_spec
from keras_gesture.data.recording import Recording
from keras_gesture.data.visualization import save_figure, save_sheet, set_tick_labels, to_rgb_frames
from keras_gesture.inference.problems import Row, format_location
from keras_gesture.utils.concurrency import parallel_map
from keras_gesture.utils.types import StrPath

_MAX_ANNOTATED_CLASSES = 30
_MAX_SHEET_ROWS, _SHEET_FRAME_COUNT, _SHEET_FRAME_SIDE = 30, 8, 128


def plot_confusion(counts: np.ndarray, class_names: Sequence[str], path: StrPath) -> None:
    """Saves a row-normalized heatmap of `counts`, with the counts as text for up to 30 classes."""
    class_count = len(class_names)
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(1)
    cell_inches = np.clip(9 / class_count, min(0.11, 40 / class_count), 0.45)
    height, font_size = class_count * cell_inches + 1, min(9, 55 * cell_inches)
    figure = Figure((height + 1, height))
    title = f"Accuracy {counts.trace() / counts.sum():.1%}"
    axes = figure.add_subplot(xlabel="Predicted", ylabel="True", title=title)
    image = axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    set_tick_labels(axes.xaxis, range(class_count), class_names, rotation=90, fontsize=font_size)
    set_tick_labels(axes.yaxis, range(class_count), class_names, fontsize=font_size)
    if class_count <= _MAX_ANNOTATED_CLASSES:
        for y, x in np.argwhere(counts):
            color = "white" if fractions[y, x] > 0.5 else "black"
            axes.text(x, y, counts[y, x], ha="center", va="center", color=color, size=font_size)
    figure.colorbar(image, shrink=0.6, label="Fraction of the true class")
    save_figure(figure, path, dpi=120)


def _read_sheet_row(error: tuple[Sample, Row]) -> tuple[str, np.ndarray]:
    """Returns a caption, and whole RGB frames of the sample's first modality."""
    sample, row = error
    modality = infer_clip_spec(Catalog([sample], [])).modalities[0]
    spec = ClipSpec(_SHEET_FRAME_COUNT, _SHEET_FRAME_SIDE, modalities=(modality,))
    frames = Recording(sample, spec).read_center_clip()[modality]
    location = format_location(row | {"path": "/".join(PurePath(row["path"]).parts[-3:])})
    caption = f"{location}\n{row['label']}, predicted {row['prediction']} ({row['score']:.0%})"
    return caption, to_rgb_frames(frames, modality)


def plot_errors(errors: Sequence[tuple[Sample, Row]], sample_count: int, path: StrPath) -> None:
    """Saves a contact sheet with one row for each of the first `errors`."""
    title = f"{len(errors)} of {sample_count} videos were misclassified"
    if len(errors) > _MAX_SHEET_ROWS:
        title += f"; these are the {_MAX_SHEET_ROWS} most confident errors"
    if errors:
        save_sheet(list(parallel_map(_read_sheet_row, errors[:_MAX_SHEET_ROWS])), title, path)
    else:
        figure = Figure((5, 0.5))
        figure.suptitle(title)
        save_figure(figure, path, dpi=100)
