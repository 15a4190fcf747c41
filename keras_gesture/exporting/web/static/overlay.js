/** @file Draws the skeleton and the pointer of each hand. */

/** @import { Hand } from "./recognizer.js" */

const HAND_COLORS = { right: "#5eead4", left: "#fda4af" };
const POINTER_COLOR = "#fde047";
const PINCHED_PALM_LENGTHS = 0.25;
/** Polylines of landmark indices: the palm, and then each finger from the thumb. */
const POLYLINES = [
  [0, 1, 5, 9, 13, 17, 0],
  [1, 2, 3, 4],
  [5, 6, 7, 8],
  [9, 10, 11, 12],
  [13, 14, 15, 16],
  [17, 18, 19, 20],
];

/**
 * Replaces the content of `canvas`, which has the aspect ratio of the video, with `hands`.
 *
 * @param {HTMLCanvasElement} canvas
 * @param {Hand[]} hands
 */
export function drawHands(canvas, hands) {
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const { width, height } = canvas;
  const unit = Math.max(width, height) / 320;

  /**
   * @param {{ x: number, y: number }} center
   * @param {number} radius
   */
  function traceCircle({ x, y }, radius) {
    context.beginPath();
    context.arc(x * width, y * height, radius * unit, 0, 2 * Math.PI);
  }

  context.reset();
  context.lineCap = context.lineJoin = "round";
  context.lineWidth = 1.25 * unit;
  for (const { handedness, landmarks, pointer, pinch } of hands) {
    context.strokeStyle = HAND_COLORS[handedness];
    for (const indices of POLYLINES) {
      context.beginPath();
      for (const index of indices) {
        context.lineTo(landmarks[index].x * width, landmarks[index].y * height);
      }
      context.stroke();
    }
    context.fillStyle = "white";
    for (const landmark of landmarks) {
      traceCircle(landmark, 1.25);
      context.fill();
    }
    // The ring shrinks as the fingers close, and is filled during a pinch.
    context.strokeStyle = context.fillStyle = POINTER_COLOR;
    traceCircle(pointer, 3 + 6 * Math.min(pinch, 1));
    context.stroke();
    if (pinch < PINCHED_PALM_LENGTHS) context.fill();
  }
}
