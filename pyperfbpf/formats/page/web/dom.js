// Building the document. Outside text reaches it only as text nodes and attributes, so it stays text.

/** @param {string} id */
export function $(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {string} key Tells which button takes this one's place, and its focus, when a view is drawn again.
 * @param {string} text
 * @param {() => void} act
 * @param {boolean} [pressed]
 */
export function button(key, text, act, pressed) {
  const made = element("button", "", text);
  made.dataset.key = key;
  made.onclick = act;
  if (pressed !== undefined) made.setAttribute("aria-pressed", String(pressed));
  return made;
}

/**
 * Fills a menu, which is hidden if there is nothing to choose.
 * @param {string} id
 * @param {string[][]} options Pairs of a value and its text.
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function fillMenu(id, options, chosen, choose) {
  const menu = /** @type {HTMLSelectElement} */ ($(id));
  menu.replaceChildren(...options.map(([value, text]) => new Option(text, value, false, value === chosen)));
  menu.onchange = () => choose(menu.value);
  (menu.closest("label") ?? menu).hidden = options.length < 2;
}

/**
 * An entry in a key to colours.
 * @param {string} background
 * @param {string} text
 */
export function swatch(background, text) {
  const colour = element("i");
  colour.style.background = background;
  return element("span", "swatch", colour, text);
}

/**
 * A table's cell with a bar behind its text.
 * @param {string} text
 * @param {number} share
 */
export function barCell(text, share) {
  const cell = element("td", "number bar", text);
  cell.style.backgroundSize = `${Math.min(100 * Math.abs(share), 100)}% 100%`;
  return cell;
}

/**
 * Makes a long list of buttons one stop for the Tab key. The arrow keys move within it.
 * @param {HTMLElement} list
 */
export function rove(list) {
  const buttons = [...list.querySelectorAll("button")];
  const entry = buttons.find((each) => each.getAttribute("aria-pressed") === "true") ?? buttons[0];
  for (const each of buttons) each.tabIndex = each === entry ? 0 : -1;
  list.onkeydown = (event) => {
    const at = buttons.indexOf(/** @type {HTMLButtonElement} */ (event.target));
    const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: buttons.length - 1 }[event.key];
    if (to === undefined || !buttons[to]) return;
    event.preventDefault();
    for (const each of buttons) each.tabIndex = each === buttons[to] ? 0 : -1;
    buttons[to].focus();
  };
}

/**
 * Runs `redraw`, and hands the focus on if that replaced the button that had it.
 * @param {() => void} redraw
 * @param {HTMLElement} fallback
 */
export function keepingFocus(redraw, fallback) {
  const focused = document.activeElement;
  redraw();
  if (!(focused instanceof HTMLElement) || focused.isConnected) return;
  const heir = [...document.querySelectorAll("button")].find(
    (each) => each.dataset.key === focused.dataset.key,
  );
  (heir ?? fallback).focus({ preventScroll: true });
}

/**
 * Gives a canvas a size, which clears it.
 * @param {HTMLElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function painter(canvas, width, height) {
  const sized = Object.assign(/** @type {HTMLCanvasElement} */ (canvas), { width, height });
  return /** @type {CanvasRenderingContext2D} */ (sized.getContext("2d"));
}
