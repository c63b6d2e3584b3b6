// Why the GPU is idle: idle time, its longest gaps, copies and communication.
import { column, figure, longText, named, share, tally, time } from "columns.js";
import { endToEnd, findItems, nameOf, summary } from "data.js";
import { absent, byId, element, link } from "dom.js";
import { bytes, duration, percent, rate } from "format.js";
import { table } from "table.js";
import { highlight, visitGap } from "view.js";

const RECORD = "Record with Nsight Systems or the PyTorch profiler.";
const IDLE_PARTS = {
  waiting_for_host_ns: "Waiting for the host, which had not yet made the next launch",
  other_ns: "Already launched: latency, or waiting for work that the profile does not show",
  unknown_ns: "Cause unknown, since the profile lacks the host's call",
};
const COMMUNICATION_PARTS = {
  exposed_ns: "Exposed: no other kernel ran meanwhile",
  overlapped_ns: "Overlapped with other kernels",
  unknown_ns: "Unknown: beside a graph or other work whose kernels the file lacks",
};

/** A sentence with a total, over a table of the parts that it divides into. */
function showParts(id, sentence, total, parts) {
  const rows = Object.entries(parts).map(([key, name]) => ({ name, time_ns: total[key] }));
  byId(id).append(element("p", {}, sentence));
  if (!total.time_ns) return;
  table(id, rows.filter((row) => row.time_ns), [
    column("Of that", "name", { kind: "words" }), time("Time", "time_ns", { first: true }),
    share("Share", "time_ns", total.time_ns),
  ]);
}

function showGaps() {
  if (endToEnd) return absent("gaps", `Gaps are unknown, since the file has no start times. ${RECORD}`);
  if (!summary.gaps.length) return absent("gaps", "There is no idle gap between the first launch and the last.");
  table("gaps", summary.gaps, [
    time("Gap", "duration_ns", {
      first: true, show: (ns, gap) => link(duration(ns), "Zoom to it", () => visitGap(gap)),
    }),
    time("Start", "start_ns"),
    ...(summary.devices.length > 1 ? [figure("GPU", "device", String)] : []),
    ...(summary.steps.length ? [figure("Step", "step", String)] : []),
    time("Waiting for the host", "waiting_for_host_ns"),
    column("The host was in", "host", { kind: "text", show: longText }),
    named("Next on the GPU", "after", { kind: "text minor" }),
  ], { noun: "gap", size: 10, note: "Choose a gap to see it on the timeline." });
}

/** The bytes at which a class of sizes begins, such as "under 4 kB" or "1 to 100 MB". */
function leastBytes({ size }) {
  const [, number, unit] = size.match(/^(\d+).*?([kM])B/) ?? [];
  return size === "unknown" ? null : unit ? number * { k: 1e3, M: 1e6 }[unit] : 0;
}

function showCopies() {
  const { copies } = summary;
  byId("sizes").hidden = !copies.length;
  if (!copies.length) {
    return absent("copies", endToEnd ? `Copies are unknown, since the file holds kernels only. ${RECORD}`
      : "The profile has no copies or memsets.");
  }
  const visit = (kind) => highlight(kind, findItems("copies", (i) => nameOf(i) === kind));
  const kind = column("Kind", "kind", {
    kind: "text", show: (name) => link(name, "Show on the timeline", () => visit(name)),
  });
  const totals = [time("Summed", "summed_ns", { first: true }), tally("Count", "count")];
  table("copies", copies, [kind, ...totals, figure("Size in all", "bytes", bytes), figure("GB/s", "gb_per_s", rate)], {
    note: "H is the host, D the device, and P another device, so HtoD copies from the host to the GPU.",
  });
  const sizes = copies.flatMap((copy) => copy.sizes.map((size) => ({ kind: copy.kind, ...size })));
  const size = column("Size of each", leastBytes, { kind: "words", show: (_, row) => row.size });
  table("copy-sizes", sizes, [kind, size, ...totals]);
}

function showUnrecorded(span) {
  const { unrecorded } = summary.time_ns, visit = () => highlight("unrecorded", findItems("unrecorded", () => true));
  byId("unrecorded").hidden = !unrecorded;
  if (!unrecorded) return;
  byId("unrecorded").append("Another ", link(duration(unrecorded), "Show on the timeline", visit),
    `, ${percent(unrecorded / span)} of the time, is unrecorded and does not count as idle: the profiler was paused, ` +
    "or the file lacks the kernels of calls that the host made.");
}

export function showIdle() {
  const { idle, communication } = summary, span = summary.devices.reduce((sum, device) => sum + device.span_ns, 0);
  if (idle) {
    const subject = summary.devices.length > 1 ? "Added up, the GPUs were" : "The GPU was";
    const sentence =
      `${subject} idle for ${duration(idle.time_ns)}, ${percent(idle.time_ns / (span || 1))} of the time.`;
    showParts("idle-time", sentence, idle, IDLE_PARTS);
  } else absent("idle-time", `Idle time is unknown, since the file has no start times. ${RECORD}`);
  showUnrecorded(span);
  showGaps();
  showCopies();
  if (communication) {
    const sentence = `Communication ran for ${duration(communication.time_ns)}.`;
    showParts("communication", sentence, communication, COMMUNICATION_PARTS);
  } else if (summary.devices.some((device) => device.launches.communication)) {
    absent("communication", `Its overlap with other kernels is unknown, since the file has no start times. ${RECORD}`);
  } else absent("communication", "No launch or copy is known to communicate with another GPU.");
}
