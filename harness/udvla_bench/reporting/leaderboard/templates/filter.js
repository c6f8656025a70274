const filters = document.querySelector("#filters");
const KINDS = { runs: ".measured", quoted: ".quoted" };

// A row matches by its own name and its benchmark's, and never by its source.
views.push((query) => {
  const text = query.get("q") ?? "";
  const kind = Object.hasOwn(KINDS, query.get("kind")) ? query.get("kind") : "";
  [filters.q.value, filters.kind.value] = [text, kind];
  const words = text.toLowerCase().split(/\s+/);
  for (const board of document.querySelectorAll(".board")) {
    const rows = [...board.querySelectorAll("tbody tr")];
    for (const row of rows) {
      const named = `${row.querySelector(".name > *").textContent} ${board.querySelector("h2").textContent}`;
      row.hidden = !row.matches(KINDS[kind] ?? "tr") || !words.every((word) => named.toLowerCase().includes(word));
    }
    const letters = [...board.querySelectorAll("tr:not([hidden]) sup")].flatMap((sup) => sup.textContent.split(","));
    for (const note of board.querySelectorAll("[data-letter]")) note.hidden = !letters.includes(note.dataset.letter);
    board.hidden = rows.every((row) => row.hidden);
  }
  document.querySelector("#nothing").hidden = !(text || kind) || document.querySelector(".board:not([hidden])") !== null;
});

// One search is one step back, however many keys it took.
let isTyping = false;
filters.q.addEventListener("input", () => {
  setInAddress("q", filters.q.value, { replace: isTyping });
  isTyping = true;
});
filters.q.addEventListener("blur", () => (isTyping = false));
window.addEventListener("popstate", () => (isTyping = false));
filters.kind.addEventListener("change", () => setInAddress("kind", filters.kind.value));
filters.addEventListener("submit", (event) => event.preventDefault());
