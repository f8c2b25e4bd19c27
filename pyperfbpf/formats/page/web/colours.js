// The colours that stand for something.

/** @import { Func } from "./profile.js" */

export const DARK = matchMedia("(prefers-color-scheme: dark)");

/** @type {Record<string, {title: string, hue: number, spread: number, saturation: number}>} */
export const KINDS = {
  python: { title: "Python", hue: 105, spread: 35, saturation: 48 },
  native: { title: "native", hue: 16, spread: 28, saturation: 92 },
  jit: { title: "JIT", hue: 270, spread: 30, saturation: 70 },
  kernel: { title: "kernel", hue: 195, spread: 25, saturation: 68 },
};

/** @param {string} name One of the colours at the top of page.css. */
export function themed(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/**
 * A frame's hue tells its kind. It varies a little with the name, so that neighbours can be told apart.
 * @param {Pick<Func, "kind" | "key">} func
 */
export function frameColour({ kind, key }) {
  const lightness = DARK.matches ? 62 : 70;
  if (!KINDS[kind]) return `hsl(215 12% ${lightness + 10}%)`;
  const { hue, spread, saturation } = KINDS[kind];
  const hash = Number.parseInt(key, 36);
  return `hsl(${hue + (hash % spread)} ${saturation * (DARK.matches ? 0.8 : 1)}% ${lightness + (hash % 9)}%)`;
}

/** @param {number} change From -1, for the share that shrank most, to 1 for the one that grew most. */
export function changeColour(change) {
  const strength = Math.sqrt(Math.min(Math.abs(change), 1));
  const lightness = (DARK.matches ? 78 : 90) - (DARK.matches ? 14 : 24) * strength;
  return `hsl(${change > 0 ? 6 : 212} ${90 * strength}% ${lightness}%)`;
}

/** The hotter a cell is, the more it differs from the page: darker on a light page, and brighter on a dark one. */
const HEAT = {
  light: [0xf6c858, 0xf08a28, 0xd9341c, 0x820a2c],
  dark: [0x7c2f62, 0xcc4446, 0xf8923a, 0xffee88],
};

/**
 * Returns red, green and blue.
 * @param {number} level From 0 to 1.
 */
export function heatShade(level) {
  const stops = DARK.matches ? HEAT.dark : HEAT.light;
  const place = level * (stops.length - 1);
  const stop = Math.min(Math.floor(place), stops.length - 2);
  return [16, 8, 0].map((shift) => {
    const [from, to] = [(stops[stop] >> shift) & 255, (stops[stop + 1] >> shift) & 255];
    return Math.round(from + (to - from) * (place - stop));
  });
}

/** @param {string[]} colours */
export function gradient(colours) {
  return `linear-gradient(to right, ${colours.join(", ")})`;
}
