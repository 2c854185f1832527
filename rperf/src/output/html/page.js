"use strict";

/**
 * Orders two cells. Figures that were not measured come last in either direction.
 * @param {HTMLElement} a
 * @param {HTMLElement} b
 * @param {number} direction 1 or -1
 * @returns {number}
 */
function compare(a, b, direction) {
  if (a.dataset.value === undefined) {
    return direction * String(a.textContent).localeCompare(String(b.textContent), "en", { numeric: true });
  }
  const [x, y] = [Number(a.dataset.value), Number(b.dataset.value)];
  return Number(isNaN(x)) - Number(isNaN(y)) || direction * (x - y) || 0;
}

/**
 * Sorts by a column: figures from the largest and text from A, or the other way the next time.
 * @param {HTMLTableElement} table
 * @param {HTMLTableCellElement} heading
 * @returns {void}
 */
function sort(table, heading) {
  const before = heading.getAttribute("aria-sort");
  const falls = before ? before === "ascending" : heading.classList.contains("number");
  table.querySelectorAll("th").forEach((other) => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", falls ? "descending" : "ascending");
  const [body, column] = [table.tBodies[0], heading.cellIndex];
  const rows = [...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column], falls ? -1 : 1));
  rows.forEach((row) => body.append(row));
}

/**
 * Widens a box to the whole graph, or undoes that.
 * @param {HTMLElement} graph
 * @param {HTMLElement} box
 * @returns {void}
 */
function zoom(graph, box) {
  const zoomed = graph.querySelector(".zoomed");
  if (zoomed) zoomed.classList.remove("zoomed");
  const zoomsIn = box.classList.toggle("zoomed", box !== zoomed);
  graph.style.setProperty("--from", zoomsIn ? box.style.getPropertyValue("--start") : "0");
  graph.style.setProperty("--to", zoomsIn ? box.style.getPropertyValue("--end") : "1");
}

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement)) return;
  const [heading, table, graph] = [target.closest("th"), target.closest("table"), target.parentElement];
  if (heading && table && table.classList.contains("sortable")) sort(table, heading);
  if (graph && graph.classList.contains("flame")) zoom(graph, target);
});
