// What limits each kernel, from the GPU's counters. tracegen/analysis/limits.py describes the rows.
import { column, figure, gpuColumn, tally, time, whereKnown } from "columns.js";
import { findItems, items, shorten, summary } from "data.js";
import { byId, link } from "dom.js";
import { count, percent, rate } from "format.js";
import { kernelName, kernelText } from "kernels.js";
import { table } from "table.js";
import { highlight } from "view.js";

const LIMITS = {
  dram: "DRAM bandwidth", l2: "L2 cache", l1: "L1 or shared memory", compute: "compute", latency: "latency",
  too_few_blocks: "too few blocks",
};
// What a warp waits for, by Nsight Compute's name for the reason.
const STALLS = {
  long_scoreboard: "global or local memory", short_scoreboard: "shared memory or special math",
  lg_throttle: "the queue to global memory", mio_throttle: "the queue to shared memory",
  tex_throttle: "the queue to textures", math_pipe_throttle: "a busy math pipe", barrier: "the block's other warps",
  membar: "a memory fence", wait: "the previous instruction", not_selected: "its turn", drain: "its last stores",
  no_instruction: "the next instruction to load", imc_miss: "constant memory", branch_resolving: "a branch",
  gmma: "tensor cores",
};

/** Launches with different limits give a row none, so it lists their shares of its time. */
function limitOf({ limited_by, limits_ns, summed_ns }) {
  const parts = Object.entries(limits_ns).map(([limit, ns]) => `${LIMITS[limit]} ${percent(ns / (summed_ns || 1))}`);
  return LIMITS[limited_by] ?? (parts.length ? `varies: ${parts.join(", ")}` : null);
}

const stallsOf = ({ stalls }) => Object.entries(stalls).map(([reason, share]) =>
  `${reason} ${percent(share)}${Object.hasOwn(STALLS, reason) ? ` (${STALLS[reason]})` : ""}`).join(", ");

/** A grid or block, such as 128×2, which sorts by its product. */
const sizes = (title, key) => tally(title, (row) => row[key]?.reduce((a, b) => a * b), {
  show: (_, row) => row[key].join("×").replace(/(×1)+$/, ""),
});

export function showLimits() {
  const rows = summary.limits.map((row, index) => ({ ...row, index }));
  byId("what-limits").hidden = !rows.length;
  if (!rows.length) return;
  const visit = ({ name, index }) => highlight(shorten(name), findItems("launches", (i) => items.limit[i] === index));
  const ofPeak = (title, key, hint) => figure(title, key, percent, { hint });
  table("limits", rows, [
    column("Kernel", (row) => shorten(row.name), { kind: "text", show: (_, row) => kernelName(row.name) }),
    column("Limited by", limitOf, { kind: "words verdict" }), ...gpuColumn(rows),
    time("Summed", "summed_ns", { first: true }),
    tally("Launches", "launches", {
      bare: true, show: (n, row) => link(count(n, "launch", "launches"), "Show on the timeline", () => visit(row)),
    }),
    ...whereKnown(rows, [
      sizes("Grid", "grid"), sizes("Block", "block"),
      figure("Waves", "waves", rate, { hint: "The grid's blocks over those that the GPU can run at once" }),
      ofPeak("Compute", "compute"), ofPeak("Busiest pipe", "busiest_pipe"), ofPeak("Tensor cores", "tensor_cores"),
      ofPeak("Memory", "memory", "The busiest part of the memory system"), ofPeak("DRAM", "dram"),
      figure("DRAM GB/s", "dram_gb_per_s", rate), ofPeak("L2", "l2_cache"), ofPeak("L1", "l1_cache"),
      ofPeak("L2 hits", "l2_hit_rate"), ofPeak("L1 hits", "l1_hit_rate"), ofPeak("Occupancy", "occupancy"),
      column("Stalls", (row) => Object.keys(row.stalls)[0], {
        kind: "words stalls", show: (_, row) => stallsOf(row), missing: () => "",
      }),
    ]),
  ], {
    noun: "row", size: 10, cards: true, prompt: "Find kernels, limits or stall reasons",
    search: (row) => [kernelText(row.name), row.l1, row.limited_by, limitOf(row), stallsOf(row)].join(" "),
    note: "A kernel has a row for each grid and block, with the figures of `kernels.csv`. Compute, memory and their " +
      "parts are shares of their peaks. Latency means that none of them is busy although the grid fills the GPU. " +
      "A stall reason has its share of the warps' cycles, and what they wait for.",
  });
}
