"""Runs an exported recognizer step in ONNX Runtime or LiteRT."""

import math
from collections.abc import Mapping
from types import MappingProxyType

import numpy as np

from keras_gesture.runtime.step_files import load_step
from keras_gesture.runtime.step_runner import StepRunner
from keras_gesture.runtime.stream import BaseRecognizer, Frame, check_rgb_frame
from keras_gesture.utils.types import StrPath
from keras_gesture.utils.validation import check_integer


class Recognizer(BaseRecognizer):
    """Recognizes gestures with a file from `export --stream`, without Keras or TensorFlow.

    It has the methods and attributes of `kg.streaming.Recognizer`. The thresholds are part of the
    file.

    Args:
        path: The `.onnx` or `.tflite` file.
        mirrored: Whether the frames are flipped horizontally relative to the training clips.
        threads: The number of threads that the runtime uses for each frame.

    Raises:
        ValueError: If the file is not a recognizer step, or `threads` is not a positive integer.
        ImportError: If `onnxruntime` or `ai-edge-litert`, respectively, is not installed.

    Example:

    >>> def print_events(path):
    ...     for event in kg.runtime.Recognizer(path).run(kg.streaming.open_source(0)):
    ...         print(event.label)
    """

    def __init__(self, path: StrPath, *, mirrored: bool = False, threads: int = 1) -> None:
        run_step, thresholds, state_size = load_step(path, check_integer("threads", threads))
        background = next((label for label, x in thresholds.items() if x == math.inf), None)
        runner = StepRunner(run_step, MappingProxyType(thresholds), state_size)
        super().__init__(runner, background, mirrored)

    def _prepare_frame(self, frame: Frame) -> np.ndarray:
        rgb = np.asarray(frame.get("rgb") if isinstance(frame, Mapping) else frame)
        check_rgb_frame(rgb)
        return rgb[:, ::-1] if self.mirrored else rgb
