// The timeline: the whole run, the selected part of it, and then the lanes.

import { Axis } from "./axis.js";
import { $, element } from "./dom.js";
import { drawLanes, facetsWorthShowing } from "./lanes.js";
import { rowsByBin, sum } from "./sieve.js";
import { drawTrack } from "./track.js";
import { duration } from "./words.js";

/** @import { View } from "./figures.js" */

/** @param {View} view */
export function drawTimeline(view) {
  const { profile, state, figures, change } = view;
  const { time } = profile;
  $("timeline").hidden = !time && !facetsWorthShowing(view).length;
  $("timeline-title").textContent = time ? "Timeline" : "Breakdown";
  $("whole-row").hidden = !time;
  $("part-row").hidden = !state.time;
  $("timeline-note").textContent = time ? "drag to select" : "";
  if (time?.coarsened) {
    $("timeline-note").textContent += `; to keep this page small, time is in steps of ${duration(time.step)}`;
  }
  if (!time) {
    drawLanes(view, null);
    return;
  }

  const pixels = $("whole").clientWidth;

  /** @type {(id: string, range: number[] | null, rows: Uint32Array) => Axis} */
  const draw = (id, range, rows) => {
    const { measure } = figures;
    const axis = new Axis(time, range, pixels);
    const sums = Float64Array.from(rowsByBin(profile, rows, axis.bins), (rows) => sum(rows, measure.values));
    drawTrack($(id), { axis, sums, most: Math.max(...sums), measure }, (time) => change({ time }));
    $(`${id}-ticks`).replaceChildren(...axis.ticks());
    return axis;
  };
  const whole = draw("whole", null, figures.anyTime);
  if (state.time) {
    const [from, to] = state.time.map((ns) => 100 * whole.placeOf(ns));
    const window = $("whole").appendChild(element("div", "window"));
    Object.assign(window.style, { left: `${from}%`, width: `${to - from}%` });
  }
  drawLanes(view, state.time ? draw("part", state.time, figures.rows) : whole);
}
