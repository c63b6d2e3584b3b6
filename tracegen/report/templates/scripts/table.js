// A table that sorts and searches all its rows, and keeps only one page of them in the document.
import { byId, element, remark, unknown } from "dom.js";
import { count, whole } from "format.js";

const PAGE = innerWidth > 880 ? 20 : 10, MOST_COLUMNS_WHEN_NARROW = 4;

function cell(column, row, index) {
  const value = column.value(row);
  const content = value == null ? column.missing?.(row) ?? unknown() : column.show?.(value, row) ?? String(value);
  return element("td", { class: column.kind, "data-title": index && !column.bare ? column.title : null }, content);
}

const WORDS = new Intl.Collator("en", { numeric: true });
const order = (a, b) => (typeof a === "string" && typeof b === "string" ? WORDS.compare(a, b) : (a > b) - (a < b));

/** Unknown values come last, in either direction. Numbers within names sort as numbers. */
function sorted(rows, { value }, descending) {
  const compare = (a, b) => (a == null) - (b == null) || order(a, b) * (descending ? -1 : 1);
  return rows.map((row) => [value(row), row]).sort(([a], [b]) => compare(a, b)).map(([, row]) => row);
}

/**
 * Adds a table to the element `id`, and returns a function that gives it other rows and clears its search.
 *
 * A column has a `title` and a `value(row)`, by which it sorts. It may have `show(value, row)`, `missing(row)` for a
 * null value, a CSS class `kind`, a `hint`, and `bare` if a card needs no title for it. The table starts with the
 * largest value of the column that is marked `first`. `search(row)` gives the text in which a row is found,
 * `searched()` may give other rows to search in, `prompt` says what can be found, and `size` the rows in a page.
 */
export function table(id, rows, columns, options = {}) {
  const { noun = "row", search, searched, prompt = `Find ${noun}s`, tools = [], note, cards, size = PAGE } = options;
  let by = columns.find((column) => column.first), descending = true, page = 0, found;
  const body = element("tbody"), status = element("span", { class: "quiet small", role: "status" });
  const box = element("input", { type: "search", placeholder: prompt, "aria-label": prompt });
  const turners = [["Previous page", -1], ["Next page", 1]].map(([title, step]) =>
    element("button", { onclick: () => turnTo(page + step) }, title));
  const footer = element("div", { class: "tools" }, turners, status);
  const heads = columns.map((column) => element("th", { class: column.kind, scope: "col" },
    column.title && element("button", { title: column.hint, onclick: () => sortBy(column) }, column.title)));

  function sortBy(column) {
    descending = column === by ? !descending : column.kind === "n";
    by = column;
    update();
  }

  function update() {
    const words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (text) => words.every((word) => text.includes(word));
    found = sorted(words.length ? rows.filter((row) => matches(search(row).toLowerCase())) : rows, by, descending);
    heads.forEach((head, index) => {
      head.ariaSort = columns[index] !== by ? null : descending ? "descending" : "ascending";
    });
    turnTo(0);
  }

  function turnTo(number) {
    page = number;
    const first = page * size, shown = found.slice(first, first + size), paged = found.length > size;
    body.replaceChildren(...shown.map((row) => element("tr", {}, columns.map((column, i) => cell(column, row, i)))));
    status.textContent = (paged ? `${whole(first + 1)} to ${whole(first + shown.length)} of ` : "") +
      count(found.length, noun) + (box.value ? " found" : "");
    turners.forEach((button, index) =>
      Object.assign(button, { hidden: !paged, disabled: index ? first + size >= found.length : !page }));
    footer.hidden = !paged && !box.value && found.length > 0;
  }

  box.oninput = () => {
    rows = searched?.() ?? rows;
    update();
  };
  const layout = { class: (cards ?? columns.length > MOST_COLUMNS_WHEN_NARROW) ? "cards" : null };
  byId(id).append(element("div", {},
    search && element("div", { class: "tools" }, box, tools),
    element("div", { class: "scrolls" },
      element("table", layout, element("thead", {}, element("tr", {}, heads)), body)),
    footer, note && remark(note)));
  update();
  return (others) => {
    rows = others;
    box.value = "";
    update();
  };
}
