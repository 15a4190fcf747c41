/** @file Decodes the output tensors of the recognizer step. */

/** @import { Outputs } from "./worker.js" */

/**
 * @typedef {object} Gesture
 * @property {string} label
 * @property {number} score From 0 to 1.
 * @property {number} start Seconds, on the clock of `FrameResult.time`.
 * @property {number} end Seconds, on the same clock.
 * @property {number | null} handId The `id` of the hand that made it, if known.
 *
 * @typedef {object} Hand Its x and y values are fractions of the frame's width and height.
 * @property {number} id Constant while the hand stays in view.
 * @property {number} score From 0 to 1.
 * @property {"left" | "right"} handedness
 * @property {{ x: number, y: number }} pointer
 * @property {number} pinch The distance from thumb tip to index fingertip, in palm lengths.
 * @property {{ x: number, y: number, z: number }[]} landmarks 21, in MediaPipe's order.
 *
 * @typedef {object} FrameResult
 * @property {number} time The frame's timestamp in the video, in seconds.
 * @property {Hand[]} hands In order of `id`.
 * @property {Map<string, number>} scores By label.
 * @property {{ label: string, seconds: number } | null} held The pose that is being held.
 */

const LANDMARK_COUNT = 21;
const LANDMARKS_OFFSET = 6;
const HAND_SIZE = LANDMARKS_OFFSET + 3 * LANDMARK_COUNT;

/**
 * @param {Float32Array} values The `hands` output.
 * @returns {Generator<Hand>}
 */
function* decodeHands(values) {
  for (let offset = 0; offset < values.length; offset += HAND_SIZE) {
    const [id, score, rightProbability, x, y, pinch] = values.subarray(offset);
    if (id < 0) continue;
    const landmarks = Array.from({ length: LANDMARK_COUNT }, (_, index) => {
      const [x, y, z] = values.subarray(offset + LANDMARKS_OFFSET + 3 * index);
      return { x, y, z };
    });
    const handedness = rightProbability > 0.5 ? "right" : "left";
    yield { id, score, handedness, pointer: { x, y }, pinch, landmarks };
  }
}

/**
 * @param {Outputs} outputs
 * @param {readonly string[]} labels
 * @param {number} time
 * @returns {FrameResult}
 */
export function decodeFrame({ hands, scores, held: [heldIndex, seconds] }, labels, time) {
  return {
    time,
    hands: [...decodeHands(hands)].sort((a, b) => a.id - b.id),
    scores: new Map(labels.map((label, index) => [label, scores[index]])),
    held: heldIndex < 0 ? null : { label: labels[heldIndex], seconds },
  };
}

/**
 * @param {Outputs} outputs
 * @param {readonly string[]} labels
 * @param {number} time
 * @returns {Gesture | null}
 */
export function decodeGesture({ event, event_hand: [handId] }, labels, time) {
  const [labelIndex, score, secondsSinceStart, secondsSinceEnd] = event;
  if (labelIndex < 0) return null;
  return {
    label: labels[labelIndex],
    score,
    start: time - secondsSinceStart,
    end: time - secondsSinceEnd,
    handId: handId < 0 ? null : handId,
  };
}
