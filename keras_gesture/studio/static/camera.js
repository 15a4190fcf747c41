/** Shows the camera with its hand skeletons, and streams its frames to the server. */

import { openCamera } from "../../exporting/web/static/camera.js";
import { drawHands } from "../../exporting/web/static/overlay.js";
import { h, setContent } from "./dom.js";
import { getPerson, refreshState } from "./state.js";
import { createEmptyState } from "./widgets.js";

/**
 * @typedef {{label: string, score: number, start: number, end: number}} GestureEvent
 * @typedef {{time: number, hands: object[], tracksHands?: boolean, modelCount?: number,
 *   events?: GestureEvent[], rejection?: string | null,
 *   scores?: {label: string, score: number, threshold: number | null}[]}} FrameResult
 * @typedef {{clips?: string[], edit?: string, recording?: string}} SaveResult
 */

const MAX_FRAME_SIDE = 640;
const JPEG_QUALITY = 0.85;
const MIN_FRAME_INTERVAL_SECONDS = 1 / 40;
const TIMESTAMP_BYTES = 8;
const MAX_BUFFERED_BYTES = 2 ** 21;

/** The clock of the frames' timestamps, in seconds. */
export const getTime = () => performance.now() / 1000;

/**
 * Encodes synchronously: Chromium runs `toBlob` in idle time, which is scarce during training.
 * @param {HTMLCanvasElement} canvas @param {number} time
 */
function encodeFrame(canvas, time) {
  const image = atob(canvas.toDataURL("image/jpeg", JPEG_QUALITY).split(",")[1]);
  const message = new Uint8Array(TIMESTAMP_BYTES + image.length);
  new DataView(message.buffer).setFloat64(0, time, true);
  for (let index = 0; index < image.length; index++) {
    message[TIMESTAMP_BYTES + index] = image.charCodeAt(index);
  }
  return message;
}

export class Camera {
  #video = h("video");
  #skeleton = h("canvas", { "aria-hidden": true });
  #status = h("span", { class: "pill", hidden: true });
  #devices = h("select", { class: "pill", "aria-label": "Camera", hidden: true });
  #message = h("div", { class: "stage-message" });
  /** @type {Map<number, PromiseWithResolvers<SaveResult>>} */
  #pendingSaves = new Map();
  #requestCount = 0;
  /** @type {WebSocket | undefined} */
  #socket;
  /** @type {MediaStream | undefined} */
  #stream;
  #options;
  /** Content that a screen shows over the video. */
  overlay = h("div", { class: "stage-overlay" });
  element = h("div", { class: "stage" });
  isReady = false;

