"""The browser helper supplies the camera, blocks other servers and reports errors."""

import numpy as np
import pytest

from tests.browser import open_page, serve_directory, write_camera_file

READ_CAMERA_PIXEL = """async () => {
    const video = document.createElement("video");
    video.srcObject = await navigator.mediaDevices.getUserMedia({ video: true });
    await video.play();
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    context.drawImage(video, 0, 0);
    return [video.videoWidth, video.videoHeight, ...context.getImageData(0, 0, 1, 1).data];
}"""


def test_page_reads_the_camera_file_and_errors_fail_the_test(tmp_path):
    (tmp_path / "index.html").write_text('<link rel="icon" href="data:,">')
    frames = np.full((2, 48, 64, 3), (200, 100, 50), "uint8")
    camera_file = write_camera_file(tmp_path / "camera.y4m", frames, fps=10)
    with (
        serve_directory(tmp_path) as url,
        serve_directory(tmp_path, {"Access-Control-Allow-Origin": "*"}) as other_url,
        pytest.raises(AssertionError, match=r"first.*Blocked a request") as raised,
        open_page(url, camera_file, expected_errors=["second"]) as page,
    ):
        actual = page.evaluate(READ_CAMERA_PIXEL)
        page.evaluate("console.error('first'), console.error('second')")
        fetched = page.evaluate("url => fetch(url).then(() => true, () => false)", other_url)
    assert "second" not in str(raised.value)
    assert not fetched
    np.testing.assert_allclose(actual, [64, 48, 200, 100, 50, 255], atol=12)
