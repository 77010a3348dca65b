// What the viewer can open, and the lists through which its arrows step.
import { byId, whenChanged } from "./dom.js";
import { partsOf } from "./state.js";

export class Items {
  #figure = whenChanged(figureNamed);
  #list = whenChanged((among, listed) => {
    const cards = [...byId(among)?.querySelectorAll(".card") ?? []];
    if (cards.length > 1) return { title: byId(among).dataset.title, stops: cards.map((card) => partsOf(card.hash)) };
    const rows = among === "table" ? listed : this.table.rows;
    return { title: among === "table" ? "The table" : "", stops: rows.map(({ name }) => ({ item: name })) };
  });
  #index = whenChanged((stops, item, figure, region) => {
    const same = (stop) => (stop.item ?? "") === item && (stop.figure ?? "") === figure;
    const exact = stops.findIndex((stop) => same(stop) && (stop.region ?? region) === region);
    return exact < 0 ? stops.findIndex(same) : exact;
  });

  constructor(table) {
    this.table = table;
    this.byName = new Map(table.rows.map((row) => [row.name, row]));
  }

  named({ item, figure }) {
    return figure ? this.#figure(figure) : this.byName.get(item);
  }

  /** The list that the open item was chosen from, and its `index` there, which is -1 if it is not in it. */
  around({ item, figure, region, among }) {
    const list = this.#list(among, this.table.listed);
    return { ...list, index: this.#index(list.stops, item, figure, region) };
  }

  /** The shapes of the other copies that lie on the same input. */
  besides(item) {
    if (item.scene?.shapesOn !== "input") return [];
    const stem = item.name.replace(/\d+$/, "");
    const copies = this.table.rows.filter((row) => row !== item && row.name.startsWith(stem));
    return copies.flatMap((row) => row.scene?.shapes ?? []).map((shape) => ({ ...shape, other: true }));
  }
}

/** An item for the pictures of a card that belongs to no record. */
function figureNamed(name) {
  const card = [...document.querySelectorAll(".card")].find((each) => partsOf(each.hash).figure === name);
  const images = [...card?.querySelectorAll("img") ?? []];
  if (!images.length) return null;
  const shown = images.length > 1 ? [images[0], images.at(-1)] : images;
  const beside = ["input", "aligned"].slice(-shown.length);
  const [inputSize, size] = [shown[0], shown.at(-1)].map((image) => [image.naturalWidth, image.naturalHeight]);
  const byRole = (value) => Object.fromEntries(shown.map((image, index) => [beside[index], value(image)]));
  const scene = { size, inputSize, ...byRole((image) => ({ url: image.src })) };
  const labels = byRole((image) => image.alt);
  return { name, scene, note: card.lastElementChild.textContent, settings: { beside, labels } };
}
