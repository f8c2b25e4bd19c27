// Lays out the flame graph. Only boxes that are wide enough to see are worked out.

/** @import { Tally } from "./figures.js" */
/** @import { Profile } from "./profile.js" */

/** The `func` of the root, and of a box that stands for several that are too narrow to draw. */
export const ROOT = -1;
export const NARROW = -2;

/**
 * @typedef {object} Box
 * @property {number} func
 * @property {number} depth
 * @property {number} left From 0 to 1, as is the width.
 * @property {number} width
 * @property {number[]} nodes Its nodes of the call tree. In an inverted graph, those where its stacks end.
 * @property {number[]} callers In an inverted graph, where each of those stacks goes on.
 * @property {Box | null} parent
 * @property {Box[]} children
 */

/**
 * @param {number[]} nodes
 * @param {Float64Array} weights
 */
export function weightOf(nodes, weights) {
  let sum = 0;
  for (const node of nodes) sum += weights[node];
  return sum;
}

/**
 * Returns the boxes of each row, from left to right.
 * @param {Profile} profile
 * @param {Tally} tally
 * @param {{inverted: boolean, narrowest: number, wanted: number[]}} options
 *   The boxes along the path of functions in `wanted` are kept, however narrow they are.
 */
export function layOut(profile, tally, { inverted, narrowest, wanted }) {
  const weights = inverted ? tally.own : tally.total;
  const sums = new Float64Array(profile.functions.length);
  const root = newBox(ROOT, null, 1);
  if (inverted) {
    for (let node = 1; node < weights.length; node++) if (weights[node]) root.nodes.push(node);
    root.callers = root.nodes;
  } else root.nodes.push(0);

  /** @type {Box[][]} */
  const rows = [];
  /** @type {Box | undefined} */
  let onPath = root;
  for (let row = [root]; row.length; row = row.flatMap((box) => box.children)) {
    const next = wanted[rows.length];
    rows.push(row);
    for (const box of row) {
      if (box.func === NARROW) continue;
      const items = inverted ? callersOf(profile, box) : calleesOf(profile, tally, box);
      for (let at = 0; at < items.nodes.length; at++) sums[items.funcs[at]] += weights[items.nodes[at]];
      // Most children can be too narrow, so a box is made only once its width is known.
      const rest = newBox(NARROW, box);
      /** @type {Map<number, Box>} */
      const children = new Map();
      items.nodes.forEach((node, at) => {
        const func = items.funcs[at];
        const width = sums[func] / tally.total[0];
        if (width < narrowest && !(box === onPath && func === next)) {
          rest.width += weights[node] / tally.total[0];
          return;
        }
        const child = children.get(func) ?? newBox(func, box, width);
        children.set(func, child);
        child.nodes.push(node);
        if (inverted) child.callers.push(items.callers[at]);
      });
      for (const func of items.funcs) sums[func] = 0;
      box.children = [...children.values()];
      box.children.sort((a, b) => a.func - b.func);
      if (rest.width >= narrowest) box.children.push(rest);
      let left = box.left;
      for (const child of box.children) {
        child.left = left;
        left += child.width;
      }
    }
    onPath = onPath?.children.find((child) => child.func === next);
  }
  return rows;
}

/**
 * @param {number} func
 * @param {Box | null} parent
 * @returns {Box}
 */
function newBox(func, parent, width = 0) {
  const depth = parent ? parent.depth + 1 : 0;
  return { func, depth, left: 0, width, nodes: [], callers: [], parent, children: [] };
}

/** @typedef {{nodes: number[], funcs: number[], callers: number[]}} Items What goes in the row below a box. */

/**
 * @param {Profile} profile
 * @param {Tally} tally
 * @param {Box} box
 * @returns {Items}
 */
function calleesOf({ tree: { firstChild, func } }, { total }, box) {
  const nodes = [];
  for (const node of box.nodes) {
    for (let child = firstChild[node]; child < firstChild[node + 1]; child++)
      if (total[child]) nodes.push(child);
  }
  return { nodes, funcs: nodes.map((node) => func[node]), callers: [] };
}

/**
 * @param {Profile} profile
 * @param {Box} box
 * @returns {Items}
 */
function callersOf({ tree: { parent, func } }, box) {
  const callers = box.callers.filter(Boolean); // a stack that has reached the root goes no further
  return {
    nodes: box.nodes.filter((_, at) => box.callers[at]),
    funcs: callers.map((caller) => func[caller]),
    callers: callers.map((caller) => parent[caller]),
  };
}

/**
 * The functions from the root down to a box.
 * @param {Box} box
 */
export function pathOf(box) {
  const path = [];
  for (let at = box; at.parent; at = at.parent) path.push(at.func);
  return path.reverse();
}

/**
 * The box at the end of a path of functions, or the last one on the way that is there.
 * @param {Box} root
 * @param {number[]} path
 */
export function follow(root, path) {
  let box = root;
  for (const func of path) {
    const child = box.children.find((child) => child.func === func);
    if (!child) break;
    box = child;
  }
  return box;
}
