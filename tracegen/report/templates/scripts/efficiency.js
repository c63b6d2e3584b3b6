// Whether it is efficient: rates from recorded shapes per class and operator, and measured utilisation.
import { column, figure, gpuColumn, tally, time, whereKnown } from "columns.js";
import { summary, timeline } from "data.js";
import { absent, byId, classLabel, code, element, link } from "dom.js";
import { count, percent, rate } from "format.js";
import { showKernelsOf } from "kernels.js";
import { kernelsByCall } from "launches.js";
import { showRoofline } from "roofline.js";
import { table } from "table.js";
import { classLink } from "time.js";

const SHAPES = "Record with the PyTorch profiler and `record_shapes=True`.";
const ABOVE = "▲ marks a rate above the GPU's peak. The notes above say why.";

const ofPeak = (share, row) => (row.above_peak
  ? element("span", { class: "above", title: "Above the GPU's peak" }, `▲ ${percent(share)}`) : percent(share));
const RATES = [
  figure("TFLOP/s", "tflops", rate), figure("GB/s", "gb_per_s", rate), column("Bound by", "bound"),
  figure("Share of peak", "share_of_peak", percent, { show: ofPeak }),
];
const SAVED = time("Saved at peak",
  (row) => (row.share_of_peak == null ? null : row.time_ns * Math.max(1 - row.share_of_peak, 0)),
  { hint: "How much less time it would take at the GPU's peak rate" });
const ratesNote = (text, rows) => (rows.some((row) => row.above_peak) ? `${text} ${ABOVE}` : text);

function operatorName(_, { operator: name, shapes, dtypes }) {
  const inputs = element("span", { class: "quiet" }, ` ${shapes}`);
  return element("details", {}, element("summary", {}, code(name), inputs),
    element("div", {}, code(name), element("div", {}, "Shapes: ", code(shapes || "unknown")),
      element("div", {}, "Types: ", code(dtypes || "unknown"))));
}

function showRates({ classes, gpus }, operators) {
  const names = new Set(classes.map((row) => row.gpu));
  for (const name of names) {
    if (names.size > 1) byId("roofline").append(element("p", {}, element("strong", {}, name ?? "An unnamed GPU")));
    showRoofline(operators.filter((row) => row.gpu === name), gpus.find((gpu) => gpu.name === name));
  }
  table("class-rates", classes, [
    column("Class", "l1", { show: classLink }), ...gpuColumn(classes), time("Time", "time_ns", { first: true }),
    ...RATES, ...whereKnown(classes, [SAVED]),
  ], {
    note: ratesNote("FLOPs and bytes are worked out from the operators' shapes, not measured. A class's time and " +
      "rates count only the calls for which that was possible.", classes),
    size: classes.length,
  });
}

function showOperators(operators, rated) {
  const saved = whereKnown(operators, [SAVED]);
  const kernels = tally("Kernels", ({ call }) => kernelsByCall[call].size || null, {
    bare: true, show: (n, { call }) => link(count(n, "kernel"), "Show its kernels", () => showKernelsOf({ call })),
  });
  table("operators", operators.map((row, i) => ({ ...row, call: timeline.calls[i] })), [
    column("Operator and shapes", (row) => `${row.operator} ${row.shapes}`, { kind: "text wide", show: operatorName }),
    column("Class", (row) => row.l1 || null, { bare: true, show: classLabel }), ...gpuColumn(operators),
    time("Time", "time_ns", { first: true }), tally("Calls", "calls"), kernels, ...(rated ? RATES : []), ...saved,
  ], {
    noun: "operator", search: (row) => `${row.operator} ${row.shapes} ${row.dtypes} ${row.l1}`,
    note: ratesNote("An operator has a row for each set of shapes and types. Its time is a plain sum." +
      (saved.length ? " Sort by Saved at peak to see where a faster kernel could gain the most." : ""), operators),
  });
}

function showUtilisation(rows) {
  const titles = [...new Set(rows.flatMap((row) => Object.keys(row.measured)))];
  table("utilisation", rows, [
    column("Class", "l1", { show: classLink }), time("Time", "time_ns", { first: true }),
    ...titles.map((title) => figure(title, (row) => row.measured[title], percent)),
  ], { size: rows.length, cards: true, note: "From the GPU's own counters, each as a share of its peak." });
}

export function showEfficiency() {
  const { efficiency, operators, utilisation } = summary;
  if (efficiency.classes.length) showRates(efficiency, operators);
  else {
    byId("rates").replaceChildren();
    if (!efficiency.notes.length) absent("rates", `No operator's FLOPs or bytes are known. ${SHAPES}`);
  }
  if (operators.length) showOperators(operators, efficiency.classes.length > 0);
  else absent("operators", `No launch has a known operator. ${SHAPES}`);
  if (utilisation.length) showUtilisation(utilisation);
  else {
    absent("utilisation", "The profile has no hardware counters. Record with Nsight Compute, or with " +
      "`nsys profile --gpu-metrics-devices=all`.");
  }
}
