// The filter, the gate, and what became of every sample, in plain words.

import { $, element, swatch } from "./dom.js";
import { counted, number } from "./words.js";

/** @import { Profile } from "./profile.js" */

/** Each count in Stats that is worth telling, with its words and, if it is a share of `seen`, its colour. */
const COUNTS = [
  ["seen", "taken"],
  ["delivered", "kept, and shown here", "var(--accent)"],
  ["consumed", "counted in the kernel", "var(--accent)"],
  ["filtered", "dropped by the filter", "#a9afb8"],
  ["undecided", "of those, for a value that could not be read"],
  ["gated", "dropped at the closed gate", "#6f9fd4"],
  ["lost", "lost for lack of room", "#d81b60"],
  ["missed", "more never reached the filter"],
  ["throttled", "throttling by the kernel"],
];

/** @param {Profile} profile */
export function drawAccount({ account, counted: inKernel, event }) {
  $("account").hidden = !account;
  if (!account) return;
  const { stats, where, gate, events } = account;
  const whose = events.length > 1 ? `${events.join(", ")}, together` : event;
  $("account-title").textContent = `What became of the samples of ${whose}`;
  $("where").textContent = where ?? "none";
  $("gate-row").hidden = !gate;
  $("gate").textContent = gate;

  const always = ["seen", "lost", inKernel ? "consumed" : "delivered", where && "filtered", gate && "gated"];
  const told = COUNTS.filter(([name]) => stats[name] || always.includes(name));
  $("stats").replaceChildren(
    ...told.map(([name, plain, colour]) => {
      const count = stats[name];
      const words = name === "consumed" && inKernel ? `${plain}, and shown here` : plain;
      const figure = name === "throttled" ? counted(count ?? 0, "times") : number(count ?? 0);
      const term = element("dt", "", colour && count ? swatch(colour, words) : words);
      const tile = element(
        "div",
        "",
        term,
        element("dd", count ? "" : "none", count === null ? "unknown" : figure),
      );
      return Object.assign(tile, { title: `stats.${name}` });
    }),
  );
  $("fate").replaceChildren(
    ...told
      .filter(([name, , colour]) => colour && stats[name])
      .map(([name, , colour]) => {
        const part = element("div");
        Object.assign(part.style, { background: colour, flexGrow: stats[name] });
        return part;
      }),
  );
}
