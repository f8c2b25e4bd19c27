// A lane for each process, thread, label or state, with its share and its own timeline.

import { $, button, element, rove } from "./dom.js";
import { during, rowsAtAnyTime, sumBy, sumInGrid } from "./sieve.js";
import { chosenIn, toggled } from "./state.js";
import { drawTrack } from "./track.js";
import { amount, facetName, number, percent } from "./words.js";

/** @import { Axis } from "./axis.js" */
/** @import { View } from "./figures.js" */
/** @import { Facet } from "./profile.js" */

const MOST_LANES = 24;

/** @param {View} view */
export function facetsWorthShowing({ profile }) {
  return profile.facets.filter(({ values }) => values.length > 1);
}

/**
 * @param {View} view
 * @param {Axis | null} axis
 */
export function drawLanes(view, axis) {
  const { profile, state, figures, change } = view;
  const facets = facetsWorthShowing(view);
  const facet = facets.find(({ name }) => name === state.lanes) ?? facets[0];
  $("facets").hidden = $("lanes").hidden = !facet;
  if (!facet) return;
  const finder = /** @type {HTMLInputElement} */ ($("lane-finder"));
  $("facet-tabs").replaceChildren(
    ...facets.map(({ name }) => {
      const show = () => {
        finder.value = "";
        change({ lanes: name }, { replace: true });
      };
      return button(`facet ${name}`, facetName(name), show, name === facet.name);
    }),
  );

  // A facet's lanes ignore what is chosen in that facet, so that the other values stay in sight.
  const others = { ...state, values: state.values.filter(([name]) => name !== facet.name) };
  const chosen = chosenIn(state, facet.name);
  const rows = chosen.length ? during(profile, others, rowsAtAnyTime(profile, others)) : figures.rows;
  const measures = figures.runs ? profile.measures : [figures.measure];
  // If every value can have a lane, one pass over the rows gives both the tracks and the sums.
  const all =
    axis &&
    facet.values.length <= MOST_LANES &&
    sumInLanes(view, facet, [...facet.values.keys()], rows, axis);
  const sums = all
    ? [Float64Array.from(all, (track) => track.reduce((a, b) => a + b, 0))]
    : measures.map(({ values }) => sumByValue(view, facet, rows, values));
  const wholes = sums.map((each) => each.reduce((a, b) => a + b, 0));
  const shares = facet.values.map((_, value) =>
    sums.reduce((mean, each, run) => mean + each[value] / (wholes[run] || 1) / sums.length, 0),
  );
  const isChosen = facet.values.map((text) => chosen.includes(text));
  const present = [...shares.keys()]
    .filter((value) => shares[value] || isChosen[value])
    .sort((a, b) => shares[b] - shares[a]);

  finder.hidden = present.length <= MOST_LANES && !finder.value;
  finder.oninput = () => drawLanes(view, axis);
  const sought = finder.value.trim().toLowerCase();
  const shown = present
    .filter((value) => facet.values[value].toLowerCase().includes(sought))
    .filter((value, rank) => rank < MOST_LANES || isChosen[value]);
  $("lanes-note").textContent =
    shown.length < present.length ? `${shown.length} of ${number(present.length)}` : "";

  let tracks = all ? shown.map((value) => all[value]) : [];
  if (axis && !all) tracks = sumInLanes(view, facet, shown, rows, axis);
  const most = Math.max(...tracks.map((track) => Math.max(...track)));
  const lanes = shown.map((value, lane) => {
    const text = facet.values[value];
    const toggle = () => change({ values: toggled(state, facet.name, text) });
    const name = Object.assign(button(`lane ${text}`, text, toggle, isChosen[value]), { title: text });
    const share = element(
      "span",
      "share",
      sums.map((each, run) => percent(each[value], wholes[run])).join(" → "),
    );
    share.title = sums.map((each, run) => amount(each[value], measures[run])).join(" → ");
    const track = element("div", axis ? "track" : "bar");
    if (axis) {
      drawTrack(track, { axis, sums: tracks[lane], most, measure: figures.measure }, (time) =>
        change({ time, values: [...others.values, [facet.name, text]] }),
      );
    } else track.style.backgroundSize = `${100 * shares[value]}% 100%`;
    const faded = chosen.length && !isChosen[value];
    return element("div", faded ? "lane faded" : "lane", element("div", "label", name, share), track);
  });
  $("lanes").replaceChildren(...lanes);
  rove($("lanes"));
}

/**
 * @param {View} view
 * @param {Facet} facet
 * @param {Uint32Array} rows
 * @param {Float64Array} weights
 */
function sumByValue({ profile }, { values, ofContext }, rows, weights) {
  const sums = new Float64Array(values.length);
  sumBy(rows, weights, profile.rows.context, new Float64Array(profile.contexts)).forEach(
    (weight, context) => {
      sums[ofContext[context]] += weight;
    },
  );
  return sums;
}

/**
 * @param {View} view
 * @param {Facet} facet
 * @param {number[]} shown
 * @param {Uint32Array} rows
 * @param {Axis} axis
 */
function sumInLanes({ profile, figures }, facet, shown, rows, axis) {
  const laneOf = facet.values.map((_, value) => shown.indexOf(value));
  const lineOf = Int32Array.from(facet.ofContext, (value) => laneOf[value]);
  const lines = { keys: profile.rows.context, lineOf, count: shown.length };
  return sumInGrid(profile, rows, figures.measure.values, axis.bins, lines);
}
