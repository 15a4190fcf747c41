"""Presses a key for each swipe: python examples/press_keys.py MODEL.onnx [SOURCE]

MODEL.onnx is from `keras-gesture export --stream`. SOURCE is a camera index (default: 0), a URL or
a video file. It requires onnxruntime and pynput. The keys go to the window that has the focus.
"""

import sys

from pynput.keyboard import Controller, Key

import keras_gesture as kg

# Directions are in image coordinates: facing a camera, a swipe to your left is `swipe_right`.
KEYS = {
    "swipe_right": Key.left,
    "swipe_left": Key.right,
    "swipe_up": Key.up,
    "swipe_down": Key.down,
}

if len(sys.argv) < 2:
    sys.exit(__doc__)
recognizer, keyboard = kg.runtime.Recognizer(sys.argv[1]), Controller()
for event in recognizer.run(kg.streaming.open_source(sys.argv[2] if len(sys.argv) > 2 else 0)):
    if key := KEYS.get(event.label):
        keyboard.tap(key)
        print(f"{event.label}: {key.name}", flush=True)
