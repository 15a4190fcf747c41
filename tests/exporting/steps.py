"""Real clips and assertions for the tests that export the bundled recognizer."""

import shutil

import numpy as np

from keras_gesture.runtime.step_files import load_step

CLIP_NAMES = "swipe_left/01.mp4", "thumbs_up/01.mp4"  # In webcam/train.


def copy_clips(footage, names, directory):
    for name in names:
        (directory / name).parent.mkdir(parents=True)
        shutil.copy(footage / "webcam/train" / name, directory / name)
    return directory


def assert_any_frame_size_runs(path):
    run_step, _, state_size = load_step(path)
    state = np.zeros(state_size, "float32")
    for shape in (1, 1, 3), (1080, 1920, 3), (300, 2, 3):
        outputs = run_step(np.zeros(shape, "uint8"), np.ones(1, "float32"), state)
        state = outputs["next_state"]
        assert np.isfinite(state).all()
        assert [outputs["event"][0], *outputs["hands"][:, 0]] == [-1, -1, -1]
