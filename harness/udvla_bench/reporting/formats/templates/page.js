const collator = new Intl.Collator("en", { numeric: true });

function sortKey(cell) {
  if (cell.dataset.value) return Number(cell.dataset.value);
  return cell.matches(".number, .empty") ? null : cell.textContent.trim();
}

// Cells without a figure, such as the bounds of an incomplete run, go last either way.
function sortBy(heading) {
  const table = heading.closest("table");
  const first = heading.matches(".number") ? "descending" : "ascending";
  const second = first === "ascending" ? "descending" : "ascending";
  const order = heading.getAttribute("aria-sort") === first ? second : first;
  for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", order);
  const rows = [...table.tBodies[0].rows].map((row) => [sortKey(row.cells[heading.cellIndex]), row]);
  rows.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return (order === "ascending" ? 1 : -1) * (typeof a === "number" ? a - b : collator.compare(a, b));
  });
  for (const [, row] of rows) {
    row.classList.remove("divided");
    table.tBodies[0].append(row);
  }
}

for (const button of document.querySelectorAll(".titles button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}
