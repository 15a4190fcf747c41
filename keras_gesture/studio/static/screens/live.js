/** The live screen: scores and events, and corrections that retrain the model. */

import { Camera, getTime } from "../camera.js";
import { addShortcuts, formatPercent, h, setContent } from "../dom.js";
import { runJob, state, subscribe } from "../state.js";
import * as widgets from "../widgets.js";
import { createModelGate } from "./model_gate.js";

/** @import { FrameResult, GestureEvent } from "../camera.js" */

const MISSED_SECONDS = 4;
const MARGIN_SECONDS = 0.3;
const EVENT_LIFETIME_MS = 45_000; // The server keeps the frames for 60 s.
const MAX_EVENT_COUNT = 6;

function createScoreBars() {
  const element = h("div", { class: "scores" });
  let previousJson = "";
  /** @param {NonNullable<FrameResult["scores"]>} scores */
  function update(scores) {
    if (previousJson === JSON.stringify(scores)) return;
    previousJson = JSON.stringify(scores);
    const cells = scores.flatMap(({ label, score, threshold }) => {
      const bar = h("span", {
        class: threshold !== null && score >= threshold ? "bar above" : "bar",
      });
      bar.style.setProperty("--score", `${score}`);
      if (threshold !== null) bar.style.setProperty("--threshold", `${threshold}`);
      const name = h("span", { class: "ellipsis" }, label);
      return [name, bar, h("span", { class: "count" }, formatPercent(score))];
    });
    setContent(element, ...cells);
  }
  return { element, update };
}

/** @param {AbortSignal} signal */
function createLiveView(signal) {
  const scores = createScoreBars();
  const events = h("ol", { class: "list events", "aria-live": "polite" });
  const missed = h("div", { class: "row chips", role: "group", "aria-label": "Missed gesture" });
  let previousRejection = "";
  let previousModelCount = 1;
  let lastEventEnd = 0;
  const failure = h("p", { class: "notice error", role: "alert", hidden: true });
  const camera = new Camera({
    signal,
    isLive: true,
    onReadyChange: renderMissedButtons,
    onError: (textContent) => Object.assign(failure, { hidden: false, textContent }),
    onFrame(result) {
      for (const event of result.events ?? []) showEvent(event);
      scores.update(result.scores ?? []);
      const { time, rejection, modelCount = 1 } = result;
      if (modelCount > previousModelCount) widgets.showToast("The retrained model is now running.");
      previousModelCount = modelCount;
      if (rejection && rejection !== previousRejection) showRejection(rejection, time);
      previousRejection = rejection ?? "";
    },
  });

  /** Saves the interval under `label`, and retrains. Resolves to whether the clip was saved.
   * @param {number} start @param {number} end @param {string} label */
  async function saveCorrection(start, end, label) {
    const result = await widgets.reportErrors(() => camera.save(start, end, label));
    if (!result) return false;
    widgets.showToast(`Saved ${result.clips?.[0]}. Retraining…`, { edit: result.edit });
    widgets.reportErrors(() => runJob("start_training"));
    return true;
  }

  /** @param {string} label */
  const saveMissedGesture = (label) => saveCorrection(getTime() - MISSED_SECONDS, getTime(), label);

  /** @param {GestureEvent} event */
  function showEvent({ label, score, start, end }) {
    lastEventEnd = end;
    const title = h("strong", { class: "ellipsis grow" }, label);
    const summary = h(
      "div",
      { class: "row nowrap" },
      title,
      h("span", { class: "count" }, formatPercent(score)),
    );
    const choices = createChoices(start - MARGIN_SECONDS, end + MARGIN_SECONDS, label);
    addRow(h("li", { class: "event" }, summary, choices));
    setContent(camera.overlay, h("span", { class: "caption detected" }, label));
  }

  /** @param {string} reason @param {number} time */
  function showRejection(reason, time) {
    const start = Math.max(time - MISSED_SECONDS, lastEventEnd); // Excludes a recognized gesture.
    const choices = createChoices(start, time, state.background);
    addRow(h("li", { class: "event" }, h("p", { class: "muted" }, `No event. ${reason}`), choices));
  }

  /** Returns a button for each label but `outcome`, which saves the interval under that label.
   * @param {number} start @param {number} end @param {string | null} outcome */
  function createChoices(start, end, outcome) {
    const choices = h("fieldset", { class: "row chips" }, h("span", { class: "muted" }, "It was"));
    for (const label of new Set([...state.labels, state.background ?? "background"])) {
      const onclick = async () => {
        choices.disabled = true;
        choices.disabled = await saveCorrection(start, end, label);
        if (choices.disabled)
          setContent(choices, h("span", { class: "badge good" }, `Saved as ${label}`));
      };
      if (label !== outcome) choices.append(h("button", { class: "small", onclick }, label));
    }
    return choices;
  }

  /** @param {HTMLElement} row */
  function addRow(row) {
    setTimeout(() => row.remove(), EVENT_LIFETIME_MS);
    // Reaching for the mouse may cause an event, which must not move the button under the pointer.
    if (events.matches(":hover")) events.append(row);
    else {
      events.prepend(row);
      for (const old of [...events.children].slice(MAX_EVENT_COUNT)) old.remove();
    }
  }

  function renderMissedButtons() {
    const buttons = state.labels.map((label, index) =>
      h(
        "button",
        { disabled: !camera.isReady, "data-key": label, onclick: () => saveMissedGesture(label) },
        index < 9 && h("kbd", { "aria-hidden": true }, `${index + 1}`),
        h("span", { class: "ellipsis" }, label),
      ),
    );
    setContent(missed, ...buttons);
  }

  subscribe("data", signal, renderMissedButtons);
  addShortcuts(signal, (key) => {
    const label = state.labels[Number(key) - 1];
    return camera.isReady && !!label && (() => saveMissedGesture(label));
  });

  const hint = `Save the last ${MISSED_SECONDS} seconds under the right gesture, and retrain.`;
  const missedTitle = h(
    "div",
    { class: "row" },
    h("h2", {}, "Missed a gesture?"),
    h("p", { class: "muted" }, hint),
  );
  const placeholder = h(
    "p",
    { class: "notice placeholder" },
    "Perform a gesture, then pause briefly.",
  );
  return h(
    "div",
    { class: "columns" },
    h(
      "div",
      { class: "stack" },
      camera.element,
      failure,
      h("section", { class: "card stack" }, missedTitle, missed),
    ),
    h(
      "div",
      { class: "stack" },
      h("section", { class: "card stack" }, h("h2", {}, "Scores"), scores.element),
      h("section", { class: "card stack" }, h("h2", {}, "Events"), events, placeholder),
    ),
  );
}

/** @param {AbortSignal} signal */
export function createLiveScreen(signal) {
  const description = "When the model is wrong, click the right gesture. It learns from that clip.";
  const heading = widgets.createHeading(
    "Try it live",
    description,
    widgets.createJobProgress(signal, "train"),
  );
  return createModelGate(signal, heading, () => createLiveView(signal));
}
