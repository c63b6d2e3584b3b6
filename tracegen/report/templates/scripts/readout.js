// Puts into words what is chosen, highlighted or pointed at on the timeline.
import { endToEnd, isMark, items, laneOf, nameOf, rowOf, shorten, start, summary, timeline } from "data.js";
import { byId, classLabel, code, element, unknown } from "dom.js";
import { ORIGINS, bytes, count, duration, exactly, whole } from "format.js";
import { span, view } from "view.js";

const known = (value, format = String) => (value == null || value < 0 ? null : format(value));
// A step is drawn as far as its launches reach, but lasts until the next one starts.
const steps = new Map(summary.steps.map((step) => [step.step, step]));
const lengthOf = (i) => (rowOf(i) === "step" ? steps.get(items.step[i])?.duration_ns : null) ?? items.duration[i];
// Without start times, the idle time within a step or range is unknown, and so is its duration.
const durationOf = (i, format) => (endToEnd && isMark(laneOf(i)) ? null : format(lengthOf(i)));
const when = (i) => ({ Start: endToEnd ? null : exactly(start[i]), Duration: durationOf(i, exactly) });
const where = (i) => ({ GPU: String(laneOf(i).device), Stream: known(items.stream[i]) });

// The facts about each kind of item. Null is shown as unknown, and undefined is left out.
const FACTS = {
  steps(i) {
    const { kind, requests, tokens } = steps.get(items.step[i]) ?? {};
    return {
      Step: String(items.step[i]), ...when(i), Kind: kind ?? undefined, Requests: known(requests, whole) ?? undefined,
      Tokens: known(tokens, whole) ?? undefined,
    };
  },
  ranges: (i) => ({ Range: code(nameOf(i)), ...when(i) }),
  copies: (i) => ({
    Copy: code(nameOf(i)), ...when(i), Size: known(items.bytes[i], bytes),
    Class: rowOf(i) === "copies" ? undefined : classLabel(rowOf(i)), Step: known(items.step[i]), ...where(i),
  }),
  graphs: (i) => ({
    "Timed as a whole": nameOf(i), ...when(i), Class: classLabel(rowOf(i)), Step: known(items.step[i]), ...where(i),
  }),
  unrecorded: (i) => ({ Unrecorded: `The file does not show what ran on GPU ${laneOf(i).device}`, ...when(i) }),
  launches(i) {
    const [operator, module, range] = timeline.places[items.place[i]];
    return {
      Kernel: code(nameOf(i)), ...when(i), Operator: operator || null, Class: classLabel(rowOf(i)),
      "Fine class": timeline.l2[items.l2[i]], "Class from": ORIGINS[timeline.sources[items.source[i]]],
      Step: known(items.step[i]), Phase: timeline.phases[items.phase[i]] ?? null, Module: module || undefined,
      Range: range || undefined, ...where(i),
    };
  },
};

const gapFacts = (gap) => ({
  "Idle gap": `on GPU ${gap.device}`, Start: exactly(gap.start_ns), Duration: exactly(gap.duration_ns),
  "Waiting for the host": known(gap.waiting_for_host_ns, duration), Step: known(gap.step), "The host was in": gap.host,
  "Before it": known(gap.before, code), "After it": known(gap.after, code),
});

/** The lines of an item's tooltip. */
export function brief(i) {
  const [operator] = timeline.places[items.place[i]], launch = laneOf(i).kind === "launches";
  const facts = [durationOf(i, duration), launch && rowOf(i), operator];
  return [shorten(nameOf(i)).slice(0, 300), facts.filter(Boolean).join(" · ")];
}

let described = [];
/** Brings the text around the canvas up to date. A screen reader hears the choice again only if it changed. */
export function describe(inView) {
  const { chosen, gap, highlight } = view, state = [chosen, gap, highlight];
  byId("view").textContent =
    `${duration(span())} in view, with ${count(inView, "launch or copy", "launches and copies")}`;
  if (state.every((part, index) => part === described[index])) return;
  described = state;
  const facts = gap ? gapFacts(gap) : chosen < 0 ? {} : FACTS[laneOf(chosen).kind](chosen);
  const shown = Object.entries(facts).filter(([, fact]) => fact !== undefined);
  byId("chosen").replaceChildren(...shown.map(([title, fact]) =>
    element("div", {}, element("dt", {}, title), element("dd", {}, fact ?? unknown()))));
  byId("highlight").hidden = !highlight;
  if (!highlight) return;
  const position = highlight.found.indexOf(chosen) + 1, all = whole(highlight.found.length);
  byId("position").textContent = position ? `${whole(position)} of ${all}` : `${all} highlighted`;
  byId("highlight-name").textContent = highlight.title;
}
