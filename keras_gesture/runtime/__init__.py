"""Runs an exported recognizer. This package imports neither Keras nor TensorFlow."""

from keras_gesture.runtime.recognizer import Recognizer

__all__ = ["Recognizer"]
