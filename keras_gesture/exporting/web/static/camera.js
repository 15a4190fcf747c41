/** @file Opens the camera, and explains failures in terms that a visitor can act on. */

/** @type {Record<string, string>} Messages by the `name` of the error from `getUserMedia`. */
const ERROR_MESSAGES = {
  NotAllowedError:
    "Camera access was denied. Allow the camera for this site in the browser's settings.",
  NotFoundError: "No camera was found. Connect one.",
  NotReadableError: "The camera could not be started. Close other programs that use it.",
  OverconstrainedError: "No camera supports the requested settings.",
};

/**
 * Plays the camera in `video`.
 *
 * @param {HTMLVideoElement} video
 * @param {MediaTrackConstraints} [constraints] Overrides the default: 640x480, facing the user.
 * @returns {Promise<MediaStream>} The stream. Stop its tracks to turn the camera off.
 * @throws {Error} With a `message` for the visitor, and the browser's error as its `cause`.
 */
export async function openCamera(video, constraints = {}) {
  if (!isSecureContext) {
    throw new Error("The camera is available only on HTTPS and localhost.");
  }
  const stream = await navigator.mediaDevices
    .getUserMedia({ video: { width: 640, height: 480, facingMode: "user", ...constraints } })
    .catch((/** @type {DOMException} */ cause) => {
      const fallback = `The camera could not be opened: ${cause.message}`;
      throw new Error(ERROR_MESSAGES[cause.name] ?? fallback, { cause });
    });
  video.muted = true;
  video.playsInline = true;
  video.srcObject = stream;
  await video.play();
  return stream;
}
