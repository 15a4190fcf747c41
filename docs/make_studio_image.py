"""Takes the screenshot of the studio, in which every hand is synthetic.

Usage, from the repository's root: python -m docs.make_studio_image
"""

import tempfile
from pathlib import Path

import keras_gesture as kg
from tests.browser import open_page, write_camera_file
from tests.studio.client import run_studio

OUTPUT_PATH = Path(__file__).with_name("studio.jpg")
CLIP_COUNTS = {"background": 10, "swipe_left": 10, "swipe_up": 4, "wave": 7}


def main(directory):
    for gesture, count in CLIP_COUNTS.items():
        options = {"seed": 3, "size": (120, 160), "fps": 4, "view": "facing"}
        kg.data.synthetic.write_set(directory / "clips", [gesture], count, **options)
    recording = kg.data.synthetic.Recording(["wave"], seed=11, size=(480, 640), view="facing")
    _, streams = next(recording.between(middle := sum(recording.segments[0][1:]) / 2, middle + 0.1))
    camera_file = write_camera_file(directory / "camera.y4m", [streams["rgb"]] * 2, 5)
    with (
        run_studio(directory / "clips") as studio,
        open_page(f"{studio.url}#record?label=wave", camera_file) as page,
    ):
        page.get_by_text("Hand in view", exact=True).wait_for()
        page.get_by_role("button", name="Record", exact=True).click()
        page.get_by_text("Recording wave").wait_for()
        page.wait_for_timeout(1200)
        page.screenshot(path=OUTPUT_PATH, quality=88)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
