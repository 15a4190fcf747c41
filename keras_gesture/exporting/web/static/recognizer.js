/** @file Recognizes gestures in a `<video>`. Frames go to a worker and never leave the device. */

import { decodeFrame, decodeGesture } from "./outputs.js";

export { openCamera } from "./camera.js";

/**
 * @import { Metadata } from "./loader.js"
 * @import { LoadRequest, Outputs, StepRequest } from "./worker.js"
 */

/**
 * @typedef {import("./outputs.js").FrameResult} FrameResult
 * @typedef {import("./outputs.js").Gesture} Gesture
 * @typedef {import("./outputs.js").Hand} Hand
 * @typedef {{ gesture: Gesture, frame: FrameResult, error: Error }} EventMap
 */

const DEFAULT_MODEL_URL = new URL("model.onnx", import.meta.url);

/**
 * Sends `request` to `worker` and resolves to its reply. One request may be pending at a time.
 *
 * @template Result
 * @param {Worker} worker
 * @param {LoadRequest | StepRequest} request
 * @returns {Promise<Result>}
 */
function callWorker(worker, request) {
  return new Promise((resolve, reject) => {
    worker.onmessage = ({ data }) =>
      "error" in data ? reject(new Error(data.error)) : resolve(data.result);
    worker.onerror = ({ message }) =>
      reject(new Error(`The worker failed: ${message ?? "its scripts could not be loaded."}`));
    worker.postMessage(request, "frame" in request ? [request.frame] : []);
  });
}

/**
 * Emits one `gesture` event for each gesture, and a `frame` event for each processed frame.
 *
 * @example
 * const recognizer = await Recognizer.load();
 * recognizer.on("gesture", ({ label }) => console.log(label));
 * recognizer.start(document.querySelector("video"));
 */
export class Recognizer {
  /** @type {Worker | null} `null` after `close`. */
  #worker;
  #events = new EventTarget();
  /** @type {{ video: HTMLVideoElement, callbackId: number, isNew: boolean } | null} */
  #source = null;
  /** @type {number | null} The timestamp of the video's current frame, until it is processed. */
  #pendingTime = null;
  #isBusy = false;

  /**
   * Downloads the model and the runtime, and starts the worker.
   *
   * @param {object} [options] Relative URLs are resolved against the page.
   * @param {string | URL} [options.modelUrl] Defaults to model.onnx beside this module.
   * @param {string | URL} [options.runtimeUrl] The directory of ONNX Runtime Web's files.
   * @param {number} [options.threadCount] Applies only on a cross-origin isolated page.
   */
  static async load({ modelUrl = DEFAULT_MODEL_URL, runtimeUrl, threadCount } = {}) {
    const request = {
      modelUrl: new URL(modelUrl, document.baseURI).href,
      runtimeUrl: runtimeUrl && new URL(runtimeUrl, document.baseURI).href,
      threadCount,
    };
    const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
    try {
      return new Recognizer(worker, await callWorker(worker, request));
    } catch (error) {
      worker.terminate();
      throw error;
    }
  }

  /**
   * @private
   * @param {Worker} worker
   * @param {Metadata} metadata
   */
  constructor(worker, { labels, thresholds, background }) {
    this.#worker = worker;
    /** @readonly The class names, in the model's order. */
    this.labels = Object.freeze(labels);
    /** @readonly The minimum score of an event, by label. */
    this.thresholds = new Map(labels.map((label, index) => [label, thresholds[index]]));
    /** @readonly The label that emits no event, if any. */
    this.background = background;
  }

  /**
   * Adds a listener, and returns a function that removes it.
   *
   * @template {keyof EventMap} Type
   * @param {Type} type
   * @param {(value: EventMap[Type]) => void} listener
   * @returns {() => void}
   */
  on(type, listener) {
    const handleEvent = (/** @type {Event} */ event) => {
      event.preventDefault(); // Marks an `error` event as handled.
      listener(/** @type {CustomEvent<EventMap[Type]>} */ (event).detail);
    };
    this.#events.addEventListener(type, handleEvent);
    return () => this.#events.removeEventListener(type, handleEvent);
  }

  /**
   * Processes the frames of `video` whenever it plays, from a cleared state.
   *
   * @param {HTMLVideoElement} video
   */
  start(video) {
    if (!this.#worker) throw new Error("`start` was called after `close`.");
    if (typeof video?.requestVideoFrameCallback !== "function") {
      throw new TypeError(`\`video\` must be a <video> element. Received: ${video}`);
    }
    this.stop();
    /** @type {VideoFrameRequestCallback} */
    const handleFrame = (_, { mediaTime }) => {
      source.callbackId = video.requestVideoFrameCallback(handleFrame);
      this.#pendingTime = mediaTime || video.currentTime;
      this.#processPendingFrame();
    };
    const source = { video, callbackId: video.requestVideoFrameCallback(handleFrame), isNew: true };
    this.#source = source;
  }

  /** Stops processing. No event follows until `start`. The video keeps playing. */
  stop() {
    this.#source?.video.cancelVideoFrameCallback(this.#source.callbackId);
    this.#source = this.#pendingTime = null;
  }

  /** Stops processing, and frees the worker and its memory. */
  close() {
    this.stop();
    this.#worker?.terminate();
    this.#worker = null;
  }

  /** Sends the current frame if the worker is idle. There is no queue, so none becomes stale. */
  #processPendingFrame = async () => {
    const [worker, source, time] = [this.#worker, this.#source, this.#pendingTime];
    if (this.#isBusy || !worker || !source || time === null) return;
    if (source.video.readyState < HTMLMediaElement.HAVE_CURRENT_DATA) {
      // A frame can be presented before its seek completes, and cannot be read until then.
      source.video.addEventListener("canplay", this.#processPendingFrame, { once: true });
      return;
    }
    this.#pendingTime = null;
    this.#isBusy = true;
    try {
      const request = { frame: new VideoFrame(source.video), time, reset: source.isNew };
      source.isNew = false;
      /** @type {Outputs} */
      const outputs = await callWorker(worker, request);
      const gesture = decodeGesture(outputs, this.labels, time);
      if (source === this.#source) this.#emit("frame", decodeFrame(outputs, this.labels, time));
      if (source === this.#source && gesture) this.#emit("gesture", gesture);
    } catch (error) {
      if (source === this.#source) {
        this.stop();
        if (!this.#emit("error", /** @type {Error} */ (error))) reportError(error);
      }
    }
    this.#isBusy = false;
    this.#processPendingFrame();
  };

  /**
   * Calls the listeners of `type`, and returns whether there was one.
   *
   * @template {keyof EventMap} Type
   * @param {Type} type
   * @param {EventMap[Type]} detail
   */
  #emit(type, detail) {
    return !this.#events.dispatchEvent(new CustomEvent(type, { detail, cancelable: true }));
  }
}
