// Totals of any choice of launches, and the operators of each kernel, from the timeline's columns.
import { eachItem, endOf, firstAbove, items, lanes, start, summary, timeline } from "data.js";

/** Each launch's time, in which kernels that run at once on a GPU share equally, as in `own_time` of summary.py. */
function ownTimes() {
  const own = new Float64Array(start.length);
  for (const { device } of summary.devices) {
    const ran = lanes.filter((lane) => lane.device === device && ["launches", "graphs"].includes(lane.kind))
      .flatMap(({ first, end }) => Array.from({ length: end - first }, (_, i) => first + i));
    const edges = new Float64Array(2 * ran.length), all = { first: 0, end: edges.length };
    ran.forEach((i, n) => { edges[2 * n] = start[i]; edges[2 * n + 1] = endOf(i); });
    edges.sort();
    const at = (time) => firstAbove(edges, all, time) - 1;
    const opened = new Int32Array(edges.length), shared = new Float64Array(edges.length);
    const from = ran.map((i) => at(start[i])), to = ran.map((i) => at(endOf(i)));
    from.forEach((edge, n) => { opened[edge]++; opened[to[n]]--; });
    for (let edge = 1, running = 0; edge < edges.length; edge++) {
      running += opened[edge - 1];
      shared[edge] = shared[edge - 1] + (edges[edge] - edges[edge - 1]) / Math.max(running, 1);
    }
    ran.forEach((i, n) => { own[i] = shared[to[n]] - shared[from[n]]; });
  }
  return own;
}
let own;

const add = (totals, key, ns) => { totals[key] = (totals[key] ?? 0) + ns; };
const longestFirst = (totals) => Object.entries(totals).sort(([, a], [, b]) => b - a);

/** Rows like those of `summary.kernels`, of the launches that pass `test(item, lane)`. */
export function kernelsOf(test) {
  own ??= ownTimes();
  const rows = new Map();
  eachItem("launches", (i, lane) => {
    if (!test(i, lane)) return;
    const name = timeline.names[items.name[i]];
    if (!rows.has(name)) rows.set(name, { name, launches: 0, time_ns: 0, summed_ns: 0, classes: {}, sources: {} });
    const row = rows.get(name);
    row.launches++;
    row.time_ns += own[i];
    row.summed_ns += items.duration[i];
    add(row.classes, timeline.rows[items.row[i]], own[i]);
    add(row.sources, timeline.sources[items.source[i]], own[i]);
  });
  return [...rows.values()].map((row) => ({
    ...row, classes: Object.fromEntries(longestFirst(row.classes)),
    sources: longestFirst(row.sources).map(([source]) => source),
  }));
}

/** The first of `summary.operators` that has the operator, shapes and types of a launch's call; else -1. */
export const callOf = (i) => timeline.places[items.place[i]][3];

const placesOf = timeline.shortNames.map(() => new Set());
eachItem("launches", (i) => placesOf[items.name[i]].add(items.place[i]));

/** The names of the operators that launched each kernel, and the names of the kernels of each call. */
export const operatorsByKernel = new Map(), kernelsByCall = summary.operators.map(() => new Set());
placesOf.forEach((places, id) => {
  const operators = new Set();
  for (const place of places) {
    const [operator, , , call] = timeline.places[place];
    operators.add(operator).add(summary.operators[call]?.operator);
    kernelsByCall[call]?.add(timeline.names[id]);
  }
  operatorsByKernel.set(timeline.names[id], [...operators].filter(Boolean));
});
