/** The Review screen's filters, and the actions on a whole gesture or on the trash. */

import { createIcon, h } from "../dom.js";
import { listClips, runCommand, state } from "../state.js";
import { createField, reportErrors, runEdit, showDialog } from "../widgets.js";

/** @import { Clip } from "../state.js" */
/** @typedef {{rank: number, text: string, predicted?: string}} Finding */

/** Returns what the last training found about each clip, by key. Suspects have the lowest ranks. */
export function collectFindings() {
  const { suspects = [], problems = [] } = state.results[0]?.report ?? {};
  const labels = new Map(state.clips.map((clip) => [clip.key, clip.label]));
  /** @type {Map<string, Finding>} */
  const findings = new Map();
  for (const { key, label, predicted } of suspects) {
    if (labels.get(key) !== label) continue; // Relabeled since.
    findings.set(key, { rank: findings.size, text: `Looks like ${predicted}`, predicted });
  }
  for (const { key, message } of problems) {
    if (!labels.has(key)) continue;
    const text = message[0].toUpperCase() + message.slice(1).replace(`${state.directory}/`, "");
    const suspect = findings.get(key);
    if (suspect) suspect.text += `. ${text}`;
    else findings.set(key, { rank: findings.size, text });
  }
  return findings;
}

/**
 * Returns the clips that `query` selects, those with findings first.
 * @param {URLSearchParams} query `label`, `flagged`, or `label` and `predicted` for a matrix cell.
 * @param {Map<string, Finding>} findings
 */
export function filterClips(query, findings) {
  const label = query.get("label");
  let clips = label ? listClips(label) : state.clips;
  if (query.has("flagged")) clips = clips.filter((clip) => findings.has(clip.key));
  if (query.has("predicted")) {
    const rows = state.results[0]?.report?.rows ?? [];
    const cell = rows.filter((x) => x.label === label && x.prediction === query.get("predicted"));
    const keys = new Set(cell.map((row) => row.key));
    clips = state.clips.filter((clip) => keys.has(clip.key));
  }
  /** @param {Clip} clip */
  const getRank = (clip) => findings.get(clip.key)?.rank ?? findings.size;
  return clips.toSorted((a, b) => getRank(a) - getRank(b));
}

/** @param {URLSearchParams} query @param {number} flaggedCount */
export function createFilterLinks(query, flaggedCount) {
  /** @param {string} text @param {number} count @param {Record<string, string>} parameters */
  function createLink(text, count, parameters) {
    const search = `${new URLSearchParams(parameters)}`;
    return h(
      "a",
      { class: "filter", href: `#review?${search}`, "aria-current": search === `${query}` },
      h("span", { class: "ellipsis grow" }, text),
      h(
        "span",
        { class: "flagged" in parameters && count ? "count warning" : "count" },
        `${count}`,
      ),
    );
  }
  return [
    createLink("All clips", state.clips.length, {}),
    state.results.length > 0 && createLink("To check", flaggedCount, { flagged: "" }),
    h("hr"),
    ...state.labels.map((label) => createLink(label, listClips(label).length, { label })),
    state.hasTrash && h("hr"),
    state.hasTrash &&
      h(
        "button",
        { class: "quiet", onclick: confirmEmptyTrash },
        createIcon("trash"),
        "Empty trash",
      ),
  ];
}

function confirmEmptyTrash() {
  const text =
    "Deleted clips and all cached features are removed from the disk, so the next training " +
    "is slower. This cannot be undone.";
  const submit = () => runCommand("empty_trash");
  showDialog("Empty the trash?", [h("p", {}, text)], {
    label: "Delete permanently",
    submit,
    isDangerous: true,
  });
}

/** @param {string} label */
export function createGestureActions(label) {
  function showRenameDialog() {
    const input = h("input", { value: label, required: true });
    async function submit() {
      await runEdit("rename_class", { label, newLabel: input.value });
      const renamed = input.value.trim().normalize();
      location.hash = `#review?${new URLSearchParams({ label: renamed })}`;
    }
    showDialog(`Rename ${label}`, [createField("Name", input)], { label: "Rename", submit });
    input.select();
  }
  const deleteGesture = () =>
    reportErrors(async () => {
      await runEdit("delete_class", { label });
      location.hash = "#review";
    });
  return [
    h("button", { onclick: showRenameDialog }, "Rename gesture"),
    h("button", { onclick: deleteGesture }, "Delete gesture"),
  ];
}
