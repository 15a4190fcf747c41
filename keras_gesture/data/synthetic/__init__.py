"""Synthetic gesture videos: seeded clips with aligned RGB, depth, hand masks and joint positions.

A keyframed gesture (`gestures`) is randomized and timed (`trajectory`), then drives an articulated
body (`skeleton`) in front of a camera (`layout`). The body is rasterized (`rasterizer`), composited
over a procedural background (`backgrounds`) and passed through a camera model (`sensors`).
"""

from keras_gesture.data.synthetic.generator import Recording, clip, write_set
from keras_gesture.data.synthetic.generator import draw_strokes as draw_strokes
from keras_gesture.data.synthetic.gestures import VOCABULARY
from keras_gesture.data.synthetic.scene import Footage
from keras_gesture.data.synthetic.scene import SceneSpec as SceneSpec

__all__ = ["VOCABULARY", "Footage", "Recording", "clip", "write_set"]
