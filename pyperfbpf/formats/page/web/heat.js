// The heat map of one process's addresses over time. It shows just the selection, so selecting zooms it.

import { Axis } from "./axis.js";
import { brush } from "./brush.js";
import { gradient, heatShade } from "./colours.js";
import { $, button, element, fillMenu, painter, rove, swatch } from "./dom.js";
import { cutIntoRows } from "./heat-rows.js";
import { facetNamed } from "./profile.js";
import { sumBy, sumInGrid } from "./sieve.js";
import { amount, hex, size, timeRange } from "./words.js";

/** @import { Cells } from "./brush.js" */
/** @import { View } from "./figures.js" */
/** @import { Row } from "./heat-rows.js" */
/** @import { Heat } from "./profile.js" */

const LABEL_HEIGHT = 15; // pixels
const SHADES = 48;

/** @param {View} view */
export function drawHeat(view) {
  const { profile, state, figures, change } = view;
  const { heat, time } = profile;
  const { measure } = figures;
  $("heat-section").hidden = !heat;
  if (!heat || !time) return;

  // The rows' `block` column counts from 1, with 0 for no address.
  const weights = sumBy(
    figures.rows,
    measure.values,
    profile.rows.block,
    new Float64Array(heat.low.length + 1),
  ).subarray(1);
  const { process, blocks } = pickProcess(view, heat, weights);
  $("heat-plot").hidden = $("heat-key").hidden = !blocks.length;
  $("heat-note").textContent = "No selected sample has an address.";
  if (!blocks.length) return;

  const { rows, shift } = cutIntoRows(heat, blocks);
  const lineOf = new Int32Array(heat.low.length + 1).fill(-1);
  rows.forEach((row, line) => {
    for (const block of row.blocks) lineOf[block + 1] = line;
  });
  const axis = new Axis(time, state.time, $("heat").clientWidth);
  const lines = { keys: profile.rows.block, lineOf, count: rows.length };
  const grid = sumInGrid(profile, figures.rows, measure.values, axis.bins, lines);
  const [least, most] = paintCells(grid);

  /** @param {number} band */
  const nameOf = (band) => (band < 0 ? "[several mappings]" : heat.names[heat.bandName[band]]);
  /** @param {Pick<Cells, "top" | "bottom">} cells */
  const addressesOf = ({ top, bottom }) => ({ process, low: rows[bottom - 1].low, high: rows[top].high });
  brush($("heat"), {
    columns: axis.bins.count,
    rows: rows.length,
    describe: (cells) => {
      const inside = grid
        .slice(cells.top, cells.bottom)
        .map((line) => line.subarray(cells.left, cells.right));
      const weight = inside.reduce((sum, line) => line.reduce((a, b) => a + b, sum), 0);
      const names = new Set(rows.slice(cells.top, cells.bottom).map(({ band }) => nameOf(band)));
      const { low, high } = addressesOf(cells);
      const where = `${hex(low)} to ${hex(high)}, ${size(Number(high - low))}`;
      return [amount(weight, measure), [...names].join(", "), where, timeRange(axis.rangeOf(cells))];
    },
    choose: (cells) => change({ addresses: addressesOf(cells), time: axis.rangeOf(cells) }),
  });

  const bands = bandsOf(rows, grid);
  drawAddresses(rows, bands);
  drawMappings(rows, bands, (band) =>
    button(`band ${band.band}`, nameOf(band.band), () => change({ addresses: addressesOf(band) })),
  );
  $("heat-ticks").replaceChildren(...axis.ticks());
  const finest = heat.shift ? `; this page keeps addresses to ${size(2 ** heat.shift)}` : "";
  $("heat-note").textContent = `${process}; up to ${size(2 ** shift)} a row${finest}; drag to zoom`;
  const levels = least < most ? [0, 1 / 3, 2 / 3, 1] : [1, 1];
  const scale = swatch(gradient(levels.map((level) => `rgb(${heatShade(level)})`)), "");
  scale.classList.add("scale");
  $("heat-key").replaceChildren(
    element("span", "", `${amount(least, measure)} `, scale, `${amount(most, measure)} a cell`),
    element("span", "", "The scale is logarithmic. Addresses without samples get no row."),
  );
}

/**
 * Offers the processes that have selected addresses, and returns the chosen one with its blocks.
 * @param {View} view
 * @param {Heat} heat
 * @param {Float64Array} weights By block.
 */
