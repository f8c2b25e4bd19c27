// Outside text reaches the document through textContent alone, so it stays text.
"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const ROW = 18;
const FATES = { delivered: "#e2622b", consumed: "#e9a23b", lost: "#c2185b", gated: "#7aa7d9", filtered: "#b9bec6" };

let profile; // of the chosen event
let zoomed = 0; // the node that fills the width
let order = "self";
let exact = -1; // a function picked from the table, which then overrides the search text
let matches = [];

const number = (n) => n.toLocaleString("en-US");
const percent = (weight) => `${(100 * weight / (profile.weight || 1)).toFixed(2)}%`;
const amount = (weight) => profile.unit === "nanoseconds" ? duration(weight) : `${number(weight)} ${profile.unit}`;

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step && unit < units.length - 1; unit++) value /= step;
  return `${number(Number(value.toPrecision(4)))} ${units[unit]}`;
}
const duration = (ns) => scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]);

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function hover(target, describe) {
  const tip = $("tip");
  target.onmouseleave = () => { tip.hidden = true; };
  target.onmousemove = (event) => {
    const lines = describe(event);
    tip.hidden = !lines;
    if (!lines) return;
    tip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", line)));
    tip.style.left = "0"; // measure it where nothing squeezes it
    const below = event.clientY + 18;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 8}px`;
  };
}

// Stats

function drawStats() {
  $("where").textContent = data.where ?? "none";
  for (const [name, value] of Object.entries(data.stats)) {
    const [tile, term] = [element("div"), element("dt", name)];
    tile.append(term, element("dd", value === null ? "unknown" : number(value), value ? "" : "none"));
    $("stats").append(tile);
    if (!FATES[name] || !value) continue;
    const [dot, part] = [element("i"), element("div")];
    dot.style.background = part.style.background = FATES[name];
    part.style.flexGrow = value;
    part.style.order = Object.keys(FATES).indexOf(name);
    term.prepend(dot);
    $("fate").append(part);
  }
}

// Flame graph. Node 0 is the root; a parent comes before its children, and siblings are in order of name.

function layOut(tree) {
  const count = tree.parent.length;
  const next = new Float64Array(count);
  tree.left = new Float64Array(count);
  tree.depth = new Uint32Array(count);
  tree.children = Array.from({ length: count }, () => []);
  for (let node = 1; node < count; node++) {
    const parent = tree.parent[node];
    tree.left[node] = next[node] = next[parent];
    next[parent] += tree.total[node];
    tree.depth[node] = tree.depth[parent] + 1;
    tree.children[parent].push(node);
  }
}

const nameOf = (node) => node ? profile.functions.name[profile.tree.function[node]] : "all";

function colour(node) {
  let hash = 0;
  for (const character of nameOf(node)) hash = (hash * 31 + character.codePointAt(0)) % 1009;
  const kind = node ? profile.functions.kind[profile.tree.function[node]] : "label";
  if (kind === "label") return "hsl(215 12% 82%)";
  if (kind === "python") return `hsl(${85 + hash % 40} 50% ${68 + hash % 9}%)`;
  if (kind === "kernel") return `hsl(${185 + hash % 30} 55% ${70 + hash % 9}%)`;
  return `hsl(${14 + hash % 32} 92% ${67 + hash % 9}%)`;
}

function drawFlame() {
  const { tree } = profile;
  const pixels = $("flame").clientWidth;
  const boxes = document.createDocumentFragment();
  let rows = 0;
  const draw = (node, left, width, className) => {
    const box = element("div", width * pixels > 24 ? nameOf(node) : "", className);
    box.classList.toggle("match", Boolean(matches[tree.function[node]]));
    box.dataset.node = node;
    box.style.cssText = `left:${100 * left}%;width:${100 * width}%;top:${ROW * tree.depth[node]}px;background:${colour(node)}`;
    boxes.append(box);
    rows = Math.max(rows, tree.depth[node] + 1);
  };
  for (let node = tree.parent[zoomed]; node >= 0; node = tree.parent[node]) draw(node, 0, 1, "frame above");
  for (const pending = [zoomed]; pending.length;) {
    const node = pending.pop();
    const width = tree.total[node] / tree.total[zoomed];
    if (!(width * pixels >= 1)) continue;
    draw(node, (tree.left[node] - tree.left[zoomed]) / tree.total[zoomed], width, "frame");
    for (const child of tree.children[node]) pending.push(child);
  }
  $("flame").replaceChildren(profile.weight ? boxes : element("p", "No samples were kept.", "quiet"));
  $("flame").style.height = rows ? `${ROW * rows}px` : "";
  $("reset").hidden = !zoomed;
}

function zoom(node) {
  zoomed = node;
  $("tip").hidden = true;
  drawFlame();
}

function describeFrame({ target }) {
  if (!target.dataset.node) return null;
  const { tree, functions } = profile;
  const node = Number(target.dataset.node);
  return [
    nameOf(node),
    functions.module[tree.function[node]],
    `total ${percent(tree.total[node])}, ${amount(tree.total[node])}`,
    `self ${percent(tree.self[node])}, ${amount(tree.self[node])}`,
  ];
}

// Text matches as it is typed, so that `operator[]` finds itself; between slashes it is a regular expression.
function matcher(text) {
  if (!/^\/.+\/$/.test(text)) return (name) => name.toLowerCase().includes(text.toLowerCase());
  const pattern = new RegExp(text.slice(1, -1));
  return (name) => pattern.test(name);
}

function matchedWeight() {
  const { tree } = profile;
  const covered = new Uint8Array(tree.parent.length);
  let weight = 0;
  for (let node = 1; node < covered.length; node++) {
    const inherited = covered[tree.parent[node]];
    covered[node] = inherited || matches[tree.function[node]];
    if (covered[node] && !inherited) weight += tree.total[node];
  }
  return weight;
}

function search() {
  const text = $("search").value.trim();
  matches = [];
  $("matched").textContent = "";
  try {
    if (text) {
      matches = profile.functions.name.map(exact < 0 ? matcher(text) : (_, index) => index === exact);
      $("matched").textContent = `${profile.tree.pruned ? "at least " : ""}${percent(matchedWeight())} matched`;
    }
  } catch (error) {
    $("matched").textContent = error.message;
  }
  drawFlame();
  drawTop();
}

// Top functions

function drawTop() {
  const { functions } = profile;
  const shown = [...functions.name.keys()]
    .filter((index) => functions.kind[index] !== "label" || functions.self[index])
    .filter((index) => exact >= 0 || !matches.length || matches[index])
    .sort((a, b) => functions[order][b] - functions[order][a] || functions.total[b] - functions.total[a]);
  $("top-note").textContent = shown.length > 200 ? `the first 200 of ${number(shown.length)}` : "";
  $("top").replaceChildren(...shown.slice(0, 200).map((index) => {
    const row = element("tr");
    for (const weight of [functions.self[index], functions.total[index]]) {
      const cell = element("td", percent(weight), "number");
      cell.style.background = `linear-gradient(to left, var(--wash) ${percent(weight)}, transparent 0)`;
      cell.title = amount(weight);
      row.append(cell);
    }
    row.append(element("td", functions.name[index]), element("td", functions.module[index], "module"));
    row.title = functions.name[index];
    row.onclick = () => {
      exact = index;
      $("search").value = functions.name[index];
      search();
    };
    return row;
  }));
  for (const button of document.querySelectorAll("[data-order]")) {
    button.classList.toggle("chosen", button.dataset.order === order);
  }
}

// Heat map. Row 0 holds the lowest addresses and is drawn at the bottom.

function drawHeat() {
  const { heat } = profile;
  $("heat-section").hidden = !heat;
  if (!heat) return;
  const rows = heat.addresses.length;
  const context = Object.assign($("heat"), { width: heat.counts[0].length, height: rows }).getContext("2d");
  const most = Math.max(...heat.counts.map((row) => Math.max(...row)));
  heat.counts.forEach((counts, row) => counts.forEach((count, column) => {
    if (!count) return;
    const level = Math.log1p(count) / Math.log1p(most);
    context.fillStyle = `hsl(${44 - 54 * level} 90% ${66 - 26 * level}%)`;
    context.fillRect(column, rows - 1 - row, 1, 1);
  }));
  const every = Math.ceil(rows / 8);
  $("addresses").replaceChildren(...heat.addresses.flatMap((address, row) => {
    if (row % every) return [];
    const label = element("div", address);
    label.style.bottom = `${100 * row / rows}%`;
    return [label];
  }));
  $("addresses").style.width = `${heat.addresses.at(-1).length}ch`;
  const span = heat.step * heat.counts[0].length;
  $("times").replaceChildren(...[0, 1, 2, 3, 4].map((quarter) => element("span", quarter ? duration(span * quarter / 4) : "0")));
  $("heat-note").textContent = `${size(heat.size)} a row, empty rows left out; up to ${number(most)} a cell`;
}

function describeCell({ offsetX, offsetY, target }) {
  const { heat } = profile;
  const row = target.height - 1 - Math.floor(offsetY / target.clientHeight * target.height);
  const column = Math.floor(offsetX / target.clientWidth * target.width);
  const count = heat.counts[row]?.[column];
  if (count === undefined) return null;
  return [
    `${number(count)} ${count === 1 ? "sample" : "samples"}`,
    `${size(heat.size)} from ${heat.addresses[row]}`,
    `${duration(column * heat.step)} to ${duration((column + 1) * heat.step)}`,
  ];
}

// The page

function show(index) {
  profile = data.profiles[index];
  [zoomed, exact] = [0, -1];
  layOut(profile.tree);
  $("title").textContent = profile.event;
  document.title = `${profile.event} · pyperfbpf`;
  $("subtitle").textContent = [`${number(profile.samples)} samples`, ...data.machine].join(" · ");
  $("flame-note").textContent = "click to zoom" +
    (profile.tree.pruned ? `; frames of ${amount(profile.tree.pruned)} or less are left out` : "");
  drawHeat();
  search();
}

$("event").append(...data.profiles.map(({ event }) => element("option", event)));
$("event").hidden = data.profiles.length < 2;
$("event").onchange = () => show($("event").selectedIndex);
$("flame").onclick = ({ target }) => { if (target.dataset.node) zoom(Number(target.dataset.node)); };
$("reset").onclick = () => zoom(0);
$("search").oninput = () => { exact = -1; search(); };
for (const button of document.querySelectorAll("[data-order]")) {
  button.onclick = () => { order = button.dataset.order; drawTop(); };
}
addEventListener("resize", drawFlame);
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== $("search")) {
    event.preventDefault();
    $("search").focus();
  } else if (event.key === "Escape") {
    [$("search").value, zoomed, exact] = ["", 0, -1];
    search();
  }
});
hover($("flame"), describeFrame);
hover($("heat"), describeCell);
drawStats();
show(0);
