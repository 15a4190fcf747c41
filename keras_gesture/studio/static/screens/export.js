/** The Export screen. */

import { createIcon, h } from "../dom.js";
import { isJobActive, runJob, state, subscribe } from "../state.js";
import * as widgets from "../widgets.js";
import { createModelGate } from "./model_gate.js";

/** @import { Child, IconName } from "../dom.js" */

const NO_DETECTOR_MESSAGE =
  "The stream file and the web page need a live detector, which training could not fit to these " +
  "clips. Record more clips in which the hand is in view, and train again.";

/** @param {IconName} icon @param {string} title @param {string} text @param {...Child} content */
function createCard(icon, title, text, ...content) {
  const heading = h("h2", { class: "row" }, createIcon(icon), title);
  return h(
    "section",
    { class: "card stack" },
    heading,
    h("p", { class: "muted" }, text),
    ...content,
  );
}

/** @param {string} kind @param {string} fileName */
function createDownloadButton(kind, fileName) {
  const onclick = () =>
    widgets.reportErrors(async () => {
      if (kind !== "keras" && !(await runJob("export_model", { kind }))) return;
      h("a", { href: `api/download/${kind}`, download: fileName }).click();
    });
  return h("button", { onclick }, createIcon("download"), `Download ${fileName}`);
}

function createHubForm() {
  const repo = h("input", { class: "grow", placeholder: "owner/repository", required: true });
  repo.ariaLabel = "Repository";
  const isPublic = h("input", { type: "checkbox" });
  const outcome = h("p", { class: "notice good", role: "status", hidden: true });
  const visibility = h("label", { class: "row nowrap check" }, isPublic, "Public");
  const controls = h("div", { class: "row nowrap" }, repo, visibility, h("button", {}, "Push"));
  const form = h("form", { class: "stack" }, outcome, controls);
  form.onsubmit = (event) => {
    event.preventDefault();
    widgets.reportErrors(async () => {
      const job = await runJob("push_model", { repo: repo.value, isPublic: isPublic.checked });
      Object.assign(outcome, { hidden: !job, textContent: `Pushed to ${job?.result.address}` });
    });
  };
  return form;
}

/** @param {AbortSignal} signal */
function createExportView(signal) {
  const stale = h(
    "p",
    { class: "notice warning" },
    "The clips have changed since the last training.",
  );
  const noDetector = h("p", { class: "notice" }, NO_DETECTOR_MESSAGE);
  const streamButtons = [
    createDownloadButton("stream", "gestures.onnx"),
    createDownloadButton("web", "gestures-web.zip"),
  ];
  const cards = h(
    "fieldset",
    { class: "exports" },
    createCard(
      "code",
      "Keras model",
      "For Python and the command line. The file contains the labels and all weights.",
      h("code", {}, "keras-gesture live gestures.keras"),
      createDownloadButton("keras", "gestures.keras"),
    ),
    createCard(
      "camera",
      "Stream file",
      "The whole recognizer as one ONNX step: frames in, events out. For any language with ONNX Runtime.",
      streamButtons[0],
    ),
    createCard(
      "globe",
      "Web page",
      "A page that recognizes your gestures in the browser. Unzip it onto any static web host.",
      streamButtons[1],
    ),
    createCard(
      "upload",
      "Hugging Face Hub",
      "Uploads the model and its card, but no clips. Log in first, in a terminal:",
      h("code", {}, "hf auth login"),
      createHubForm(),
    ),
  );
  subscribe("data", signal, () => {
    stale.hidden = !state.isStale;
    noDetector.hidden = state.results[0].canStream;
    for (const button of streamButtons) button.disabled = !state.results[0].canStream;
  });
  subscribe("job", signal, () => Object.assign(cards, { disabled: isJobActive() }));
  return h("div", { class: "stack" }, stale, noDetector, cards);
}

/** @param {AbortSignal} signal */
export function createExportScreen(signal) {
  const progress = widgets.createJobProgress(signal, "export", "push", "train");
  const heading = widgets.createHeading(
    "Export the model",
    "Use it in a program, on a web page, or share it.",
    progress,
  );
  return createModelGate(signal, heading, () => createExportView(signal));
}
