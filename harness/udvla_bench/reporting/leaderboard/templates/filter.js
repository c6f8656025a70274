const filters = document.querySelector("#filters");

function applyFilters() {
  const words = filters.words.value.toLowerCase().split(/\s+/);
  for (const board of document.querySelectorAll(".board")) {
    const rows = [...board.querySelectorAll("tbody tr")];
    for (const row of rows) {
      const text = [...row.querySelectorAll(".text")].map((cell) => cell.textContent.toLowerCase()).join(" ");
      row.hidden = !row.matches(filters.kind.value) || !words.every((word) => text.includes(word));
    }
    board.hidden = rows.every((row) => row.hidden);
  }
  document.querySelector("#nothing").hidden = document.querySelector(".board:not([hidden])") !== null;
}

filters.addEventListener("input", applyFilters);
filters.addEventListener("submit", (event) => event.preventDefault());
window.addEventListener("pageshow", applyFilters);
