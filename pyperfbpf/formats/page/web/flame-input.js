// The mouse, a finger and the keyboard in the flame graph.

import { follow, pathOf } from "./boxes.js";
import { $ } from "./dom.js";
import { hideTip, showTip, showTipAt } from "./tip.js";

/** @import { Box } from "./boxes.js" */
/** @import { Flame } from "./flame.js" */

/**
 * The path to the box that the keyboard or a finger is on. It outlasts a drawing.
 * @type {number[]}
 */
let cursorPath = [];

/**
 * @param {Flame} flame
 * @param {boolean} reveal
 */
export function steer(flame, reveal) {
  const [area, outline] = [$("flame"), $("cursor")];
  outline.hidden = !flame.rows.length;
  area.onpointermove = area.onclick = area.onkeydown = area.onfocus = null;
  if (!flame.rows.length) return;
  let cursor = flame.rows[0][0];
  let byFinger = false;
  /** @type {Box | null} */
  let tapped = null;

  /** @param {Box} box */
  const moveTo = (box) => {
    [cursor, cursorPath] = [box, pathOf(box)];
    flame.place(outline, box);
  };
  /** @param {MouseEvent} event */
  const boxAt = ({ clientX, clientY }) => {
    const bounds = area.getBoundingClientRect();
    const x = (clientX - bounds.left) / bounds.width;
    const row = flame.rows[Math.floor((clientY - bounds.top) / flame.rowHeight)] ?? [];
    // The picked box is drawn wider than it is, if it would be too narrow to point at.
    const near = row.find((box) => box === flame.picked && x >= box.left && x < box.left + 4 / bounds.width);
    return near ?? row.find(({ left, width }) => x >= left && x < left + width);
  };

  moveTo(reveal && flame.picked ? flame.picked : follow(cursor, cursorPath));
  if (reveal && flame.picked) {
    $("flame-view").scrollTop = cursor.depth * flame.rowHeight - $("flame-view").clientHeight / 2;
    outline.scrollIntoView({ block: "nearest" });
  }

  area.onpointerdown = ({ pointerType }) => {
    byFinger = pointerType === "touch";
  };
  area.onpointermove = (event) => {
    if (event.pointerType === "touch") return;
    const box = boxAt(event);
    if (box) showTip(flame.describe(box), event.clientX, event.clientY);
    else hideTip();
  };
  area.onpointerleave = ({ pointerType }) => pointerType === "touch" || hideTip();
  area.onclick = (event) => {
    const box = boxAt(event);
    if (!box) return;
    moveTo(box);
    // A finger cannot hover, so its first tap does that.
    if (byFinger && box !== tapped) {
      tapped = box;
      showTip([...flame.describe(box), "Tap again to zoom."], event.clientX, event.clientY);
    } else flame.zoomTo(box);
  };
  area.onfocus = () => area.matches(":focus-visible") && showTipAt(flame.describe(cursor), outline);
  area.onblur = hideTip;
  area.onkeydown = (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const row = flame.rows[cursor.depth];
    /** @type {Record<string, Box | null | undefined>} */
    const moves = {
      ArrowUp: cursor.parent,
      ArrowDown: cursor.children.toSorted((a, b) => b.width - a.width)[0],
      ArrowLeft: row[row.indexOf(cursor) - 1],
      ArrowRight: row[row.indexOf(cursor) + 1],
      Home: flame.rows[0][0],
    };
    if (event.key === "Enter" || event.key === " ") flame.zoomTo(cursor);
    else if (event.key in moves) {
      moveTo(moves[event.key] ?? cursor);
      outline.scrollIntoView({ block: "nearest" });
      showTipAt(flame.describe(cursor), outline);
    } else return;
    event.preventDefault();
  };
}
