/** The Train screen: progress, and the last result beside the previous one. */

import { formatCount, formatPercent, h, setContent } from "../dom.js";
import { isJobActive, listClips, runCommand, state, subscribe } from "../state.js";
import * as widgets from "../widgets.js";
import { collectFindings } from "./review_filters.js";

/** @import { Report, Result } from "../state.js" */

const listTrainableLabels = () => state.labels.filter((label) => listClips(label).length);

/** @param {Report} report @param {boolean} hasLinks Whether each cell links to its clips. */
function createConfusionMatrix({ labels, confusion, recall }, hasLinks) {
  /** @param {number} count @param {number} row @param {number} column */
  function createCell(count, row, column) {
    if (!count) return h("td", { class: "zero" }, "0");
    const [label, predicted] = [labels[row], labels[column]];
    const href = `#review?${new URLSearchParams({ label, predicted })}`;
    const title = `${formatCount(count, "clip")} of ${label} predicted as ${predicted}`;
    const content = hasLinks ? h("a", { href, "aria-label": title }, `${count}`) : `${count}`;
    const cell = h("td", { class: row === column ? "correct" : "wrong", title }, content);
    cell.style.setProperty("--share", `${count / confusion[row].reduce((a, b) => a + b)}`);
    return cell;
  }
  /** @param {string} label @param {string} scope */
  const createHeader = (label, scope) =>
    h("th", { scope, title: label }, h("span", { class: "ellipsis" }, label));
  const rows = confusion.map((counts, row) =>
    h(
      "tr",
      {},
      createHeader(labels[row], "row"),
      ...counts.map((count, column) => createCell(count, row, column)),
      h("td", { class: "recall" }, recall[row] === null ? "–" : formatPercent(recall[row])),
    ),
  );
  const headers = labels.map((label) => createHeader(label, "col"));
  const corner = h("td", { class: "corner" }, "Predicted →");
  const head = h("tr", {}, corner, ...headers, h("td", { class: "corner" }, "Correct"));
  const table = h("table", { class: "matrix" }, h("thead", {}, head), h("tbody", {}, ...rows));
  return h("div", { class: "scroll" }, table);
}

/** @param {Result} result @param {number} index */
function createResultCard({ number, seconds, clipCount, report }, index) {
  const isLatest = index === 0;
  const summary = `Training ${number} · ${formatCount(clipCount, "clip")} · ${Math.ceil(seconds)} s`;
  const title = h("h2", { class: "grow" }, isLatest ? "Current model" : "Previous model");
  const card = h(
    "section",
    { class: isLatest ? "card stack" : "card stack previous" },
    h("div", { class: "row" }, title, h("span", { class: "muted" }, summary)),
  );
  if (!report) {
    card.append(
      h("p", { class: "notice" }, "Measuring accuracy needs two or more clips per gesture."),
    );
    return card;
  }
  const previous = isLatest ? state.results[1]?.report : null;
  const change = previous
    ? Math.round(100 * report.accuracy) - Math.round(100 * previous.accuracy)
    : 0;
  const changeText = `${change > 0 ? "+" : "−"}${formatCount(Math.abs(change), "point")}`;
  card.append(
    h(
      "p",
      { class: "accuracy" },
      h("strong", {}, formatPercent(report.accuracy)),
      h("span", { class: "muted" }, "correct on held-out clips"),
      change !== 0 && h("span", { class: change > 0 ? "badge good" : "badge warning" }, changeText),
    ),
    createConfusionMatrix(report, isLatest),
  );
  const people = report.people.map(({ name, accuracy }) => `${name} ${formatPercent(accuracy)}`);
  if (people.length > 1) card.append(h("p", {}, `By person: ${people.join(", ")}`));
  const scope = report.scope.replace(/with a subdirectory each.*/, "and fill in the Person field.");
  if (isLatest) card.append(h("p", { class: "muted" }, `Select a cell to see its clips. ${scope}`));
  if (isLatest && report.note) card.append(h("p", { class: "notice warning" }, report.note));
  return card;
}

/** @param {string} text @param {string} href @param {string} linkText */
function createSuggestion(text, href, linkText) {
  return h(
    "p",
    { class: "notice row" },
    h("span", { class: "grow" }, text),
    h("a", { href }, linkText),
  );
}

function createSuggestions() {
  const target = widgets.RECOMMENDED_CLIP_COUNT;
  const sparse = state.labels.filter((label) => listClips(label).length < target);
  const recordUrl = `#record?${new URLSearchParams({ label: sparse[0] })}`;
  const flagged = collectFindings().size;
  return [
    state.isStale &&
      h("p", { class: "notice warning" }, "The clips have changed since the last training."),
    flagged > 0 &&
      createSuggestion(
        `${formatCount(flagged, "clip")} may be mislabeled or unusable.`,
        "#review?flagged=",
        "Review",
      ),
    sparse.length > 0 &&
      createSuggestion(
        `Fewer than ${target} clips: ${sparse.join(", ")}.`,
        recordUrl,
        "Record more",
      ),
  ];
}

function createEmptyResults() {
  if (listTrainableLabels().length < 2) {
    const text = "Training needs clips of at least two gestures. Background counts as one.";
    const link = widgets.createLinkButton("#record", "Record clips");
    return widgets.createEmptyState("chart", "Not enough clips yet", text, link);
  }
  const counts = `${formatCount(state.clips.length, "clip")} of ${listTrainableLabels().length} gestures`;
  const text =
    "The first training takes a few minutes and downloads weights. Later ones are faster.";
  return widgets.createEmptyState("chart", counts, text);
}

/** @param {AbortSignal} signal */
export function createTrainScreen(signal) {
  const onclick = () => widgets.reportErrors(() => runCommand("start_training"));
  const button = h("button", { onclick });
  const tryLink = h("a", { href: "#live" }, "Try it");
  const failure = h("p", { class: "notice error", role: "alert" });
  const suggestions = h("div", { class: "stack tight" });
  const results = h("div", { class: "results" });

  function renderControls() {
    const isCurrent = state.results.length > 0 && !state.isStale;
    button.textContent = state.results.length ? "Train again" : "Train";
    button.className = isCurrent ? "" : "primary";
    button.disabled = isJobActive() || listTrainableLabels().length < 2;
    tryLink.className = isCurrent ? "button primary" : "button";
    tryLink.hidden = !state.results.length;
    failure.hidden = !(state.job?.kind === "train" && state.job.status === "failed");
    failure.textContent = `Training failed. ${state.job?.error}`;
  }
  subscribe("job", signal, renderControls);
  subscribe("data", signal, () => {
    renderControls();
    setContent(suggestions, ...createSuggestions());
    const cards = state.results.map(createResultCard);
    setContent(results, ...cards, !cards.length && createEmptyResults());
  });

  const description = "Training runs on this computer, and continues if you leave this page.";
  return h(
    "div",
    { class: "stack wide" },
    widgets.createHeading(
      "Train a model",
      description,
      h("div", { class: "row" }, button, tryLink),
    ),
    widgets.createJobProgress(signal, "train"),
    failure,
    suggestions,
    results,
  );
}
