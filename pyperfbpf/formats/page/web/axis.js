// The axis of time, which the timeline and the heat map share.

import { element } from "./dom.js";
import { moment } from "./words.js";

/** @import { Time } from "./profile.js" */
/** @import { Bins } from "./sieve.js" */

/** A range of time, cut into bins of a few pixels each. */
export class Axis {
  /**
   * @param {Time} time
   * @param {number[] | null} range In nanoseconds, or null for the whole run.
   * @param {number} pixels
   */
  constructor({ step, ticks }, range, pixels) {
    const [from, to] = range ? range.map((ns) => Math.round(ns / step)) : [0, ticks];
    let size = Math.ceil((to - from) / Math.max(pixels / 5, 1));
    const round = 10 ** Math.max(0, Math.floor(Math.log10(size)) - 1);
    size = Math.ceil(size / round) * round; // two digits, so that the ends of a selection are easy to read
    /** @type {Bins} */
    this.bins = { from, size, count: Math.ceil((to - from) / size) };
    this.step = step;
    this.end = to * step;
    this.pixels = pixels;
  }

  /**
   * The nanoseconds that some bins cover.
   * @param {{left: number, right: number}} cells
   */
  rangeOf({ left, right }) {
    const { from, size } = this.bins;
    return [left, right].map((bin) => Math.min((from + bin * size) * this.step, this.end));
  }

  /**
   * How far along the axis a time is, from 0 to 1.
   * @param {number} ns
   */
  placeOf(ns) {
    const { from, size, count } = this.bins;
    return (ns / this.step - from) / (size * count);
  }

  /** Labels at round times, as many as there is room for. */
  ticks() {
    const start = this.bins.from * this.step;
    const least = ((this.end - start) * 76) / Math.max(this.pixels, 76);
    const power = 10 ** Math.floor(Math.log10(least));
    const apart = power * ([1, 2, 5].find((digit) => digit * power >= least) ?? 10);
    const labels = [];
    for (let ns = Math.ceil(start / apart) * apart; ns < this.end; ns += apart) {
      const label = element("span", "", moment(ns, this.end));
      label.style.left = `${100 * this.placeOf(ns)}%`;
      if ((1 - this.placeOf(ns)) * this.pixels > 7 * (label.textContent ?? "").length) labels.push(label);
    }
    return labels;
  }
}
