// Figures by function. A stack counts once for a function, a caller or a line, however often that recurs in it.

import { nodesUnder } from "./sieve.js";

/** @import { Tally } from "./figures.js" */
/** @import { Profile, Tree } from "./profile.js" */

/** @type {WeakMap<Tally, Tally>} */
const known = new WeakMap();

/**
 * The same weights, by function instead of by node. Several views ask, so the answer is kept.
 * @param {Profile} profile
 * @param {Tally} tally
 */
export function byFunction(profile, tally) {
  const sums = known.get(tally) ?? sumByFunction(profile, tally);
  known.set(tally, sums);
  return sums;
}

/**
 * @param {Profile} profile
 * @param {Tally} tally
 */
function sumByFunction({ tree, functions }, tally) {
  const [own, total] = [new Float64Array(functions.length), new Float64Array(functions.length)];
  const { size, func, outermost } = tree;
  for (let node = 1; node < size; node++) {
    if (!tally.total[node]) continue;
    own[func[node]] += tally.own[node];
    if (outermost[node]) total[func[node]] += tally.total[node];
  }
  return { own, total, whole: tally.whole };
}

/**
 * The weight of the stacks that have any of the marked functions.
 * @param {Tree} tree
 * @param {Tally} tally
 * @param {Uint8Array} marked
 */
export function weightUnder({ size, parent, func }, { own }, marked) {
  const covered = new Uint8Array(size);
  let weight = 0;
  for (let node = 1; node < size; node++) {
    covered[node] = covered[parent[node]] | marked[func[node]];
    if (covered[node]) weight += own[node];
  }
  return weight;
}

/** Sums by key, where each stack adds to a key only once. */
class Sums {
  /** @param {number} size */
  constructor(size) {
    this.weights = new Float64Array(size);
    this.lastStack = new Uint32Array(size);
  }

  /**
   * @param {number} key
   * @param {number} stack
   * @param {number} weight
   */
  add(key, stack, weight) {
    if (key < 0 || this.lastStack[key] === stack) return;
    this.lastStack[key] = stack;
    this.weights[key] += weight;
  }
}

/**
 * A function's callers and callees, by function, and its lines, by site.
 * @param {Profile} profile
 * @param {Tally} tally
 * @param {number} wanted
 */
export function surroundings({ tree, functions, sites }, { own }, wanted) {
  const { size, parent, func, site, outermost } = tree;
  const under = nodesUnder(tree, wanted);
  const [callers, callees] = [new Sums(functions.length), new Sums(functions.length)];
  const [lines, ownLines] = [new Sums(sites.line.length), new Float64Array(sites.line.length)];
  for (let stack = 1; stack < size; stack++) {
    const weight = own[stack];
    if (!weight || !under[stack]) continue;
    if (func[stack] === wanted) ownLines[site[stack]] += weight;
    for (let node = stack, callee = -1; ; callee = func[node], node = parent[node]) {
      if (func[node] !== wanted) continue;
      callers.add(func[parent[node]], stack, weight);
      callees.add(callee, stack, weight);
      lines.add(site[node], stack, weight);
      if (outermost[node]) break;
    }
  }
  return { callers: callers.weights, callees: callees.weights, lines: lines.weights, ownLines };
}

/**
 * A heavy path of functions from the graph's root to this one. It is empty if the selection lacks the function.
 * @param {Tree} tree
 * @param {Tally} tally
 * @param {number} wanted
 * @param {boolean} inverted
 */
export function pathTo(tree, { own, total }, wanted, inverted) {
  const { size, parent, func } = tree;
  const weights = inverted ? own : total;
  let [end, most] = [0, 0];
  for (let node = 1; node < size; node++) {
    if (func[node] === wanted && weights[node] > most) [end, most] = [node, weights[node]];
  }
  if (inverted && !end) {
    const under = nodesUnder(tree, wanted);
    for (let node = 1; node < size; node++)
      if (under[node] && own[node] > most) [end, most] = [node, own[node]];
  }
  const path = [];
  for (let node = end; node; node = parent[node]) path.push(func[node]);
  return inverted ? path.slice(0, path.indexOf(wanted) + 1) : path.reverse();
}
