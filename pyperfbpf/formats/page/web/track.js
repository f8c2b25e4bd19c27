// A bar chart of weight over time, in which a range can be selected.

import { brush } from "./brush.js";
import { themed } from "./colours.js";
import { element, painter } from "./dom.js";
import { amount, timeRange } from "./words.js";

/** @import { Axis } from "./axis.js" */
/** @import { Measure } from "./profile.js" */

const HEIGHT = 48;

/**
 * @param {HTMLElement} area
 * @param {{axis: Axis, sums: Float64Array, most: number, measure: Measure}} chart
 * @param {(time: number[]) => void} choose
 */
export function drawTrack(area, { axis, sums, most, measure }, choose) {
  const canvas = element("canvas");
  const paint = painter(canvas, sums.length, HEIGHT);
  paint.fillStyle = themed("accent");
  sums.forEach((sum, bin) => {
    const height = sum && Math.max(3, Math.round((HEIGHT * sum) / most));
    paint.fillRect(bin, HEIGHT - height, 1, height);
  });
  area.replaceChildren(canvas);
  brush(area, {
    columns: sums.length,
    rows: 1,
    describe: (cells) => {
      const weight = sums.subarray(cells.left, cells.right).reduce((a, b) => a + b, 0);
      return [amount(weight, measure), timeRange(axis.rangeOf(cells))];
    },
    choose: (cells) => choose(axis.rangeOf(cells)),
  });
}
