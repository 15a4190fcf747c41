"""A slideshow controlled by swipes: python examples/slideshow.py IMAGES [SOURCE]

IMAGES is a directory. SOURCE is a camera index (default: 0), a URL or a video file.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import keras_gesture as kg
from keras_gesture.streaming.window import Window

# Directions are in image coordinates: facing a camera, a swipe to your left is `swipe_right`.
STEPS = {"swipe_right": 1, "swipe_left": -1}

if len(sys.argv) < 2:
    sys.exit(__doc__)
paths = sorted(p for p in Path(sys.argv[1]).iterdir() if p.suffix.lower() in (".jpg", ".png"))
if not paths:
    sys.exit(f"{sys.argv[1]} contains no .jpg or .png files.")


def load_slide(index: int) -> np.ndarray:
    print(paths[index].name, flush=True)
    return np.asarray(ImageOps.pad(Image.open(paths[index]).convert("RGB"), (640, 480)))


recognizer = kg.streaming.Recognizer(kg.applications.load("gesturenet"))
slide_index, image = 0, load_slide(0)
with Window("Slides") as window:
    for time, frames in kg.streaming.open_source(sys.argv[2] if len(sys.argv) > 2 else 0):
        for event in recognizer.push(frames, time):
            if event.label in STEPS:
                slide_index = (slide_index + STEPS[event.label]) % len(paths)
                image = load_slide(slide_index)
        if "q" in window.show(image):
            break
