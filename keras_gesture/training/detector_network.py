"""Trains the detector's network on the frames of spliced streams, and runs it on whole streams."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import ops
from numpy.random import Generator

from keras_gesture.detector import memory as history
from keras_gesture.detector.events import DetectorStep
from keras_gesture.detector.features import compute_features, get_tracked_mask
from keras_gesture.detector.network import TIME_OUTPUT_COUNT, apply_network, list_weight_shapes
from keras_gesture.detector.observations import OBSERVATION_SIZE
from keras_gesture.detector.state import StateLayout
from keras_gesture.ops.tracing import compile_function
from keras_gesture.training.detector_streams import Stream, StreamBuilder
from keras_gesture.training.optimizers import Adam
from keras_gesture.utils.types import Tensor

STREAM_LENGTH = 320  # Frames.
_WARMUP_STEP_COUNT = 20
_STREAMS_PER_BATCH, _BATCH_SIZE = 256, 256
_COMMON_FRAME_FRACTION, _SECOND_HAND_FRACTION = 0.4, 0.15
_TIME_LOSS_WEIGHT, _WEIGHT_DECAY = 0.05, 0.05


class Frames(NamedTuple):
    """Training examples: `features`, and targets of `Stream.allowed` followed by its `times`."""

    features: np.ndarray
    targets: np.ndarray

    @classmethod
    def concatenate(cls, parts: Sequence["Frames"]) -> "Frames":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def sample_streams(builder: StreamBuilder, count: int) -> Stream:
    """Returns a batch of streams, whose arrays have the shape `(frames, streams, ...)`."""
    streams = [builder.sample(STREAM_LENGTH) for _ in range(count)]
    return Stream(*(np.stack(arrays, axis=1) for arrays in zip(*streams, strict=True)))


def _get_signature(*shapes: tuple[int | None, ...]) -> list[tuple[tuple[int | None, ...], str]]:
    return [(shape, "float32") for shape in shapes]


@functools.cache
def _compile_memory_step() -> tuple[Callable[..., Tensor], int]:
    layout = StateLayout(history.MEMORY_SHAPES)

    def step(observations: Tensor, elapsed: Tensor, has_event: Tensor, state: Tensor) -> Tensor:
        memory = history.update_memory(layout.unpack(state), observations, elapsed)
        next_state = layout.pack(history.restart_paths(memory, has_event))
        return compute_features(memory), get_tracked_mask(memory), next_state

    shapes = (None, 2, OBSERVATION_SIZE), (None, 1), (None, 1), (None, layout.size)
    return compile_function(step, *_get_signature(*shapes)), layout.size


def sample_frames(builder: StreamBuilder, stream_count: int, rng: Generator) -> Frames:
    """Runs the memory over new streams, with events where the labels have them."""
    features, targets = [], []
    for batch in itertools.batched(range(stream_count), _STREAMS_PER_BATCH):
        streams = sample_streams(builder, len(batch))
        step, state_size = _compile_memory_step()
        state = np.zeros((len(batch), state_size), "float32")
        for observations, elapsed, has_event, allowed, times, _ in zip(*streams, strict=True):
            values, is_scored, state = step(observations, elapsed, has_event, state)
            # Either hand may show the gesture, but the labels only require it of the first.
            rows = np.repeat(np.column_stack([allowed, times])[:, None], 2, axis=1)
            rows[:, 1, -1 - TIME_OUTPUT_COUNT] = 1
            first = np.where(times[:, 1] > 0, 1, _COMMON_FRAME_FRACTION)  # A stroke's end is rare.
            fractions = np.column_stack([first, np.full(len(batch), _SECOND_HAND_FRACTION)])
            is_kept = rng.random((len(batch), 2)) < fractions * is_scored[..., 0]
            features.append(values[is_kept])
            targets.append(rows[is_kept])
    return Frames(np.concatenate(features), np.concatenate(targets, dtype="float32"))


def _compute_loss(targets: Tensor, outputs: Tensor) -> Tensor:
    """The negative log probability of the allowed outputs, plus the error of the event's times."""
    allowed, times = targets[:, :-TIME_OUTPUT_COUNT], targets[:, -TIME_OUTPUT_COUNT:]
    logits, estimates = outputs[:, :-TIME_OUTPUT_COUNT], outputs[:, -TIME_OUTPUT_COUNT:]
    loss = ops.logsumexp(logits, 1) - ops.logsumexp(logits - 1e3 * (1 - allowed), 1)
    times = ops.concatenate([ops.log(times[:, :1] + 0.05), times[:, 1:]], 1)
    return loss + _TIME_LOSS_WEIGHT * (1 - allowed[:, -1]) * ops.sum(ops.abs(estimates - times), 1)


def initialize_weights(class_count: int, rng: Generator) -> list[np.ndarray]:
    shapes = list_weight_shapes(class_count)
    weights = [rng.normal(0, shape[0] ** -0.5, shape) * (len(shape) > 1) for shape in shapes]
    weights[-2] *= 0.1
    weights[-1][class_count] = 3  # Most frames have no gesture.
    return [x.astype("float32") for x in weights]


class NetworkTrainer(keras.Model):
    """Trains the network with AdamW."""

    def __init__(self, weights: Sequence[np.ndarray]) -> None:
        super().__init__(dtype="float32")
        self._network_weights = [self.add_weight(x.shape, "zeros") for x in weights]
        self.built = True
        self.set_weights(weights)
        options = {"jit_compile": False, "auto_scale_loss": False}
        self.compile(Adam(weight_decay=_WEIGHT_DECAY), _compute_loss, **options)

    def call(self, features: Tensor) -> Tensor:
        return apply_network([ops.convert_to_tensor(x) for x in self._network_weights], features)

    def train(self, frames: Frames, rates: np.ndarray, rng: Generator) -> list[np.ndarray]:
        """Takes one step on random frames at each learning rate, and returns the weights."""
        for rate in rates:
            rows = rng.integers(len(frames.features), size=_BATCH_SIZE)
            self.optimizer.learning_rate = rate
            self.train_on_batch(frames.features[rows], frames.targets[rows])
        return self.get_weights()


def schedule_rates(peak_rate: float, step_count: int) -> np.ndarray:
    """Returns the learning rates of a short linear warmup and a linear decay."""
    steps = np.arange(step_count)
    return peak_rate * np.minimum((steps + 1) / _WARMUP_STEP_COUNT, 1 - steps / step_count)


def detect_events(
    weights: Sequence[np.ndarray],
    thresholds: np.ndarray,
    is_pose: np.ndarray,
    observations: np.ndarray,
    elapsed: np.ndarray,
) -> np.ndarray:
    """Returns `(frames, streams, 4)` events for `(frames, streams, ...)` inputs.

    Each stream has its own row of `thresholds`.
    """
    step, state_size = _compile_detector(len(is_pose))
    state, events = np.zeros((len(thresholds), state_size), "float32"), []
    for frame in zip(observations, elapsed, strict=True):
        event, state = step(thresholds, is_pose.astype("float32"), *frame, state, *weights)
        events.append(event)
    return np.array(events)


@functools.cache
def _compile_detector(class_count: int) -> tuple[Callable[..., Tensor], int]:
    detector = DetectorStep(class_count)

    def step(*tensors: Tensor) -> Tensor:
        detection = detector(tensors[5:], *tensors[:5])
        return detection.event, detection.state

    shapes = (None, class_count), (class_count,), (None, 2, OBSERVATION_SIZE), (None, 1)
    signature = _get_signature(
        *shapes, (None, detector.layout.size), *list_weight_shapes(class_count)
    )
    return compile_function(step, *signature), detector.layout.size
