// The picked function's callers, callees and hot lines.

import { byFunction, surroundings } from "./calls.js";
import { $, barCell, button, element, rove } from "./dom.js";
import { clickableRow, functionCell } from "./table.js";
import { baseName, percent } from "./words.js";

/** @import { View } from "./figures.js" */

const MOST_ROWS = 30;

/** @param {View} view */
export function drawFunction(view) {
  const { profile, state, figures, change } = view;
  const picked = profile.byKey.get(state.focus);
  $("function").hidden = picked === undefined;
  $("function-hint").hidden = picked !== undefined;
  if (picked === undefined) return;

  const { name, module, file, key } = profile.functions[picked];
  const tallies = figures.runs ?? [figures.tally];
  const around = tallies.map((tally) => surroundings(profile, tally, picked));
  const sums = tallies.map((tally) => byFunction(profile, tally));
  /** @param {"own" | "total"} part */
  const share = (part) => sums.map((sum) => percent(sum[part][picked], sum.whole)).join(" → ");
  $("function-name").textContent = name;
  $("function-note").textContent = [module, `self ${share("own")}`, `total ${share("total")}`]
    .filter(Boolean)
    .join(" · ");
  $("function-note").title = file;
  const through = state.through === key;
  $("function-actions").replaceChildren(
    button("through", "Only its stacks", () => change({ through: through ? "" : key }), through),
  );

  /**
   * @param {string} id
   * @param {string} title
   * @param {[string, Float64Array, number][]} columns Each has a heading, weights, and what those are a share of.
   * @param {(index: number) => HTMLElement | null} nameCell
   */
  const fill = (id, title, columns, nameCell) => {
    /** @param {number} index */
    const size = (index) =>
      columns.reduce((sum, [, weights, whole]) => sum + weights[index] / (whole || 1), 0);
    const heaviest = [...columns[0][1].keys()].filter(size).sort((a, b) => size(b) - size(a));
    const rows = heaviest.slice(0, MOST_ROWS).flatMap((index) => {
      const shares = columns.map(([, weights, whole]) =>
        barCell(percent(weights[index], whole), weights[index] / (whole || 1)),
      );
      const cell = nameCell(index);
      if (!cell) return [];
      return [cell.firstElementChild ? clickableRow([...shares, cell]) : element("tr", "", ...shares, cell)];
    });
    const more = heaviest.length > MOST_ROWS ? `, the first ${MOST_ROWS} of ${heaviest.length}` : "";
    const headings = columns.map(([heading]) => element("th", "number", heading));
    const head = element("thead", "", element("tr", "", ...headings, element("th", "", title + more)));
    $(id).replaceChildren(head, element("tbody", "", ...rows));
    $(id).hidden = !rows.length;
    rove($(id));
  };

  for (const part of /** @type {const} */ (["callers", "callees"])) {
    const titles = figures.runs ? ["Old", "New"] : ["Total"];
    fill(
      part,
      part === "callers" ? "Called by" : "Calls",
      titles.map((title, run) => [title, around[run][part], tallies[run].whole]),
      (func) => functionCell(view, func, part),
    );
  }
  const { files, file: fileOf, line } = profile.sites;
  const [{ lines, ownLines }, { whole }] = [around[0], tallies[0]];
  const known = lines.some((weight, site) => weight && line[site]);
  /** @type {[string, Float64Array, number][]} */
  const columns = [
    ["Self", ownLines, whole],
    ["Total", lines, whole],
  ];
  fill("lines", "Line", columns, (site) => {
    if (!known) return null;
    const path = files[fileOf[site]];
    const text = line[site] ? `${baseName(path)}:${line[site]}` : "[unknown]";
    return Object.assign(element("td", "name", text), { title: path });
  });
}
