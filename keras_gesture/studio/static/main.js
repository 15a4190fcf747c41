/** The page's shell: navigation, the theme, the banner and the global shortcuts. */

import { addShortcuts, createIconButton, h } from "./dom.js";
import { createCutScreen } from "./screens/cut.js";
import { createExportScreen } from "./screens/export.js";
import { createLiveScreen } from "./screens/live.js";
import { createRecordScreen } from "./screens/record.js";
import { createReviewScreen } from "./screens/review.js";
import { createTrainScreen } from "./screens/train.js";
import { isTraining, pollStatus, refreshState, state, subscribe } from "./state.js";
import { showDialog, undoEdit } from "./widgets.js";

/** @type {Map<string, (signal: AbortSignal, query: URLSearchParams) => HTMLElement>} */
const SCREENS = new Map([
  ["record", createRecordScreen],
  ["cut", createCutScreen],
  ["review", createReviewScreen],
  ["train", createTrainScreen],
  ["live", createLiveScreen],
  ["export", createExportScreen],
]);
const SHORTCUTS = [
  ["[ ]", "Go to the previous or next step"],
  ["1 – 9", "Choose a gesture: to record, to relabel, or that was missed"],
  ["Space", "Record, or select the focused clip"],
  ["R", "Retake the last clip"],
  ["Esc", "Stop recording, or clear the selection"],
  ["← ↑ ↓ →", "Move between clips"],
  ["Delete", "Delete the selected clips"],
  ["Ctrl Z", "Undo"],
  ["I O", "Mark a segment's start and end on the timeline"],
];
const STOPPED_MESSAGE =
  "The studio has stopped. Your clips are saved. Run keras-gesture studio again, and open the " +
  "new address that it prints.";

/** @param {string} selector */
const findElement = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const links = [...document.querySelectorAll("nav a")].filter((x) => x instanceof HTMLAnchorElement);
const pageSignal = new AbortController().signal;
let screenController = new AbortController();

function showScreen() {
  const [hashName, query] = location.hash.slice(1).split("?");
  const name = SCREENS.has(hashName) ? hashName : "record";
  screenController.abort();
  screenController = new AbortController();
  for (const link of links) {
    link.ariaCurrent = link.hash === `#${name === "cut" ? "record" : name}` ? "page" : null;
  }
  const screen = SCREENS.get(name)?.(screenController.signal, new URLSearchParams(query));
  findElement("main").replaceChildren(screen ?? "");
  findElement("main").focus({ preventScroll: true });
  scrollTo(0, 0);
}

/** @param {number} offset */
function moveToStep(offset) {
  links[links.findIndex((link) => link.ariaCurrent) + offset]?.click();
}

function showShortcuts() {
  const rows = SHORTCUTS.flatMap(([keys, text]) => [
    h("dt", {}, h("kbd", {}, keys)),
    h("dd", {}, text),
  ]);
  showDialog("Keyboard shortcuts", [h("dl", { class: "shortcuts" }, ...rows)]);
}

function toggleTheme() {
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (localStorage.getItem("theme") || systemTheme) === "dark" ? "light" : "dark";
  localStorage.setItem("theme", theme === systemTheme ? "" : theme);
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
}

applyTheme();
findElement("#tools").append(
  createIconButton("theme", "Switch between light and dark", toggleTheme),
  createIconButton("help", "Keyboard shortcuts", showShortcuts),
);
subscribe("data", pageSignal, () => {
  const message = state.isConnected ? state.error : STOPPED_MESSAGE;
  Object.assign(findElement("#banner"), { hidden: !message, textContent: message });
  const textContent = state.directory.split(/[\\/]/).at(-1);
  Object.assign(findElement("#directory"), { textContent, title: state.directory });
  findElement("main").inert = !state.isConnected;
});
subscribe("job", pageSignal, () => {
  findElement("nav [href='#train']").classList.toggle("busy", isTraining());
});
addShortcuts(pageSignal, (key) => {
  const { lastEdit } = state;
  return {
    "?": showShortcuts,
    "[": () => moveToStep(-1),
    "]": () => moveToStep(1),
    "ctrl+z": () => lastEdit && undoEdit(lastEdit.id),
  }[key];
});
// Without these, a file dropped outside the Record screen would replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
addEventListener("focus", () => refreshState().catch(() => {})); // Files may have changed on disk.
addEventListener("hashchange", showScreen);
await refreshState().catch(() => {});
showScreen();
pollStatus();
