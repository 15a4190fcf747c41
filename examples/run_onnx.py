"""Runs an exported RGB model on a video: python examples/run_onnx.py MODEL.onnx VIDEO

It requires only onnxruntime and opencv-python, and neither TensorFlow nor keras_gesture.
"""

import json
import sys

import cv2
import numpy as np
import onnxruntime

if len(sys.argv) != 3:
    sys.exit(__doc__)
session = onnxruntime.InferenceSession(sys.argv[1])
metadata = json.loads(session.get_modelmeta().custom_metadata_map["keras_gesture"])
clip, labels = metadata["clip"], metadata["labels"]
defaults = {"modalities": ["rgb"], "sampling": "even", "crop": "whole", "zoom": 1}
if any(clip[name] != value for name, value in defaults.items()):
    sys.exit(f"This example supports only the clip settings {defaults}. Received: {clip}")

video, frames = cv2.VideoCapture(sys.argv[2]), []
while (result := video.read())[0]:
    resized = cv2.resize(result[1], clip["size"][::-1], interpolation=cv2.INTER_AREA)
    frames.append(cv2.cvtColor(resized, cv2.COLOR_BGR2RGB))
if not frames:
    sys.exit(f"{sys.argv[2]} cannot be read.")

# Sample the center frame of each of `clip["frames"]` equal segments.
indices = (np.arange(clip["frames"]) + 0.5) * len(frames) / clip["frames"]
pixels = np.array([[frames[int(index)] for index in indices]], "float32")
((scores,),) = session.run(["scores"], {"rgb": pixels})
print(f"{labels[scores.argmax()]} ({scores.max():.0%})")
