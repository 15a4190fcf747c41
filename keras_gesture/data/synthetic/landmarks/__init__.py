"""Synthetic clips of the `"hands"` modality, generated in batches and without rendering.

A gesture is a combination of attributes (`attributes`): a pose (`poses`), an orientation and a
motion (`motions`) for one or two hands. It is timed and projected (`animation`), and then given the
errors of a hand tracker (`tracking_errors`).
"""

from keras_gesture.data.synthetic.landmarks.attributes import POSE_LABELS, VOCABULARY, Attributes
from keras_gesture.data.synthetic.landmarks.generator import LandmarkBatch, generate_batch

__all__ = ["POSE_LABELS", "VOCABULARY", "Attributes", "LandmarkBatch", "generate_batch"]
