// All that the user has chosen, as one value. The address mirrors it, and the page is drawn from it.

const DEFAULTS = {
  item: "", // The name of the open record,
  figure: "", // or that of the open card, if it belongs to no record.
  view: "",
  region: -1,
  zoom: 1,
  x: 0.5, // The middle of the view, as shares of the picture's width and height.
  y: 0.5,
  unaligned: false,
  unmarked: false,
  among: "", // What the arrows step through: "table", the id of some cards, or else the records in their order.
  play: false,
  search: "",
  show: "",
  sort: 0, // A column's number, which is negative for a descending order.
  start: 0, // The first row of the table's page.
};
const ADDRESS_MILLISECONDS = 120; // Browsers limit how often the address may change.

export const WHOLE = { zoom: 1, x: 0.5, y: 0.5 };
export const CLOSED = { ...WHOLE, region: -1, item: "", figure: "", unaligned: false, among: "", play: false };
export let state = { ...DEFAULTS, ...partsOf(location.hash) };

let drawPage;
let addressTimer = null;
let leaving = false;

/** The values that an address names. Those that make no sense are left out. */
export function partsOf(hash) {
  const typed = (name, text) => ({ string: text, boolean: text === "1", number: +text })[typeof DEFAULTS[name]];
  const parts = [...new URLSearchParams(hash.slice(1))].map(([name, text]) => [name, typed(name, text)]);
  return Object.fromEntries(parts.filter(([, value]) => value !== undefined && !Object.is(value, NaN)));
}

export function linkTo(parts) {
  const own = Object.entries(parts).filter(([name, value]) => value !== DEFAULTS[name]);
  const text = (value) => typeof value === "string" ? value : +Number(value).toFixed(5);
  return `#${new URLSearchParams(own.map(([name, value]) => [name, text(value)]))}`;
}

/** Calls `draw` with the state, now and after each change. */
export function follow(draw) {
  drawPage = draw;
  addEventListener("popstate", () => {
    clearTimeout(addressTimer);
    addressTimer = null;
    const kept = { view: state.view, unmarked: state.unmarked }; // They outlast the item for which they were chosen.
    const closed = leaving;
    leaving = false;
    change({ ...DEFAULTS, ...kept, ...partsOf(location.hash), ...closed && kept });
  });
  draw(state);
}

/** Changes the state, without a step for the Back button. It resolves when the pictures are on the screen. */
export function change(changes) {
  state = { ...state, ...changes };
  if (addressTimer === null) mirror();
  return drawPage(state);
}

/** Changes the state, so that the Back button restores it. */
export function go(changes) {
  const [before, after] = [linkTo(state), linkTo({ ...state, ...changes })];
  if (after !== before) {
    history.replaceState(history.state, "", before);
    history.pushState({ pushed: true }, "", after);
  }
  return change(changes);
}

/** Closes the viewer. The step that opened it is undone, so that none is left which does nothing. */
export function leave() {
  if (leaving) return;
  leaving = Boolean(history.state?.pushed);
  if (leaving) history.back();
  else change(CLOSED);
}

function mirror() {
  addressTimer = null;
  if (leaving || linkTo(state) === (location.hash || "#")) return;
  history.replaceState(history.state, "", linkTo(state));
  addressTimer = setTimeout(mirror, ADDRESS_MILLISECONDS);
}
