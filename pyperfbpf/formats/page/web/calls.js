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

/**
 * A function's callers and callees, by function, and its lines, by site.
 * @param {Profile} profile
 * @param {Tally} tally
 * @param {number} wanted
 */
export function surroundings({ tree, functions, sites }, { own, total }, wanted) {
  const { parent, func, site, outermost, firstChild } = tree;
  const [callers, callees] = [new Float64Array(functions.length), new Float64Array(functions.length)];
  const [lines, ownLines] = [new Float64Array(sites.line.length), new Float64Array(sites.line.length)];
  /**
   * Whether `same` holds for an outer call of the function, which has then counted these stacks already.
   * @param {number} node
   * @param {(outer: number, itsCallee: number) => boolean} same
   */
  const repeats = (node, same) => {
    for (let at = node; !(func[at] === wanted && outermost[at]); at = parent[at]) {
      if (func[parent[at]] === wanted && same(parent[at], at)) return true;
    }
    return false;
  };
  for (let node = func.indexOf(wanted); node > 0; node = func.indexOf(wanted, node + 1)) {
    if (!total[node]) continue;
    const [caller, line] = [func[parent[node]], site[node]];
    ownLines[line] += own[node];
    if (!repeats(node, (outer) => site[outer] === line)) lines[line] += total[node];
    if (caller >= 0 && !repeats(node, (outer) => func[parent[outer]] === caller))
      callers[caller] += total[node];
    for (let child = firstChild[node]; child < firstChild[node + 1]; child++) {
      if (!repeats(node, (_, callee) => func[callee] === func[child])) callees[func[child]] += total[child];
    }
  }
  return { callers, callees, lines, ownLines };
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
  for (let node = func.indexOf(wanted); node > 0; node = func.indexOf(wanted, node + 1)) {
    if (weights[node] > most) [end, most] = [node, weights[node]];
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
