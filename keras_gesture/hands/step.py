"""Hand tracking as a pure function of a frame and a fixed-size state, in `keras.ops`.

The passes over a frame are iterations of one loop, so a traced graph holds each network once.
"""

from keras import ops

from keras_gesture.hands import search
from keras_gesture.hands import tracks as table
from keras_gesture.hands.detection import HAND_SIZE, ID, LANDMARKS, load_networks
from keras_gesture.hands.regions import REGION_SIZE, locate_landmarks, to_float32
from keras_gesture.utils.types import Tensor
from keras_gesture.utils.validation import check_choice

_TRACKS_END = 2 * table.TRACK_SIZE


class TrackerStep:
    """One step of hand tracking. The state is a float32 vector, and is all zeros at the start.

    Args:
        max_hands: 1 or 2.
        search_interval: The minimum seconds between searches while no hand is in view, or one was
            just lost. It may be a scalar tensor.
    """

    state_size = _TRACKS_END + 1 + search.SCHEDULE_SIZE

    def __init__(self, max_hands: int = 2, search_interval: Tensor = 0.09) -> None:
        check_choice("max_hands", max_hands, (1, 2))
        self.max_hands, self.search_interval = max_hands, search_interval
        load_networks()

    def __call__(self, rgb: Tensor, step: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the hands in a frame, and the next state.

        Args:
            rgb: uint8 of shape `(height, width, 3)`.
            step: Shape `(1,)`: the seconds since the previous frame.
            state: Shape `(state_size,)`.

        Returns:
            The hands have the shape `(2, 129)`, and each stays in its row. The columns are the id
            (-1 if absent), the score (0 while a loss is bridged), the probability of a right hand,
            21 landmarks in pixels and 21 in meters, each as x, y and z.
        """
        empty = to_float32(table.EMPTY_TRACK)
        previous = ops.reshape(state[:_TRACKS_END], (2, table.TRACK_SIZE)) + empty
        next_id, schedule = state[_TRACKS_END], state[_TRACKS_END + 1 :]
        tracks, schedule = self._find_hands(rgb, step[0], previous, next_id, schedule)
        next_id = ops.maximum(next_id, ops.max(tracks[:, ID], keepdims=True) + 1)
        tracks = table.drop_expired_tracks(tracks)
        next_state = ops.concatenate([ops.reshape(tracks - empty, (-1,)), next_id, schedule])
        return table.get_hands(tracks), next_state

    def _find_hands(
        self, rgb: Tensor, seconds: Tensor, previous: Tensor, next_id: Tensor, schedule: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Follows the previous hands in the first pass, and searches one window in each other."""
        was_found, is_first = table.is_found(previous), ~search.has_started(schedule)
        palm_count, options = self.max_hands + 1, (self.max_hands, self.search_interval)

        def run_pass(
            _: Tensor, index: Tensor, tracks: Tensor, candidates: Tensor, plan: Tensor
        ) -> tuple[Tensor, ...]:
            tracks = table.add_hands(rgb, tracks, candidates, next_id, self.max_hands)
            plan = ops.cond(
                index > 0,
                lambda: plan,
                lambda: search.plan_searches(rgb, tracks, schedule, seconds, was_found, *options),
            )
            windows, is_pending, next_schedule = plan = search.skip_zoom_windows(plan, tracks)
            candidates, is_pending = ops.cond(
                is_running := ops.any(is_pending),
                lambda: search.search_next_window(rgb, tracks, plan, is_first, palm_count),
                lambda: (candidates, is_pending),
            )
            plan = search.Plan(windows, is_pending, next_schedule)
            return is_running, index + 1, tracks, candidates, plan

        candidates = table.create_candidates(previous, was_found)
        candidates = ops.pad(candidates, [(0, palm_count + 2), (0, 0)])
        windows = ops.zeros((search.WINDOW_COUNT, REGION_SIZE), "float32")
        plan = search.Plan(windows, windows[:, 0] > 0, schedule)
        tracks = table.advance_tracks(previous, seconds)
        initial = ops.convert_to_tensor(True), to_float32(0), tracks, candidates, plan
        *_, tracks, _, plan = ops.while_loop(lambda is_running, *_: is_running, run_pass, initial)
        return tracks, plan.schedule


def recover_hands(rgb: Tensor, hands: Tensor, adjacent_hands: Tensor) -> Tensor:
    """Returns `hands` and those of an adjacent frame that it lacks and that are found in `rgb`."""

    def create_tracks(rows: Tensor) -> Tensor:
        points = ops.reshape(rows[:, LANDMARKS], (2, 21, 3))[:, :, :2]
        regions = ops.stack([locate_landmarks(points[slot]) for slot in range(2)])
        return ops.concatenate([rows, regions, ops.zeros((2, 1), "float32")], 1)

    tracks, adjacent = create_tracks(hands), create_tracks(adjacent_hands)
    is_known = ops.any(ops.equal(adjacent[:, :1], tracks[:, ID]) & table.is_found(tracks), axis=1)
    candidates = table.create_candidates(adjacent, table.is_found(adjacent) & ~is_known)
    return table.add_hands(rgb, tracks, candidates, to_float32(0), max_hands=2)[:, :HAND_SIZE]
