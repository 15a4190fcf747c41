/** The Review screen: a grid of all clips, with those that need a look first. */

import { addShortcuts, createIcon, formatCount, h, setContent } from "../dom.js";
import { state, subscribe } from "../state.js";
import * as widgets from "../widgets.js";
import * as filters from "./review_filters.js";

/** @import { Clip } from "../state.js" */
/** @import { Finding } from "./review_filters.js" */

const PAGE_SIZE = 60;

/** @param {Clip} clip */
const getFileName = (clip) => clip.id.slice(clip.id.lastIndexOf("/") + 1);

/** @param {string[]} clips @param {string} label */
const relabelClips = (clips, label) =>
  widgets.reportErrors(() => widgets.runEdit("move_clips", { clips, label }));

/** @param {Clip} clip @param {Finding | undefined} finding */
function showClipDialog(clip, finding) {
  const originalStem = getFileName(clip).split(".")[0];
  const label = widgets.createLabelSelect(clip.label);
  const person = h("input", { value: clip.person, placeholder: "Optional" });
  const name = h("input", { value: originalStem, required: true });
  const fields = Object.entries({ Gesture: label, Person: person, Name: name });
  const content = [
    widgets.createPreview(clip, 480),
    finding && h("p", { class: "notice warning" }, finding.text),
    h("div", { class: "fields" }, ...fields.map((field) => widgets.createField(...field))),
  ];
  const submit = () =>
    widgets.runEdit("move_clips", {
      clips: [clip.id],
      label: label.value,
      person: person.value,
      stem: name.value === originalStem ? "" : name.value,
    });
  widgets.showDialog(clip.id, content, { label: "Save", submit });
}

/** @param {Clip} clip @param {Finding | undefined} finding @param {() => void} onToggle */
function createCard(clip, finding, onToggle) {
  const onclick = () => showClipDialog(clip, finding);
  const open = { class: "passive", "aria-label": `Open ${clip.id}`, "data-key": clip.key, onclick };
  const checkbox = { "aria-label": `Select ${clip.id}`, tabIndex: -1, onchange: onToggle };
  const predicted = finding?.predicted ?? "";
  const accept = { class: "small", onclick: () => relabelClips([clip.id], predicted) };
  return h(
    "li",
    { class: finding ? "clip flagged" : "clip" },
    h("button", open, widgets.createPreview(clip)),
    h("input", { ...checkbox, type: "checkbox" }),
    h(
      "div",
      { class: "row nowrap" },
      h("strong", { class: "ellipsis grow", title: clip.label }, clip.label),
      h("span", { class: "ellipsis muted", title: clip.id }, clip.person || getFileName(clip)),
    ),
    finding &&
      h(
        "div",
        { class: "row nowrap finding" },
        h("span", { class: "grow", title: finding.text }, finding.text),
        state.labels.includes(predicted) && h("button", accept, "Relabel"),
      ),
  );
}

/** @param {URLSearchParams} query */
function createEmptyGrid(query) {
  if (query.has("flagged")) {
    const text = "The last training found no clip that looks mislabeled or unusable.";
    return widgets.createEmptyState("grid", "Nothing to check", text);
  }
  const link = widgets.createLinkButton(`#record?${query}`, "Record clips");
  const text = "Record with the camera, or drop in videos or photos.";
  return widgets.createEmptyState("grid", "No clips yet", text, link);
}

