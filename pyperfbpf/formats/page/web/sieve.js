// Finds the rows that a selection keeps, and adds up their weights. These loops visit every row.

import { addressOf, facetNamed } from "./profile.js";
import { chosenIn } from "./state.js";

/** @import { Profile, Tree } from "./profile.js" */
/** @import { Selection } from "./state.js" */

/**
 * The first index below `length` for which `reached` holds. It must hold for all later ones too.
 * @param {number} length
 * @param {(index: number) => boolean} reached
 */
function bisect(length, reached) {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (reached(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/**
 * Marks the contexts that have a chosen value in every facet.
 * @param {Profile} profile
 * @param {Selection} selection
 */
function contextMask(profile, selection) {
  const mask = new Uint8Array(profile.contexts).fill(1);
  for (const { name, values, ofContext } of profile.facets) {
    const chosen = chosenIn(selection, name);
    if (!chosen.length) continue;
    const wanted = values.map((value) => chosen.includes(value));
    for (let context = 0; context < mask.length; context++)
      if (!wanted[ofContext[context]]) mask[context] = 0;
  }
  return mask;
}

/**
 * Marks the nodes that are of this function, or are called by it at any depth.
 * @param {Tree} tree
 * @param {number} wanted
 */
export function nodesUnder({ size, parent, func }, wanted) {
  const mask = new Uint8Array(size);
  for (let node = 1; node < size; node++) mask[node] = func[node] === wanted ? 1 : mask[parent[node]];
  return mask;
}

/**
 * Marks the nodes whose stacks the selection keeps.
 * @param {Profile} profile
 * @param {Selection} selection
 */
function nodeMask({ tree, byKey }, selection) {
  const { size, parent, func } = tree;
  const [zoom, leaves, [through]] = [selection.zoom, selection.leaves, [selection.through]].map((keys) =>
    keys.map((key) => byKey.get(key) ?? -1),
  );
  const mask = selection.through ? nodesUnder(tree, through) : new Uint8Array(size).fill(1);
  if (zoom.length) {
    const matched = new Int32Array(size); // how much of the zoom a node's path has, or -1 if it has strayed
    for (let node = 1; node < size; node++) {
      const before = matched[parent[node]];
      if (before < 0 || before === zoom.length) matched[node] = before;
      else matched[node] = func[node] === zoom[before] ? before + 1 : -1;
      if (matched[node] < zoom.length) mask[node] = 0;
    }
  }
  if (leaves.length) {
    for (let node = 1; node < size; node++) {
      let depth = 0;
      for (let at = node; depth < leaves.length && func[at] === leaves[depth]; at = parent[at]) depth++;
      if (depth < leaves.length) mask[node] = 0;
    }
  }
  return mask;
}

/**
 * The range of values in the rows' `block` column that the selection keeps.
 * @param {Profile} profile
 * @param {Selection} selection
 */
function blockRange(profile, { addresses }) {
  const { heat } = profile;
  if (!heat) return [0, 1];
  if (!addresses) return [0, heat.low.length + 1];
  const process = facetNamed(profile, "process")?.values.indexOf(addresses.process) ?? -1;
  return [addresses.low, addresses.high].map((address) => {
    /** @param {number} block */
    const reached = (block) =>
      heat.process[block] === process ? addressOf(heat, block) >= address : heat.process[block] > process;
    return 1 + bisect(heat.low.length, reached);
  });
}

/**
 * The latest answers of `rowsAtAnyTime`. A change of time asks the same again, and so do the lanes and Back.
 * @type {Map<string, Uint32Array>}
 */
const recent = new Map();
const MOST_RECENT = 4;

/**
 * The rows that the selection keeps, whatever their time.
 * @param {Profile} profile
 * @param {Selection} selection
 */
export function rowsAtAnyTime(profile, selection) {
  const { values, addresses, zoom, leaves, through } = selection;
  const key = JSON.stringify([
    profile.event,
    values,
    Object.values(addresses ?? {}).join(),
    zoom,
    leaves,
    through,
  ]);
  const rows = recent.get(key) ?? sift(profile, selection);
  recent.delete(key);
  recent.set(key, rows);
  if (recent.size > MOST_RECENT) recent.delete([...recent.keys()][0]);
  return rows;
}

/**
 * @param {Profile} profile
 * @param {Selection} selection
 */
function sift(profile, selection) {
  const [contexts, nodes] = [contextMask(profile, selection), nodeMask(profile, selection)];
  const [first, end] = blockRange(profile, selection);
  const { context, node, block } = profile.rows;
  const kept = new Uint32Array(node.length);
  let count = 0;
  for (let row = 0; row < node.length; row++) {
    kept[count] = row;
    if (block[row] >= first && block[row] < end) count += contexts[context[row]] & nodes[node[row]];
  }
  return kept.subarray(0, count);
}

/**
 * Those of `rows` that are in the selected time.
 * @param {Profile} profile
 * @param {Selection} selection
 * @param {Uint32Array} rows
 */
export function during(profile, { time }, rows) {
  if (!time || !profile.time) return rows;
  const { step } = profile.time;
  const [from, to] = time.map((ns) => bisect(rows.length, (at) => profile.rows.tick[rows[at]] * step >= ns));
  return rows.subarray(from, to);
}

/**
 * @param {Uint32Array} rows
 * @param {Float64Array} weights
 */
export function sum(rows, weights) {
  let total = 0;
  for (let at = 0; at < rows.length; at++) total += weights[rows[at]];
  return total;
}

/**
 * Adds up the rows' weights by their value in the column `keys`. Returns `sums`, which they are added to.
 * @param {Uint32Array} rows
 * @param {Float64Array} weights
 * @param {Uint32Array} keys
 * @param {Float64Array} sums
 */
export function sumBy(rows, weights, keys, sums) {
  for (let at = 0; at < rows.length; at++) sums[keys[rows[at]]] += weights[rows[at]];
  return sums;
}

/** @typedef {{from: number, size: number, count: number}} Bins Equal spans of time, in ticks. */

/**
 * Cuts rows into those of each bin.
 * @param {Profile} profile
 * @param {Uint32Array} rows
 * @param {Bins} bins
 */
export function rowsByBin({ rows: { tick } }, rows, { from, size, count }) {
  const starts = Array.from({ length: count + 1 }, (_, bin) =>
    bisect(rows.length, (at) => tick[rows[at]] >= from + bin * size),
  );
  return starts.slice(1).map((end, bin) => rows.subarray(starts[bin], end));
}

/**
 * Adds up the rows' weights in a grid, with a column for each bin of time.
 * @param {Profile} profile
 * @param {Uint32Array} rows
 * @param {Float64Array} weights
 * @param {Bins} bins
 * @param {{keys: Uint32Array, lineOf: Int32Array, count: number}} lines
 *   A row goes to the line `lineOf[keys[row]]`, or nowhere if that is -1.
 */
export function sumInGrid(profile, rows, weights, bins, { keys, lineOf, count }) {
  const grid = Array.from({ length: count }, () => new Float64Array(bins.count));
  const column = new Float64Array(count + 1);
  rowsByBin(profile, rows, bins).forEach((rows, bin) => {
    addToLines(column.fill(0), rows, weights, keys, lineOf);
    for (let line = 0; line < count; line++) grid[line][bin] = column[line + 1];
  });
  return grid;
}

/**
 * @param {Float64Array} column Its first item takes what goes nowhere, which saves a branch.
 * @param {Uint32Array} rows
 * @param {Float64Array} weights
 * @param {Uint32Array} keys
 * @param {Int32Array} lineOf
 */
function addToLines(column, rows, weights, keys, lineOf) {
  for (let at = 0; at < rows.length; at++) column[lineOf[keys[rows[at]]] + 1] += weights[rows[at]];
}
