// Where the time goes: by class, phase and step.
import { bar, byClass, column, figure, share, tally, time, whereKnown } from "columns.js";
import { classRows, endToEnd, findItems, items, kernelNs, summary } from "data.js";
import { absent, byId, classLabel, goTo, link, remark } from "dom.js";
import { count, percent, whole } from "format.js";
import { showKernelsOf } from "kernels.js";
import { table } from "table.js";
import { visitStep } from "view.js";

const NO_KERNELS = {
  idle: ["idle", "Show why the GPU is idle"], copies: ["copies", "Show the copies"],
  unrecorded: ["unrecorded", "Show what the file does not cover"],
};

/** A class's name, which leads to its kernels on the row's `device`, or else on all GPUs. */
export function classLink(name, { device }) {
  if (name in NO_KERNELS) return link(classLabel(name), NO_KERNELS[name][1], () => goTo(NO_KERNELS[name][0]));
  return link(classLabel(name), "Show its kernels", () => showKernelsOf({ name, device }));
}

export const goToStep = (step) => visitStep(step, findItems("steps", (i) => items.step[i] === step.step)[0]);

function showClasses(device, rows) {
  const [idle, copies, unrecorded] = Object.keys(NO_KERNELS).map((name) => rows.find((row) => row.name === name));
  const blank = { missing: () => "" }, unknown = { time_ns: null, share: null, launches: null, summed_ns: null };
  Object.assign(idle, summary.idle ? { launches: null, summed_ns: null } : unknown);
  if (unrecorded) Object.assign(unrecorded, { launches: null, summed_ns: null });
  if (endToEnd && !copies.launches) Object.assign(copies, unknown);
  if (summary.devices.length > 1) for (const row of rows) row.device = device.device;
  table("classes", rows, [
    column(summary.devices.length > 1 ? `Class on GPU ${device.device}` : "Class", "name", { show: classLink }),
    time("Time", "time_ns", { first: true }),
    figure("Share", "share", percent),
    column("", "time_ns", { kind: "chart", show: (ns, row) => bar({ [row.name]: ns }, rows[0].time_ns), ...blank }),
    tally("Launches", "launches", blank),
    time("Summed", "summed_ns", blank),
  ], { cards: false, size: rows.length });
}

function showPhases() {
  const rows = Object.entries(summary.phases).map(([name, phase]) => ({ name, ...phase }));
  if (!rows.length) {
    return absent("phases", "Phases are unknown, since no operators or ranges show them. Record with the PyTorch " +
      "profiler and `ProfilerActivity.CPU`, or name ranges `forward`, `backward` and `optimizer`.");
  }
  const others = summary.data.n_launches - rows.reduce((sum, row) => sum + row.launches, 0);
  table("phases", rows, [
    column("Phase", "name"), time("Kernel time", "time_ns", { first: true }), share("Share", "time_ns", kernelNs),
    tally("Launches", "launches"), time("Summed", "summed_ns"), { ...byClass(rows), kind: "text wide" },
  ], { note: others ? `The phase of ${count(others, "other launch", "other launches")} is unknown.` : null });
}

/** A server's typical step of each kind. */
function showKinds() {
  const rows = summary.per_step.kinds.map((kind) => {
    const parts = Object.entries(kind.summed_ns).filter(([name, ns]) => ns && !(name in NO_KERNELS));
    const classes = Object.fromEntries(parts.sort(([, a], [, b]) => b - a));
    return { ...kind, classes, time_ns: parts.reduce((sum, [, ns]) => sum + ns, 0) };
  });
  if (!rows.length) return;
  const between = (title, key) => tally(title, (row) => row[key]?.[1], {
    show: (_, row) => [...new Set(row[key])].map(whole).join(" to "),
  });
  table("kinds", rows, [
    column("Kind", "kind"), tally("Steps", "steps", { first: true }),
    ...whereKnown(rows, [between("Requests", "requests"), between("Tokens", "tokens")]),
    time("Median duration", "duration_ns"), time("Summed per step", "time_ns"), { ...byClass(rows), kind: "text wide" },
  ], { note: "Summed per step is the mean over a kind's steps of their kernels' durations. Steps that are cut short " +
    "are left out here." });
}

function showSteps() {
  const rows = summary.steps, stepName = (step) => `step ${step.step}`;
  if (!rows.length) {
    return absent("steps", "Nothing in the profile shows where a step begins. Record with the PyTorch profiler, " +
      "and call `prof.step()` after each iteration.");
  }
  const phases = Object.keys(summary.phases);
  table("steps", rows, [
    column("Step", "step", { show: (_, step) => link(stepName(step), "Zoom to it", () => goToStep(step)) }),
    ...whereKnown(rows, [column("Kind", "kind"), tally("Requests", "requests"), tally("Tokens", "tokens")]),
    time("Duration", (step) => (endToEnd ? null : step.duration_ns), { first: !endToEnd }),
    time("Kernel time", "time_ns", { first: endToEnd }),
    ...(rows.some((step) => step.summed_ns > 1.001 * step.time_ns) ? [time("Summed", "summed_ns")] : []),
    ...phases.map((name) => time(name[0].toUpperCase() + name.slice(1), (step) => step.phases[name] ?? 0)),
    tally("Launches", "launches"), { ...byClass(rows), kind: "text wide" },
  ], {
    noun: "step", size: 10, search: rows.length > 10 ? (step) => `${stepName(step)} ${step.kind ?? ""}` : null,
    note: "A step's duration runs from its start to the next one's, or where none follows, to the end of its last launch." +
      (phases.length ? " Its phases are plain sums of kernel durations." : ""),
  });
}

export function showTime() {
  summary.devices.forEach((device, index) => showClasses(device, classRows[index]));
  byId("classes").append(remark(
    "Choose a class to see its kernels. In Time, kernels that run at once share that time equally, and copies count " +
    "only while no kernel runs. Share is of the whole table, so it can be below a share of the kernel time. " +
    "Summed is the plain sum of durations. A launch is unsure if no rule gives its class and the model is not sure of it." +
    (summary.graphs.count ? " So is a CUDA graph that the file times as a whole, which is no launch." : "")));
  const fine = Object.entries(summary.l2_time_ns).map(([name, time_ns]) => ({ name, time_ns }));
  byId("fine").hidden = !fine.length;
  table("fine-classes", fine, [
    column("Fine class", "name", { kind: "text wide" }), time("Time", "time_ns", { first: true }),
    share("Share of kernel time", "time_ns", kernelNs),
  ]);
  showPhases();
  showKinds();
  showSteps();
}
