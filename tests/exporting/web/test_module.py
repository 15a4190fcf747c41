"""The ES module in Chromium, on a fake step. The tests share one page."""

import numpy as np
import pytest

from tests.browser import open_page, serve_directory
from tests.exporting.web.fake_step import HAND_ID, LABELS, LANDMARKS, THRESHOLDS, write_fake_step
from tests.exporting.web.sites import RUNTIME_FILE_NAMES

SET_UP = """async (runtimeUrl) => {
    const { Recognizer, openCamera } = await import("/recognizer.js");
    const video = document.querySelector("video");
    await openCamera(video);
    const recognizer = await Recognizer.load({ runtimeUrl });
    const waitForEvent = (type) => new Promise((resolve, reject) => {
        const removeListener = recognizer.on(type, (value) => (removeListener(), resolve(value)));
        setTimeout(reject, 120_000, new Error(`No ${type} event.`));
    });
    const waitForVideoFrames = async (count) => {
        const waitForFrame = () => new Promise((done) => video.requestVideoFrameCallback(done));
        while (count--) await waitForFrame();
    };
    Object.assign(window, { Recognizer, recognizer, video, waitForEvent, waitForVideoFrames });
}"""


@pytest.fixture(scope="module")
def page(fake_site, color_camera):
    """The runtime comes from a second origin, as it does from a CDN."""
    cors_headers = {"Access-Control-Allow-Origin": "*"}
    expected_errors = [r"missing\.onnx", r"integrity.*other_release"]
    with (
        serve_directory(fake_site) as url,
        serve_directory(fake_site, cors_headers) as runtime_url,
        open_page(f"{url}blank.html", color_camera, True, expected_errors, [runtime_url]) as page,
    ):
        page.evaluate(SET_UP, f"{runtime_url}onnxruntime")
        yield page


def test_metadata_is_read_from_the_model(page):
    actual = page.evaluate("[recognizer.labels, [...recognizer.thresholds], recognizer.background]")
    assert actual == [LABELS, [list(x) for x in zip(LABELS, THRESHOLDS, strict=True)], LABELS[0]]


def test_outputs_are_decoded(page):
    gesture, frame, scores = page.evaluate("""async () => {
        let frame;
        const removeListener = recognizer.on("frame", (result) => { frame = result; });
        recognizer.start(video);
        const gesture = await waitForEvent("gesture");
        removeListener();
        return [gesture, frame, [...frame.scores]];
    }""")
    label, time = gesture["label"], frame["time"]
    expected = {"label": label, "score": 0.8, "start": time - 0.75, "end": time - 0.25}
    assert gesture == pytest.approx(expected | {"handId": HAND_ID}, abs=0.05)
    assert dict(scores) == pytest.approx({x: 0.8 if x == label else 0.2 for x in LABELS}, abs=0.05)
    assert frame["held"] == {"label": label, "seconds": 1.5}
    [hand] = frame["hands"]
    assert (hand["id"], hand["score"], hand["handedness"]) == (HAND_ID, 0.875, "left")
    assert hand["pointer"] == pytest.approx({"x": 0.064, "y": 0.048})
    np.testing.assert_array_equal([[x[a] for a in "xyz"] for x in hand["landmarks"]], LANDMARKS)


def test_hands_are_in_order_of_id(page):
    ids = page.evaluate("""async () => {
        const { decodeFrame } = await import("/outputs.js");
        const hands = Object.assign(new Float32Array(2 * 69), { 0: 5, 69: 3 });
        return decodeFrame({ hands, scores: [], held: [-1, 0] }, [], 0).hands.map(({ id }) => id);
    }""")
    assert ids == [3, 5]


def test_state_accumulates_video_time_and_start_clears_it(page):
    for _ in range(2):
        frames = page.evaluate("""async () => {
            recognizer.start(video);
            const frames = [];
            while (frames.length < 4) frames.push(await waitForEvent("frame"));
            return frames.map(({ time, hands }) => [time, hands[0].pinch]);
        }""")
        times, step_sums = np.transpose(frames)
        assert (np.diff(times) > 0).all()
        np.testing.assert_allclose(step_sums, times - times[0], atol=1e-4)


