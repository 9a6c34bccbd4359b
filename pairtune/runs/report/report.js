// Filters the mistakes: by words of their texts, and by their true and predicted labels.
const search = document.getElementById("search");
const menus = [...document.querySelectorAll("#mistakes select")];
const rows = [...document.querySelectorAll("#mistakes tr")].map((element) => {
  const texts = [...element.querySelectorAll(".texts dd")].map((cell) => cell.textContent);
  const facts = [...element.querySelectorAll("[data-fact]")];
  return {
    element,
    text: texts.join("\n").toLowerCase(),
    facts: new Map(facts.map((cell) => [cell.dataset.fact, cell.textContent])),
  };
});

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  const chosen = menus.filter((menu) => menu.selectedIndex > 0);
  for (const { element, text, facts } of rows) {
    const hasWords = words.every((word) => text.includes(word));
    const hasLabels = chosen.every((menu) => facts.get(menu.name) === menu.value);
    element.hidden = !(hasWords && hasLabels);
  }
  const shown = rows.filter((row) => !row.element.hidden).length;
  document.getElementById("found").textContent = `${shown} of ${rows.length}`;
}

if (search) {
  for (const menu of menus) {
    const labels = new Set(rows.map((row) => row.facts.get(menu.name)));
    for (const label of [...labels].sort()) menu.add(new Option(label, label));
  }
  for (const control of [search, ...menus]) control.addEventListener("input", filter);
  filter();
}
