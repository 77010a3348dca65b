// The table of all records. Only one page of it is in the document, so its length costs nothing.
import { linkTo } from "./address.js";
import { byId, element, fixed } from "./dom.js";

const PAGE = 50;
const URGENCY = { error: 0, rejected: 0, flagged: 1, ok: 2 };
const FILTERS = { "": () => true, attention: (row) => row.state !== "ok", noted: (row) => row.note };

export class Table {
  #sorted;
  #start = 0;

  constructor(rows, columns, settings) {
    Object.assign(this, { rows, columns, settings });
    const first = (row) =>
      settings.order === "highest" ? -(row.values[0] ?? -1 - URGENCY[row.state]) : URGENCY[row.state];
    this.#sorted = settings.order === "records" ? rows : sortedBy(rows, first, 1);
    document.querySelector("thead").append(element(
      "tr",
      {},
      this.#heading("Name", (row) => row.place),
      this.#heading("Result", (row) => URGENCY[row.state]),
      ...columns.map(({ title }, index) => this.#heading(title, (row) => row.values[index], "number")),
      element("th", {}, "Reason or note"),
    ));
    byId("search").oninput = byId("show").onchange = () => this.filter();
    byId("earlier-rows").onclick = () => this.#turnTo(this.#start - PAGE);
    byId("later-rows").onclick = () => this.#turnTo(this.#start + PAGE);
    this.filter();
  }

  filter(search = byId("search").value, show = byId("show").value) {
    byId("search").value = search;
    byId("show").value = show;
    const phrase = search.trim().toLowerCase().normalize();
    const passes = FILTERS[show] ?? ((row) => row.state === show);
    this.listed = this.#sorted.filter((row) => passes(row) && (!phrase || this.#text(row).includes(phrase)));
    this.#turnTo(0);
  }

  #text({ name, state, code, reason, note }) {
    return [name, this.settings.states[state], code, reason, note].join("\n").toLowerCase().normalize();
  }

  #heading(title, key, kind = "") {
    const button = element("button", {}, title);
    const cell = element("th", { class: kind }, button);
    button.onclick = () => {
      const direction = cell.ariaSort === "ascending" ? -1 : 1;
      for (const other of cell.parentNode.children) other.ariaSort = null;
      cell.ariaSort = direction > 0 ? "ascending" : "descending";
      this.#sorted = sortedBy(this.rows, key, direction);
      this.filter();
    };
    return cell;
  }

  #turnTo(start) {
    const rows = this.listed.slice(start, start + PAGE);
    const [first, last, all] = [start + 1, start + rows.length, this.listed.length].map((n) => n.toLocaleString("en"));
    this.#start = start;
    document.querySelector("tbody").replaceChildren(...rows.map((row) => this.#row(row)));
    byId("shown-rows").textContent = rows.length ? `${first} to ${last} of ${all}` : "Nothing matches.";
    byId("earlier-rows").disabled = start === 0;
    byId("later-rows").disabled = start + PAGE >= this.listed.length;
    byId("earlier-rows").hidden = byId("later-rows").hidden = this.listed.length <= PAGE;
  }

  #row(row) {
    return element(
      "tr",
      {},
      element("td", {}, element("a", { href: linkTo({ item: row.name }) }, row.name)),
      element("td", { class: row.state }, this.settings.states[row.state]),
      ...this.columns.map(({ digits }, index) => element("td", { class: "number" }, fixed(row.values[index], digits))),
      element("td", { class: "quiet" }, row.reason ?? row.note),
    );
  }
}

/** Rows without a value come last in either direction. */
function sortedBy(rows, key, direction) {
  const keys = rows.map((row) => direction * (key(row) ?? direction * Number.MAX_VALUE));
  return rows.toSorted((one, other) => keys[one.place] - keys[other.place]);
}
