const choice = document.querySelector("#filters");

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Fills a menu, and returns the place of what the address chooses in it.
function offer(query, name, labels, fallback) {
  const found = labels.indexOf(query.get(name));
  choice[name].replaceChildren(...labels.map((label) => new Option(label, label)));
  return (choice[name].selectedIndex = found < 0 ? fallback : found);
}

function sharedEpisodes(baseline, run) {
  const mean = (scores, count) => scores.slice(0, count).reduce((sum, score) => sum + score) / count;
  return baseline.tasks.flatMap((task) => {
    const other = run.tasks.find(({ name }) => name === task.name);
    const others = new Map(other?.episodes.map((id, place) => [id, other.scores[place]]));
    return task.episodes.flatMap((id, place) => {
      if (!others.has(id)) return [];
      const repeats = Math.min(task.scores[place].length, others.get(id).length);
      return [[task.name, id, mean(task.scores[place], repeats), mean(others.get(id), repeats)]];
    });
  });
}

function findings(cohort, a, b, count) {
  const pair = cohort.pairs[[Math.min(a, b), Math.max(a, b)]];
  if (a === b) return [element("p", "Choose two different runs.")];
  if (!count) return [element("p", `These runs have no ${cohort.unit} in common.`)];
  if (!pair) return [element("p", "This site has too many runs to test every pair. Use: udvla-bench compare A B")];
  const [before, after] = a < b ? pair.means : [...pair.means].reverse();
  const verdict = `That is ${pair.real ? "more than" : "within"} noise (p ${pair.p.startsWith("<") ? "" : "= "}${pair.p}).`;
  const marks = new Set([...cohort.runs[a].marks, ...cohort.runs[b].marks]);
  if (pair.splitsDiffer) marks.add("training splits differ, so this does not rank the methods");
  return [
    element("b", pair.gaps[a < b ? 0 : 1]),
    element("p", `${before} → ${after} on ${count} ${cohort.unit}. ${verdict} Brackets are a 95% interval.`),
    ...[...marks].flatMap((mark) => [element("mark", mark), " "]),
  ];
}

// This page's one table is drawn here, and is not sorted.
views.splice(0, 1, (query) => {
  const cohort = cohorts[offer(query, "benchmark", cohorts.map(({ title }) => title), 0)];
  const labels = cohort.runs.map(({ label }) => label);
  const [a, b] = [offer(query, "a", labels, 0), offer(query, "b", labels, 1)];
  const shared = sharedEpisodes(cohort.runs[a], cohort.runs[b]);
  const changed = shared.filter(([, , before, after]) => before !== after);
  changed.sort((first, second) => first[3] - first[2] - (second[3] - second[2]));
  const worse = changed.filter(([, , before, after]) => after < before).length;
  document.querySelector("#result").replaceChildren(...findings(cohort, a, b, shared.length));
  document.querySelector("#changed").textContent = `What changed: ${worse} worse, ${changed.length - worse} better`;
  const body = document.querySelector("tbody");
  body.replaceChildren();
  for (const [task, ...numbers] of changed) {
    const cells = numbers.map((number) => element("td", Math.round(100 * number) / 100, "number"));
    cells[2].classList.add(numbers[2] < numbers[1] ? "failed" : "succeeded");
    body.insertRow().append(element("td", task, "text name"), ...cells);
  }
});
choice.addEventListener("change", ({ target }) => setInAddress(target.name, target.value));
