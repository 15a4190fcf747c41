"""Hand detection and tracking with MediaPipe's pretrained networks."""

from keras_gesture.hand_files import HandsUnavailableError
from keras_gesture.hands.networks import HandLandmarker, PalmDetector
from keras_gesture.hands.tracker import Hand, HandTracker

__all__ = ["Hand", "HandLandmarker", "HandTracker", "HandsUnavailableError", "PalmDetector"]
