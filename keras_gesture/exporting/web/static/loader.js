/** @file Downloads ONNX Runtime Web and the model, and reads the model's metadata. */

import runtime from "./runtime.json" with { type: "json" };

/**
 * @typedef {typeof import("onnxruntime-web")} Runtime
 *
 * @typedef {object} Metadata The model's metadata entry `keras_gesture`.
 * @property {string[]} labels
 * @property {number[]} thresholds
 * @property {string | null} background
 * @property {number} state_size
 */

// Field numbers in onnx.proto: `ModelProto.metadata_props`, and the key and value of an entry.
const [METADATA_FIELD, KEY_FIELD, VALUE_FIELD] = [14, 1, 2];
const LENGTH_DELIMITED_WIRE_TYPE = 2;

/**
 * @param {URL | string} url
 * @param {string} [integrity] The Subresource Integrity hash that the content must have.
 */
export async function fetchBytes(url, integrity) {
  const response = await fetch(url, { integrity }).catch((cause) => {
    const reason = integrity
      ? `it is unreachable, or is not from onnxruntime-web ${runtime.version}`
      : "it is unreachable";
    throw new Error(`Cannot load ${url}: ${reason}.`, { cause });
  });
  if (!response.ok) throw new Error(`Cannot load ${url}: HTTP status ${response.status}.`);
  return new Uint8Array(await response.arrayBuffer());
}

/**
 * Imports the pinned release of ONNX Runtime Web.
 *
 * `import()` cannot verify a hash, so the script is fetched first and imported from a blob.
 *
 * @param {string} [directoryUrl] The directory of its files. Defaults to that in runtime.json.
 * @returns {Promise<Runtime>}
 */
export async function loadRuntime(directoryUrl = runtime.url) {
  const baseUrl = new URL(directoryUrl.replace(/\/?$/, "/"), import.meta.url);
  const [script, binary] = await Promise.all(
    [runtime.script, runtime.binary].map(({ name, integrity }) =>
      fetchBytes(new URL(name, baseUrl), integrity),
    ),
  );
  /** @type {Runtime} */
  const ort = await import(URL.createObjectURL(new Blob([script], { type: "text/javascript" })));
  ort.env.wasm.wasmBinary = binary;
  // The default path is relative to the script, and a blob URL cannot be a base.
  ort.env.wasm.wasmPaths = { wasm: new URL(runtime.binary.name, baseUrl) };
  return ort;
}

/**
 * Yields the length-delimited fields of a protobuf message, and skips its varint fields.
 *
 * @param {Uint8Array} bytes
 * @returns {Generator<[fieldNumber: number, content: Uint8Array]>}
 */
function* readFields(bytes) {
  let offset = 0;
  const readVarint = () => {
    let value = 0;
    for (let scale = 1; offset < bytes.length; scale *= 128) {
      const byte = bytes[offset++];
      value += (byte & 127) * scale;
      if (byte < 128) break;
    }
    return value;
  };
  while (offset < bytes.length) {
    const [tag, length] = [readVarint(), readVarint()];
    if ((tag & 7) === LENGTH_DELIMITED_WIRE_TYPE) {
      yield [tag >>> 3, bytes.subarray(offset, offset + length)];
      offset += length;
    }
  }
}

/**
 * Reads the metadata from the ONNX file itself, since ONNX Runtime Web does not expose it.
 *
 * @param {Uint8Array} modelBytes
 * @returns {Metadata | undefined} `undefined` unless the file is a recognizer step.
 */
export function readMetadata(modelBytes) {
  const decoder = new TextDecoder();
  for (const [fieldNumber, content] of readFields(modelBytes)) {
    if (fieldNumber !== METADATA_FIELD) continue;
    const entry = new Map(readFields(content));
    if (decoder.decode(entry.get(KEY_FIELD)) === "keras_gesture") {
      const metadata = JSON.parse(decoder.decode(entry.get(VALUE_FIELD)));
      return "state_size" in metadata ? metadata : undefined;
    }
  }
}
