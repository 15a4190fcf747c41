"""Frame rate in Chromium's WebAssembly: python -m benchmarks.web FILE.onnx VIDEO

FILE.onnx is from `keras-gesture export --stream`. VIDEO should show one hand throughout. It is
the camera, at 640x480 and 30 fps, forward and then backward. Needs Chromium and `npm ci`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.harness import print_table
from keras_gesture.data.video import read_video
from tests.browser import open_page, serve_directory, write_camera_file
from tests.exporting.web.sites import write_self_hosted_site

_CAMERA_SIZE, _CAMERA_FPS = (640, 480), 30
_WARM_UP_FRAME_COUNT, _FRAME_COUNT = 60, 300
_ISOLATION_HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
}
_PAGES = {
    "Module, one thread": ("module.html", {}),
    "Module, two threads": ("module.html", _ISOLATION_HEADERS),
    "Demo page, one thread": ("index.html", {}),
}
_MODULE_PAGE = """<link rel="icon" href="data:,"><video></video><script type="module">
    import { openCamera, Recognizer } from "./recognizer.js";
    const video = document.querySelector("video");
    await openCamera(video);
    (await Recognizer.load({ threadCount: crossOriginIsolated ? 2 : 1 })).start(video);
</script>"""
# Records the time of each request to the worker, the time of its reply and the number of hands.
_RECORD_STEPS = """(frameCount) => new Promise((resolve, reject) => {
    setTimeout(reject, 600_000, new Error(`No ${frameCount} frames in ten minutes.`));
    const [steps, postMessage] = [[], Worker.prototype.postMessage];
    Worker.prototype.postMessage = function (request, transfer) {
        const start = performance.now();
        const recordStep = ({ data: { result: { hands } } }) => {
            steps.push([start, performance.now(), (hands[0] >= 0) + (hands[69] >= 0)]);
            if (steps.length === frameCount) resolve(steps);
        };
        if (request.frame) this.addEventListener("message", recordStep, { once: true });
        postMessage.call(this, request, transfer);
    };
})"""


def benchmark_frame_rate(onnx_path: Path, video_path: Path) -> None:
    images = map(Image.fromarray, read_video(video_path))
    frames = [np.asarray(ImageOps.pad(image, _CAMERA_SIZE)) for image in images]
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        site = write_self_hosted_site(onnx_path, Path(directory))
        (site / "module.html").write_text(_MODULE_PAGE)
        camera_file = write_camera_file(site / "camera.y4m", frames + frames[::-1], _CAMERA_FPS)
        for name, (page_name, headers) in _PAGES.items():
            with (
                serve_directory(site, headers) as url,
                open_page(url + page_name, camera_file) as page,
            ):
                steps = page.evaluate(_RECORD_STEPS, _WARM_UP_FRAME_COUNT + _FRAME_COUNT)
            starts, ends, hand_counts = np.transpose(steps[_WARM_UP_FRAME_COUNT:])
            fps = 1000 / np.diff(starts).mean()
            latencies = [f"{ms:.0f}" for ms in np.percentile(ends - starts, [50, 95])]
            rows.append([name, f"{fps:.1f}", *latencies, f"{np.mean(hand_counts == 1):.0%}"])
    header = ["Page", "fps", "Median ms", "95th percentile ms", "Frames with one hand"]
    print_table("Chromium, 640x480", header, rows)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    benchmark_frame_rate(Path(sys.argv[1]), Path(sys.argv[2]))
