// The kinds of column that the tables share. table.js says what a column is.
import { differenceOf, shorten } from "data.js";
import { classLabel, code, element } from "dom.js";
import { duration, percent, whole } from "format.js";

/** `key` is a key of the rows, or a function of a row. */
export const column = (title, key, more) => ({ title, value: key.call ? key : (row) => row[key], ...more });
export const figure = (title, key, format, more) =>
  column(title, key, { kind: "n", show: (value) => format(value), ...more });
export const time = (title, key, more) => figure(title, key, duration, more);
export const tally = (title, key, more) => figure(title, key, whole, more);
export const share = (title, key, total, more) => figure(title, key, (ns) => percent(ns / (total || 1)), more);

/** The kind of GPU, if the rows have several. */
export const gpuColumn = (rows) => (new Set(rows.map((row) => row.gpu)).size > 1 ? [column("GPU", "gpu")] : []);
/** Those of the columns in which some row has a value. */
export const whereKnown = (rows, columns) => columns.filter(({ value }) => rows.some((row) => value(row) != null));

/** One line that opens to show `rest`, which is made only then. */
function folded(line, rest) {
  const details = element("details", {}, element("summary", {}, line));
  details.addEventListener("toggle", () => details.append(rest()), { once: true });
  return details;
}
/** A short name that opens to the whole one, and to what `more()` makes. */
export function longName(name, more) {
  const words = differenceOf(name), hint = "What tells it from the other kernels whose names start alike";
  const difference = words ? element("code", { class: "difference", title: hint }, words) : null;
  return folded([difference, code(shorten(name))], () => element("div", {}, code(name), more?.()));
}
export const named = (title, key, more) => column(title, key, { kind: "text", show: (name) => longName(name), ...more });
export const longText = (text) => folded(text, () => element("div", {}, text));

/** A stacked bar of nanoseconds by class, in which `full` nanoseconds fill the width. */
export const bar = (classes, full) => element("span", { class: "bar" }, Object.entries(classes).map(([name, ns]) =>
  element("i", {
    title: `${name}: ${duration(ns)}`, style: `background: var(--${name}); width: ${100 * ns / (full || 1)}%`,
  })));

/** A bar and the leading classes of a row with `classes` and `time_ns`. It opens to list them all. */
export function byClass(rows) {
  const longest = rows.reduce((most, row) => Math.max(most, row.time_ns ?? 0), 0);
  const show = (_, { classes, time_ns }) => {
    const entries = Object.entries(classes), part = (ns) => percent(ns / (time_ns || 1));
    return folded(
      [bar(classes, longest), entries.slice(0, 4).map(([name, ns]) => `${name} ${part(ns)}`).join(", ")],
      () => element("div", {}, entries.map(([name, ns]) =>
        element("div", {}, classLabel(name), ` ${duration(ns)}, ${part(ns)}`))));
  };
  return column("Classes", (row) => Object.keys(row.classes)[0], {
    kind: "text", bare: true, show, missing: (row) => (row.time_ns === 0 ? "" : null),
  });
}
