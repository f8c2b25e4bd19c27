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
 * @param {Profile} profile
 * @param {State} state
 * @returns {Figures}
 */
export function figuresOf(profile, state) {
  const { tree, measures } = profile;
  const measure = measures.find(({ name }) => name === state.weight) ?? measures[0];
  const anyTime = rowsAtAnyTime(profile, state);
  const rows = during(profile, state, anyTime);
  const common = { measure, rows, anyTime, samples: sum(rows, profile.counts) };
  /** @param {Measure} measure */
  const tallyBy = ({ values }) => tallyOf(tree, sumBy(rows, values, profile.rows.node, tree.size));
  if (!profile.compared) return { ...common, tally: tallyBy(measure), runs: null };

  // A comparison's shares stay shares of each run under a zoom, or the zoomed frame could never have changed.
  const unzoomed = rowsAtAnyTime(profile, { ...state, zoom: [], leaves: [], through: "" });
  const runs = measures.map((measure) => ({ ...tallyBy(measure), whole: sum(unzoomed, measure.values) }));
  const [before, after] = runs;
  const both = before.own.map(
    (own, node) => own / (before.whole || 1) + after.own[node] / (after.whole || 1),
  );
  return { ...common, tally: tallyOf(tree, both), runs };
}

/**
 * @param {Tree} tree
 * @param {Float64Array} own
 * @returns {Tally}
 */
function tallyOf({ size, parent }, own) {
  const total = own.slice();
  for (let node = size - 1; node > 0; node--) total[parent[node]] += total[node];
  return { own, total, whole: total[0] };
}
