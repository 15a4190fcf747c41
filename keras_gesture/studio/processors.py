"""Converts each camera frame to what the page draws over it."""

import dataclasses
import math
from typing import Any

import numpy as np

import keras_gesture as kg
from keras_gesture.studio.workspace import Workspace


def _describe_hand(hand: Any, landmarks: np.ndarray) -> dict[str, Any]:
    points = [{"x": round(x, 4), "y": round(y, 4)} for x, y in landmarks[:, :2].tolist()]
    return {"handedness": hand.handedness, "landmarks": points}


class HandPreview:
    """Tracks hands, to show during recording whether they are visible."""

    def __init__(self) -> None:
        self._tracker: Any = None

    def process(self, frame: np.ndarray, time: float) -> dict[str, Any]:
        self._tracker = self._tracker or kg.hands.HandTracker()
        hands, size = self._tracker.update(frame, time), frame.shape[1::-1]
        return {"hands": [_describe_hand(hand, hand.landmarks[:, :2] / size) for hand in hands]}


class LiveRecognition:
    """Runs a `Recognizer`, and replaces it when training replaces the model."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._model, self._model_count = workspace, None, 0

    def process(self, frame: np.ndarray, time: float) -> dict[str, Any]:
        if (model := self._workspace.load_model()) is not self._model:
            self._recognizer, self._model = kg.streaming.Recognizer(model), model
            self._model_count += 1
        recognizer = self._recognizer
        events = recognizer.push(frame, time)
        return {
            "events": [dataclasses.asdict(event) for event in events],
            "hands": [_describe_hand(hand, hand.landmarks) for hand in recognizer.hands],
            "tracksHands": kg.clip_of(model).uses_hands,
            "modelCount": self._model_count,
            "rejection": recognizer.rejection,
            "scores": [
                {"label": label, "score": round(recognizer.scores.get(label, 0), 2)}
                | {"threshold": threshold if math.isfinite(threshold) else None}
                for label, threshold in recognizer.thresholds.items()
            ],
        }
