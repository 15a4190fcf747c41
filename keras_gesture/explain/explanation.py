"""The result of an explanation method, and its rendering."""

import dataclasses
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import keras
import numpy as np

from keras_gesture.data import visualization
from keras_gesture.data.readers.directories import ModalityFileResolver
from keras_gesture.data.recording import Clip, Recording
from keras_gesture.data.sampling import sample_even_steps
from keras_gesture.data.video.container import WRITABLE_SUFFIXES, write_video
from keras_gesture.inference import predict
from keras_gesture.metadata import clip_of
from keras_gesture.modalities import is_hands
from keras_gesture.utils.types import StrPath
from keras_gesture.utils.validation import check_choice

_MIN_RENDER_HEIGHT = 224


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """A model's input clip and prediction, with heatmaps or sampling locations.

    A notebook displays it as a contact sheet.

    Attributes:
        clip: The model's input by modality, each of shape `(frames, height, width, channels)`.
        label: The explained class.
        score: The model's score for `label`.
        method: The name of the explanation method.
        heat: Heatmaps by modality, of shape `(frames, height, width)`, with values from 0 to 1.
            For `"hands"`, that is one value per landmark: `(frames, 2, 21)`.
        points: The sampling locations of a deformable kernel by modality, of shape `(taps, 3)`.
            Each row is `(frame, row, column)` in clip coordinates.
        regular_points: The same locations without the learned offsets.
        input_paths: The video's files, which `save` refuses to overwrite.
        abstained: Whether the model recognized no gesture.
        fingers: For a model that reads landmarks, each finger's influence from 0 to 1, by name.
        aspect_ratio: The width / height of the frame that the landmarks refer to.

    Example:

    >>> model = kg.applications.load("gesturenet")
    >>> explanation = kg.explain.gradcam(model, np.zeros((9, 48, 64, 3), "uint8"), label="wave")
    >>> explanation.label, explanation.heat["rgb"].shape
    ('wave', (16, 64, 64))
    """

    clip: Clip
    label: str
    score: float
    method: str = ""
    heat: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    points: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    regular_points: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    input_paths: Sequence[StrPath] = ()
    abstained: bool = False
    fingers: Mapping[str, float] = dataclasses.field(default_factory=dict)
    aspect_ratio: float = 1.0

    def __repr__(self) -> str:
        suffix = ", but no gesture is recognized" if self.abstained else ""
        if names := [name for name, weight in self.fingers.items() if weight >= 0.5]:
            suffix += f". Most influential fingers: {', '.join(names)}"
        return f"{self.method}: {self.label} ({self.score:.0%}){suffix}"

    def _repr_png_(self) -> bytes:
        """Returns the contact sheet for IPython's rich display."""
        with tempfile.TemporaryDirectory() as directory:
            self.save(path := Path(directory, "sheet.png"))
            return path.read_bytes()

    def save(self, path: StrPath) -> None:
        """Renders the heatmaps or points over the clip, and writes an image or a video.

        Args:
            path: A `.png`, `.jpg`, `.svg` or `.pdf` path for a contact sheet with one row per
                modality, or an `.mp4` or `.mkv` path for a video with the modalities side by side.

        Raises:
            ValueError: If the suffix is unsupported, or writing would modify the input video.
        """
        visualization.check_image_path(path, self.input_paths, extra_suffixes=WRITABLE_SUFFIXES)
        frame_count = len(next(iter(self.clip.values())))
        if Path(path).suffix.lower() in WRITABLE_SUFFIXES:
            videos = [self._render(m, np.arange(frame_count)) for m in self.clip]
            write_video(path, np.concatenate(videos, axis=2), fps=max(frame_count / 3, 2))
        else:
            indices = visualization.select_sheet_frames(frame_count)
            rows = [(m, self._render(m, indices)) for m in self.clip]
            visualization.save_sheet(rows, repr(self), path)

    def _upscale(self, modality: str) -> np.ndarray:
        frames = visualization.to_rgb_frames(self.clip[modality], modality)
        scale = max(_MIN_RENDER_HEIGHT / frames.shape[1], 1)
        size = round(frames.shape[2] * scale), round(frames.shape[1] * scale)
        return np.stack([cv2.resize(frame, size) for frame in frames])

    def _render(self, modality: str, indices: np.ndarray) -> np.ndarray:
        """Upscales the clip, blends the heatmap, and draws points on the nearest of `indices`."""
        if is_hands(modality):
            return self._render_hands(modality)
        frames = self._upscale(modality)
        size, scale = frames.shape[2:0:-1], frames.shape[1] / self.clip[modality].shape[1]
        for frame, heat in zip(frames, self.heat.get(modality, ()), strict=False):
            heat = cv2.resize(heat, size)
            colors = cv2.applyColorMap((255 * heat).astype("uint8"), cv2.COLORMAP_TURBO)[..., ::-1]
            frame[:] = frame + 0.65 * np.sqrt(heat)[..., None] * (colors.astype("float32") - frame)
        markers = [
            (self.regular_points, (0, 0, 0), 7, 2),
            (self.regular_points, (255, 255, 255), 6, 1),
            (self.points, (255, 30, 30), 4, -1),
        ]
        for points, color, radius, thickness in markers:
            for time, *position in np.nan_to_num(points.get(modality, np.empty((0, 3))), nan=-1e6):
                row, column = ((np.clip(position, -1e6, 1e6) + 0.5) * scale).astype(int).tolist()
                if -1 < time < len(frames):
                    frame = frames[indices[abs(indices - time).argmin()]]
                    cv2.circle(frame, (column, row), radius, color, thickness, cv2.LINE_AA)
        return frames

    def _render_hands(self, modality: str) -> np.ndarray:
        """Draws the skeletons, colored by the heatmap, over the first stream of pixels if any."""
        hands, heat = self.clip[modality], self.heat.get(modality)
        if name := next((name for name in self.clip if not is_hands(name)), None):
            frames = self._upscale(name)
        else:
            width = round(_MIN_RENDER_HEIGHT * self.aspect_ratio)
            frames = np.zeros((len(hands), _MIN_RENDER_HEIGHT, width, 3), "uint8")
        steps = sample_even_steps(len(hands), len(frames))
        heat = None if heat is None else heat[steps]
        visualization.draw_skeletons(frames, hands[steps], self.aspect_ratio, heat)
        return frames


def classify_video(model: keras.Model, video: predict.VideoInput, label: str | None) -> Explanation:
    """Scores the center clip. The result has no maps yet; `label` defaults to the top class."""
    spec, labels = clip_of(model), predict.get_labels(model)
    if label is not None:
        check_choice("label", label, labels)
    sample = predict.to_sample(video, ModalityFileResolver(spec.modalities))
    recording = Recording(sample, spec, spec.optional)
    clip = recording.read_center_clip()
    (scores,) = predict.score_clips(model, [clip])
    index = int(scores.argmax()) if label is None else labels.index(label)
    score, abstained = float(scores[index]), bool(predict.find_abstentions(model, scores))
    result = Explanation(clip, labels[index], score, input_paths=sample.paths, abstained=abstained)
    aspect_ratio = next((hands.aspect_ratio for hands in recording.hands.values()), 1.0)
    return dataclasses.replace(result, aspect_ratio=aspect_ratio)
