"""Recognizes gestures live: python examples/stream_onnx.py MODEL.onnx [VIDEO]

MODEL.onnx is from `keras-gesture export --stream`. It requires only onnxruntime and opencv-python.
A gesture that is still in progress when VIDEO ends gives no event.
"""

import json
import sys
import time

import cv2
import numpy as np
import onnxruntime

if len(sys.argv) < 2:
    sys.exit(__doc__)
session = onnxruntime.InferenceSession(sys.argv[1])
metadata = json.loads(session.get_modelmeta().custom_metadata_map["keras_gesture"])
state, previous = np.zeros(metadata["state_size"], "float32"), None
is_file = len(sys.argv) > 2
if not (video := cv2.VideoCapture(sys.argv[2] if is_file else 0)).isOpened():
    sys.exit("The video or camera cannot be opened.")

while (result := video.read())[0]:
    now = video.get(cv2.CAP_PROP_POS_MSEC) / 1000 if is_file else time.monotonic()
    step, previous = np.float32([0 if previous is None else now - previous]), now
    rgb = cv2.cvtColor(result[1], cv2.COLOR_BGR2RGB)
    state, event = session.run(["next_state", "event"], {"rgb": rgb, "step": step, "state": state})
    if event[0] >= 0:
        print(f"{metadata['labels'][int(event[0])]} ({event[1]:.0%})", flush=True)
