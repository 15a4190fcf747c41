/** The timeline, on which a long recording is cut into labeled clips. */

import { addShortcuts, createIconButton, formatCount, h, setContent } from "../dom.js";
import { getPerson, getPreviewUrl, runCommand, runJob, state, subscribe } from "../state.js";
import * as widgets from "../widgets.js";

/** @typedef {{start: number, end: number, label: string}} Segment */

const EDGE_PIXELS = 6;
const THUMBNAIL_COUNT = 10;
const MIN_SEGMENT_SECONDS = 0.2;

/** @param {AbortSignal} signal @param {URLSearchParams} query */
export function createCutScreen(signal, query) {
  const recording = state.recordings.find(({ id }) => id === query.get("recording"));
  const element = h("div", { class: "stack wide" });
  const back = h("a", { class: "button", href: "#record" }, "Back to Record");
  if (!recording) {
    return widgets.createEmptyState("cut", "No such recording", "It may have been deleted.", back);
  }
  const description = "Drag across the timeline to mark a gesture, or let the studio find them.";
  element.append(widgets.createHeading(`Cut ${recording.name}`, description, back));
  widgets.reportErrors(async () => {
    const { duration } = await runCommand("open_recording", { recording: recording.id });
    if (!signal.aborted) element.append(createEditor(signal, recording.id, duration));
  });
  return element;
}

/** An image that skips the URLs requested while it loads, so that scrubbing does not queue up. */
function createViewer() {
  const image = h("img", { alt: "The recording at the playhead" });
  let nextUrl = "";
  function loadNext() {
    if (image.complete && image.getAttribute("src") !== nextUrl) image.src = nextUrl;
  }
  image.onload = image.onerror = loadNext;
  /** @param {string} url */
  function showUrl(url) {
    nextUrl = url;
    loadNext();
  }
  return { element: h("div", { class: "stage viewer" }, image), showUrl };
}

