// Cuts the sampled addresses of one process into the rows of the heat map.

import { addressOf } from "./profile.js";

/** @import { Heat } from "./profile.js" */

const ROWS = 64;
const PAGE_SHIFT = 12;
const MOST_BANDS = 120; // with more mappings than this, a row may hold several

/**
 * @typedef {object} Row
 * @property {bigint} low
 * @property {bigint} high
 * @property {number} band Which mapping it is in, or -1 if it is in several.
 * @property {number[]} blocks
 */

/**
 * Makes rows of the smallest size that gives few enough of them. Only addresses with samples get a row, and a
 * row ends where its mapping does, so that buffers stay apart however far it is from the first to the last.
 * @param {Heat} heat
 * @param {number[]} blocks In order of address.
 * @returns {{rows: Row[], shift: number}} The rows from the highest address down. Each has 2**shift bytes at most.
 */
export function cutIntoRows(heat, blocks) {
  const { high, low, band } = heat;
  // How many low bits must be dropped before a block's address is the same as that of the block before it.
  const distance = new Uint8Array(blocks.length);
  let bands = 1;
  for (let at = 1; at < blocks.length; at++) {
    const [before, block] = [blocks[at - 1], blocks[at]];
    const upper = high[before] ^ high[block];
    distance[at] = upper ? 64 - Math.clz32(upper) : 32 - Math.clz32(low[before] ^ low[block]);
    if (band[before] !== band[block]) bands++;
  }
  const pairs = new Uint32Array(66);
  for (let at = 1; at < blocks.length; at++) {
    if (bands <= MOST_BANDS && band[blocks[at - 1]] !== band[blocks[at]]) distance[at] = 65;
    pairs[distance[at]]++;
  }
  const most = bands <= MOST_BANDS ? Math.max(ROWS, bands + ROWS / 2) : ROWS;
  let [shift, count] = [heat.shift, blocks.length];
  while (count > most) count -= pairs[++shift];

  /** @type {number[][]} */
  const groups = [];
  blocks.forEach((block, at) => {
    if (!at || distance[at] > shift) groups.push([]);
    groups[groups.length - 1].push(block);
  });
  const rows = groups.reverse().map((blocks) => {
    const [first, last] = [blocks[0], blocks[blocks.length - 1]];
    const end = addressOf(heat, last) + (1n << BigInt(heat.shift));
    return {
      low: addressOf(heat, first),
      high: end,
      band: band[first] === band[last] ? band[first] : -1,
      blocks,
    };
  });
  roundOff(rows, Math.min(shift, PAGE_SHIFT));
  return { rows, shift };
}

/**
 * Widens rows to round addresses, where that takes nothing from their neighbours.
 * @param {Row[]} rows
 * @param {number} shift
 */
function roundOff(rows, shift) {
  const within = (1n << BigInt(shift)) - 1n;
  rows.forEach((row, line) => {
    const [low, high] = [row.low & ~within, (row.high + within) & ~within];
    if (line === 0 || high <= rows[line - 1].low) row.high = high;
    if (line === rows.length - 1 || low >= rows[line + 1].high) row.low = low;
  });
}
