"""Draws the timeline of a stream evaluation."""

import dataclasses
from collections.abc import Sequence
from pathlib import PurePath

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from keras_gesture.data.visualization import save_figure, set_label_fonts, set_tick_labels
from keras_gesture.streaming.metrics import Timeline
from keras_gesture.utils.types import StrPath

_COLORS = {"hit": "#009e73", "miss": "#e69f00", "false_event": "#cc3311"}
_MAX_RECORDING_COUNT, _MIN_BAR_FRACTION = 12, 0.002


def _count_errors(timeline: Timeline) -> int:
    return sum(result.kind != "hit" for result in timeline.results)


def plot_timelines(timelines: Sequence[Timeline], path: StrPath) -> None:
    """Saves one panel for each of the 12 recordings with the most errors, and a row per label."""
    shown = sorted(timelines, key=_count_errors, reverse=True)[:_MAX_RECORDING_COUNT]
    labels = [sorted({result.label for result in x.results}) for x in shown]
    heights = [0.25 * len(x) + 0.8 for x in labels] or [1]
    figure = Figure((10, sum(heights) + 0.5), layout="constrained")
    figure.subplots(len(heights), height_ratios=heights)
    for axes, (name, (first, last), results), rows in zip(figure.axes, shown, labels, strict=False):
        for kind, label, start, end, _ in map(dataclasses.astuple, results):
            width = max(end - start, _MIN_BAR_FRACTION * (last - first))
            height = 0.4 if kind == "false_event" else 0.8
            axes.barh(rows.index(label), width, height, start, color=_COLORS[kind])
        set_tick_labels(axes.yaxis, range(len(rows)), rows)
        axes.set(xlim=(first, max(last, first + 1)), ylim=(max(len(rows), 1) - 0.5, -0.5))
        set_label_fonts([axes.set_title("/".join(PurePath(name).parts[-3:]), loc="left", size=9)])
    figure.axes[-1].set_xlabel("Seconds")
    handles = [Patch(color=color, label=kind.replace("_", " ")) for kind, color in _COLORS.items()]
    figure.legend(handles=handles, loc="outside upper right", ncols=len(handles), frameon=False)
    save_figure(figure, path, dpi=110)
