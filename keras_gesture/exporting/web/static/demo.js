/** @file The demo page. Labels are inserted only as `textContent`, so they are never markup. */

import { drawHands } from "./overlay.js";
import { openCamera, Recognizer } from "./recognizer.js";

/** @import { FrameResult, Gesture } from "./recognizer.js" */

const MAX_EVENT_ROWS = 50;
const CAPTION_SECONDS = 1.5;
const OVERLAY_WIDTH = 1280;

/**
 * @template {Element} Type
 * @param {string} selector
 * @param {new () => Type} type
 * @param {ParentNode} [parent]
 */
function getElement(selector, type, parent = document) {
  const element = parent.querySelector(selector);
  if (element instanceof type) return element;
  throw new TypeError(`No ${type.name} matches ${selector}.`);
}

const video = getElement("video", HTMLVideoElement);
const canvas = getElement("canvas", HTMLCanvasElement);
const toggleButton = getElement("#toggle", HTMLButtonElement);
const [message, caption, frameRate, scoreList, eventList] = [
  "#message",
  "#caption",
  "#frame-rate",
  "#scores",
  "#events",
].map((selector) => getElement(selector, HTMLElement));

/** @type {Recognizer | undefined} */
let recognizer;
/** @type {MediaStream | undefined} */
let stream;
/** @type {{ label: string, time: number } | undefined} */
let lastGesture;
/** @type {number[]} The timestamps of the frames that were processed in the last two seconds. */
let frameTimes = [];

/** @param {number} score */
const formatPercent = (score) => `${Math.round(100 * score)}%`;

/**
 * @param {string} templateSelector
 * @param {string} label
 */
function createRow(templateSelector, label) {
  const { content } = getElement(templateSelector, HTMLTemplateElement);
  const row = getElement("li", HTMLLIElement, document.importNode(content, true));
  Object.assign(getElement(".label", HTMLElement, row), { textContent: label, title: label });
  return row;
}

/**
 * @param {HTMLElement} row
 * @param {number} score
 */
function showScore(row, score) {
  row.style.setProperty("--score", String(score));
  getElement(".score", HTMLElement, row).textContent = formatPercent(score);
}

/**
 * @param {"loading" | "running" | "stopped" | "failed"} state
 * @param {string} text
 */
function showState(state, text = "") {
  document.body.dataset.state = state;
  message.textContent = text;
  toggleButton.disabled = state === "loading";
  toggleButton.textContent = state === "running" ? "Stop camera" : "Start camera";
}

/** @param {Gesture} gesture */
function showGesture({ label, score, start, end }) {
  lastGesture = { label, time: video.currentTime };
  const row = createRow("#event-row", label);
  showScore(row, score);
  getElement(".time", HTMLElement, row).textContent = `${start.toFixed(1)}–${end.toFixed(1)} s`;
  eventList.prepend(row);
  eventList.children[MAX_EVENT_ROWS]?.remove();
}

/** @param {FrameResult} result */
function showFrame({ time, hands, held }) {
  drawHands(canvas, hands);
  const recentLabel =
    lastGesture && time - lastGesture.time < CAPTION_SECONDS ? lastGesture.label : "";
  caption.textContent = held ? `${held.label} · ${held.seconds.toFixed(1)} s` : recentLabel;
  frameTimes = [...frameTimes.filter((other) => time - other < 2), time];
  const fps = (frameTimes.length - 1) / (time - frameTimes[0]);
  if (Number.isFinite(fps)) frameRate.textContent = `${Math.round(fps)} fps`;
}

/** Adds a row for each label, which shows its score against its threshold. */
function bindScores(/** @type {Recognizer} */ recognizer) {
  for (const [label, threshold] of recognizer.thresholds) {
    const row = scoreList.appendChild(createRow("#score-row", label));
    const isBackground = label === recognizer.background;
    row.classList.toggle("background", isBackground);
    row.style.setProperty("--threshold", String(threshold));
    if (!isBackground) row.title = `Threshold: ${formatPercent(threshold)}`;
    recognizer.on("frame", ({ scores }) => {
      const score = scores.get(label) ?? 0;
      showScore(row, score);
      row.classList.toggle("above-threshold", !isBackground && score >= threshold);
    });
  }
}

/** @param {Error} [error] */
function stopDemo(error) {
  recognizer?.stop();
  for (const track of stream?.getTracks() ?? []) track.stop();
  [video.srcObject, lastGesture, frameTimes] = [null, undefined, []];
  caption.textContent = frameRate.textContent = "";
  drawHands(canvas, []);
  showState(error ? "failed" : "stopped", error?.message ?? "The camera is off.");
}

async function startDemo() {
  showState("loading", "Waiting for the camera…");
  stream = await openCamera(video);
  if (!recognizer) {
    showState("loading", "Loading the model…");
    video.pause(); // Without a GPU, playback competes with loading for the CPU.
    recognizer = await Recognizer.load();
    bindScores(recognizer);
    recognizer.on("frame", showFrame);
    recognizer.on("gesture", showGesture);
    recognizer.on("error", stopDemo);
  }
  const [track] = stream.getVideoTracks();
  const handleDisconnect = () => stopDemo(new Error("The camera was disconnected."));
  if (track.readyState === "ended") return handleDisconnect();
  track.addEventListener("ended", handleDisconnect);
  await video.play();
  recognizer.start(video);
  showState("running");
}

video.addEventListener("resize", () => {
  if (!video.videoWidth) return;
  canvas.width = OVERLAY_WIDTH;
  canvas.height = Math.round((OVERLAY_WIDTH * video.videoHeight) / video.videoWidth);
});
toggleButton.addEventListener("click", () =>
  document.body.dataset.state === "running" ? stopDemo() : startDemo().catch(stopDemo),
);
startDemo().catch(stopDemo);
