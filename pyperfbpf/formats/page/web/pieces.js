// The bar that shows the selection, with a button to undo each of its pieces.

import { $, button, element, fillMenu } from "./dom.js";
import { EVERYTHING, toggled } from "./state.js";
import { amount, counted, facetName, hex, measureName, number, percent, timeRange } from "./words.js";

/** @import { View } from "./figures.js" */
/** @import { Selection } from "./state.js" */

/**
 * @param {View} view
 * @returns {[string, string, Partial<Selection>][]} What each piece is, its value, and the change that undoes it.
 */
function piecesOf({ profile, state }) {
  /** @param {string} key */
  const nameOf = (key) => profile.functions[profile.byKey.get(key) ?? 0].name;
  const { time, values, addresses, zoom, leaves, through } = state;
  /** @type {ReturnType<typeof piecesOf>} */
  const pieces = values.map(([facet, value]) => [
    facetName(facet),
    value,
    { values: toggled(state, facet, value) },
  ]);
  if (time) pieces.unshift(["time", timeRange(time), { time: null }]);
  if (addresses) {
    const { low, high, process } = addresses;
    pieces.push(["addresses", `${hex(low)} to ${hex(high)} in ${process}`, { addresses: null }]);
  }
  if (zoom.length) pieces.push(["zoom", nameOf(zoom[zoom.length - 1]), { zoom: [] }]);
  if (leaves.length) pieces.push(["ends in", leaves.map(nameOf).join(" ← "), { leaves: [] }]);
  if (through) pieces.push(["stack has", nameOf(through), { through: "" }]);
  return pieces;
}

/** @param {View} view */
export function drawPieces(view) {
  const { profile, figures, change } = view;
  const { measure, samples, tally, runs } = figures;
  const pieces = piecesOf(view).map(([what, value, undo]) => {
    const piece = button(`piece ${what} ${value}`, "", () => change(undo));
    piece.append(element("b", "", what), " ", element("span", "", value));
    piece.className = "piece";
    piece.title = `Undo: ${what} ${value}`;
    piece.setAttribute("aria-label", piece.title);
    return piece;
  });
  const clear = pieces.length > 1 ? [button("clear", "Clear all", () => change(EVERYTHING))] : [];
  $("pieces").replaceChildren(...pieces, ...clear);

  const all = counted(profile.samples, "samples");
  const facts = [pieces.length ? `${number(samples)} of ${all}` : samples === 1 ? all : `All ${all}`];
  if (runs) {
    facts.push(runs.map(({ total }, run) => amount(total[0], profile.measures[run])).join(" → "));
  } else {
    const weight = tally.whole === samples ? [] : [amount(tally.whole, measure)];
    facts.push(...weight, ...(pieces.length ? [percent(tally.whole, measure.total)] : []));
    if (measure.missing) facts.push(`${number(measure.missing)} in all have no ${measureName(measure)}`);
  }
  $("selected").textContent = facts.join(" · ");
  const options = runs ? [] : profile.measures.map((each) => [each.name, measureName(each)]);
  fillMenu("weight", options, measure.name, (weight) => change({ weight }));
}
