// The table of the heaviest functions.

import { byFunction } from "./calls.js";
import { $, barCell, button, element, rove } from "./dom.js";
import { amount, number, percent, points } from "./words.js";

/** @import { View } from "./figures.js" */

const FIRST_ROWS = 30;

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(func: number) => number} share
 * @property {(func: number) => string} text
 * @property {(func: number) => string} detail
 */

/**
 * @param {View} view
 * @returns {Column[]} The first is the one that the table is sorted by at the start.
 */
function columnsOf({ profile, figures }) {
  /** @type {(title: string, weights: Float64Array, whole: number, measure?: number) => Column} */
  const shares = (title, weights, whole, run) => ({
    title,
    share: (func) => weights[func] / (whole || 1),
    text: (func) => percent(weights[func], whole),
    detail: (func) => amount(weights[func], run === undefined ? figures.measure : profile.measures[run]),
  });
  if (!figures.runs) {
    const { own, total, whole } = byFunction(profile, figures.tally);
    return [shares("Self", own, whole), shares("Total", total, whole)];
  }
  /** @type {(title: string, sides: Column[]) => Column} */
  const changes = (title, [before, after]) => ({
    title,
    share: (func) => after.share(func) - before.share(func),
    text: (func) => points(after.share(func) - before.share(func)),
    detail: (func) => `${before.text(func)} → ${after.text(func)}`,
  });
  const runs = figures.runs.map((run) => byFunction(profile, run));
  const own = runs.map(({ own, whole }, run) => shares(run ? "New self" : "Old self", own, whole, run));
  const total = runs.map(({ total, whole }, run) => shares("", total, whole, run));
  return [changes("Δ self", own), ...own, changes("Δ total", total)];
}

/**
 * A function's name, as a button that picks it.
 * @param {View} view
 * @param {number} func
 * @param {string} list
 */
export function functionCell({ profile, state, change }, func, list) {
  const { name, key } = profile.functions[func];
  const pick = button(
    `${list} ${key}`,
    name,
    () => change({ focus: key }, { reveal: true }),
    key === state.focus,
  );
  pick.title = name;
  return element("td", "name", pick);
}

/**
 * A row that passes a click anywhere in it to its button.
 * @param {HTMLElement[]} cells
 */
export function clickableRow(cells) {
  const row = element("tr", "clickable", ...cells);
  row.onclick = ({ target }) => target instanceof HTMLButtonElement || row.querySelector("button")?.click();
  return row;
}

/**
 * @param {View} view
 * @param {Uint8Array | null} matched
 * @param {number} most
 */
export function drawTable(view, matched, most = FIRST_ROWS) {
  const { profile, state, figures, change } = view;
  const columns = columnsOf(view);
  const order = columns.find(({ title }) => title === state.order) ?? columns[0];
  const last = columns[columns.length - 1];
  const { own, total } = byFunction(profile, figures.tally);
  // A thread's name or a key is no function, but it is listed if it is all that some samples have.
  const listed = [...profile.functions.keys()]
    .filter(
      (func) => (profile.functions[func].kind === "label" ? own : total)[func] && (matched?.[func] ?? true),
    )
    .sort((a, b) => Math.abs(order.share(b)) - Math.abs(order.share(a)) || last.share(b) - last.share(a));
  $("top-note").textContent = listed.length > most ? `the first ${most} of ${number(listed.length)}` : "";

  const headings = columns.map((column) => {
    const sort = () => change({ order: column.title }, { replace: true });
    const heading = element("th", "number", button(column.title, column.title, sort));
    if (column === order) heading.setAttribute("aria-sort", "descending");
    return heading;
  });
  $("top-head").replaceChildren(
    ...headings,
    element("th", "", "Function"),
    element("th", "module", "Module"),
  );
  $("top").replaceChildren(
    ...listed.slice(0, most).map((func) => {
      const cells = columns.map(({ text, share, detail }) =>
        Object.assign(barCell(text(func), share(func)), { title: detail(func) }),
      );
      const module = element("td", "module", profile.functions[func].module);
      return clickableRow([...cells, functionCell(view, func, "top"), module]);
    }),
  );
  rove($("top"));
  $("top-more").hidden = listed.length <= most;
  $("top-more").onclick = () => {
    drawTable(view, matched, 4 * most);
    $("top").querySelectorAll("button")[most].focus();
  };
}