def test_frames_that_arrive_during_inference_are_dropped(page):
    request_count, blocked_time, presented_time, next_time = page.evaluate("""async () => {
        const requests = [];
        const { postMessage } = Worker.prototype;
        Worker.prototype.postMessage = function (...args) { requests.push([this, args]); };
        recognizer.start(video);
        while (!requests.length) await waitForVideoFrames(1);
        await waitForVideoFrames(4);
        const { mediaTime } = await new Promise((done) =>
            video.requestVideoFrameCallback((_, metadata) => done(metadata)));
        Worker.prototype.postMessage = postMessage;
        postMessage.apply(...requests[0]);
        const [blocked, next] = [await waitForEvent("frame"), await waitForEvent("frame")];
        return [requests.length, blocked.time, mediaTime, next.time];
    }""")
    assert request_count == 1
    assert blocked_time < presented_time <= next_time


def test_no_event_follows_stop(page):
    event_count = page.evaluate("""async () => {
        recognizer.start(video);
        await waitForEvent("frame");
        await waitForVideoFrames(1);
        recognizer.stop();
        let eventCount = 0;
        recognizer.on("frame", () => eventCount++);
        await waitForVideoFrames(5);
        return eventCount;
    }""")
    assert event_count == 0


def test_large_frames_are_downscaled(page):
    pointer = page.evaluate("""async () => {
        const canvas = document.createElement("canvas");
        Object.assign(canvas, { width: 1920, height: 1080 });
        const interval = setInterval(() => canvas.getContext("2d").fillRect(0, 0, 9, 9), 300);
        const largeVideo = document.body.appendChild(document.createElement("video"));
        Object.assign(largeVideo, { srcObject: canvas.captureStream(), muted: true }).play();
        recognizer.start(largeVideo);
        const { hands } = await waitForEvent("frame");
        recognizer.stop();
        clearInterval(interval);
        return hands[0].pointer;
    }""")
    assert pointer == pytest.approx({"x": 1.28, "y": 0.72})


def test_inference_failure_is_an_error_event(page):
    message = page.evaluate("""async () => {
        const { postMessage } = Worker.prototype;
        Worker.prototype.postMessage = function (request) {
            request.frame.close();
            postMessage.call(this, { frame: null });
        };
        recognizer.start(video);
        const error = await waitForEvent("error");
        Worker.prototype.postMessage = postMessage;
        recognizer.start(video);
        await waitForEvent("frame");
        return error.message;
    }""")
    assert "null" in message


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"modelUrl": "missing.onnx"}, "missing.onnx: HTTP status 404"),
        ({"modelUrl": "clip.onnx"}, "clip.onnx is not from `keras-gesture export --stream`"),
        ({"modelUrl": "index.html"}, "index.html is not from `keras-gesture export --stream`"),
        ({"runtimeUrl": "other_release"}, "is not from onnxruntime-web"),
    ],
)
def test_load_failure_names_the_cause(options, expected, page, fake_site):
    write_fake_step(fake_site / "clip.onnx", is_step=False)
    (fake_site / "other_release").mkdir(exist_ok=True)
    for name in RUNTIME_FILE_NAMES:
        (fake_site / "other_release" / name).write_text("export {};")
    assert expected in page.evaluate("options => Recognizer.load(options).catch(String)", options)


def test_start_rejects_invalid_use(page):
    messages = page.evaluate("""async () => {
        const other = await Recognizer.load();
        const getError = (source) => Promise.try(() => other.start(source)).catch(String);
        return [await getError(null), await (other.close(), getError(video))];
    }""")
    assert "must be a <video> element. Received: null" in messages[0]
    assert "after `close`" in messages[1]
