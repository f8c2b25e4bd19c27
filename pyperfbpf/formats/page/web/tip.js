// The note beside whatever the mouse, a finger or the keyboard is on.

import { $, element } from "./dom.js";

/**
 * @param {string[]} lines
 * @param {number} x
 * @param {number} y
 */
export function showTip(lines, x, y) {
  const tip = $("tip");
  tip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", "", line)));
  tip.style.left = "0"; // so that it is measured where nothing squeezes it
  const { clientWidth, clientHeight } = document.documentElement;
  const below = y + 18;
  tip.style.left = `${Math.max(4, Math.min(x + 12, clientWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${below + tip.offsetHeight < clientHeight ? below : y - tip.offsetHeight - 18}px`;
}

/**
 * @param {string[]} lines
 * @param {HTMLElement} target
 */
export function showTipAt(lines, target) {
  const { left, top, width, height } = target.getBoundingClientRect();
  showTip(lines, left + Math.min(width / 2, 60), top + height - 10);
}

export function hideTip() {
  $("tip").replaceChildren();
}
