// The table of all records. Only one page of it is in the document, so its length costs nothing.
import { byId, clamp, element, fixed, prose, whenChanged } from "./dom.js";
import { change, CLOSED, linkTo, state } from "./state.js";

const PAGE = 50;
const URGENCY = { error: 0, rejected: 0, flagged: 1, ok: 2 };
const FILTERS = { "": () => true, attention: (row) => row.state !== "ok", noted: (row) => row.note };

export class Table {
  #sorted = whenChanged((sort) => sortedBy(this.rows, this.#keys[Math.abs(sort)] ?? this.#keys[0], sort < 0 ? -1 : 1));
  #found = whenChanged((rows, search) => {
    const phrase = search.trim().toLowerCase().normalize();
    return phrase ? rows.filter((row) => this.#text(row).includes(phrase)) : rows;
  });
  #shown = whenChanged((rows, show) => rows.filter(this.#filter(show)));
  #page = whenChanged((listed, found, start) => this.#drawPage(listed, found, start));
  #keys;

  constructor(rows, columns, settings) {
    Object.assign(this, { rows, columns, settings });
    const byUrgency = (row) => URGENCY[row.state];
    const orders = { highest: (row) => -(row.values[0] ?? -1 - byUrgency(row)), problems: byUrgency };
    const byPlace = (row) => row.place;
    this.#keys = [orders[settings.order] ?? byPlace, byPlace, byUrgency];
    this.#keys.push(...columns.map((_, index) => (row) => row.values[index]));
    this.headings = ["Name", "Result", ...columns.map(({ title }) => title)].map(heading);
    document.querySelector("thead").append(element("tr", {}, ...this.headings, element("th", {}, "Reason or note")));
    byId("search").oninput = (event) => change({ ...CLOSED, search: event.target.value, start: 0 });
    byId("show").onchange = (event) => change({ show: event.target.value, start: 0 });
    byId("show-all").onclick = () => {
      change({ show: "", start: 0 });
      byId("search").focus();
    };
    byId("earlier-rows").onclick = (event) => turn(event.target, -PAGE);
    byId("later-rows").onclick = (event) => turn(event.target, PAGE);
  }

  draw({ search, show, sort, start }) {
    const found = this.#found(this.#sorted(sort), search);
    this.listed = this.#shown(found, show);
    if (byId("search").value !== search) byId("search").value = search;
    byId("show").value = show;
    for (const [index, cell] of this.headings.entries()) {
      cell.ariaSort = Math.abs(sort) === index + 1 ? (sort > 0 ? "ascending" : "descending") : null;
    }
    this.#page(this.listed, found, start);
  }

  #filter(show) {
    const example = show.startsWith("like ") && this.rows.find((row) => `like ${row.name}` === show);
    if (example) return (row) => row.code === example.code && row.remedy === example.remedy;
    return Object.hasOwn(FILTERS, show) ? FILTERS[show] : (row) => row.state === show;
  }

  #text({ name, state, code, reason, note }) {
    return [name, this.settings.states[state], code, reason, note].join("\n").toLowerCase().normalize();
  }

  #drawPage(listed, found, wanted) {
    const start = clamp(wanted, 0, Math.max(listed.length - 1, 0));
    const rows = listed.slice(start, start + PAGE);
    const hidden = found === this.#sorted(state.sort) ? 0 : found.length - listed.length;
    const counts = [start + 1, start + rows.length, listed.length, hidden];
    const [first, last, all, more] = counts.map((count) => count.toLocaleString("en"));
    const filtered = `The filter hides ${more} ${hidden > 1 ? "matches" : "match"}.`;
    const shown = [rows.length && `${first} to ${last} of ${all}`, hidden && filtered].filter(Boolean);
    document.querySelector("tbody").replaceChildren(...rows.map((row) => this.#row(row)));
    byId("shown-rows").textContent = shown.join(". ") || "Nothing matches.";
    byId("show-all").hidden = !hidden;
    byId("earlier-rows").ariaDisabled = start === 0; // Unlike a disabled button, it keeps the focus.
    byId("later-rows").ariaDisabled = start + PAGE >= listed.length;
    byId("earlier-rows").hidden = byId("later-rows").hidden = listed.length <= PAGE;
  }

  #row(row) {
    return element(
      "tr",
      {},
      element("td", {}, element("a", { href: linkTo({ item: row.name, among: "table" }) }, row.name)),
      element("td", { class: row.state }, this.settings.states[row.state]),
      ...this.columns.map(({ digits }, index) => element("td", { class: "number" }, fixed(row.values[index], digits))),
      element("td", { class: "quiet" }, ...prose(row.reason ?? row.note)),
    );
  }
}

function heading(title, index) {
  const button = element("button", {}, title);
  button.onclick = () => change({ sort: state.sort === index + 1 ? -state.sort : index + 1, start: 0 });
  return element("th", { class: index > 1 ? "number" : "" }, button);
}

function turn(button, rows) {
  if (button.ariaDisabled === "true") return;
  change({ start: Math.max(state.start + rows, 0) });
  byId("records").scrollIntoView();
}

/** Rows without a value come last in either direction. */
function sortedBy(rows, key, direction) {
  const keys = rows.map((row) => direction * (key(row) ?? direction * Number.MAX_VALUE));
  return rows.toSorted((one, other) => keys[one.place] - keys[other.place]);
}
