(() => {
  const list = document.getElementById("subjects");
  const rows = [...list.tBodies[0].rows];
  const search = document.getElementById("search");
  const every = document.getElementById("every");
  const cardOf = (row) => document.getElementById(row.dataset.card);
  let chosen = rows[0];

  function draw() {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const row of rows) row.hidden = !words.every((word) => row.textContent.toLowerCase().includes(word));
    const matching = [...list.tBodies[0].rows].filter((row) => !row.hidden);
    if (chosen.hidden) chosen = matching[0] ?? chosen;
    for (const row of rows) {
      row.classList.toggle("main", row === chosen);
      cardOf(row).hidden = row.hidden || (row !== chosen && !every.checked);
    }
    document.getElementById("matching").textContent = `${matching.length} of ${rows.length} listed`;
  }

  list.tBodies[0].addEventListener("click", (event) => {
    event.preventDefault();
    chosen = event.target.closest("tr") ?? chosen;
    draw();
    cardOf(chosen).scrollIntoView({ block: "nearest" });
  });

  const collator = new Intl.Collator(undefined, { numeric: true });
  for (const heading of list.tHead.rows[0].cells) {
    heading.addEventListener("click", () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const key = (row) => row.cells[heading.cellIndex].dataset.order ?? row.cells[heading.cellIndex].textContent.trim();
      const sorted = rows.slice().sort((one, other) => sign * collator.compare(key(one), key(other)));
      list.tBodies[0].append(...sorted);
      document.getElementById("cards").append(...sorted.map(cardOf));
    });
  }

  search.addEventListener("input", draw);
  every.addEventListener("input", draw);
  draw();
})();
