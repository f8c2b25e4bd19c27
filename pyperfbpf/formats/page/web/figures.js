// The figures of a selection, from which every view is drawn.

import { during, rowsAtAnyTime, sum, sumBy } from "./sieve.js";

/** @import { Measure, Profile, Tree } from "./profile.js" */
/** @import { Change, State } from "./state.js" */

/**
 * @typedef {object} Tally Weights by node of the call tree.
 * @property {Float64Array} own Of the stacks that end at the node.
 * @property {Float64Array} total Of those that pass through it too.
 * @property {number} whole What shares are shares of.
 *
 * @typedef {object} Figures
 * @property {Measure} measure
 * @property {Uint32Array} rows The selected rows.
 * @property {Uint32Array} anyTime The same, if no time were selected.
 * @property {number} samples
 * @property {Tally} tally It gives the frames their widths.
 * @property {Tally[] | null} runs In a comparison, the old run's tally and the new one's.
 *
 * @typedef {{profile: Profile, state: State, figures: Figures, change: Change}} View What a view is given.
 */

/**
 * Arrays by node. Each set of figures takes over those of the one before it, since fresh memory is slow to touch.
 * @type {Float64Array[]}
 */
const spare = [];

/**
 * The figures are good until the next call.
 * @param {Profile} profile
 * @param {State} state
 * @returns {Figures}
 */
export function figuresOf(profile, state) {
  const { tree, measures } = profile;
  const measure = measures.find(({ name }) => name === state.weight) ?? measures[0];
  const anyTime = rowsAtAnyTime(profile, state);
  const rows = during(profile, state, anyTime);
  const samples = profile.rowsAreSamples ? rows.length : sum(rows, profile.counts);
  const common = { measure, rows, anyTime, samples };
  let taken = 0;
  const zeros = () => {
    if (spare[taken]?.length !== tree.size) spare[taken] = new Float64Array(tree.size);
    return spare[taken++].fill(0);
  };
  /** @param {Measure} measure */
  const tallyBy = ({ values }) => tallyOf(tree, sumBy(rows, values, profile.rows.node, zeros()), zeros());
  if (!profile.compared) return { ...common, tally: tallyBy(measure), runs: null };

  // A comparison's shares stay shares of each run under a zoom, or the zoomed frame could never have changed.
  const unzoomed = rowsAtAnyTime(profile, { ...state, zoom: [], leaves: [], through: "" });
  const runs = measures.map((measure) => ({ ...tallyBy(measure), whole: sum(unzoomed, measure.values) }));
  const [before, after] = runs;
  const both = before.own.map(
    (own, node) => own / (before.whole || 1) + after.own[node] / (after.whole || 1),
  );
  return { ...common, tally: tallyOf(tree, both, zeros()), runs };
}

/**
 * @param {Tree} tree
 * @param {Float64Array} own
 * @param {Float64Array} total It is filled in.
 * @returns {Tally}
 */
function tallyOf({ size, parent }, own, total) {
  total.set(own);
  for (let node = size - 1; node > 0; node--) total[parent[node]] += total[node];
  return { own, total, whole: total[0] };
}
