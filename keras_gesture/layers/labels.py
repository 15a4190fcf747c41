"""A model's output layer, which stores its class names."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import keras

from keras_gesture.layers.detector_record import DetectorRecord
from keras_gesture.utils.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_gesture")
class Labels(keras.layers.Activation):
    """Converts logits to float32 scores, and stores the class names in the saved model.

    If the model has a live detector for these classes, that is saved with this layer too.

    Args:
        class_names: One unique name per score.
        activation: `"softmax"`, or None to return the logits.
        poses: The classes that are static poses, if known. Streaming recognition detects these when
            there is no motion.
        **kwargs: Base layer arguments, such as `name`.

    Example:

    >>> kg.layers.Labels(["wave", "push"]).get_config()["class_names"]
    ['wave', 'push']
    """

    def __init__(
        self,
        class_names: Sequence[str] | None = None,
        activation: str | None = "softmax",
        poses: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(activation, **{"dtype": "float32", **kwargs})
        self.class_names = None if class_names is None else tuple(map(str, class_names))
        self.poses = None if poses is None else tuple(map(str, poses))
        self.detector: DetectorRecord | None = None
        if repeated := [name for name, n in Counter(self.class_names or ()).items() if n > 1]:
            raise ValueError(f"`class_names` must be unique. Received more than once: {repeated}")

    def call(self, inputs: Tensor) -> Tensor:
        self.compute_output_shape(inputs.shape)
        return super().call(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if self.class_names is not None and (count := len(self.class_names)) != input_shape[-1]:
            raise ValueError(f"Expected {count} logits, one per class. Received: {input_shape=}")
        return input_shape

    def save_own_variables(self, store: Any) -> None:
        for name, array in (self.detector.to_arrays() if self.detector else {}).items():
            store[name] = array

    def load_own_variables(self, store: Any) -> None:
        has_detector = "thresholds" in store.keys()  # noqa: SIM118
        self.detector = DetectorRecord.from_arrays(store) if has_detector else None

    def get_config(self) -> dict[str, Any]:
        names = None if self.class_names is None else list(self.class_names)
        poses = None if self.poses is None else list(self.poses)
        return {**super().get_config(), "class_names": names, "poses": poses}
