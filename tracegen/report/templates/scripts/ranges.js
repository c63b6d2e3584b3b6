// Time per module type and per range. A range leads to its marks on the timeline.
import { byClass, named, share, tally, time } from "columns.js";
import { eachItem, findItems, items, kernelNs, nameOf, summary, timeline } from "data.js";
import { absent, link } from "dom.js";
import { count } from "format.js";
import { table } from "table.js";
import { goToStep } from "time.js";
import { highlight } from "view.js";

const MOST_LISTED = 500; // as in summary.py

function enclosing(id, noun, rows, more = [], note = "") {
  const first = !more.some((column) => column.first);
  table(id, rows, [
    named("Name", "name"), ...more, time("Kernel time", "time_ns", { first }),
    share("Share", "time_ns", kernelNs), time("Self time", "own_ns"), byClass(rows),
  ], {
    noun, search: (row) => row.name,
    note: `Kernel time counts all that was launched inside a ${noun}. Self time leaves out the ${noun}s nested in it.` +
      note,
  });
}

export function showRanges() {
  if (summary.modules.length) enclosing("modules", "module", summary.modules);
  else absent("modules", "The profile names no modules. The PyTorch profiler records them with `with_stack=True`.");

  const counts = new Uint32Array(timeline.names.length), marks = new Map();
  eachItem("ranges", (i) => counts[items.name[i]]++);
  counts.forEach((n, id) => n && marks.set(timeline.names[id], n + (marks.get(timeline.names[id]) ?? 0)));
  const listed = new Set(summary.ranges.map((range) => range.name));
  // The summary has times for the longest ranges only. The others can still be found, and seen on the timeline.
  const copies = new Map(timeline.copiesByRange), complete = listed.size < MOST_LISTED;
  const others = [...new Set([...marks.keys(), ...copies.keys()])].filter((name) => !listed.has(name))
    .map((name) => ({ name, classes: {}, ...(complete && copies.has(name) ? { time_ns: 0, own_ns: 0 } : {}) }));
  const steps = new Map(summary.steps.map((step) => [`ProfilerStep#${step.step}`, step]));
  const visit = (name) => (marks.has(name)
    ? highlight(name, findItems("ranges", (i) => nameOf(i) === name)) : goToStep(steps.get(name)));
  if (!listed.size && !others.length) {
    return absent("ranges", "No launch or copy lies in a range. Mark parts of your program with " +
      "`torch.profiler.record_function`, or with NVTX for Nsight.");
  }
  enclosing("ranges", "range", [...summary.ranges, ...others], [
    tally("On the timeline", ({ name }) => marks.get(name) ?? (steps.has(name) ? 1 : null), {
      bare: true, missing: () => "", show: (n, { name }) => link(count(n, "time"), "Zoom to it", () => visit(name)),
    }),
    ...(copies.size ? [
      tally("Copies", ({ name }) => copies.get(name)?.[0] ?? 0),
      time("Copy time", ({ name }) => copies.get(name)?.[1] ?? 0, { first: !listed.size }),
    ] : []),
  ], copies.size ? " Copy time is the plain sum over the copies and memsets that were called in it." : "");
}
