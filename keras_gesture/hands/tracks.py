"""The table of tracked hands, and the rules that assign a detected hand to one of its two slots.

A track is a hand's row, followed by its region and by the seconds since it was last found. Its
score is positive only if it was found in the current frame.

A candidate is a region to run the landmark network on, followed by the minimum score, the id that
the hand keeps (-1 for a new detection), and whether it applies only while no hand is found.
"""

import numpy as np
from keras import ops

from keras_gesture.hands.detection import HAND_SIZE, HANDEDNESS, ID, LANDMARKS, SCORE, find_hand
from keras_gesture.hands.regions import CENTER, REGION_SIZE, SIDE, measure_length, to_float32
from keras_gesture.utils.types import Tensor

REGION, AGE = slice(HAND_SIZE, HAND_SIZE + REGION_SIZE), HAND_SIZE + REGION_SIZE
TRACK_SIZE, CANDIDATE_SIZE = AGE + 1, REGION_SIZE + 3
EMPTY_TRACK = -np.eye(TRACK_SIZE)[ID]
MIN_SCORE = 0.5
LARGER_RATIO = 1.5  # A hand replaces one that it exceeds in size by this factor.
_MIN_SCORE, _KEPT_ID, _IS_FALLBACK = range(REGION_SIZE, CANDIDATE_SIZE)
_SIDE = HAND_SIZE + SIDE
_ID_TIMEOUT_SECONDS = 0.6  # A hand that reappears within this time keeps its id.
_HOLD_SECONDS = 0.2


def is_found(tracks: Tensor) -> Tensor:
    return tracks[:, SCORE] > 0


def is_lost(tracks: Tensor) -> Tensor:
    return (tracks[:, ID] >= 0) & (tracks[:, SCORE] <= 0) & (tracks[:, AGE] <= _ID_TIMEOUT_SECONDS)


def count_true(mask: Tensor) -> Tensor:
    return ops.sum(ops.cast(mask, "float32"))


def get_smallest_side(tracks: Tensor) -> Tensor:
    return ops.min(ops.where(is_found(tracks), tracks[:, _SIDE], 1e9))


def advance_tracks(tracks: Tensor, seconds: Tensor) -> Tensor:
    """Returns the tracks at the start of the next frame, in which none is found yet."""
    columns = np.eye(TRACK_SIZE)
    return tracks * to_float32(1 - columns[SCORE]) + seconds * to_float32(columns[AGE])


def create_candidates(tracks: Tensor, mask: Tensor) -> Tensor:
    """Returns a candidate for each track in `mask`. The older hand is first, and wins a merge."""
    options = tracks[:, :1] * to_float32([0, 1, 0]) + to_float32([MIN_SCORE, 0, 0])
    rows = ops.concatenate([tracks[:, REGION], options], 1) * ops.cast(mask, "float32")[:, None]
    return ops.where(tracks[0, ID] > tracks[1, ID], ops.concatenate([rows[1:], rows[:1]]), rows)


def _is_duplicate(tracks: Tensor, others: Tensor) -> Tensor:
    """Returns whether each pair of rows has two estimates of the same hand."""
    offsets = ops.reshape(tracks[:, LANDMARKS] - others[:, LANDMARKS], (2, 21, 3))[:, :, :2]
    sides = ops.maximum(tracks[:, _SIDE], others[:, _SIDE])
    return ops.mean(measure_length(offsets), axis=1) < 0.18 * sides


def _compute_min_side(tracks: Tensor, max_hands: int) -> Tensor:
    """Returns the side that a new hand must exceed to get a slot."""
    is_full = count_true(is_found(tracks)) >= max_hands
    return ops.where(is_full, LARGER_RATIO * get_smallest_side(tracks), 0.0)