  /**
   * @param {{signal: AbortSignal, isLive?: boolean, onReadyChange: () => void,
   *   onFrame?: (result: FrameResult) => void, onError: (message: string) => void}} options
   */
  constructor(options) {
    this.#options = options;
    const toolbar = h("div", { class: "stage-toolbar" }, this.#status, this.#devices);
    this.element.append(this.#video, this.#skeleton, this.overlay, toolbar, this.#message);
    this.#devices.onchange = () => {
      localStorage.setItem("camera", this.#devices.value);
      this.#start();
    };
    options.signal.addEventListener("abort", () => this.#stop());
    queueMicrotask(() => this.#start());
  }

  /**
   * Saves the frames from `start` to `end` as a clip, or as a recording if `label` is empty.
   * @param {number} start @param {number} end @param {string} label
   */
  async save(start, end, label) {
    if (this.#socket?.readyState !== WebSocket.OPEN) throw new Error("The camera is not running.");
    const id = this.#requestCount++;
    const reply = /** @type {PromiseWithResolvers<SaveResult>} */ (Promise.withResolvers());
    this.#pendingSaves.set(id, reply);
    this.#socket.send(JSON.stringify({ id, start, end, label, person: getPerson() }));
    const result = await reply.promise.finally(() => this.#pendingSaves.delete(id));
    await refreshState();
    return result;
  }

  async #start() {
    this.#stop();
    setContent(this.#message, h("p", {}, "Waiting for the camera…"));
    try {
      const deviceId = localStorage.getItem("camera") ?? undefined;
      this.#stream = await openCamera(this.#video, { deviceId, frameRate: 30 });
    } catch (error) {
      return this.#showFailure("The camera is unavailable", /** @type {Error} */ (error).message);
    }
    if (this.#options.signal.aborted) return this.#stop();
    const [track] = this.#stream.getVideoTracks();
    track.onended = () => this.#showFailure("The camera was disconnected", "Connect it again.");
    this.#connect();
    const devices = await navigator.mediaDevices.enumerateDevices();
    const cameras = devices.filter((device) => device.kind === "videoinput");
    setContent(this.#devices, ...cameras.map((x) => new Option(x.label, x.deviceId)));
    this.#devices.value = track.getSettings().deviceId ?? "";
    this.#devices.hidden = cameras.length < 2;
  }

  #stop() {
    for (const track of this.#stream?.getTracks() ?? []) track.stop();
    const socket = this.#socket;
    const replies = [...this.#pendingSaves.values()].map((reply) => reply.promise);
    Promise.allSettled(replies).then(() => socket?.close());
    this.#socket = undefined;
    this.#status.hidden = true;
    drawHands(this.#skeleton, []);
    this.#setReady(false);
  }

  /** @param {boolean} isReady */
  #setReady(isReady) {
    this.isReady = isReady;
    this.element.classList.toggle("ready", isReady);
    if (!this.#options.signal.aborted) this.#options.onReadyChange();
  }

  /** @param {string} title @param {string} text */
  #showFailure(title, text) {
    this.#stop();
    const retry = h("button", { onclick: () => this.#start() }, "Try again");
    setContent(this.#message, createEmptyState("camera", title, text, retry));
  }

  /** @param {string} text */
  #setStatus(text, className = "") {
    if (this.#status.textContent === text && !this.#status.hidden) return;
    Object.assign(this.#status, {
      hidden: false,
      textContent: text,
      className: `pill ${className}`,
    });
  }

  #connect() {
    const url = new URL(this.#options.isLive ? "api/camera?live" : "api/camera", location.href);
    const socket = new WebSocket(url.href.replace("http", "ws"));
    this.#socket = socket;
    socket.onopen = () => this.#sendFrames(socket);
    socket.onmessage = ({ data }) => this.#handleMessage(JSON.parse(data));
    socket.onclose = () => {
      const error = new Error("The connection was lost while saving. Check the clip in Review.");
      for (const reply of this.#pendingSaves.values()) reply.reject(error);
      if (socket !== this.#socket) return;
      this.#showFailure("No connection", "The studio has stopped, or four tabs use the camera.");
    };
  }

  /** @param {WebSocket} socket */
  async #sendFrames(socket) {
    const video = this.#video;
    const canvas = h("canvas");
    const context = canvas.getContext("2d", { alpha: false, willReadFrequently: true });
    this.#setStatus(this.#options.isLive ? "Loading the model…" : "Loading the hand tracker…");
    for (let sentAt = 0; socket === this.#socket;) {
      await new Promise((resolve) => video.requestVideoFrameCallback(resolve));
      const time = getTime();
      if (time - sentAt < MIN_FRAME_INTERVAL_SECONDS) continue;
      if (socket.bufferedAmount > MAX_BUFFERED_BYTES || !video.videoWidth) continue;
      const scale = Math.min(MAX_FRAME_SIDE / Math.max(video.videoWidth, video.videoHeight), 1);
      canvas.width = Math.round(video.videoWidth * scale);
      canvas.height = Math.round(video.videoHeight * scale);
      context?.drawImage(video, 0, 0, canvas.width, canvas.height);
      if (socket !== this.#socket || socket.readyState !== WebSocket.OPEN) return;
      socket.send(encodeFrame(canvas, time));
      sentAt = time;
      if (!this.isReady) this.#setReady(true);
    }
  }

  /** @param {any} message */
  #handleMessage(message) {
    if (message.type === "reply") {
      const reply = this.#pendingSaves.get(message.id);
      if (message.error) reply?.reject(new Error(message.error));
      else reply?.resolve(message);
    } else if (message.type === "error") {
      this.#status.hidden = true;
      this.#options.onError(message.error);
    } else if (this.isReady) {
      this.#options.onFrame?.(message);
      this.#showHands(message);
    }
  }

  /** @param {FrameResult} result */
  #showHands({ hands, tracksHands = true }) {
    if (!tracksHands) this.#setStatus("Running");
    else if (hands.length) this.#setStatus(hands.length > 1 ? "Two hands" : "Hand in view", "good");
    else this.#setStatus("No hand in view");
    const { videoWidth: width, videoHeight: height } = this.#video;
    const noPointer = { pointer: { x: Number.NaN, y: Number.NaN }, pinch: Number.NaN };
    const skeletons = /** @type {any[]} */ (hands.map((hand) => ({ ...hand, ...noPointer })));
    drawHands(Object.assign(this.#skeleton, { width, height }), skeletons);
  }
}
