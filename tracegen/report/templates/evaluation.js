// The evaluation page is whole without this script, which sorts its tables and opens its figures at full size.

/** A row's value in a column. Null if it is unknown, or if a remark spans that column. */
function valueIn(row, column, isNumber) {
  const cell = [...row.cells].flatMap((one) => Array(one.colSpan).fill(one))[column];
  if (cell.colSpan > 1) return null;
  const text = cell.textContent.trim();
  const number = parseFloat(text.replace(/^<1%/, "0.5").replace(/^>99%/, "99.5").replaceAll(",", ""));
  return !isNumber ? text : Number.isNaN(number) ? null : number;
}

/** Numbers start with the largest and text with the first. Unknown values come last, in either direction. */
function sortBy(head, rows) {
  const isNumber = head.classList.contains("n");
  const descending = head.ariaSort ? head.ariaSort === "ascending" : isNumber;
  const order = (a, b) => (isNumber ? a - b : a.localeCompare(b, "en", { numeric: true })) * (descending ? -1 : 1);
  const pairs = rows.map((row) => [valueIn(row, head.cellIndex, isNumber), row]);
  pairs.sort(([a], [b]) => (a === null || b === null ? (a === null) - (b === null) : order(a, b)));
  rows[0].parentNode.append(...pairs.map(([, row]) => row));
  for (const other of head.parentNode.cells) other.ariaSort = null;
  head.ariaSort = descending ? "descending" : "ascending";
}

for (const table of document.querySelectorAll("table")) {
  const [heads, ...rows] = table.rows;
  table.createTHead().append(heads);
  for (const cell of table.querySelectorAll("td:not([colspan])")) {
    cell.dataset.title = heads.cells[cell.cellIndex].textContent;
  }
  // A long class name breaks after an underscore, and not in the middle of a word.
  for (const cell of table.querySelectorAll("td:not(:has(*))")) {
    cell.replaceChildren(...cell.textContent.split(/(?<=_)/).flatMap((part) => [part, document.createElement("wbr")]));
  }
  for (const head of rows.length > 1 ? heads.cells : []) {
    const button = Object.assign(document.createElement("button"), { onclick: () => sortBy(head, rows) });
    button.append(...head.childNodes);
    head.append(button);
  }
}

const dialog = document.querySelector("dialog"), enlarged = dialog.appendChild(new Image());
dialog.onclick = () => dialog.close();
for (const button of document.querySelectorAll(".enlarge")) {
  button.onclick = () => {
    const { src, alt } = button.firstElementChild;
    Object.assign(enlarged, { src, alt });
    dialog.showModal();
    dialog.scrollTo(0, 0);
  };
}
