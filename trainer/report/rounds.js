// Pages through the rounds, which are stored as gzipped JSON columns.
const [ROUND, OUTCOME] = [0, 2];
const byId = (id) => document.getElementById(id);
const pageSize = Number(byId("rounds").dataset.pageSize);

const letters = atob(byId("packed").textContent);
const bytes = new Uint8Array(letters.length).map((_, at) => letters.charCodeAt(at));
const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
const columns = await new Response(unpacked).json();
const newestFirst = [...columns[ROUND].keys()].reverse();

let found = [];
let start = 0;

function filter() {
  const outcome = byId("outcome").value;
  const text = byId("search").value.trim().toLowerCase();
  const matches = /^\d+$/.test(text)
    ? (row) => columns[ROUND][row] === text
    : (row) => columns.some((column) => column[row].toLowerCase().includes(text));
  found = newestFirst.filter((row) => (!outcome || columns[OUTCOME][row] === outcome) && matches(row));
  show(0);
}

function show(from) {
  start = from;
  const body = document.querySelector("#rounds tbody");
  const shown = found.slice(start, start + pageSize);
  body.replaceChildren();
  for (const row of shown) {
    const line = body.insertRow();
    line.dataset.outcome = columns[OUTCOME][row];
    for (const column of columns) line.insertCell().textContent = column[row];
  }
  const [first, last, all] = [start + 1, start + shown.length, found.length].map((n) => n.toLocaleString("en"));
  byId("position").textContent = found.length ? `${first} to ${last} of ${all}` : "no round matches";
  byId("newer").disabled = start === 0;
  byId("older").disabled = start + pageSize >= found.length;
}

byId("outcome").addEventListener("input", filter);
byId("search").addEventListener("input", filter);
byId("newer").addEventListener("click", () => show(start - pageSize));
byId("older").addEventListener("click", () => show(start + pageSize));
filter();
byId("controls").hidden = false;
