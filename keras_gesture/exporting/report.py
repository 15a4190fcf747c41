"""The result of an export."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class ExportReport:
    """The comparison of an exported model with its Keras model.

    For a step of the recognizer, each clip is replayed as a stream. It agrees if its events are
    the same within one frame, and is correct if it gives exactly one event with its label, or none
    for the background.

    Attributes:
        path: The exported file or directory.
        format: `"ONNX"`, `"LiteRT"` or `"SavedModel"`.
        precision: `"float32"`, `"float16"` or `"int8"`.
        bytes: The size on disk.
        clips: The number of clips in the comparison.
        difference: The maximum absolute difference between the two models' scores.
        agreement: The fraction of clips with the same top label. A tie within 0.002 agrees.
        keras_accuracy: The Keras model's accuracy, or None without labeled videos.
        accuracy: The exported model's accuracy, or None without labeled videos.

    Example:

    >>> report = kg.export(kg.applications.load("gesturenet"), "verified")
    >>> report.agreement, report.accuracy
    (1.0, None)
    """

    path: str
    format: str
    precision: str
    bytes: int
    clips: int
    difference: float
    agreement: float
    keras_accuracy: float | None
    accuracy: float | None

    def to_dict(self) -> dict[str, Any]:
        """Returns the attributes by name."""
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        text = (
            f"Wrote {self.path}: {self.format}, {self.precision}, {self.bytes / 1e6:.1f} MB.\n"
            f"Agreement with Keras on {self.clips} {'synthetic ' * (self.accuracy is None)}clips: "
            f"{self.agreement:.1%}. Maximum score difference: {self.difference:.1g}."
        )
        if self.accuracy is not None:
            return f"{text}\nAccuracy: {self.accuracy:.1%} (Keras: {self.keras_accuracy:.1%})."
        hint = "\nPass labeled videos (--data) to measure the effect on accuracy."
        return text + hint * (self.precision != "float32")
