"""Visual explanations of predictions. Each function takes a model and a video, like `predict`."""

from keras_gesture.explain.explanation import Explanation
from keras_gesture.explain.gradients import gradcam, saliency
from keras_gesture.explain.layer_maps import attention, taps

__all__ = ["Explanation", "attention", "gradcam", "saliency", "taps"]
