"""Scores the memory of each frame, and turns the scores into events."""

from collections.abc import Sequence
from typing import NamedTuple

from keras import ops

from keras_gesture.detector import memory as history
from keras_gesture.detector.features import FEATURE_COUNT, compute_features, get_tracked_mask
from keras_gesture.detector.network import apply_network
from keras_gesture.detector.state import State, StateLayout, blend, compute_gain, to_mask
from keras_gesture.utils.types import Tensor

_SCORE_TIME_CONSTANT = 0.06
_RELEASE_SCORE, _RELEASE_SECONDS = 0.3, 0.4  # A class fires again after this long below this score.
_MIN_EVENT_INTERVAL_SECONDS, _MAX_POSE_AGE_SECONDS = 0.3, 0.5


class Detection(NamedTuple):
    """The result of one frame, for each stream of a batch.

    Attributes:
        event: The label index or -1, its score, and the seconds since its start and its end.
        slot: `(batch, 2)`: 1 for the hand that made the event.
        held: The index of the pose that is being held or -1, and the seconds since its start.
        scores: One per class.
        state: The state for the next frame.
    """

    event: Tensor
    slot: Tensor
    held: Tensor
    scores: Tensor
    state: Tensor


class DetectorStep:
    """One step of detection for a batch of streams. The state is all zeros at the start.

    Args:
        class_count: The number of labels. The network has one more logit, for no gesture.
    """

    def __init__(self, class_count: int) -> None:
        self._class_count = class_count
        per_class = dict.fromkeys(("scores", "latch_seconds"), (class_count,))
        scalars = dict.fromkeys(("block_seconds", "held_seconds"), (1,))
        shapes = history.MEMORY_SHAPES | per_class | scalars
        self.layout = StateLayout(shapes | {"held": (class_count,)})

    def __call__(
        self,
        weights: Sequence[Tensor],
        thresholds: Tensor,
        is_pose: Tensor,
        observations: Tensor,
        elapsed: Tensor,
        packed_state: Tensor,
    ) -> Detection:
        """Processes `(batch, 2, OBSERVATION_SIZE)` observations, `(batch, 1)` seconds later."""
        state, count = self.layout.unpack(packed_state), self._class_count
        memory = history.update_memory(state, observations, elapsed)
        outputs = apply_network(weights, ops.reshape(compute_features(memory), (-1, FEATURE_COUNT)))
        outputs = ops.reshape(outputs, (-1, 2, outputs.shape[1]))
        slot_scores = ops.softmax(outputs[..., : count + 1])[..., :count]
        slot_scores *= get_tracked_mask(memory)
        # One frame cannot raise a score fully, however long ago the previous one was.
        gain = compute_gain(ops.minimum(elapsed, 0.1) / _SCORE_TIME_CONSTANT)
        scores = blend(state["scores"], ops.max(slot_scores, 1), gain)

        # A class that has fired stays latched while its score is high, at any frame rate.
        release_scores = ops.minimum(thresholds / 2, _RELEASE_SCORE)
        is_renewed = to_mask(state["latch_seconds"] > 0) * to_mask(scores >= release_scores)
        latch_seconds = ops.relu(state["latch_seconds"] - elapsed)
        latch_seconds = blend(latch_seconds, _RELEASE_SECONDS, is_renewed)
        is_ready = to_mask(latch_seconds <= 0) * to_mask(state["block_seconds"] <= elapsed)
        is_ready *= to_mask(ops.max(slot_scores, 1) > 0)  # A hand is tracked.
        fired = self._select_event(scores, is_ready * to_mask(scores >= thresholds))
        has_event = ops.sum(fired, 1, keepdims=True)
        latch_seconds = blend(latch_seconds, _RELEASE_SECONDS, fired)

        event_scores = ops.sum(slot_scores * fired[:, None], 2)
        is_second = to_mask(event_scores[:, 1:] > event_scores[:, :1])
        times = blend(outputs[:, 0, count + 1 :], outputs[:, 1, count + 1 :], is_second)
        since_end = ops.clip(times[:, 1:], 0.0, 1.0)
        since_start = ops.maximum(ops.exp(ops.minimum(times[:, :1], 3.0)), since_end)
        is_pose_event = ops.sum(fired * is_pose, 1, keepdims=True)
        since_start = blend(
            since_start, ops.minimum(since_start, _MAX_POSE_AGE_SECONDS), is_pose_event
        )
        since_end *= 1 - is_pose_event
        score = ops.sum(scores * fired, 1, keepdims=True)
        details = has_event * ops.concatenate([score, since_start, since_end], 1)

        held = blend(state["held"] * to_mask(latch_seconds > 0), fired * is_pose, has_event)
        held_seconds = blend(state["held_seconds"] + elapsed, since_start, has_event)
        held_seconds *= ops.sum(held, 1, keepdims=True)
        block_seconds = ops.relu(state["block_seconds"] - elapsed)
        next_state: State = history.restart_paths(memory, has_event) | {
            "scores": scores,
            "latch_seconds": latch_seconds,
            "block_seconds": blend(block_seconds, _MIN_EVENT_INTERVAL_SECONDS, has_event),
            "held": held,
            "held_seconds": held_seconds,
        }
        return Detection(
            ops.concatenate([self._get_index(fired), details], 1),
            has_event * ops.concatenate([1 - is_second, is_second], 1),
            ops.concatenate([self._get_index(held), held_seconds], 1),
            scores,
            self.layout.pack(next_state),
        )

    def _select_event(self, scores: Tensor, is_eligible: Tensor) -> Tensor:
        """Returns a one-hot row for the best eligible class, or zeros."""
        keys = scores * is_eligible
        is_best = is_eligible * to_mask(keys >= ops.max(keys, 1, keepdims=True))
        return is_best * to_mask(ops.cumsum(is_best, 1) <= 1)

    def _get_index(self, one_hot: Tensor) -> Tensor:
        ranks = ops.arange(1, self._class_count + 1, dtype="float32")
        return ops.sum(one_hot * ranks, 1, keepdims=True) - 1
