"""Renders the README's image: GestureNet's predictions on three synthetic clips.

Usage: python docs/make_readme_image.py [OUTPUT]
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import keras_gesture as kg
from keras_gesture.streaming.overlay import annotated

DEFAULT_OUTPUT_PATH = Path(__file__).with_name("predictions.jpg")
SEEDS = {"swipe_left": 10, "circle_cw": 11, "wave": 2}
FRAME_HEIGHT, FRAME_WIDTH = 480, 640
THUMBNAIL_COUNT = 4
MARGIN = 8


def render_panel(model, gesture, seed):
    """Returns the middle frame under the live overlay, above thumbnails of the whole clip."""
    size = FRAME_HEIGHT, FRAME_WIDTH
    frames = kg.data.synthetic.clip(gesture, seed=seed, size=size, frames=16).streams["rgb"]
    scores = dict(kg.predict(model, frames, top=3))
    overlay = annotated(frames[len(frames) // 2], headline=next(iter(scores)), scores=scores)
    indices = np.linspace(3, len(frames) - 4, THUMBNAIL_COUNT).round().astype(int)
    thumbnails = Image.fromarray(np.hstack(frames[indices])).reduce(THUMBNAIL_COUNT)
    rows = [
        np.pad(row, [(MARGIN, 0), (MARGIN, MARGIN), (0, 0)], constant_values=255)
        for row in (overlay, thumbnails)
    ]
    return np.vstack(rows)


def main(output_path=DEFAULT_OUTPUT_PATH):
    model = kg.applications.load("gesturenet")
    panels = [render_panel(model, gesture, seed) for gesture, seed in SEEDS.items()]
    Image.fromarray(np.hstack(panels)).save(output_path, quality=80, optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
