/** The Record screen. */

import { Camera, getTime } from "../camera.js";
import { addShortcuts, formatCount, h, setContent } from "../dom.js";
import { listClips, runCommand, state, subscribe } from "../state.js";
import * as widgets from "../widgets.js";
import { createImportPanel, getCutUrl } from "./import.js";

/** @import { Clip } from "../state.js" */

const COUNTDOWN_SECONDS = 3;
const LONG_RECORDING_SECONDS = 45;
const RECENT_CLIP_COUNT = 3;
const GESTURE_HINT = "Raise your hand, perform the gesture once, and lower it.";
const BACKGROUND_HINT = "Do anything but a gesture: sit, type, drink, look around.";

/** Calls `onTick` with the elapsed seconds. Resolves to false if `signal` aborts first.
 * @param {number} seconds @param {AbortSignal} signal @param {(elapsed: number) => void} onTick */
async function runTimer(seconds, signal, onTick) {
  for (const start = getTime(); !signal.aborted && getTime() - start < seconds;) {
    onTick(getTime() - start);
    await new Promise((resolve) => setTimeout(resolve, 40));
  }
  return !signal.aborted;
}

/**
 * Counts down, and then waits while the server buffers the frames.
 * @param {Camera} camera @param {string} label @param {number} seconds @param {AbortSignal} signal
 * @returns {Promise<[number, number] | null>} The recorded interval, or null if it was aborted.
 *   Aborting a long recording, which has no label, only ends it early.
 */
async function captureInterval(camera, label, seconds, signal) {
  const digit = h("strong", { class: "countdown" });
  const bar = h("progress", { max: seconds, "aria-label": "Recording" });
  try {
    setContent(camera.overlay, digit, h("span", { class: "caption" }, label || "Long recording"));
    /** @param {number} elapsed */
    const showDigit = (elapsed) => setContent(digit, `${Math.ceil(COUNTDOWN_SECONDS - elapsed)}`);
    if (!(await runTimer(COUNTDOWN_SECONDS, signal, showDigit))) return null;
    const start = getTime();
    setContent(
      camera.overlay,
      h("span", { class: "caption recording" }, `Recording ${label}`),
      bar,
    );
    const isComplete = await runTimer(seconds, signal, (value) => Object.assign(bar, { value }));
    return isComplete || !label ? [start, getTime()] : null;
  } finally {
    setContent(camera.overlay);
  }
}

/** @param {AbortSignal} signal @param {() => string} getLabel @param {(x: string) => void} select */
function createGesturePanel(signal, getLabel, select) {
  const list = h("div", { class: "list", role: "radiogroup", "aria-label": "Gestures" });
  const input = h("input", { class: "grow", placeholder: "New gesture", required: true });
  input.ariaLabel = "New gesture";
  const form = h("form", { class: "row nowrap" }, input, h("button", {}, "Add"));
  form.onsubmit = (event) => {
    event.preventDefault();
    widgets.reportErrors(async () => {
      select((await runCommand("add_class", { label: input.value })).label);
      input.value = "";
      input.blur();
    });
  };
  function render() {
    const rows = state.labels.map((label, index) => {
      const count = listClips(label).length;
      const radio = h("input", { type: "radio", name: "gesture", "data-key": label });
      Object.assign(radio, { checked: label === getLabel(), onchange: () => select(label) });
      return h(
        "label",
        { class: "gesture" },
        radio,
        h("kbd", { "aria-hidden": true }, index < 9 ? `${index + 1}` : "·"),
        h("span", { class: "ellipsis" }, label),
        h("progress", { value: count / widgets.RECOMMENDED_CLIP_COUNT, "aria-hidden": true }),
        h("span", { class: "count" }, `${count}`),
      );
    });
    const hint = "Name your first gesture, such as wave or thumbs up.";
    setContent(list, ...rows, !rows.length && h("p", { class: "notice" }, hint));
  }
  subscribe("data", signal, render);
  return {
    element: h("section", { class: "card stack" }, h("h2", {}, "Gestures"), list, form),
    render,
  };
}

