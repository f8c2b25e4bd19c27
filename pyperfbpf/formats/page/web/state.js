// What the reader has chosen, and its spelling in the address bar.

import { facetNamed } from "./profile.js";

/** @import { Profile } from "./profile.js" */

/**
 * @typedef {object} Selection The pieces that narrow the samples. Functions are given by their keys.
 * @property {number[] | null} time From and to, in nanoseconds since the page's first sample.
 * @property {[string, string][]} values Pairs of a facet and a value. A sample needs one from each facet.
 * @property {{process: string, low: bigint, high: bigint} | null} addresses
 * @property {string[]} zoom Stacks must begin with these functions.
 * @property {string[]} leaves Stacks must end with these, innermost first. It is the inverted graph's zoom.
 * @property {string} through Stacks must have this function somewhere.
 *
 * @typedef {Record<(typeof TEXTS)[number], string>} Texts
 * @typedef {Selection & Texts} State
 * @typedef {(changes: Partial<State>, options?: {replace?: boolean, reveal?: boolean}) => void} Change
 */

/** The parts of a state that are plain text. Where one is empty, its view picks a default. */
const TEXTS = /** @type {const} */ ([
  "event",
  "weight",
  "graph",
  "search",
  "order",
  "focus",
  "lanes",
  "process",
  "through",
]);

/** @type {Selection} */
export const EVERYTHING = { time: null, values: [], addresses: null, zoom: [], leaves: [], through: "" };

/** @param {State} state */
export function spell(state) {
  const words = new URLSearchParams();
  for (const name of TEXTS) if (state[name]) words.set(name, state[name]);
  if (state.time) words.set("time", state.time.join("-"));
  for (const [facet, value] of state.values) words.append(`by.${facet}`, value);
  if (state.addresses) {
    const { low, high, process } = state.addresses;
    words.set("addresses", `${low.toString(16)}-${high.toString(16)}-${process}`);
  }
  if (state.zoom.length) words.set("zoom", state.zoom.join("."));
  if (state.leaves.length) words.set("leaves", state.leaves.join("."));
  return words.toString();
}

/**
 * Reads what `spell` wrote. A piece that makes no sense is left out.
 * @param {string} text
 * @returns {State}
 */
export function parse(text) {
  const words = new URLSearchParams(text);
  const time = words.get("time")?.match(/^(\d{1,19})-(\d{1,19})$/);
  const range = words.get("addresses")?.match(/^([\da-f]{1,17})-([\da-f]{1,17})-(.*)$/);
  return {
    .../** @type {Texts} */ (Object.fromEntries(TEXTS.map((name) => [name, words.get(name) ?? ""]))),
    time: time ? [Number(time[1]), Number(time[2])] : null,
    values: [...words]
      .filter(([name]) => name.startsWith("by."))
      .map(([name, text]) => [name.slice(3), text]),
    addresses: range
      ? { low: BigInt(`0x${range[1]}`), high: BigInt(`0x${range[2]}`), process: range[3] }
      : null,
    zoom: words.get("zoom")?.split(".") ?? [],
    leaves: words.get("leaves")?.split(".") ?? [],
  };
}

/**
 * Drops the pieces that this profile knows nothing about, and widens ranges to whole steps and blocks.
 * What is shown as selected is then exactly what is counted.
 * @param {State} state
 * @param {Profile} profile
 * @returns {State}
 */
export function fit(state, profile) {
  /** @param {string} key */
  const known = (key) => profile.byKey.has(key);
  let [time, addresses] = [EVERYTHING.time, EVERYTHING.addresses];
  if (state.time && profile.time && state.time[0] < state.time[1]) {
    const { step, ticks } = profile.time;
    const [from, to] = [Math.floor(state.time[0] / step), Math.min(Math.ceil(state.time[1] / step), ticks)];
    if (from < to) time = [from * step, to * step];
  }
  if (state.addresses && profile.heat && state.addresses.low < state.addresses.high) {
    const { low, high, process } = state.addresses;
    const within = (1n << BigInt(profile.heat.shift)) - 1n;
    addresses = { process, low: low & ~within, high: (high + within) & ~within };
  }
  return {
    ...state,
    time,
    addresses,
    values: state.values.filter(([name]) => facetNamed(profile, name)),
    zoom: state.zoom.every(known) ? state.zoom : [],
    leaves: state.leaves.every(known) ? state.leaves : [],
    through: known(state.through) ? state.through : "",
    focus: known(state.focus) ? state.focus : "",
  };
}

/**
 * @param {Selection} selection
 * @param {string} facet
 */
export function chosenIn(selection, facet) {
  return selection.values.filter(([name]) => name === facet).map(([, value]) => value);
}

/**
 * Adds a value to the selection, or takes it out.
 * @param {Selection} selection
 * @param {string} facet
 * @param {string} value
 * @returns {Selection["values"]}
 */
export function toggled({ values }, facet, value) {
  const others = values.filter((pair) => pair[0] !== facet || pair[1] !== value);
  return others.length < values.length ? others : [...values, [facet, value]];
}
