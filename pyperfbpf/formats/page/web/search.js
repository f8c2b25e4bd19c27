// The search box: which functions match, and how much of the selection they cover.

import { weightUnder } from "./calls.js";
import { $ } from "./dom.js";
import { percent } from "./words.js";

/** @import { View } from "./figures.js" */

/**
 * Text matches as it is typed, so that `operator[]` finds itself. After a slash comes a regular expression,
 * which ignores case until a second slash closes it and gives its own flags.
 * @param {string} text
 * @returns {(name: string) => boolean}
 */
function matcher(text) {
  const lower = text.toLowerCase();
  if (!text.startsWith("/")) return (name) => name.toLowerCase().includes(lower);
  const [, source, flags] = text.match(/^\/(.+)\/([gimsu]*)$/) ?? ["", text.slice(1), "i"];
  const pattern = new RegExp(source, flags.replace("g", ""));
  return (name) => pattern.test(name);
}

/**
 * Returns a mark for each function that matches by its name, its module or its file, or null without a search.
 * @param {View} view
 */
export function drawSearch({ profile, state, figures, change }) {
  const box = /** @type {HTMLInputElement} */ ($("search"));
  if (box.value !== state.search) box.value = state.search;
  box.oninput = () => change({ search: box.value }, { replace: true });
  $("matched").textContent = "";
  const text = state.search.trim();
  if (text === "" || text === "/") return null;
  let matches;
  try {
    matches = matcher(text);
  } catch {
    $("matched").textContent = "not a valid regular expression";
    return null;
  }
  const marked = Uint8Array.from(profile.functions, ({ name, module, file }) =>
    Number([name, module, file].some((each) => each && matches(each))),
  );
  const shares = (figures.runs ?? [figures.tally]).map((tally) =>
    percent(weightUnder(profile.tree, tally, marked), tally.whole),
  );
  $("matched").textContent = `${profile.tree.shortened ? "at least " : ""}${shares.join(" → ")} matched`;
  return marked;
}
