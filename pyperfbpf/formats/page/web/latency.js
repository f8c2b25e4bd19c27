// The latency of memory accesses, by the level that served them.

import { $, barCell, button, element, rove } from "./dom.js";
import { facetNamed } from "./profile.js";
import { sumBy } from "./sieve.js";
import { chosenIn, toggled } from "./state.js";
import { clickableRow } from "./table.js";
import { counted, number, percent } from "./words.js";

/** @import { View } from "./figures.js" */

/** @param {View} view */
export function drawLatency({ profile, state, figures, change }) {
  const [levels, ranges] = [facetNamed(profile, "mem_lvl"), facetNamed(profile, "latency")];
  const measure = profile.measures.find(({ name }) => name === "weight");
  $("latency-section").hidden = !ranges || !measure;
  if (!ranges || !measure) return;

  // A range reads "64..128". Its power of two is NaN for the samples that have no latency.
  const powers = ranges.values.map((text) => Math.log2(Number.parseInt(text, 10)));
  const known = powers.filter((power) => power >= 0);
  const [lowest, columns] = [Math.min(...known), Math.max(...known) - Math.min(...known) + 1];
  const sums = (levels?.values ?? ["all"]).map((name) => {
    return { name, samples: 0, measured: 0, cycles: 0, histogram: new Float64Array(columns) };
  });
  const [counts, cycles] = [profile.counts, measure.values].map((weights) =>
    sumBy(figures.rows, weights, profile.rows.context, new Float64Array(profile.contexts)),
  );
  counts.forEach((count, context) => {
    const [level, power] = [sums[levels?.ofContext[context] ?? 0], powers[ranges.ofContext[context]]];
    level.samples += count;
    level.cycles += cycles[context];
    if (Number.isNaN(power)) return;
    level.measured += count;
    level.histogram[power - lowest] += count;
  });

  const whole = sums.reduce((sum, level) => sum + level.cycles, 0);
  const rows = sums
    .filter(({ samples }) => samples)
    .map(({ name, samples, measured, cycles, histogram }) => {
      const toggle = () => change({ values: toggled(state, "mem_lvl", name) });
      const chosen = chosenIn(state, "mem_lvl").includes(name);
      const bars = [...histogram].map((count, column) => {
        const [bar, from] = [element("i"), 2 ** (lowest + column)];
        bar.style.height = count ? `${Math.max(8, (100 * count) / Math.max(...histogram))}%` : "0";
        bar.title = `${counted(count, "samples")} of ${number(from)} to ${counted(2 * from - 1, "cycles")}`;
        return bar;
      });
      return clickableRow([
        element("td", "name", levels ? button(`level ${name}`, name, toggle, chosen) : name),
        element("td", "number", number(samples)),
        element("td", "number", measured ? (cycles / measured).toFixed(1) : "unknown"),
        barCell(percent(cycles, whole), cycles / (whole || 1)),
        element("td", "", element("div", "histogram", ...bars)),
      ]);
    });
  $("latency").replaceChildren(...rows);
  rove($("latency"));
  $("latency-range").replaceChildren(
    element("span", "", number(2 ** lowest)),
    element("span", "", counted(2 ** (lowest + columns), "cycles")),
  );
  const lacking = sums.reduce((sum, level) => sum + level.samples - level.measured, 0);
  $("latency-note").textContent = lacking ? `no latency was measured for ${counted(lacking, "samples")}` : "";
  const weighed = figures.measure === measure;
  const weigh = () => change({ weight: weighed ? profile.measures[0].name : "weight" });
  $("latency-actions").replaceChildren(button("weigh", "Weigh by latency", weigh, weighed));
}