def _select_slot(
    tracks: Tensor, track: Tensor, kept_id: Tensor, next_id: Tensor, max_hands: int
) -> tuple[Tensor, Tensor]:
    """Returns the mask of the slot for a detected hand, and the hand's id.

    In order of priority, the slot is: that of the same hand, which for a new detection is the most
    similar lost one; an empty one; the one lost for longest; that of the smallest hand.
    """
    ids, regions = tracks[:, ID], tracks[:, REGION]
    distances = measure_length(regions[:, CENTER] - track[REGION][CENTER])
    is_other_side = (tracks[:, HANDEDNESS] - 0.5) * (track[HANDEDNESS] - 0.5) < 0
    distances = distances / ops.maximum(regions[:, SIDE], 1.0) + ops.cast(is_other_side, "float32")
    is_new = kept_id < 0
    is_same = (is_new & is_lost(tracks) & (distances < 2)) | (~is_new & ops.equal(ids, kept_id))
    priorities = ops.where(ids < 0, 2.0, ops.minimum(tracks[:, AGE], 1.0))
    priorities = ops.where(is_found(tracks), -regions[:, SIDE], priorities)
    priorities = ops.where(is_same, 5 - ops.minimum(distances, 2.0), priorities)
    slot = ops.equal(ops.arange(2), ops.argmax(priorities[:max_hands]))
    inherited_id = ops.max(ops.where(slot & is_same, ids, kept_id))
    return slot, ops.where(inherited_id < 0, ops.maximum(next_id, ops.max(ids) + 1), inherited_id)


def add_hands(
    image: Tensor, tracks: Tensor, candidates: Tensor, next_id: Tensor, max_hands: int
) -> Tensor:
    """Runs the landmark network on each candidate that is still needed, and returns the tracks."""

    def filter_candidates(tracks: Tensor, is_pending: Tensor) -> Tensor:
        found, regions = is_found(tracks), tracks[:, REGION]
        distances = measure_length(candidates[:, None, CENTER] - regions[:, CENTER])
        is_covered = (distances < 0.25 * regions[:, SIDE]) | (candidates[:, _IS_FALLBACK:] > 0)
        is_redundant = ops.any(found & is_covered, axis=1) & (candidates[:, _KEPT_ID] < 0)
        is_large = candidates[:, SIDE] > _compute_min_side(tracks, max_hands)
        return is_pending & is_large & ~is_redundant

    def add_next_hand(tracks: Tensor, is_pending: Tensor) -> tuple[Tensor, Tensor]:
        index = ops.argmax(ops.cast(is_pending, "int32"))
        candidate = ops.take(candidates, index, axis=0)
        hand, region, is_hand = find_hand(image, candidate[:REGION_SIZE], candidate[_MIN_SCORE])
        track = ops.concatenate([hand, region, to_float32([0])])
        is_hand = is_hand & ~ops.any(is_found(tracks) & _is_duplicate(tracks, track[None]))
        is_hand = is_hand & (region[SIDE] > _compute_min_side(tracks, max_hands))
        slot, hand_id = _select_slot(tracks, track, candidate[_KEPT_ID], next_id, max_hands)
        track = ops.concatenate([ops.reshape(hand_id, (1,)), track[1:]])
        tracks = ops.where((slot & is_hand)[:, None], track, tracks)
        is_later = ops.arange(candidates.shape[0]) > index
        return tracks, filter_candidates(tracks, is_pending & is_later)

    initial = tracks, filter_candidates(tracks, candidates[:, SIDE] > 0)
    return ops.while_loop(lambda _, is_pending: ops.any(is_pending), add_next_hand, initial)[0]


def drop_expired_tracks(tracks: Tensor) -> Tensor:
    return ops.where(tracks[:, AGE:] <= _ID_TIMEOUT_SECONDS, tracks, to_float32(EMPTY_TRACK))


def get_hands(tracks: Tensor) -> Tensor:
    """Returns the rows of the hands that are found, or whose loss is being bridged."""
    others = ops.concatenate([tracks[1:], tracks[:1]])
    is_merged = is_found(others) & _is_duplicate(tracks, others)
    is_shown = is_found(tracks) | ((tracks[:, AGE] <= _HOLD_SECONDS) & ~is_merged)
    return ops.where(is_shown[:, None], tracks, to_float32(EMPTY_TRACK))[:, :HAND_SIZE]
