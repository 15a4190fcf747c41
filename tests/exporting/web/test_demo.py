"""The demo page and the manual's example in Chromium, on a fake step."""

import re
from pathlib import Path

import pytest

from tests.browser import open_page, serve_directory
from tests.exporting.web.fake_step import LABELS, LANDMARKS

READ_OVERLAY_PIXELS = """(points) => {
    const canvas = document.querySelector("canvas");
    const context = canvas.getContext("2d");
    return points.map(([x, y]) =>
        [...context.getImageData(x * canvas.width, y * canvas.height, 1, 1).data]);
}"""


def wait_for_state(page, state):
    page.locator(f"body[data-state={state}]").wait_for()


def test_demo_shows_results_as_text_and_sends_no_data(fake_site, color_camera):
    requests = []
    with serve_directory(fake_site) as url, open_page(url, color_camera) as page:
        wait_for_state(page, "running")
        page.context.on("request", lambda request: requests.append(request.url))
        for label in LABELS[1:]:
            page.locator("#events .label", has_text=label).first.wait_for()
        page.locator("#caption", has_text=f"{LABELS[1]} · 1.5 s").wait_for()
        page.locator("#scores .above-threshold", has_text=LABELS[1]).wait_for()
        assert page.locator("#scores .label").all_text_contents() == LABELS
        assert page.locator("#scores li").last.get_attribute("title") == "Threshold: 75%"
        assert page.locator("img").count() == 0

        pointer_ring = [0.064 + 9 / 320, 0.048]
        points = [*LANDMARKS[:, :2].tolist(), pointer_ring, [0.9, 0.9]]
        *joints, ring, corner = page.evaluate(READ_OVERLAY_PIXELS, points)
        assert joints == [[255] * 4] * 21
        assert (ring[3], corner[3]) == (255, 0)

        track = page.evaluate_handle("document.querySelector('video').srcObject.getTracks()[0]")
        page.get_by_role("button", name="Stop camera").click()
        assert track.evaluate("track => track.readyState") == "ended"
        page.get_by_role("button", name="Start camera").click()
        page.locator("#frame-rate", has_text="fps").wait_for()
        assert page.locator("#scores li").count() == len(LABELS)

        track = page.evaluate_handle("document.querySelector('video').srcObject.getTracks()[0]")
        track.evaluate("track => track.dispatchEvent(new Event('ended'))")
        assert page.get_by_role("status").text_content() == "The camera was disconnected."
    assert requests == []


@pytest.mark.parametrize(
    ("has_camera", "expected"), [(True, "Camera access was denied"), (False, "No camera was found")]
)
def test_camera_failure_is_explained(has_camera, expected, fake_site, color_camera):
    camera_file = color_camera if has_camera else None
    with (
        serve_directory(fake_site) as url,
        open_page(url, camera_file, allow_camera=not has_camera) as page,
    ):
        wait_for_state(page, "failed")
        assert expected in page.get_by_role("status").inner_text()
        assert page.get_by_role("button", name="Start camera").is_enabled()


def test_manual_example_runs_on_two_threads_with_its_headers(fake_site, color_camera):
    manual = (Path(__file__).parents[3] / "docs/web.md").read_text()
    [example] = re.findall(r"(?ms)^```html\n(.*?)^```", manual)
    headers = dict(re.findall(r"(?m)^([\w-]+-Policy): (.*)", manual))
    example = example.replace("Recognizer.load()", "Recognizer.load({ threadCount: 2 })")
    (fake_site / "example.html").write_text(f'<link rel="icon" href="data:,">{example}')
    with (
        serve_directory(fake_site, headers) as url,
        open_page(f"{url}example.html", color_camera) as page,
    ):
        page.locator("output", has_text=LABELS[1]).wait_for()
        assert len(page.workers) == 2
