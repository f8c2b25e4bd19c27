// Draws the flame graph. Boxes with room for a name are elements, and the many thinner ones are painted.

import { follow, layOut, NARROW, pathOf, ROOT, weightOf } from "./boxes.js";
import { pathTo } from "./calls.js";
import { changeColour, frameColour, gradient, KINDS, themed } from "./colours.js";
import { $, button, element, painter, swatch } from "./dom.js";
import { steer } from "./flame-input.js";
import { amount, percent, points } from "./words.js";

/** @import { Box } from "./boxes.js" */
/** @import { View } from "./figures.js" */

const NAMED_FROM = 22; // pixels

/** One drawing of the graph. */
export class Flame {
  /**
   * @param {View} view
   * @param {Uint8Array | null} matched
   */
  constructor(view, matched) {
    const { profile, state, figures } = view;
    this.view = view;
    this.matched = matched;
    this.inverted = state.graph === "inverted";
    this.zoomDepth = (this.inverted ? state.leaves : state.zoom).length;
    this.focus = profile.byKey.get(state.focus);
    this.pixels = $("flame").clientWidth;
    this.rowHeight = Number.parseInt(themed("row"), 10);
    const wanted =
      this.focus === undefined ? [] : pathTo(profile.tree, figures.tally, this.focus, this.inverted);
    const options = { inverted: this.inverted, narrowest: 1 / this.pixels, wanted };
    this.rows = figures.tally.total[0] ? layOut(profile, figures.tally, options) : [];
    /** A box of the function that the reader picked. */
    this.picked = wanted.length ? follow(this.rows[0][0], wanted) : null;
    this.largestChange = 0;
    for (const box of figures.runs ? this.rows.flat() : []) {
      this.largestChange = Math.max(this.largestChange, Math.abs(this.changeOf(box)));
    }
  }

  /** @param {Box} box */
  nameOf({ func }) {
    if (func === ROOT) return "all";
    return func === NARROW ? "frames too narrow to draw" : this.view.profile.functions[func].name;
  }

  /**
   * In a comparison, how much a box's share has grown.
   * @param {Box} box
   */
  changeOf({ nodes }) {
    const [before, after] = (this.view.figures.runs ?? []).map(
      ({ own, total, whole }) => weightOf(nodes, this.inverted ? own : total) / (whole || 1),
    );
    return after - before;
  }

  /**
   * Returns null for a box that stays in the background.
   * @param {Box} box
   */
  colourOf(box) {
    const { profile, figures } = this.view;
    if (box.func === NARROW || (this.matched ? !this.matched[box.func] : box.depth < this.zoomDepth))
      return null;
    if (figures.runs) return changeColour(this.changeOf(box) / Math.max(this.largestChange, 1e-4));
    return frameColour(profile.functions[box.func] ?? { kind: "label", key: "0" });
  }

  /** @param {Box} box */
  describe(box) {
    const { profile, figures } = this.view;
    const { tally, runs, measure } = figures;
    if (box.func === NARROW) return [this.nameOf(box), runs ? "" : `together ${percent(box.width, 1)}`];
    const func = profile.functions[box.func];
    const names = [this.nameOf(box), func ? func.file || func.module : ""];
    if (box.depth < this.zoomDepth) return [...names, "above the zoomed frame"];
    if (runs) {
      const sides = runs.map(({ own, total, whole }, run) => {
        const [weight, its] = [weightOf(box.nodes, this.inverted ? own : total), profile.measures[run]];
        return `${its.name} ${percent(weight, whole)}, ${amount(weight, its)}`;
      });
      return [...names, ...sides, `change ${points(this.changeOf(box))} points`];
    }
    /** @type {(word: string, weights: Float64Array) => string} */
    const line = (word, weights) => {
      const weight = weightOf(box.nodes, weights);
      return `${word} ${percent(weight, tally.whole)}, ${amount(weight, measure)}`;
    };
    if (this.inverted) return [...names, line(box.depth === 1 ? "self" : "total", tally.own)];
    return [...names, line("total", tally.total), line("self", tally.own)];
  }

