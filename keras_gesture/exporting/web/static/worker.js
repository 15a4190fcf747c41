/** @file Runs the recognizer step in a worker. The first message loads it; the rest are frames. */

import { fetchBytes, loadRuntime, readMetadata } from "./loader.js";

/**
 * @typedef {{ modelUrl: string, runtimeUrl?: string, threadCount?: number }} LoadRequest
 * @typedef {{ frame: VideoFrame, time: number, reset: boolean }} StepRequest
 * @typedef {Record<"event" | "event_hand" | "held" | "scores" | "hands", Float32Array>} Outputs
 */

const MAX_FRAME_SIDE = 1280;

const canvas = new OffscreenCanvas(0, 0);
const context = /** @type {OffscreenCanvasRenderingContext2D} */ (
  canvas.getContext("2d", { alpha: false, willReadFrequently: true })
);

/**
 * Converts `frame` to packed RGB with a longer side of at most `MAX_FRAME_SIDE`, and closes it.
 *
 * @param {VideoFrame} frame
 */
function readPixels(frame) {
  const sides = [frame.displayWidth, frame.displayHeight];
  const scale = Math.min(1, MAX_FRAME_SIDE / Math.max(...sides));
  const [width, height] = sides.map((side) => Math.ceil(side * scale));
  const resized = width !== canvas.width || height !== canvas.height;
  if (resized) Object.assign(canvas, { width, height });
  context.drawImage(frame, 0, 0, width, height);
  frame.close();
  const rgba = context.getImageData(0, 0, width, height).data;
  const rgb = new Uint8Array(height * width * 3);
  for (let source = 0, target = 0; target < rgb.length; source += 4, target += 3) {
    rgb[target] = rgba[source];
    rgb[target + 1] = rgba[source + 1];
    rgb[target + 2] = rgba[source + 2];
  }
  return { rgb, shape: [height, width, 3], resized };
}

/**
 * Loads the model. Returns its metadata, and a function that processes the next frame.
 *
 * @param {LoadRequest} request
 */
async function loadModel({ modelUrl, runtimeUrl, threadCount }) {
  const [ort, modelBytes] = await Promise.all([loadRuntime(runtimeUrl), fetchBytes(modelUrl)]);
  const metadata = readMetadata(modelBytes);
  if (!metadata) throw new Error(`${modelUrl} is not from \`keras-gesture export --stream\`.`);
  ort.env.wasm.numThreads = threadCount;
  const session = await ort.InferenceSession.create(modelBytes, { logSeverityLevel: 3 });
  const initialState = new ort.Tensor(new Float32Array(metadata.state_size));
  /** @type {import("onnxruntime-web").Tensor} */
  let state = initialState;
  let previousTime = 0;

  /** @param {StepRequest} request */
  async function runStep({ frame, time, reset }) {
    const { rgb, shape, resized } = readPixels(frame);
    if (reset || resized || time < previousTime) [state, previousTime] = [initialState, time];
    const { next_state: nextState, ...outputs } = await session.run({
      rgb: new ort.Tensor(rgb, shape),
      step: new ort.Tensor(Float32Array.of(time - previousTime)),
      state,
    });
    [state, previousTime] = [nextState, time];
    return Object.fromEntries(Object.entries(outputs).map(([name, { data }]) => [name, data]));
  }

  return { metadata, runStep };
}

/** @type {Awaited<ReturnType<typeof loadModel>> | undefined} */
let model;

addEventListener("message", async ({ data: request }) => {
  try {
    if (model) {
      postMessage({ result: await model.runStep(request) });
    } else {
      model = await loadModel(request);
      postMessage({ result: model.metadata });
    }
  } catch (error) {
    postMessage({ error: error instanceof Error ? error.message : String(error) });
  }
});
