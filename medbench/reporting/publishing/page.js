// Sorting and filtering. The page is complete without them.
"use strict";
{
  const collator = new Intl.Collator("en", { numeric: true });

  // A number, text, or null for a cell that sorts last either way.
  const keyOf = (cell) => {
    const text = cell.dataset.value ?? cell.textContent.trim();
    const number = /^[-+]?\d[\d,]*(\.\d+)?(e[-+]?\d+)?(?![\w-])/.exec(text);
    if (number) return Number(number[0].replaceAll(",", ""));
    return text === "" || text === "undefined" ? null : text;
  };

  const sortBy = (heading) => {
    const body = heading.closest("table").tBodies[0];
    const order = heading.getAttribute("aria-sort");
    const descending = order ? order === "ascending" : heading.dataset.best === "high";
    const rows = [...body.rows].map((row) => [keyOf(row.cells[heading.cellIndex]), row]);
    rows.sort(([a], [b]) => {
      if (a === null || b === null) return (a === null) - (b === null);
      const gap = typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a, b);
      return descending ? -gap : gap;
    });
    for (const [, row] of rows) body.append(row);
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  };

  for (const heading of document.querySelectorAll("table.sortable thead th")) {
    const button = document.createElement("button");
    button.type = "button";
    button.append(...heading.childNodes);
    button.addEventListener("click", () => sortBy(heading));
    heading.append(button);
  }

  const form = document.getElementById("filters");
  const boards = [...document.querySelectorAll(".board")];

  const filter = () => {
    const { words, framework, mark, count } = form.elements;
    const wanted = words.value.toLowerCase().split(/[\s,]+/).filter(Boolean);
    for (const board of boards) {
      const rows = [...board.querySelector("tbody").rows];
      const matches = (row) => {
        const text = `${board.dataset.words} ${row.cells[1].textContent} ${row.cells[2].textContent}`.toLowerCase();
        const other = framework.value && row.dataset.framework !== framework.value;
        return !other && wanted.every((word) => text.includes(word));
      };
      // Published figures and baselines stay, since they are what the other rows are read against.
      for (const row of rows) row.hidden = row.classList.contains("ours") && !matches(row);
      board.hidden = (mark.value && board.dataset.mark !== mark.value) || !rows.some(matches);
    }
    const filtered = Boolean(wanted.length || framework.value || mark.value);
    for (const overview of document.querySelectorAll(".ranking, .benchmark figure")) overview.hidden = filtered;
    for (const section of document.querySelectorAll(".benchmark")) {
      section.hidden = !section.querySelector(".board:not([hidden])");
    }
    count.value = filtered ? `${boards.filter((board) => !board.hidden).length} of ${boards.length} boards` : "";
  };

  // A link to a section that the filter hides clears the filter.
  const reveal = (hash) => {
    const target = document.getElementById(hash.slice(1));
    if (!target?.hidden) return;
    form.reset();
    filter();
    target.scrollIntoView();
  };

  form.hidden = !boards.length;
  document.addEventListener("click", (event) => reveal(event.target.closest('a[href^="#"]')?.hash ?? ""));
  window.addEventListener("hashchange", () => reveal(location.hash));
  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  window.addEventListener("pageshow", filter); // the browser may have restored the form
}