/** @param {AbortSignal} signal @param {string} recording @param {number} duration */
function createEditor(signal, recording, duration) {
  const storageKey = `segments of ${recording}`; // A reload keeps the unsaved segments.
  /** @type {Segment[]} */
  let segments = JSON.parse(sessionStorage.getItem(storageKey) ?? "[]");
  /** @type {Segment | undefined} */
  let selected;
  let markedStart = 0;
  /** @param {number} start @param {number} end @param {number} size */
  const getUrl = (start, end, size) => getPreviewUrl({ recording, start, end, size });

  const viewer = createViewer();
  const playhead = h("input", { type: "range", max: `${duration}`, step: "0.05", value: "0" });
  const clock = h("output", { class: "count" });
  const marks = h("div", { class: "marks" });
  const thumbnails = Array.from({ length: THUMBNAIL_COUNT }, (_, index) => {
    const time = ((index + 0.5) * duration) / THUMBNAIL_COUNT;
    return h("img", { alt: "", draggable: false, src: getUrl(time, time, 160) });
  });
  const timeline = h("div", { class: "timeline" }, ...thumbnails, marks);
  const list = h("ul", { class: "list" });
  const saveButton = h("button", { class: "primary", onclick: saveSegments });

  /** @param {number} time */
  function seekTo(time) {
    playhead.valueAsNumber = time;
    clock.value = `${time.toFixed(1)} / ${duration.toFixed(1)} s`;
    viewer.showUrl(getUrl(time, time, 640));
  }

  /** @param {Segment} segment */
  function selectSegment(segment) {
    selected = segment;
    seekTo(segment.start);
    viewer.showUrl(getUrl(segment.start, segment.end, 480));
    render();
  }

  /** @param {number} first @param {number} second */
  function addSegment(first, second) {
    const [start, end] = [Math.min(first, second), Math.max(first, second)];
    if (end - start < MIN_SEGMENT_SECONDS) return render();
    const segment = { start, end, label: selected?.label ?? "" };
    segments.push(segment);
    selectSegment(segment);
  }

  /** @param {Segment} segment */
  function createMark(segment) {
    const mark = h("span", { class: segment === selected ? "selected" : "" }, segment.label);
    mark.style.left = `${(100 * segment.start) / duration}%`;
    mark.style.width = `${(100 * (segment.end - segment.start)) / duration}%`;
    return mark;
  }

  /** @param {Segment} segment @param {number} index */
  function createRow(segment, index) {
    const select = widgets.createLabelSelect(segment.label, "Skip");
    Object.assign(select, { className: "grow", ariaLabel: `Gesture of segment ${index + 1}` });
    select.dataset.key = `label ${index}`;
    select.onchange = () => selectSegment(Object.assign(segment, { label: select.value }));
    const range = `${segment.start.toFixed(1)} – ${segment.end.toFixed(1)} s`;
    const play = { class: "quiet", title: "Play", "data-key": `play ${index}` };
    return h(
      "li",
      { class: segment === selected ? "row nowrap segment selected" : "row nowrap segment" },
      h("button", { ...play, onclick: () => selectSegment(segment) }, range),
      select,
      createIconButton("close", `Remove segment ${index + 1}`, () => {
        segments.splice(index, 1);
        render();
      }),
    );
  }

  const listLabeledSegments = () => segments.filter(({ label }) => state.labels.includes(label));

  function render() {
    segments.sort((a, b) => a.start - b.start);
    sessionStorage.setItem(storageKey, JSON.stringify(segments));
    setContent(marks, ...segments.map(createMark));
    const hint = state.labels.length ? "No segments yet." : "First add a gesture under Record.";
    const isEmpty = !segments.length || !state.labels.length;
    setContent(list, ...segments.map(createRow), isEmpty && h("li", { class: "notice" }, hint));
    saveButton.textContent = `Save ${formatCount(listLabeledSegments().length, "clip")}`;
    saveButton.disabled = !listLabeledSegments().length;
  }

  function detectSegments() {
    widgets.reportErrors(async () => {
      /** @type {[number, number][] | undefined} */
      const intervals = (await runJob("detect_segments", { recording }))?.result;
      if (intervals?.length === 0) widgets.showToast("No motion was found.");
      for (const [start, end] of intervals ?? []) {
        const overlaps = segments.some((other) => other.start < end && start < other.end);
        if (!overlaps) segments.push({ start, end, label: "" });
      }
      render();
    });
  }

  function saveSegments() {
    widgets.reportErrors(async () => {
      const saved = listLabeledSegments();
      const job = await runJob("cut_segments", { recording, segments: saved, person: getPerson() });
      if (!job) return;
      segments = segments.filter((segment) => !saved.includes(segment));
      widgets.showToast(`Saved ${formatCount(saved.length, "clip")}.`, { edit: job.result.edit });
      render();
    });
  }

  /** @param {PointerEvent} event */
  function getPointerTime({ clientX }) {
    const { left, width } = timeline.getBoundingClientRect();
    return duration * Math.min(Math.max((clientX - left) / width, 0), 1);
  }

  timeline.onpointerdown = (event) => {
    timeline.setPointerCapture(event.pointerId);
    const time = getPointerTime(event);
    const tolerance = (EDGE_PIXELS * duration) / timeline.clientWidth;
    /** @param {number} edge */
    const isGrabbed = (edge) => Math.abs(edge - time) < tolerance;
    // Dragging an edge redraws its segment from the other edge, with the same label.
    const resized = segments.find(({ start, end }) => isGrabbed(start) || isGrabbed(end));
    segments = segments.filter((segment) => segment !== resized);
    selected = resized ?? selected;
    markedStart = resized ? resized[isGrabbed(resized.end) ? "start" : "end"] : time;
    seekTo(time);
  };
  timeline.onpointermove = (event) => {
    if (!timeline.hasPointerCapture(event.pointerId)) return;
    const [start, end] = [markedStart, getPointerTime(event)].sort((a, b) => a - b);
    setContent(marks, ...[...segments, { start, end, label: "" }].map(createMark));
    seekTo(getPointerTime(event));
  };
  timeline.onpointerup = (event) => {
    if (timeline.hasPointerCapture(event.pointerId)) addSegment(markedStart, getPointerTime(event));
  };
  playhead.ariaLabel = "Playhead";
  playhead.oninput = () => seekTo(playhead.valueAsNumber);

  function markStart() {
    markedStart = playhead.valueAsNumber;
    const mark = { start: markedStart, end: markedStart, label: "" };
    setContent(marks, ...[...segments, mark].map(createMark));
  }
  const markEnd = () => addSegment(markedStart, playhead.valueAsNumber);
  addShortcuts(signal, (key) => {
    const [segment, label] = [selected, state.labels[Number(key) - 1]];
    if (segment && label) return () => selectSegment(Object.assign(segment, { label }));
    return { i: markStart, o: markEnd }[key];
  });
  subscribe("data", signal, render);
  seekTo(0);

  const tools = h(
    "div",
    { class: "row" },
    h("button", { onclick: markStart, title: "Shortcut: I" }, "Mark start"),
    h("button", { onclick: markEnd, title: "Shortcut: O" }, "Mark end"),
    h("button", { onclick: detectSegments }, "Find gestures"),
    h("span", { class: "grow" }),
    clock,
  );
  const panel = h(
    "section",
    { class: "card stack" },
    h("h2", {}, "Segments"),
    list,
    widgets.createPersonField(),
    widgets.createJobProgress(signal, "detect", "cut"),
    saveButton,
  );
  const editor = h("div", { class: "stack" }, viewer.element, timeline, playhead, tools);
  return h("div", { class: "columns" }, editor, panel);
}
