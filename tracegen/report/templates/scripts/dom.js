// Makes elements. Strings only ever become text nodes, so no name in a profile is read as HTML.
export const byId = (id) => document.getElementById(id);

const maker = (create) => (tag, attributes = {}, ...children) => {
  const node = create(tag);
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[key] = value;
    else if (value != null) node.setAttribute(key, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
};
export const element = maker((tag) => document.createElement(tag));
export const shape = maker((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

export const code = (text) => element("code", {}, text);
export const unknown = () => element("span", { class: "quiet" }, "unknown");
export const link = (content, title, onclick) => element("button", { class: "link", title, onclick }, content);
export const swatch = (name) => element("i", { class: "swatch", style: `background: var(--${name})` });
export const classLabel = (name) => element("span", { class: "whole" }, swatch(name), name);

/** A paragraph of the page's own words, in which text between backticks is code. */
export const remark = (text, kind = "quiet small") =>
  element("p", { class: kind }, text.split("`").map((part, index) => (index % 2 ? code(part) : part)));

/** Says why a section has nothing to show. */
export const absent = (id, text) => byId(id).append(remark(text, "quiet absent"));

/** Scrolls to a section and takes the keyboard along. The browser's Back button returns to where the reader was. */
export function goTo(id, focused = byId(id)) {
  history.pushState(null, "", `#${id}`);
  byId(id).scrollIntoView();
  focused.focus({ preventScroll: true });
}

/** Returns to where the reader was, or to the address's section. The browser tried so while the page was still empty. */
export function keepPlace() {
  const topOf = (node) => node.getBoundingClientRect().top, target = () => byId(location.hash.slice(1));
  if (history.state) scrollBy(0, topOf(byId(history.state.id)) - history.state.top);
  else target()?.scrollIntoView();
  // The place counts from a part of the page, since a reload changes the length of tables that were searched.
  addEventListener("scrollend", () => {
    const parts = [...document.querySelectorAll("#subject, section, h2[id]")];
    const nearest = parts.sort((a, b) => Math.abs(topOf(a)) - Math.abs(topOf(b)))[0];
    const part = target() && topOf(target()) >= 0 && topOf(target()) < innerHeight ? target() : nearest;
    history.replaceState({ id: part.id, top: topOf(part) }, "");
  });
}

/** Shows these lines beside the pointer. */
export function showTooltip(event, lines) {
  const tip = byId("pointed"), room = document.documentElement;
  tip.textContent = lines.filter(Boolean).join("\n");
  const below = event.clientY + 18 + tip.offsetHeight < room.clientHeight;
  tip.style.left = `${Math.max(Math.min(event.clientX + 12, room.clientWidth - tip.offsetWidth - 4), 0)}px`;
  tip.style.top = `${below ? event.clientY + 18 : event.clientY - 12 - tip.offsetHeight}px`;
}
export const hideTooltip = () => byId("pointed").replaceChildren();
