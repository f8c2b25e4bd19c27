// One event's data, unpacked. The Python modules in the folder above say what each part means.

import { unpackIndices, unpackWeights } from "./packing.js";

/**
 * @typedef {object} Account What became of the samples of one event, or of several together.
 * @property {string[]} events
 * @property {Record<string, number | null>} stats
 * @property {string | null} where
 * @property {string | null} gate
 *
 * @typedef {{name: string, module: string, kind: string, file: string, key: string}} Func
 * @typedef {{name: string, unit: string, missing: number, values: Float64Array, total: number}} Measure
 * @typedef {{name: string, values: string[], ofContext: Uint32Array}} Facet
 * @typedef {{step: number, ticks: number, coarsened: boolean}} Time
 * @typedef {Awaited<ReturnType<typeof loadTree>>} Tree
 * @typedef {Awaited<ReturnType<typeof loadHeat>>} Heat
 *
 * @typedef {object} Profile
 * @property {string} event
 * @property {Account | undefined} account
 * @property {boolean} counted Whether the kernel counted the samples instead of delivering them.
 * @property {number[] | undefined} compared In a comparison, how many samples the old and the new run have.
 * @property {number} samples
 * @property {Func[]} functions
 * @property {Map<string, number>} byKey
 * @property {{files: string[], file: Uint32Array, line: Uint32Array}} sites
 * @property {Tree} tree
 * @property {Record<"tick" | "context" | "node" | "block", Uint32Array>} rows In order of time.
 * @property {Float64Array} counts How many samples each row is.
 * @property {boolean} rowsAreSamples Whether every count is 1.
 * @property {Measure[]} measures
 * @property {number} contexts
 * @property {Facet[]} facets
 * @property {Time | null} time
 * @property {Heat | null} heat
 */

/**
 * @param {any} data
 * @returns {Promise<Profile>}
 */
export async function loadProfile(data) {
  const [rows, counts, sites, heat, measures, facets] = await Promise.all([
    unpackAll(data.rows, ["tick", "context", "node", "block"]),
    unpackWeights(data.rows.count),
    unpackAll(data.sites, ["function", "file", "line"]),
    data.heat && loadHeat(data.heat),
    Promise.all(data.measures.map(loadMeasure)),
    Promise.all(data.facets.map(loadFacet)),
  ]);
  // With a period of 1, weighing by samples would change nothing.
  const counting = measures.some(
    ({ name, total }) => name === "samples" || (name === "period" && total === data.samples),
  );
  if (!data.compared && !counting) {
    measures.push({ name: "samples", unit: "samples", missing: 0, values: counts, total: data.samples });
  }
  const { functions, byKey } = listFunctions(data.functions);
  const tree = await loadTree(data.tree, sites.function, functions.length);
  const { files } = data.sites;
  const rowsAreSamples = counts.length === data.samples && !counts.includes(0);
  return {
    ...data,
    functions,
    byKey,
    sites: { ...sites, files },
    tree,
    rows,
    counts,
    rowsAreSamples,
    measures,
    facets,
    heat,
  };
}

/**
 * @template {string} Name
 * @param {any} packed
 * @param {Name[]} names
 * @returns {Promise<Record<Name, Uint32Array>>}
 */
async function unpackAll(packed, names) {
  const pairs = names.map(async (name) => [name, await unpackIndices(packed[name])]);
  return Object.fromEntries(await Promise.all(pairs));
}

/** @param {any} measure */
async function loadMeasure(measure) {
  return { ...measure, values: await unpackWeights(measure.values) };
}

/** @param {any} facet */
async function loadFacet(facet) {
  return { ...facet, ofContext: await unpackIndices(facet.ofContext) };
}

/** @param {{shift: number, names: string[]}} heat */
async function loadHeat(heat) {
  return { ...heat, ...(await unpackAll(heat, ["process", "high", "low", "band", "bandName"])) };
}

/**
 * Each function gets a short key for the address bar. It is a hash of the function's names, so that a link
 * still means the same function after the page has been written again from another run.
 * @param {Record<"name" | "module" | "kind" | "file", string[]>} columns
 */
function listFunctions({ name, module, kind, file }) {
  /** @type {Map<string, number>} */
  const byKey = new Map();
  const functions = name.map((_, index) => {
    const text = `${name[index]}\n${module[index]}\n${file[index]}`;
    let hash = 2166136261;
    for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 16777619) >>> 0;
    while (byKey.has(hash.toString(36))) hash++;
    const key = hash.toString(36);
    byKey.set(key, index);
    return { name: name[index], module: module[index], kind: kind[index], file: file[index], key };
  });
  return { functions, byKey };
}

/**
 * @param {{shortened: boolean}} packed
 * @param {Uint32Array} functionOfSite
 * @param {number} functions
 */
async function loadTree(packed, functionOfSite, functions) {
  const { parent, site } = await unpackAll(packed, ["parent", "site"]);
  const size = parent.length;
  const func = new Int32Array(size).fill(-1);
  // The children of a node are those from firstChild[node] up to firstChild[node + 1].
  const firstChild = new Uint32Array(size + 1);
  firstChild[0] = 1;
  for (let node = 1; node < size; node++) {
    func[node] = functionOfSite[site[node]];
    firstChild[parent[node] + 1]++;
  }
  for (let node = 1; node <= size; node++) firstChild[node] += firstChild[node - 1];

  // A node is outermost if its function is not among its callers. Only those count towards a function's total.
  const outermost = new Uint8Array(size);
  const open = new Uint32Array(functions);
  const next = firstChild.slice();
  for (let node = 0; node || next[0] < firstChild[1]; ) {
    if (next[node] < firstChild[node + 1]) {
      node = next[node]++;
      outermost[node] = open[func[node]]++ ? 0 : 1;
    } else {
      open[func[node]]--;
      node = parent[node];
    }
  }
  return { size, parent, site, func, firstChild, outermost, shortened: packed.shortened };
}

/**
 * @param {Heat} heat
 * @param {number} block
 */
export function addressOf(heat, block) {
  return (BigInt(heat.high[block]) << 32n) | BigInt(heat.low[block]);
}

/**
 * @param {Profile} profile
 * @param {string} name
 */
export function facetNamed(profile, name) {
  return profile.facets.find((facet) => facet.name === name);
}
