// What is sorted and filtered lives in the address, so that Back, reload and sharing all work.
const collator = new Intl.Collator("en", { numeric: true });
const tables = [...document.querySelectorAll(".card table")];
const views = [applySorting];

function setInAddress(name, value, { replace = false } = {}) {
  const address = new URL(location);
  if (value) address.searchParams.set(name, value);
  else address.searchParams.delete(name);
  history[replace ? "replaceState" : "pushState"](null, "", address);
  showAddress();
}

function showAddress() {
  const query = new URLSearchParams(location.search);
  for (const view of views) view(query);
}

function sortKey(cell) {
  if (cell.dataset.value) return Number(cell.dataset.value);
  return cell.matches(".number, .empty") ? null : cell.firstElementChild.textContent.trim();
}

// Cells without a figure, such as the bounds of an incomplete run, go last either way.
function applySorting(query) {
  tables.forEach((table, number) => {
    const [column, order] = (query.get(`sort${number}`) ?? "").split("-");
    const headings = [...table.querySelectorAll(".titles th")];
    const heading = order && headings[column];
    for (const other of headings) other.removeAttribute("aria-sort");
    if (heading) heading.setAttribute("aria-sort", order === "up" ? "ascending" : "descending");
    table.classList.toggle("sorted", Boolean(heading));
    const rows = [...table.tBodies[0].rows].sort((a, b) => a.dataset.row - b.dataset.row);
    const keyed = rows.map((row) => [heading ? sortKey(row.cells[column]) : null, row]);
    keyed.sort(([a], [b]) => {
      if (a === null || b === null) return (a === null) - (b === null);
      return (order === "up" ? 1 : -1) * (typeof a === "number" ? a - b : collator.compare(a, b));
    });
    for (const [, row] of keyed) table.tBodies[0].append(row);
  });
}

function save(card, suffix) {
  const { head, rows, tail } = JSON.parse(card.querySelector("script").textContent)[suffix];
  const shown = [...card.querySelectorAll("tbody tr:not([hidden])")].map((row) => rows[row.dataset.row]);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([[...head, ...shown, ...tail].join("\n")], { type: "text/plain" }));
  link.download = `${card.querySelector("h2").textContent.replace(/\W+/g, "-").replace(/^-|-$/g, "") || "table"}.${suffix}`;
  link.click();
}

tables.forEach((table, number) => {
  for (const heading of table.querySelectorAll(".titles th")) {
    heading.firstElementChild.addEventListener("click", () => {
      const isDown = (heading.getAttribute("aria-sort") ?? (heading.matches(".number") ? "" : "descending")) === "descending";
      setInAddress(`sort${number}`, `${heading.cellIndex}-${isDown ? "up" : "down"}`);
    });
  }
});
for (const button of document.querySelectorAll(".save button")) {
  button.addEventListener("click", () => save(button.closest(".card"), button.value));
}
window.addEventListener("popstate", showAddress);
window.addEventListener("pageshow", showAddress);
