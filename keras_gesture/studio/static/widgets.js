/** Widgets that several screens use. */

import { createIcon, createIconButton, h } from "./dom.js";
import {
  getPerson,
  getPreviewUrl,
  isJobActive,
  isTraining,
  runCommand,
  state,
  subscribe,
} from "./state.js";

/** @import { Child, IconName } from "./dom.js" */
/** @import { Clip } from "./state.js" */

export const RECOMMENDED_CLIP_COUNT = 10;
const TOAST_TIMEOUT_MS = 7000;

/**
 * Shows a message. An error stays until it is dismissed; any other replaces the previous one.
 * @param {string} message
 * @param {{isError?: boolean, edit?: string}} options `edit` is the id of an edit to offer to undo.
 */
export function showToast(message, { isError = false, edit } = {}) {
  const container = /** @type {HTMLElement} */ (document.getElementById("toasts"));
  /** @type {HTMLElement} */
  const toast = h(
    "div",
    { class: isError ? "toast error" : "toast" },
    h("span", {}, message),
    edit && h("button", { class: "quiet", onclick: () => undoEdit(edit) }, "Undo"),
    createIconButton("close", "Dismiss", () => toast.remove()),
  );
  for (const other of [...container.children]) {
    if (!other.matches(".error") || other.textContent === message) other.remove();
  }
  container.append(toast);
  if (!isError) setTimeout(() => toast.remove(), TOAST_TIMEOUT_MS);
}

/**
 * Runs `action`, and shows its error instead of throwing it.
 * @template T
 * @param {() => Promise<T>} action
 */
export async function reportErrors(action) {
  try {
    return await action();
  } catch (error) {
    showToast(error instanceof Error ? error.message : String(error), { isError: true });
    return undefined;
  }
}

/** The server delays an edit until a running training reaches its next progress report. */
function reportTrainingDelay() {
  if (isTraining()) showToast("Waiting for training to pause…");
}

/** Runs a command that edits the clips, and offers to undo it.
 * @param {string} name @param {object} parameters */
export async function runEdit(name, parameters) {
  const previousId = state.lastEdit?.id;
  reportTrainingDelay();
  await runCommand(name, parameters);
  const edit = state.lastEdit;
  if (edit && edit.id !== previousId) showToast(`${edit.description}.`, { edit: edit.id });
}

/** @param {string} edit */
export function undoEdit(edit) {
  return reportErrors(async () => {
    reportTrainingDelay();
    await runCommand("undo_edit", { edit });
    showToast("Undone.");
  });
}

/**
 * Shows a modal form. It closes when `submit` succeeds, and shows the error otherwise.
 * @param {string} title
 * @param {Child[]} content
 * @param {{label: string, submit: () => Promise<unknown>, isDangerous?: boolean}} [action]
 */
export function showDialog(title, content, action) {
  const error = h("p", { class: "notice error", role: "alert", hidden: true });
  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await action?.submit();
      dialog.close();
    } catch (cause) {
      Object.assign(error, { hidden: false, textContent: /** @type {Error} */ (cause).message });
    }
  }
  const close = h("button", { onclick: () => dialog.close() }, action ? "Cancel" : "Close");
  const buttons = h(
    "div",
    { class: "row end" },
    Object.assign(close, { type: "button" }),
    action && h("button", { class: action.isDangerous ? "danger" : "primary" }, action.label),
  );
  const form = h(
    "form",
    { class: "stack", onsubmit },
    h("h2", {}, title),
    ...content,
    error,
    buttons,
  );
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {string} label @param {HTMLElement} control */
export const createField = (label, control) =>
  h("label", { class: "field" }, h("span", {}, label), control);

export function createPersonField() {
  const input = h("input", { value: getPerson(), placeholder: "Optional", maxLength: 60 });
  input.oninput = () => localStorage.setItem("person", input.value);
  return createField("Person", input);
}

/** @param {string} selected @param {string} [placeholder] An option with an empty value. */
export function createLabelSelect(selected, placeholder) {
  const options = state.labels.map((label) => new Option(label, label));
  return h("select", { value: selected }, placeholder && new Option(placeholder, ""), ...options);
}

/** @param {string} title @param {string} description @param {...Child} actions */
export function createHeading(title, description, ...actions) {
  const text = h("div", {}, h("h1", {}, title), h("p", { class: "muted" }, description));
  return h("div", { class: "heading" }, text, ...actions);
}

/** @param {string} href @param {string} text */
export const createLinkButton = (href, text) => h("a", { class: "button primary", href }, text);

/** @param {IconName} icon @param {string} title @param {string} text @param {Child} [action] */
export function createEmptyState(icon, title, text, action) {
  return h(
    "div",
    { class: "empty" },
    createIcon(icon),
    h("h2", {}, title),
    h("p", {}, text),
    action,
  );
}

/** A looping preview of `clip`, or its first frame if the user prefers reduced motion.
 * @param {Clip} clip */
export function createPreview(clip, size = 224) {
  const query = { clip: clip.id, size, version: clip.key };
  const isStill = size <= 224 && matchMedia("(prefers-reduced-motion)").matches;
  const src = getPreviewUrl(isStill ? { ...query, end: 0 } : query);
  const image = h("img", { loading: "lazy", alt: "", src });
  image.onerror = () => image.replaceWith(h("span", {}, "No preview"));
  return h("span", { class: "preview" }, image);
}

/** A progress bar with a cancel button, shown while a job of one of `kinds` runs.
 * @param {AbortSignal} signal @param {...string} kinds */
export function createJobProgress(signal, ...kinds) {
  const stage = h("span");
  const bar = h("progress", { "aria-label": "Progress" });
  const onclick = () => reportErrors(() => runCommand("cancel_job"));
  const cancel = h("button", { onclick }, "Cancel");
  const element = h("div", { class: "job" }, h("div", {}, stage, bar), cancel);
  subscribe("job", signal, () => {
    const { job } = state;
    element.hidden = !(job && isJobActive() && kinds.includes(job.kind));
    cancel.disabled = job?.status === "canceling";
    cancel.hidden = job?.kind === "push"; // An upload is one commit, and cannot be interrupted.
    stage.textContent = cancel.disabled ? "Canceling…" : `${job?.stage}…`;
    if (typeof job?.fraction === "number") bar.value = job.fraction;
    else bar.removeAttribute("value");
  });
  return element;
}
