// Reads the arrays that page/packing.py wrote.

/** @typedef {{length: number, coding: string, bytes: string}} Packed */

/** @param {Packed} packed */
async function inflate({ bytes }) {
  const text = atob(bytes);
  const deflated = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) deflated[at] = text.charCodeAt(at);
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/**
 * Puts each item's bytes together again, in items of `size` bytes.
 * @param {Uint8Array} planes
 * @param {number} length
 * @param {number} size
 */
function interleave(planes, length, size) {
  const bytes = new Uint8Array(length * size);
  for (let plane = 0, from = 0; from < planes.length; plane++) {
    for (let to = plane; to < bytes.length; to += size) bytes[to] = planes[from++];
  }
  return bytes.buffer;
}

/** @param {Packed} packed */
export async function unpackIndices(packed) {
  const values = new Uint32Array(interleave(await inflate(packed), packed.length, 4));
  if (packed.coding === "steps") for (let at = 1; at < values.length; at++) values[at] += values[at - 1];
  return values;
}

/** @param {Packed} packed */
export async function unpackWeights(packed) {
  const buffer = interleave(await inflate(packed), packed.length, 8);
  const values = new Float64Array(buffer);
  if (packed.coding === "float") return values;
  const halves = new Uint32Array(buffer);
  for (let at = 0; at < values.length; at++) values[at] = halves[2 * at] + halves[2 * at + 1] * 2 ** 32;
  return values;
}
