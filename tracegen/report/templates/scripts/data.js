// Unpacks the page's data. tracegen/report/timeline.py describes the timeline's items and lanes.
const TYPES = { "<f8": Float64Array, "<i4": Int32Array, i1: Int8Array };

function fromBase64(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
  const binary = atob(text), bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}
const unpack = (text) => new Response(new Response(fromBase64(text)).body.pipeThrough(new DecompressionStream("gzip")));
const column = async ([key, [type, text]]) => [key, new TYPES[type](await unpack(text).arrayBuffer())];

const packed = JSON.parse(document.getElementById("data").textContent);
export const { summary, classRows, timeline } = await unpack(packed.figures).json();
export const items = Object.fromEntries(await Promise.all(Object.entries(packed.columns).map(column)));
export const { lanes } = timeline;

/** The time in which a kernel or a whole graph ran, of which most shares on the page are taken. */
export const kernelNs =
  [summary.graphs, ...Object.values(summary.sources)].reduce((sum, part) => sum + part.time_ns, 0) || 1;
/** Nsight Compute records no start times, so its launches are laid end to end. */
export const endToEnd = summary.data.flags.includes("end_to_end");

export const start = items.gap;
for (let i = 1; i < start.length; i++) start[i] += start[i - 1];
export const endOf = (i) => start[i] + items.duration[i];

/** The latest end so far in each item's lane, by which the first item in view is found. */
export const reach = new Float64Array(start.length);
for (const lane of lanes) {
  for (let i = lane.first, latest = -Infinity; i < lane.end; i++) reach[i] = latest = Math.max(latest, endOf(i));
}

/** The lane's first item whose entry in `values`, which is `start` or `reach`, lies above `time`; else `lane.end`. */
export function firstAbove(values, lane, time) {
  let low = lane.first, high = lane.end;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] > time) high = middle; else low = middle + 1;
  }
  return low;
}

export const laneOf = (i) => lanes.find((lane) => i < lane.end);
export const isMark = (lane) => lane.kind === "steps" || lane.kind === "ranges";
export const rowOf = (i) => timeline.rows[items.row[i]];
export const nameOf = (i) => (rowOf(i) === "step" ? `step ${items.step[i]}` : timeline.names[items.name[i]]);

const shortNames = new Map(timeline.shortNames.map((short, id) => [timeline.names[id], short]));
/** A kernel's name without the common namespaces, cut short. Other names stay as they are. */
export const shorten = (name) => shortNames.get(name) ?? name;

const differences = new Map(timeline.differences.map((words, id) => [timeline.names[id], words]));
/** The words that tell a kernel from others of the same short name, if there are any. */
export const differenceOf = (name) => differences.get(name);

/** Calls `visit` with each item of one kind, and its lane: steps, ranges, launches, graphs, copies or unrecorded. */
export function eachItem(kind, visit) {
  for (const lane of lanes) if (lane.kind === kind) for (let i = lane.first; i < lane.end; i++) visit(i, lane);
}

/** The items of one kind that pass `test`, in order of time. */
export function findItems(kind, test) {
  const found = [];
  eachItem(kind, (i, lane) => test(i, lane) && found.push(i));
  return found.sort((a, b) => start[a] - start[b]);
}
