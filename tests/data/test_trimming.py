import numpy as np
import pytest

from keras_gesture.data.trimming import read_interval, trim_to_motion
from keras_gesture.data.video import open_video
from tests.studio.client import draw_moving_square


@pytest.mark.parametrize(
    ("motions", "expected"),
    [([], (0, 5)), ([(0, 5)], (0, 5)), ([(1, 1.5), (3, 3.5)], (0.7, 3.8)), ([(4, 5)], (3.7, 5))],
)
def test_trimming_keeps_all_motion_and_a_pose_between_motions(motions, expected):
    frames = trim_to_motion(draw_moving_square(5, *motions))
    assert (frames[0][0], frames[-1][0]) == pytest.approx(expected, abs=0.15)


def test_intervals_are_read_at_a_limited_rate():
    video = open_video(np.arange(90, dtype="uint8").reshape(-1, 1, 1, 1).repeat(3, axis=3))
    assert [x[0, 0, 0] for _, x in read_interval(video, 1, 2, max_fps=5)] == [*range(30, 60, 6)]
    assert [x[0, 0, 0] for _, x in read_interval(video, 9, 9)] == [89]
