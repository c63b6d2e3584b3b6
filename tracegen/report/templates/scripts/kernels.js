// The table of all kernels, which leads to their launches on the timeline.
import { column, longName, share, tally, time } from "columns.js";
import { findItems, items, kernelNs, shorten, summary, timeline } from "data.js";
import { byId, classLabel, code, element, goTo, link } from "dom.js";
import { ORIGINS, count, duration } from "format.js";
import { callOf, kernelsOf, operatorsByKernel } from "launches.js";
import { table } from "table.js";
import { highlight } from "view.js";

const [classMenu, gpuMenu] = ["Class", "GPU"].map((title) =>
  element("select", { "aria-label": title, onchange: () => setRows(chosenRows()) }));
const chosenCall = element("p", { id: "chosen-call", hidden: "" });
let setRows, call = -1;

/** A test for the launches of the chosen class, GPU and operator. */
function chosen() {
  const row = timeline.rows.indexOf(classMenu.value), device = gpuMenu.value ? Number(gpuMenu.value) : null;
  return (i, lane) =>
    (row < 0 || items.row[i] === row) && (device ?? lane.device) === lane.device && (call < 0 || callOf(i) === call);
}
const chosenRows = () => (classMenu.value || gpuMenu.value || call >= 0 ? kernelsOf(chosen()) : summary.kernels);

/** Changes the choice, and returns its rows. */
function choose(name, device, newCall) {
  [classMenu.value, gpuMenu.value, call] = [name, device, newCall];
  chosenCall.hidden = call < 0;
  if (call >= 0) {
    const { operator, shapes, dtypes } = summary.operators[call];
    chosenCall.replaceChildren("Only the launches of ", code(`${operator} ${shapes} ${dtypes}`), " ",
      element("button", { onclick: () => setRows(choose(classMenu.value, gpuMenu.value, -1)) }, "Show all operators"));
  }
  return chosenRows();
}

function showLaunches({ name }) {
  const named = timeline.names.map((other) => other === name), test = chosen();
  highlight(shorten(name), findItems("launches", (i, lane) => named[items.name[i]] && test(i, lane)));
}

/** Brings the reader to the kernels of a class, of a GPU, or of a call as `callOf` numbers it. */
export function showKernelsOf({ name = "", device = "", call = -1 }) {
  setRows(choose(name, device, call));
  goTo("what-ran", classMenu);
}

/** A kernel's name, which opens to the whole name and its operators. */
export function kernelName(name) {
  const operators = operatorsByKernel.get(name);
  return longName(name, () => operators.length > 0 && element("div", {}, "Launched by ", code(operators.join(", "))));
}
/** The text by which a kernel is found. */
export const kernelText = (name) => [name, shorten(name), ...operatorsByKernel.get(name)].join(" ");

/** The first of a list, and how many more there are. */
const leading = (names, show) => element("span", { title: names.join(", ") },
  show(names[0]), names.length > 1 && element("span", { class: "quiet" }, ` +${names.length - 1}`));

function showGraphs() {
  const { graphs } = summary, visit = () => highlight("CUDA graphs", findItems("graphs", () => true));
  if (!graphs.count) return;
  byId("kernels").append(element("p", { id: "graphs" },
    link(count(graphs.count, "CUDA graph"), "Show on the timeline", visit),
    ` ran for ${duration(graphs.summed_ns)}. The file times each as a whole, so their kernels are not listed here, ` +
    "and their time counts as unsure."));
}

export function showKernels() {
  showGraphs();
  const classes = Object.keys(summary.time_ns).filter((name) => name !== "copies" &&
    (["communication", "unsure"].includes(name) || summary.devices.some((device) => device.launches[name])));
  classMenu.append(new Option("All classes", ""), ...classes.sort().map((name) => new Option(name)));
  gpuMenu.append(new Option("All GPUs", ""), ...summary.devices.map(({ device }) => new Option(`GPU ${device}`, device)));
  gpuMenu.hidden = summary.devices.length < 2;
  byId("kernels").append(chosenCall);
  const origins = (kernel) => kernel.sources.map((source) => ORIGINS[source]);
  setRows = table("kernels", summary.kernels, [
    column("Kernel", (kernel) => shorten(kernel.name), {
      kind: "text wide", show: (_, kernel) => kernelName(kernel.name),
    }),
    time("Time", "time_ns", { first: true }),
    share("Share", "time_ns", kernelNs),
    time("Summed", "summed_ns", { hint: "The plain sum of its durations in launches.csv" }),
    tally("Launches", "launches", {
      bare: true,
      show: (n, kernel) => link(count(n, "launch", "launches"), "Show on the timeline", () => showLaunches(kernel)),
    }),
    time("Mean", (kernel) => kernel.summed_ns / kernel.launches, { hint: "The mean duration of a launch" }),
    column("Class", (kernel) => Object.keys(kernel.classes)[0], {
      bare: true, show: (_, kernel) => leading(Object.keys(kernel.classes), classLabel),
    }),
    column("Class from", (kernel) => origins(kernel)[0], { show: (_, kernel) => leading(origins(kernel), String) }),
  ], {
    noun: "kernel", tools: [classMenu, gpuMenu], prompt: "Find kernels by name, operator or class",
    search: (kernel) => `${kernelText(kernel.name)} ${Object.keys(kernel.classes).join(" ")}`,
    searched: () => (classMenu.value || call >= 0 ? choose("", gpuMenu.value, -1) : null),
    note: "Choose a name to see all of it, or its launches to see them on the timeline. In Time, kernels that run at " +
      "once share that time equally. Summed is the plain sum of the durations in `launches.csv`. Shares, here and " +
      "below, are of the time in which a kernel ran, on all GPUs. A matching launch is one with the same kernel, grid " +
      "and block whose operator is known. +1 means that some launches have one other class or origin.",
  });
}