function pickProcess({ profile, state, change }, heat, weights) {
  const names = facetNamed(profile, "process")?.values ?? [];
  const sums = new Float64Array(names.length);
  for (let block = 0; block < weights.length; block++) sums[heat.process[block]] += weights[block];
  const present = [...sums.keys()].filter((process) => sums[process]).sort((a, b) => sums[b] - sums[a]);
  const chosen = present.find((process) => names[process] === state.process) ?? present[0];
  const options = present.map((process) => [names[process], names[process]]);
  fillMenu("heat-process", options, names[chosen], (process) => change({ process }));
  const blocks = [];
  for (let block = 0; block < weights.length; block++) {
    if (weights[block] && heat.process[block] === chosen) blocks.push(block);
  }
  return { process: names[chosen], blocks };
}

/**
 * Returns the weights of the lightest and the heaviest cell that are not empty.
 * @param {Float64Array[]} grid
 */
function paintCells(grid) {
  let [least, most] = [Infinity, 0];
  for (const line of grid) {
    for (const weight of line) {
      if (weight && weight < least) least = weight;
      if (weight > most) most = weight;
    }
  }
  const image = new ImageData(grid[0].length, grid.length);
  const pixels = new Uint32Array(image.data.buffer);
  const colours = Array.from({ length: SHADES + 1 }, (_, shade) => [...heatShade(shade / SHADES), 255]);
  const shades = new Uint32Array(Uint8Array.from(colours.flat()).buffer);
  grid.forEach((line, y) => {
    for (let x = 0; x < line.length; x++) {
      const level = least < most ? Math.log(line[x] / least) / Math.log(most / least) : 1;
      if (line[x]) pixels[y * line.length + x] = shades[Math.round(SHADES * level)];
    }
  });
  painter($("cells"), image.width, image.height).putImageData(image, 0, 0);
  return [least, most];
}

/** @typedef {{band: number, top: number, bottom: number, weight: number}} Band A mapping's rows. */

/**
 * Returns the bands, heaviest first.
 * @param {Row[]} rows
 * @param {Float64Array[]} grid
 */
function bandsOf(rows, grid) {
  /** @type {Band[]} */
  const bands = [];
  rows.forEach(({ band }, line) => {
    if (bands.at(-1)?.band !== band) bands.push({ band, top: line, bottom: line, weight: 0 });
    const last = bands[bands.length - 1];
    last.bottom++;
    last.weight += grid[line].reduce((a, b) => a + b, 0);
  });
  return bands.sort((a, b) => b.weight - a.weight);
}

/**
 * Keeps those of `items` that are at least `gap` pixels from every earlier one that was kept, in order of place.
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => number} placeOf From 0 at the top of the map to 1 at its bottom.
 * @param {number} gap
 */
function spaced(items, placeOf, gap) {
  const least = gap / $("heat").clientHeight;
  /** @type {Item[]} */
  const kept = [];
  for (const item of items) {
    if (kept.every((other) => Math.abs(placeOf(other) - placeOf(item)) >= least)) kept.push(item);
  }
  return kept.sort((a, b) => placeOf(a) - placeOf(b));
}

/**
 * Marks where mappings begin, and other rows where there is room.
 * @param {Row[]} rows
 * @param {Band[]} bands
 */
function drawAddresses(rows, bands) {
  const lines = [...bands.map(({ bottom }) => bottom - 1), ...[...rows.keys()].reverse()];
  const labels = spaced(lines, (line) => line / rows.length, 2 * LABEL_HEIGHT).map((line) => {
    const label = element("span", "", hex(rows[line].low));
    label.style.bottom = `${100 * (1 - (line + 1) / rows.length)}%`;
    return label;
  });
  $("addresses").replaceChildren(...labels);
  $("addresses").style.width = `${hex(rows[0].low).length + 1}ch`;
}

/**
 * @param {Row[]} rows
 * @param {Band[]} bands
 * @param {(band: Band) => HTMLElement} labelOf
 */
function drawMappings(rows, bands, labelOf) {
  const stripes = bands.map(({ top, bottom }) => {
    const stripe = element("div");
    stripe.style.inset = `${(100 * top) / rows.length}% 0 ${100 * (1 - bottom / rows.length)}%`;
    return stripe;
  });
  $("bands").replaceChildren(...stripes);
  /** @param {Band} band */
  const middle = ({ top, bottom }) => (top + bottom) / 2 / rows.length;
  const labels = spaced(bands, middle, LABEL_HEIGHT).map((band) => {
    const label = labelOf(band);
    label.title = label.textContent ?? "";
    label.style.top = `${100 * middle(band)}%`;
    return label;
  });
  $("mappings").replaceChildren(...labels);
  rove($("mappings"));
}
