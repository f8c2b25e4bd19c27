// Numbers and names, written for people.

/** @import { Measure } from "./profile.js" */

const GROUPED = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 17 });
const ROUNDED = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 4 });
const TIME_UNITS = ["ns", "µs", "ms", "s"];

/** @param {number} value */
export function number(value) {
  return Number.isInteger(value) || value >= 1000 ? GROUPED.format(Math.round(value)) : ROUNDED.format(value);
}

/**
 * @param {number} count
 * @param {string} plural Such as "samples".
 */
export function counted(count, plural) {
  return `${number(count)} ${count === 1 ? plural.replace(/s$/, "") : plural}`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  return `${((100 * part) / (whole || 1)).toFixed(2)}%`;
}

/**
 * A change in a share, in percentage points.
 * @param {number} change
 */
export function points(change) {
  const size = Math.abs(100 * change).toFixed(2);
  return Number(size) ? `${change > 0 ? "+" : "−"}${size}` : size;
}

/**
 * @param {number} value
 * @param {number} step
 * @param {string[]} units
 */
function scaled(value, step, units) {
  let unit = 0;
  while (value >= step ** (unit + 1) && unit < units.length - 1) unit++;
  return `${ROUNDED.format(value / step ** unit)} ${units[unit]}`;
}

/** @param {number} ns */
export function duration(ns) {
  return scaled(ns, 1000, TIME_UNITS);
}

/** @param {number} bytes */
export function size(bytes) {
  return scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]);
}

/**
 * A point in time, with all its digits, in the unit that suits `end`.
 * @param {number} ns
 * @param {number} end
 */
export function moment(ns, end) {
  const unit = Math.max(0, Math.min(Math.floor(Math.log10(end) / 3), 3));
  return `${GROUPED.format(ns / 1000 ** unit)} ${TIME_UNITS[unit]}`;
}

/** @param {number[]} range */
export function timeRange([from, to]) {
  return `${moment(from, to)} to ${moment(to, to)}`;
}

/** @param {bigint} address */
export function hex(address) {
  return `0x${address.toString(16)}`;
}

/**
 * @param {number} weight
 * @param {Measure} measure
 */
export function amount(weight, { unit }) {
  if (unit === "nanoseconds") return duration(weight);
  const known = ["samples", "events", "cycles", "bytes"].includes(unit);
  return known ? counted(weight, unit) : `${number(weight)} of ${unit}`;
}

/** @param {Measure} measure */
export function measureName({ name, unit }) {
  if (name === "period") return unit === "nanoseconds" ? "time" : unit;
  if (name === "wait") return "time waited";
  return name === "weight" ? "latency" : name;
}

/** @param {string} name */
export function facetName(name) {
  if (name === "comm") return "thread name";
  return name === "mem_lvl" ? "level" : name;
}

/** @param {string} path */
export function baseName(path) {
  return path.slice(path.lastIndexOf("/") + 1);
}