/** @param {AbortSignal} signal @param {URLSearchParams} query */
export function createReviewScreen(signal, query) {
  /** @type {Set<string>} */
  let selectedIds = new Set();
  /** @type {Map<string, HTMLElement>} Cards are reused, so that their previews keep playing. */
  let cards = new Map();
  /** @type {Clip[]} */
  let clips = [];
  let visibleCount = PAGE_SIZE;
  const sidebar = h("aside", { class: "filters", "aria-label": "Filters" });
  const toolbar = h("div", { class: "toolbar" });
  const grid = h("ul", { class: "grid" });
  const gridEnd = h("div");

  const getFocusedIndex = () => [...grid.children].findIndex((x) => x.matches(":focus-within"));
  /** @param {number} index */
  const focusCard = (index) => grid.children[index]?.querySelector("button")?.focus();

  /** @param {Iterable<string>} ids */
  function setSelection(ids) {
    selectedIds = new Set(ids);
    for (const [index, checkbox] of grid.querySelectorAll("input").entries()) {
      checkbox.checked = selectedIds.has(clips[index].id);
    }
    renderToolbar();
  }

  /** @param {Clip} clip */
  const toggleClip = (clip) => setSelection(selectedIds.symmetricDifference(new Set([clip.id])));
  const selectAll = () => setSelection(clips.map((clip) => clip.id));
  const clearSelection = () => setSelection([]);
  /** @param {string[]} ids */
  const deleteClips = (ids) =>
    widgets.reportErrors(() => widgets.runEdit("delete_clips", { clips: ids }));

  function renderToolbar() {
    const [ids, label, edit] = [[...selectedIds], query.get("label") ?? "", state.lastEdit];
    const select = widgets.createLabelSelect("", "Relabel as…");
    select.ariaLabel = "Relabel as";
    select.onchange = () => relabelClips(ids, select.value);
    let title = formatCount(clips.length, "clip");
    if (query.has("predicted")) title += ` of ${label} predicted as ${query.get("predicted")}`;
    const undo = { title: edit?.description ?? "", disabled: !edit, "data-key": "undo" };
    const onclick = () => edit && widgets.undoEdit(edit.id);
    const selectionActions = [
      select,
      h("button", { onclick: () => deleteClips(ids) }, createIcon("trash"), "Delete"),
      h("button", { onclick: clearSelection, "data-key": "selection" }, "Clear"),
    ];
    const isGesture = state.labels.includes(label) && !query.has("predicted");
    const gridActions = [
      ...(isGesture ? filters.createGestureActions(label) : []),
      h(
        "button",
        { onclick: selectAll, disabled: !clips.length, "data-key": "selection" },
        "Select all",
      ),
    ];
    setContent(
      toolbar,
      h("h2", { class: "grow" }, ids.length ? `${ids.length} selected` : title),
      ...(ids.length ? selectionActions : gridActions),
      h("button", { ...undo, onclick }, createIcon("undo"), "Undo"),
    );
  }

  function render() {
    const [findings, focusedIndex] = [filters.collectFindings(), getFocusedIndex()];
    clips = filters.filterClips(query, findings);
    const entries = clips.slice(0, visibleCount).map((clip) => {
      const finding = findings.get(clip.key);
      const cacheKey = JSON.stringify([clip.id, clip.key, finding?.text]);
      const card = cards.get(cacheKey) ?? createCard(clip, finding, () => toggleClip(clip));
      return /** @type {const} */ ([cacheKey, card]);
    });
    cards = new Map(entries);
    setContent(sidebar, ...filters.createFilterLinks(query, findings.size));
    setContent(grid, ...cards.values());
    setContent(gridEnd, !clips.length && createEmptyGrid(query));
    setSelection(selectedIds.intersection(new Set(clips.map((clip) => clip.id))));
    if (focusedIndex >= 0) focusCard(Math.min(focusedIndex, cards.size - 1));
  }

  const observer = new IntersectionObserver(
    (entries) => {
      if (!entries.at(-1)?.isIntersecting || visibleCount >= clips.length) return;
      visibleCount += PAGE_SIZE;
      render();
      observer.unobserve(gridEnd); // Observing again reports whether the end is still in view.
      observer.observe(gridEnd);
    },
    { rootMargin: "400px" },
  );
  observer.observe(gridEnd);
  signal.addEventListener("abort", () => observer.disconnect());
  subscribe("data", signal, render);

  addShortcuts(signal, (key) => {
    const index = getFocusedIndex();
    const focused = clips[index];
    const ids = selectedIds.size || !focused ? [...selectedIds] : [focused.id];
    const label = state.labels[Number(key) - 1];
    const columnCount = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
    const offset = { arrowleft: -1, arrowright: 1, arrowup: -columnCount, arrowdown: columnCount }[
      key
    ];
    if (offset) return () => focusCard(focused ? index + offset : 0);
    if (label && ids.length) return () => relabelClips(ids, label);
    if (["delete", "backspace"].includes(key) && ids.length) return () => deleteClips(ids);
    if (key === " " && focused) return () => toggleClip(focused);
    return { "ctrl+a": selectAll, escape: clearSelection }[key];
  });

  const description = state.results.length
    ? "Clips that may be mislabeled come first. Every change can be undone."
    : "Check that each clip shows its gesture. After training, doubtful clips come first.";
  return h(
    "div",
    { class: "stack wide" },
    widgets.createHeading("Review clips", description),
    h("div", { class: "review" }, sidebar, h("div", {}, toolbar, grid, gridEnd)),
  );
}
