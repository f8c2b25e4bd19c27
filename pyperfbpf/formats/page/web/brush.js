// Selecting a rectangle of cells in a chart, with the mouse, a finger or the keyboard.

import { element } from "./dom.js";
import { hideTip, showTip, showTipAt } from "./tip.js";

/**
 * @typedef {{left: number, right: number, top: number, bottom: number}} Cells Right and bottom are outside.
 *
 * @typedef {object} Chart
 * @property {number} columns
 * @property {number} rows
 * @property {(cells: Cells) => string[]} describe
 * @property {(cells: Cells) => void} choose
 */

/** @type {Record<string, number[]>} */
const STEPS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
  PageUp: [-10, 0],
  PageDown: [10, 0],
  Home: [-Infinity, 0],
  End: [Infinity, 0],
};

/**
 * @param {HTMLElement} area
 * @param {Chart} chart
 */
export function brush(area, { columns, rows, describe, choose }) {
  area.querySelector(".brush")?.remove();
  const outline = area.appendChild(element("div", "brush"));
  outline.hidden = true;
  let [anchor, cursor] = [
    [0, 0],
    [0, 0],
  ];
  let dragging = false;
  let tapped = "";

  /** @param {number[]} cell */
  const inside = ([x, y]) => [Math.max(0, Math.min(x, columns - 1)), Math.max(0, Math.min(y, rows - 1))];
  /** @param {PointerEvent} event */
  const cellAt = ({ clientX, clientY }) => {
    const { left, top, width, height } = area.getBoundingClientRect();
    return inside([((clientX - left) / width) * columns, ((clientY - top) / height) * rows].map(Math.floor));
  };
  /** Outlines the cells between the anchor and the cursor, and returns them. */
  const mark = () => {
    const [left, top] = [0, 1].map((axis) => Math.min(anchor[axis], cursor[axis]));
    const [right, bottom] = [0, 1].map((axis) => Math.max(anchor[axis], cursor[axis]) + 1);
    const edges = [top / rows, 1 - right / columns, 1 - bottom / rows, left / columns];
    outline.style.inset = edges.map((edge) => `${100 * edge}%`).join(" ");
    outline.hidden = false;
    return { left, right, top, bottom };
  };
  const leave = () => {
    dragging = false;
    outline.hidden = true;
    hideTip();
  };

  area.onpointerdown = (event) => {
    if (event.button) return;
    dragging = true;
    anchor = cursor = cellAt(event);
    area.setPointerCapture(event.pointerId);
  };
  area.onpointermove = (event) => {
    cursor = cellAt(event);
    if (!dragging) anchor = cursor;
    showTip(describe(mark()), event.clientX, event.clientY);
  };
  area.onpointerup = (event) => {
    if (!dragging) return;
    dragging = false;
    cursor = cellAt(event);
    // A finger cannot hover, so its first tap does that.
    if (event.pointerType === "touch" && `${anchor}` === `${cursor}` && tapped !== `${cursor}`) {
      tapped = `${cursor}`;
      showTip([...describe(mark()), "Drag, or tap again, to select."], event.clientX, event.clientY);
    } else choose(mark());
  };
  area.onpointerleave = ({ pointerType }) => pointerType === "touch" || dragging || leave();
  area.onpointercancel = leave;
  area.onblur = () => dragging || leave();
  area.onfocus = () => area.matches(":focus-visible") && showTipAt(describe(mark()), outline);
  area.onkeydown = (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const step = STEPS[event.key];
    if (event.key === "Enter" || event.key === " ") choose(mark());
    else if (step && (rows > 1 || !step[1])) {
      cursor = inside([cursor[0] + step[0], cursor[1] + step[1]]);
      if (!event.shiftKey) anchor = cursor;
      showTipAt(describe(mark()), outline);
    } else return;
    event.preventDefault();
  };
}
