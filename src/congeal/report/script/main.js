// Loads the records, and keeps the table and the viewer in sync with the address.
import { address, replaceAddress } from "./address.js";
import { byId } from "./dom.js";
import { Table } from "./table.js";
import { Viewer } from "./viewer.js";

async function loadedTable({ source, settings }) {
  const unpacked = (await fetch(source)).body.pipeThrough(new DecompressionStream("gzip"));
  const { rows, columns } = await new Response(unpacked).json();
  rows.forEach((row, place) => row.place = place);
  return new Table(rows, columns, JSON.parse(settings));
}

/** An item for the pictures of a card that belongs to no record. */
function figureNamed(name) {
  const cards = document.querySelectorAll('.card[href^="#figure="]');
  const card = [...cards].find((each) => each.querySelector("b").textContent === name);
  const images = [...card?.querySelectorAll("img") ?? []];
  if (!images.length) return null;
  const beside = ["input", "aligned"].slice(-images.length);
  const [inputSize, size] = [images[0], images.at(-1)].map((image) => [image.naturalWidth, image.naturalHeight]);
  const byRole = (value) => Object.fromEntries(images.map((image, index) => [beside[index], value(image)]));
  const scene = { size, inputSize, ...byRole((image) => ({ url: image.src })) };
  const labels = byRole((image) => image.alt);
  return { name, scene, note: card.lastElementChild.textContent, settings: { beside, labels } };
}

const table = await loadedTable(byId("records").dataset);
const viewer = new Viewer(table);

function follow() {
  const parts = address();
  const item = "figure" in parts ? figureNamed(parts.figure) : table.rows.find((row) => row.name === parts.item);
  if (item) return viewer.open(item, parts);
  viewer.close();
  if (parts.show || parts.search) {
    table.filter(parts.search ?? "", parts.show ?? "");
    byId("records").scrollIntoView();
    byId("search").focus({ preventScroll: true });
    replaceAddress({}); // So that the same link works again.
  }
}

byId("close").onclick = viewer.dialog.oncancel = () => {
  replaceAddress({});
  viewer.close();
};
addEventListener("hashchange", follow);
follow();
