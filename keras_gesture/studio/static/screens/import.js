/** Imports existing videos and photos, and lists the long recordings that can be cut. */

import { createIcon, createIconButton, formatCount, h, setContent } from "../dom.js";
import { getPerson, refreshState, sendRequest, state, subscribe } from "../state.js";
import { reportErrors, runEdit, showToast } from "../widgets.js";

const MAX_UPLOAD_BYTES = 2 ** 30;

/** @param {string} recording */
export const getCutUrl = (recording) => `#cut?${new URLSearchParams({ recording })}`;

/** Uploads `files` as clips of `label`, or as recordings if it is empty.
 * @param {File[]} files @param {string} label */
async function uploadFiles(files, label) {
  const results = [];
  for (const [index, file] of files.entries()) {
    showToast(`Importing ${file.name} (${index + 1} of ${files.length})…`);
    const query = new URLSearchParams({ name: file.name, label, person: getPerson() });
    const result = await reportErrors(async () => {
      // A browser cannot read the server's refusal while it is still sending.
      if (file.size > MAX_UPLOAD_BYTES) throw new Error(`${file.name} exceeds the limit of 1 GB.`);
      return sendRequest(`upload?${query}`, file);
    });
    if (result) results.push(result);
  }
  await reportErrors(refreshState);
  showToast(`Imported ${results.length} of ${formatCount(files.length, "file")}.`);
  if (results.length === 1 && results[0].recording) location.hash = getCutUrl(results[0].recording);
}

/** @param {string} text @param {string} accept @param {() => string} getLabel */
function createFileButton(text, accept, getLabel) {
  const input = h("input", { type: "file", multiple: true, accept, hidden: true });
  input.onchange = () => {
    uploadFiles([...(input.files ?? [])], getLabel());
    input.value = "";
  };
  return h("span", {}, input, h("button", { onclick: () => input.click() }, text));
}

/** @param {AbortSignal} signal @param {() => string} getLabel The selected gesture, or "". */
export function createImportPanel(signal, getLabel) {
  const recordings = h("ul", { class: "list" });
  const dropZone = h(
    "div",
    { class: "drop-zone" },
    createIcon("upload"),
    h("p", { class: "muted" }, "Drop videos or photos to add them to the selected gesture."),
    h(
      "div",
      { class: "row center" },
      createFileButton("Choose files", "video/*,image/*,.mkv", getLabel),
      createFileButton("Cut a recording", "video/*,.mkv", () => ""),
    ),
  );
  addEventListener("dragover", () => dropZone.classList.add("active"), { signal });
  addEventListener("dragleave", () => dropZone.classList.remove("active"), { signal });
  /** @param {DragEvent} event */
  function handleDrop({ dataTransfer }) {
    dropZone.classList.remove("active");
    if (dataTransfer?.files.length) uploadFiles([...dataTransfer.files], getLabel());
  }
  addEventListener("drop", handleDrop, { signal });
  addEventListener("dragstart", (event) => event.preventDefault(), { signal }); // Of a preview.

  subscribe("data", signal, () => {
    const rows = state.recordings.map(({ id, name }) =>
      h(
        "li",
        { class: "row nowrap" },
        createIcon("cut"),
        h("a", { class: "ellipsis grow", href: getCutUrl(id) }, name),
        createIconButton("trash", `Delete ${name}`, () =>
          reportErrors(() => runEdit("delete_recording", { recording: id })),
        ),
      ),
    );
    setContent(recordings, ...rows);
  });
  return h("section", { class: "card stack" }, h("h2", {}, "Import"), dropZone, recordings);
}
