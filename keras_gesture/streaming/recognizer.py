"""The streaming recognizer: frames in, one event per gesture out."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_gesture.data.catalog import Sample
from keras_gesture.data.recording import Clip, match_files_to_modalities
from keras_gesture.data.video.base import standardize_frame
from keras_gesture.inference.predict import get_labels
from keras_gesture.layers.detector_record import find_detector
from keras_gesture.metadata import clip_of, find_background_label
from keras_gesture.modalities import get_source_modality
from keras_gesture.ops.tracing import FRAME_SIGNATURE, compile_function
from keras_gesture.runtime.step_runner import StepRunner
from keras_gesture.runtime.stream import BaseRecognizer, Frame, Runner
from keras_gesture.runtime.thresholds import Thresholds
from keras_gesture.streaming.segment_runner import SegmentRunner
from keras_gesture.streaming.step import RecognizerStep, get_thresholds
from keras_gesture.utils.validation import check_choice


class Recognizer(BaseRecognizer):
    """Recognizes gestures in a stream of frames, and emits one `Event` for each.

    Models that `kg.finetune` makes by default, and `"gesturenet.hands"`, have a learned detector,
    which scores the tracked hands in every frame. For any other model, or if `poses`, `pause` or
    `longest` is given, each motion between two pauses is classified as a clip instead.

    Args:
        model: A keras_gesture model with a classifier.
        threshold: The minimum score of an event, from 0 to 1: one for all classes, or a dict for
            some labels. Defaults to the detector's thresholds, or else to `0.45 + 0.55 / classes`.
        background: The class that emits no event. Defaults to the class named "background", if any.
        poses: The classes that are static poses. Defaults to those in the model's metadata.
        mirrored: Whether the frames are flipped horizontally relative to the training clips.
        pause: The seconds without motion that end a gesture. Defaults to 0.35.
        longest: The maximum duration of a gesture in seconds, at most 120. Defaults to 10.

    Attributes:
        labels: The model's class names, in the order of its outputs.
        observation_log: If set to a list, the learned detector appends each frame's time step and
            input to it. `kg.streaming.evaluate` replays them with other thresholds.

    Raises:
        ValueError: If `background` or `poses` has an unknown label, or a number is out of range.

    Example:

    >>> recognizer = kg.streaming.Recognizer(kg.applications.load("gesturenet"))
    >>> frames = kg.data.synthetic.Recording(["swipe_left", "swipe_left"], seed=1)
    >>> [event.label for event in recognizer.run(frames)]
    ['swipe_left', 'swipe_left']
    """

    def __init__(
        self,
        model: keras.Model,
        *,
        threshold: float | Mapping[str, float] | None = None,
        background: str | None = None,
        poses: Sequence[str] | None = None,
        mirrored: bool = False,
        pause: float | None = None,
        longest: float | None = None,
    ) -> None:
        labels, self._spec = get_labels(model), clip_of(model)
        poses = [poses] if isinstance(poses, str) else poses
        for name, value in [("background", background), *(("poses", pose) for pose in poses or ())]:
            check_choice(name, value, (None, *labels))
        background = background or find_background_label(labels)
        self._step: RecognizerStep | None = None
        self.observation_log: list[tuple[np.ndarray, np.ndarray]] | None = None
        if find_detector(model) and (poses, pause, longest) == (None, None, None):
            self._step, defaults = RecognizerStep(model), get_thresholds(model)
        else:
            defaults = dict.fromkeys(labels, 0.45 + 0.55 / len(labels))
        self._thresholds = Thresholds(defaults | ({background: math.inf} if background else {}))
        self._thresholds.override(threshold)
        runner: Runner = (
            self._create_step_runner(self._step, self._thresholds)
            if self._step
            else SegmentRunner(model, self._thresholds, poses, pause, longest)
        )
        super().__init__(runner, background, mirrored)

    @property
    def thresholds(self) -> Thresholds:
        """The minimum score of an event, by label. Assign to an entry to change it."""
        return self._thresholds

    def _create_step_runner(self, step: RecognizerStep, thresholds: Thresholds) -> StepRunner:
        shape, dtype = FRAME_SIGNATURE if step.modality == "rgb" else ((None, None, 1), "float32")
        sizes = 1, step.state_size, len(thresholds)
        process = compile_function(
            step.process, (shape, dtype), *(((n,), "float32") for n in sizes)
        )
        # The first call optimizes the graph, which would delay the first frame by seconds.
        process(np.zeros((32, 32, shape[2] or 0), dtype), *(np.zeros(n, "float32") for n in sizes))

        def run_step(frame: np.ndarray, seconds: np.ndarray, state: np.ndarray) -> Any:
            values = np.array([*thresholds.values()], "float32")
            outputs, observations = process(frame, seconds, state, values)
            if self.observation_log is not None:
                self.observation_log.append((seconds, observations))
            return outputs

        return StepRunner(run_step, thresholds, step.state_size)

    def _prepare_frame(self, frame: Frame) -> Clip | np.ndarray:
        """Returns the frames that the model reads, with mirroring undone."""
        names = (self._step.modality,) if self._step else self._spec.modalities
        inputs = frame if isinstance(frame, Mapping) else {get_source_modality(names[0]): frame}
        keys = match_files_to_modalities(Sample(inputs), names).values()
        if not keys or (len(keys) < len(names) and not self._spec.optional):
            raise ValueError(f"`frame` must be a dict with the keys {names}. Received: {[*inputs]}")
        frames = {m: standardize_frame(np.asarray(inputs[m]), f"The {m} frame") for m in keys}
        frames = {m: x[:, ::-1] for m, x in frames.items()} if self.mirrored else frames
        return _convert_frame(next(iter(frames.values())), names[0]) if self._step else frames


def _convert_frame(frame: np.ndarray, modality: str) -> np.ndarray:
    """Converts a standardized frame to the input of a step."""
    if modality == "depth":
        return frame[..., :1].astype("float32")
    if frame.dtype != "uint8":
        raise ValueError("The model takes RGB frames, but this frame is 16-bit depth.")
    return frame
