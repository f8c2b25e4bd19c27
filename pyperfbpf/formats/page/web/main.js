// Keeps the state, in step with the address bar, and redraws the views when it changes.

import { drawAccount } from "./account.js";
import { DARK } from "./colours.js";
import { $, fillMenu, keepingFocus } from "./dom.js";
import { figuresOf } from "./figures.js";
import { drawFlame } from "./flame.js";
import { drawFunction } from "./function.js";
import { drawHeat } from "./heat.js";
import { drawLatency } from "./latency.js";
import { drawPieces } from "./pieces.js";
import { loadProfile } from "./profile.js";
import { drawSearch } from "./search.js";
import { fit, parse, spell } from "./state.js";
import { drawTable } from "./table.js";
import { drawTimeline } from "./timeline.js";
import { hideTip } from "./tip.js";
import { counted } from "./words.js";

/** @import { Figures, View } from "./figures.js" */
/** @import { Profile } from "./profile.js" */
/** @import { Change } from "./state.js" */

/** @type {{machine: string[], profiles: unknown[]}} */
const data = JSON.parse($("data").textContent ?? "");
/** @type {Profile[]} */
let profiles = [];
let state = parse(location.hash.slice(1));
/** @type {{key: string, figures: Figures} | null} */
let latest = null;

/** @type {Change} */
function change(changes, { replace = false, reveal = false } = {}) {
  const before = spell(state);
  state = { ...state, ...changes };
  draw(reveal);
  if (spell(state) === before) return;
  try {
    history[replace ? "replaceState" : "pushState"](null, "", `#${spell(state)}`);
  } catch {
    // A page that is embedded in a notebook has no address of its own.
  }
}

/** @param {Profile} profile */
function drawHeader(profile) {
  const { event, samples, compared } = profile;
  const sizes = compared?.map((count, run) => `${run ? "new" : "old"}: ${counted(count, "samples")}`);
  const size = counted(samples, profile.counted ? "counted samples" : "samples");
  $("title").textContent = compared ? `What changed in ${event}` : event;
  $("subtitle").textContent = [...(sizes ?? [size]), ...data.machine].join(" · ");
  document.title = `${event} · pyperfbpf`;
  const options = profiles.map((each) => [each.event, each.event]);
  fillMenu("event", options, event, (event) => change({ event }));
}

function draw(reveal = false) {
  const profile = profiles.find(({ event }) => event === state.event) ?? profiles[0];
  state = fit(state, profile);
  // Typing a search or picking a function leaves the figures, and the views above the graph, as they are.
  const key = spell({ ...state, search: "", focus: "", order: "", graph: "" });
  const fresh = latest?.key !== key;
  if (!latest || fresh) latest = { key, figures: figuresOf(profile, state) };
  /** @type {View} */
  const view = { profile, state, figures: latest.figures, change };
  hideTip();
  keepingFocus(() => {
    if (fresh) {
      for (const drawPart of [drawHeader, drawAccount]) drawPart(profile);
      for (const drawView of [drawPieces, drawTimeline, drawHeat, drawLatency]) drawView(view);
    }
    const matched = drawSearch(view);
    drawTable(view, matched);
    drawFunction(view);
    drawFlame(view, matched, reveal);
  }, $("selection"));
}

function drawAfresh() {
  latest = null;
  draw();
}

/** @param {KeyboardEvent} event */
function onShortcut(event) {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "/" && !(event.target instanceof HTMLInputElement)) {
    // The slash is typed too, since it may be the start of a regular expression.
    event.preventDefault();
    change({ search: "/" }, { replace: true });
    $("search").focus();
  } else if (event.key === "Escape" && event.target !== $("lane-finder")) {
    event.preventDefault();
    change(state.search ? { search: "" } : { zoom: [], leaves: [], focus: "" });
  }
}

async function start() {
  profiles = await Promise.all(data.profiles.map(loadProfile));
  $("views").hidden = false;
  draw();
  addEventListener("popstate", () => {
    state = parse(location.hash.slice(1));
    draw();
  });
  addEventListener("keydown", onShortcut);
  addEventListener("pointerdown", hideTip, { capture: true });
  DARK.addEventListener("change", drawAfresh);
  let width = document.body.clientWidth;
  new ResizeObserver(() => {
    if (width !== document.body.clientWidth) requestAnimationFrame(drawAfresh);
    width = document.body.clientWidth;
  }).observe(document.body);
  $("loading").hidden = true;
}

start().catch((error) => {
  $("loading").textContent = `This browser could not read the profile: ${error}`;
  throw error;
});