  /** @param {Box} box */
  zoomTo(box) {
    if (box.func === NARROW) return;
    const keys = pathOf(box).map((func) => this.view.profile.functions[func].key);
    this.view.change({ [this.inverted ? "leaves" : "zoom"]: keys, focus: keys.at(-1) ?? "" });
  }

  /**
   * @param {HTMLElement} target
   * @param {Box} box
   */
  place(target, { left, width, depth }) {
    target.style.left = `${100 * left}%`;
    target.style.width = `${100 * width}%`;
    target.style.top = `${depth * this.rowHeight}px`;
  }

  drawNamed() {
    const frames = document.createDocumentFragment();
    for (const box of this.rows.flat()) {
      if (box.width * this.pixels < NAMED_FROM && box !== this.picked) continue;
      const frame = element("div", "frame", box.func === NARROW ? "…" : this.nameOf(box));
      const colour = this.colourOf(box);
      this.place(frame, box);
      if (colour) frame.style.background = colour;
      else frame.classList.add("dim");
      if (this.matched?.[box.func]) frame.classList.add("match");
      if (box.func === this.focus) frame.classList.add("picked");
      frames.append(frame);
    }
    $("frames").replaceChildren(frames);
    $("flame").style.height = `${this.rows.length * this.rowHeight}px`;
  }

  /** Paints only the rows in and near the window, since a canvas cannot be as tall as the deepest graph. */
  paintThin() {
    const { rowHeight, pixels } = this;
    const first = Math.max(0, Math.floor(($("flame-view").scrollTop - 200) / rowHeight));
    const rows = this.rows.slice(first, first + Math.ceil((innerHeight + 400) / rowHeight));
    const [canvas, height, dim] = [$("thin"), rows.length * rowHeight, themed("dim")];
    const paint = painter(canvas, pixels * devicePixelRatio, height * devicePixelRatio);
    Object.assign(canvas.style, { top: `${first * rowHeight}px`, height: `${height}px` });
    paint.scale(devicePixelRatio, devicePixelRatio);
    for (const box of rows.flat()) {
      const width = box.width * pixels;
      if (width >= NAMED_FROM) continue;
      paint.fillStyle = this.colourOf(box) ?? dim;
      const top = (box.depth - first) * rowHeight;
      paint.fillRect(box.left * pixels, top, width > 3 ? width - 1 : width, rowHeight - 1);
    }
  }

  drawKey() {
    const { profile, figures } = this.view;
    if (figures.runs) {
      const scale = swatch(gradient([-1, -0.5, -0.15, 0, 0.15, 0.5, 1].map(changeColour)), "");
      scale.classList.add("scale");
      const [least, most] = [points(-this.largestChange), points(this.largestChange)];
      const widths = "Widths are the mean of the old and the new share, so code that is gone still shows.";
      const ends = element("span", "", `shrank, ${least} points `, scale, `grew, ${most} points`);
      $("flame-key").replaceChildren(ends, element("span", "", widths));
    } else {
      const present = new Set(profile.functions.map(({ kind }) => kind));
      const kinds = Object.keys(KINDS).filter((kind) => present.has(kind));
      $("flame-key").replaceChildren(
        ...kinds.map((kind) => swatch(frameColour({ kind, key: "d" }), KINDS[kind].title)),
      );
    }
  }
}

/**
 * @param {View} view
 * @param {Uint8Array | null} matched
 * @param {boolean} reveal Whether to scroll to the function that the reader picked.
 */
export function drawFlame(view, matched, reveal) {
  const { profile, change } = view;
  const flame = new Flame(view, matched);
  $("graphs").replaceChildren(
    button("callers first", "Callers first", () => change({ graph: "" }), !flame.inverted),
    button("inverted", "Inverted", () => change({ graph: "inverted" }), flame.inverted),
  );
  let emptiness = profile.samples ? "No samples are in this selection." : "No samples were kept.";
  if (view.figures.samples) emptiness = "The selected samples weigh nothing.";
  $("flame-empty").textContent = flame.rows.length ? "" : emptiness;
  $("flame-note").textContent = profile.tree.shortened
    ? "There are too many frames for one page, so the lightest stacks have lost their innermost callers."
    : "";
  flame.drawNamed();
  flame.drawKey();
  steer(flame, reveal);
  flame.paintThin();
  $("flame-view").onscroll = () => flame.paintThin();
}
