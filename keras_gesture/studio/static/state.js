/** The server's state, and the requests that change it. The page keeps no state of its own. */

/**
 * @typedef {{id: string, key: string, label: string, person: string}} Clip
 * @typedef {{id: number, kind: string, status: string, stage: string, fraction: number | null,
 *   error: string, result: any}} Job
 * @typedef {{accuracy: number, scope: string, note: string, labels: string[],
 *   confusion: number[][], recall: (number | null)[],
 *   people: {name: string, accuracy: number}[],
 *   rows: {key: string, label: string, prediction: string, score: number}[],
 *   suspects: {key: string, label: string, predicted: string, score: number}[],
 *   problems: {key: string, message: string}[]}} Report
 * @typedef {{number: number, seconds: number, clipCount: number, canStream: boolean,
 *   report: Report | null}} Result
 */

const POLL_INTERVAL_MS = 400;

export const state = {
  revision: -1,
  directory: "",
  error: "",
  isConnected: true,
  isStale: false,
  hasTrash: false,
  job: /** @type {Job | null} */ (null),
  labels: /** @type {string[]} */ ([]),
  background: /** @type {string | null} */ (null),
  clips: /** @type {Clip[]} */ ([]),
  recordings: /** @type {{id: string, name: string, key: string}[]} */ ([]),
  results: /** @type {Result[]} */ ([]),
  lastEdit: /** @type {{id: string, description: string} | null} */ (null),
};
const changes = new EventTarget();

/**
 * Calls `listener` now, and after each change to the data or to the job, until `signal` aborts.
 * @param {"data" | "job"} topic
 * @param {AbortSignal} signal
 * @param {() => void} listener
 */
export function subscribe(topic, signal, listener) {
  changes.addEventListener(topic, listener, { signal });
  listener();
}

/** @param {boolean} isConnected */
function setConnected(isConnected) {
  if (state.isConnected === isConnected) return;
  state.isConnected = isConnected;
  changes.dispatchEvent(new Event("data"));
}

/** @param {string} path @param {BodyInit} [body] @returns {Promise<any>} */
export async function sendRequest(path, body) {
  const method = body === undefined ? "GET" : "POST";
  const response = await fetch(`api/${path}`, { method, body }).catch(() => null);
  // A restarted server has another token, and refuses this page in plain text.
  if (response?.headers.get("content-type") !== "application/json") {
    if (method === "GET") setConnected(false);
    throw new Error("The studio's server did not respond.");
  }
  setConnected(true);
  const result = await response.json();
  if (!response.ok) throw new Error(result.error);
  return result;
}

let previousStateJson = "";

export async function refreshState() {
  const { job, revision, ...data } = await sendRequest("state");
  if (revision < state.revision) return; // A later request has overtaken this one.
  Object.assign(state, { job, revision }, data);
  if (previousStateJson !== JSON.stringify(data)) changes.dispatchEvent(new Event("data"));
  previousStateJson = JSON.stringify(data);
  changes.dispatchEvent(new Event("job"));
}

export async function pollStatus() {
  try {
    const { revision, job } = await sendRequest("status");
    if (revision !== state.revision) await refreshState();
    else if (JSON.stringify(job) !== JSON.stringify(state.job)) {
      state.job = job;
      changes.dispatchEvent(new Event("job"));
    }
  } catch {
    // The banner reports a lost connection.
  }
  setTimeout(pollStatus, state.isConnected ? POLL_INTERVAL_MS : 5 * POLL_INTERVAL_MS);
}

/** @param {string} name @param {object} [parameters] */
export async function runCommand(name, parameters = {}) {
  const result = await sendRequest(name, JSON.stringify(parameters));
  await refreshState();
  return result;
}

export const isJobActive = () => ["running", "canceling"].includes(state.job?.status ?? "");
export const isTraining = () => isJobActive() && state.job?.kind === "train";

/**
 * Runs a command that starts a job.
 * @param {string} name
 * @param {object} [parameters]
 * @returns {Promise<Job | null>} The finished job, or null if it was canceled or replaced.
 */
export async function runJob(name, parameters) {
  const { job: id } = await runCommand(name, parameters);
  while (!state.job || state.job.id < id || (state.job.id === id && isJobActive())) {
    await new Promise((resolve) => changes.addEventListener("job", resolve, { once: true }));
  }
  if (state.job.id !== id || state.job.status === "canceled") return null;
  if (state.job.status === "failed") throw new Error(state.job.error);
  return state.job;
}

/** @param {string} label */
export const listClips = (label) => state.clips.filter((clip) => clip.label === label);

/** @param {Record<string, string | number>} query */
export const getPreviewUrl = (query) =>
  `api/preview?${new URLSearchParams(Object.entries(query).map(([k, v]) => [k, String(v)]))}`;

export const getPerson = () => localStorage.getItem("person") ?? "";
