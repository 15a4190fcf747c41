/** Builds elements. Strings always become text nodes, so labels are never parsed as markup. */

/** @typedef {Node | string | false | null | undefined} Child */

const ICON_PATHS = {
  camera: "M3 7h12v10H3zM15 11l6-3v8l-6-3",
  chart: "M5 20v-8M12 20V4M19 20V9",
  close: "M6 6l12 12M18 6L6 18",
  code: "M8 7l-5 5 5 5M16 7l5 5-5 5",
  cut: "M3 8h18v8H3zM9 4v16M15 4v16",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  globe: "M12 3a9 9 0 100 18 9 9 0 000-18zM3 12h18M12 3c-5 5-5 13 0 18 5-5 5-13 0-18",
  grid: "M4 4h6v6H4zM14 4h6v6h-6zM4 14h6v6H4zM14 14h6v6h-6z",
  help: "M8.5 9a3.5 3.5 0 115.5 2.9c-1.3.9-2 1.4-2 2.8M12 19v.1",
  theme: "M20 14A8.5 8.5 0 1110 4a7 7 0 0010 10z",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  undo: "M9 5L4 10l5 5M4 10h11a5 5 0 010 10h-3",
  upload: "M12 16V5M7 9l5-5 5 5M5 20h14",
};
/** @typedef {keyof typeof ICON_PATHS} IconName */

/** @param {Child[]} children */
const removeAbsent = (children) => children.flatMap((child) => child || []);

/**
 * Creates an element. `class`, `aria-*` and `data-*` are attributes; other keys are properties.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]> & {[name: `${"aria" | "data"}-${string}`]: unknown, class?: string}} properties
 * @param {...Child} children
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  element.append(...removeAbsent(children));
  for (const [name, value] of Object.entries(properties)) {
    if (name === "class" || name.includes("-")) element.setAttribute(name, String(value));
    else Object.assign(element, { [name]: value });
  }
  return element;
}

/** @param {string} tag @param {Record<string, string>} attributes @param {...Node} children */
function createSvg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** @param {IconName} name */
export function createIcon(name) {
  const attributes = { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" };
  return createSvg("svg", attributes, createSvg("path", { d: ICON_PATHS[name] }));
}

/** @param {IconName} icon @param {string} title @param {() => unknown} onclick */
export function createIconButton(icon, title, onclick) {
  const properties = { class: "quiet square", title, "aria-label": title, onclick };
  return h("button", properties, createIcon(icon));
}

/**
 * Replaces the children of `parent`, and refocuses the element with the same `data-key`.
 * @param {Element} parent
 * @param {...Child} children
 */
export function setContent(parent, ...children) {
  const focused = document.activeElement;
  const key = parent.contains(focused) && focused?.getAttribute("data-key");
  parent.replaceChildren(...removeAbsent(children));
  const successor = key && parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}

/**
 * Handles shortcuts, except where the focused control or an open dialog uses the key itself.
 * @param {AbortSignal} signal
 * @param {(key: string) => (() => unknown) | false | undefined} findAction Keys are lowercase,
 *   and prefixed with "ctrl+" if Ctrl or Cmd is held.
 */
export function addShortcuts(signal, findAction) {
  /** @param {KeyboardEvent} event */
  function handleKey(event) {
    const target = /** @type {Element} */ (event.target);
    const isActivation = event.key === " " || event.key === "Enter";
    if (event.altKey || document.querySelector("dialog[open]")) return;
    if (target.matches("select, input:not([type=checkbox], [type=radio], [type=range])")) return;
    if (isActivation && target.matches("button:not(.passive), input[type=checkbox]")) return;
    const prefix = event.ctrlKey || event.metaKey ? "ctrl+" : "";
    const action = findAction(prefix + event.key.toLowerCase());
    if (!action) return;
    event.preventDefault();
    if (!event.repeat || event.key.startsWith("Arrow")) action();
  }
  addEventListener("keydown", handleKey, { signal });
}

/** @param {number} fraction */
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

/** @param {number} count @param {string} noun */
export const formatCount = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
