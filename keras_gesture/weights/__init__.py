"""Pretrained weights: downloading, conversion, loading, saving and publishing."""

from keras_gesture.weights.converters.published import convert
from keras_gesture.weights.inflation import inflate
from keras_gesture.weights.publishing import push_to_hub
from keras_gesture.weights.serialization import load_model, save_model
from keras_gesture.weights.state_dict import PretrainedWeights, WeightsError

__all__ = [
    "PretrainedWeights",
    "WeightsError",
    "convert",
    "inflate",
    "load_model",
    "push_to_hub",
    "save_model",
]
