"""The trained state of the live detector, which a model's `Labels` layer stores."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any, Self

import keras
import numpy as np

from keras_gesture.metadata import iterate_layers
from keras_gesture.utils.logging import logger


@dataclasses.dataclass(frozen=True, eq=False)
class DetectorRecord:
    """A detector for the classes of one model.

    Attributes:
        weights: The kernels and biases of `keras_gesture.detector.network`.
        thresholds: Each class's minimum score for an event.
        is_pose: A mask of the classes that stay held after their event.
        keypoint_weights: Those of `KeypointStep`, if its keypoints stand in for missing landmarks.
        fingerprint: A digest of the classifier that the detector was trained beside.
    """

    weights: tuple[np.ndarray, ...]
    thresholds: np.ndarray
    is_pose: np.ndarray
    keypoint_weights: tuple[np.ndarray, ...] = ()
    fingerprint: bytes = b""

    def to_arrays(self) -> dict[str, np.ndarray]:
        groups = {"weight": self.weights, "keypoint_weight": self.keypoint_weights}
        return {f"{name}{n}": x for name, group in groups.items() for n, x in enumerate(group)} | {
            "thresholds": self.thresholds,
            "is_pose": self.is_pose.astype("uint8"),
            "fingerprint": np.frombuffer(self.fingerprint, "uint8"),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        def read_group(prefix: str) -> tuple[np.ndarray, ...]:
            count = sum(name.startswith(prefix) for name in arrays.keys())  # noqa: SIM118
            return tuple(np.array(arrays[f"{prefix}{index}"], "float32") for index in range(count))

        return cls(
            read_group("weight"),
            np.array(arrays["thresholds"], "float32"),
            np.array(arrays["is_pose"], bool),
            read_group("keypoint_weight"),
            np.array(arrays["fingerprint"], "uint8").tobytes(),
        )


def _compute_fingerprint(model: keras.Model) -> bytes:
    heads = [layer for layer in iterate_layers(model) if layer.name == "logits"]
    arrays = (x.astype("<f4") for layer in heads for x in layer.get_weights())
    return hashlib.sha256(b"".join(x.tobytes() for x in arrays)).digest()


def attach_detector(model: keras.Model, record: DetectorRecord) -> None:
    """Stores `record` in the last layer of `model`, which must be `Labels`."""
    *_, labels = iterate_layers(model)
    labels.detector = dataclasses.replace(record, fingerprint=_compute_fingerprint(model))


def find_detector(model: keras.Model) -> DetectorRecord | None:
    """Returns the model's detector, unless the classifier was trained further without it."""
    *_, labels = iterate_layers(model)
    record = getattr(labels, "detector", None)
    if record and record.fingerprint != _compute_fingerprint(model):
        logger.info("The live detector is not used, since the model was trained further.")
        return None
    return record
