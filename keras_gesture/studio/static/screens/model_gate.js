/** Shows an empty state in place of a screen that needs a model, until there is one. */

import { h, setContent } from "../dom.js";
import { state, subscribe } from "../state.js";
import { createEmptyState, createLinkButton } from "../widgets.js";

/**
 * @param {AbortSignal} signal
 * @param {HTMLElement} heading
 * @param {() => HTMLElement} createContent Called at most once.
 */
export function createModelGate(signal, heading, createContent) {
  const link = createLinkButton("#train", "Go to Train");
  const empty = createEmptyState("chart", "No model yet", "Record clips and train first.", link);
  const element = h("div", { class: "stack wide" }, heading, empty);
  subscribe("data", signal, () => {
    if (state.results.length && element.contains(empty))
      setContent(element, heading, createContent());
  });
  return element;
}