/** @param {AbortSignal} signal @param {URLSearchParams} query */
export function createRecordScreen(signal, query) {
  let selectedLabel = query.get("label") ?? "";
  /** @type {AbortController | null} */
  let capture = null;
  /** @type {Clip | undefined} */
  let lastClip;
  const getLabel = () =>
    state.labels.includes(selectedLabel)
      ? selectedLabel
      : (state.labels.find((label) => label !== state.background) ?? state.labels[0] ?? "");
  const findLastClip = () =>
    listClips(getLabel()).find(({ id, key }) => id === lastClip?.id && key === lastClip.key);

  const trackerNotice = h("p", { class: "notice", hidden: true });
  const camera = new Camera({
    signal,
    onReadyChange: renderControls,
    onError(message) {
      const textContent = `Recording works, but without a hand skeleton. ${message}`;
      Object.assign(trackerNotice, { hidden: false, textContent });
    },
  });
  const lengths = [2, 3, 5].map((seconds) => new Option(`${seconds} seconds`, `${seconds}`));
  const long = new Option("Long, to cut later", `${LONG_RECORDING_SECONDS}`);
  const length = h("select", { value: "3", onchange: renderControls }, ...lengths, long);
  const repeat = h("input", { type: "checkbox" });
  const recordButton = h("button", { class: "record", onclick: toggleRecording });
  const retakeButton = h("button", { onclick: retakeClip, title: "Shortcut: R" }, "Retake");
  const hint = h("p", { class: "muted" });
  const recent = h("section", { class: "card stack" });
  const gestures = createGesturePanel(signal, getLabel, selectLabel);

  /** @param {string} label */
  function selectLabel(label) {
    selectedLabel = label;
    gestures.render();
    renderRecentClips();
    renderControls();
  }

  function renderControls() {
    if (!camera.isReady) capture?.abort();
    recordButton.textContent = capture ? "Stop" : "Record";
    recordButton.classList.toggle("active", !!capture);
    recordButton.disabled = !capture && !(camera.isReady && (getLabel() || long.selected));
    retakeButton.disabled = !!capture || recordButton.disabled || long.selected || !findLastClip();
    hint.textContent = getLabel() === state.background ? BACKGROUND_HINT : GESTURE_HINT;
    if (!getLabel()) hint.textContent = "Add a gesture to start recording.";
    if (long.selected) hint.textContent = "Perform several gestures, with a pause after each.";
  }

  function renderRecentClips() {
    const label = getLabel();
    const clips = listClips(label);
    const href = `#review?${new URLSearchParams({ label })}`;
    const previews = clips.slice(-RECENT_CLIP_COUNT).map((clip) => widgets.createPreview(clip));
    const title = h(
      "h2",
      { class: "ellipsis grow" },
      `${formatCount(clips.length, "clip")} of ${label}`,
    );
    recent.hidden = !clips.length;
    setContent(
      recent,
      h("div", { class: "row nowrap" }, title, h("a", { href }, "Review")),
      h("div", { class: "recent" }, ...previews.reverse()),
    );
  }

  /** @param {Clip} [replacedClip] Deleted only once the new clip is saved. */
  async function recordClips(replacedClip) {
    capture = new AbortController();
    const stopSignal = AbortSignal.any([signal, capture.signal]);
    const label = long.selected ? "" : getLabel();
    const targetCount = listClips(label).length + (repeat.checked && !replacedClip ? 5 : 1);
    renderControls();
    await widgets.reportErrors(async () => {
      do {
        const interval = await captureInterval(camera, label, Number(length.value), stopSignal);
        if (!interval || signal.aborted) return;
        setContent(camera.overlay, h("span", { class: "caption" }, "Saving…"));
        const { clips, edit, recording } = await camera.save(...interval, label);
        if (recording) {
          location.hash = getCutUrl(recording);
          return;
        }
        lastClip = state.clips.find((clip) => clip.id === clips?.[0]);
        if (replacedClip) return widgets.runEdit("delete_clips", { clips: [replacedClip.id] });
        widgets.showToast(`Saved ${clips?.[0]}.`, { edit });
      } while (listClips(label).length < targetCount && repeat.checked);
    });
    capture = null;
    setContent(camera.overlay);
    renderControls();
  }

  function toggleRecording() {
    if (capture) capture.abort();
    else if (!recordButton.disabled) recordClips();
  }

  function retakeClip() {
    if (!retakeButton.disabled) recordClips(findLastClip());
  }

  subscribe("data", signal, renderRecentClips);
  subscribe("data", signal, renderControls);
  document.addEventListener("visibilitychange", () => capture?.abort(), { signal }); // Frames stop.
  addShortcuts(signal, (key) => {
    const label = state.labels[Number(key) - 1];
    if (label) return () => selectLabel(label);
    return { " ": toggleRecording, r: retakeClip, escape: () => capture?.abort() }[key];
  });

  const controls = h(
    "div",
    { class: "controls" },
    h("div", { class: "row nowrap" }, recordButton, retakeButton),
    h("label", { class: "row nowrap check" }, repeat, "Five in a row"),
    widgets.createField("Length", length),
    widgets.createPersonField(),
  );
  return h(
    "div",
    { class: "stack wide" },
    widgets.createHeading(
      "Record examples",
      `Aim for ${widgets.RECOMMENDED_CLIP_COUNT} clips of each gesture. Vary your position and lighting.`,
    ),
    h(
      "div",
      { class: "columns" },
      h("div", { class: "stack" }, camera.element, controls, hint, trackerNotice),
      h("div", { class: "stack" }, gestures.element, recent, createImportPanel(signal, getLabel)),
    ),
  );
}
