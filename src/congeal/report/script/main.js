// Loads the records, and draws the table and the viewer from the state.
import { byId } from "./dom.js";
import { Items } from "./items.js";
import { connectPlots } from "./plots.js";
import { CLOSED, follow, go, partsOf } from "./state.js";
import { Table } from "./table.js";
import { Viewer } from "./viewer.js";

async function loadedTable({ source, settings }) {
  const unpacked = (await fetch(source)).body.pipeThrough(new DecompressionStream("gzip"));
  const { rows, columns } = await new Response(unpacked).json();
  rows.forEach((row, place) => row.place = place);
  return new Table(rows, columns, JSON.parse(settings));
}

function followLink(event) {
  const link = event.target.closest('a[href^="#"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const parts = partsOf(link.hash);
  if ("show" in parts) {
    go({ ...CLOSED, search: "", start: 0, ...parts });
    byId("records").scrollIntoView();
    byId("search").focus({ preventScroll: true });
  } else viewer.open(parts);
}

const table = await loadedTable(byId("records").dataset);
const items = new Items(table);
const viewer = new Viewer(table, items);
connectPlots(viewer.player);
addEventListener("click", followLink);
follow((state) => {
  const item = items.named(state);
  const missing = !item && (state.item || state.figure);
  byId("missing").textContent = missing ? `This report has no item named “${missing}”.` : "";
  table.draw(state);
  return viewer.draw(item, state);
});
