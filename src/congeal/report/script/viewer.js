// The dialog in which one item is shown large.
import { replaceAddress } from "./address.js";
import { Blink, connectSlider } from "./blink.js";
import { showDetails } from "./details.js";
import { byId } from "./dom.js";
import { LEGENDS, panesOf } from "./panes.js";
import { Player } from "./player.js";
import { Stage } from "./stage.js";

const PAN_STEP = 60;
const ZOOM_STEP = 1.5;

export class Viewer {
  #title = document.title;
  #radios = [...document.querySelectorAll("#views input")];
  dialog = byId("viewer");
  stage = new Stage();
  blink = new Blink(this.stage.surface);

  constructor(table) {
    const { zoom } = this.stage;
    const { rows, settings } = this.table = table;
    this.view = settings.view;
    this.player = settings.played ? new Player(rows, (row) => this.#show(row), () => this.#name()) : null;
    connectSlider(this.stage.surface);
    for (const radio of this.#radios) radio.onchange = () => this.#choose(radio.value);
    // After a click on a view, the arrows should still go through the items, and not through the views.
    byId("views").onpointerup = () => setTimeout(() => this.stage.surface.focus());
    byId("unaligned").onchange = () => this.#show(this.item);
    byId("previous").onclick = () => this.#step(-1);
    byId("next").onclick = () => this.#step(1);
    byId("zoom-in").onclick = () => zoom.by(ZOOM_STEP);
    byId("zoom-out").onclick = () => zoom.by(1 / ZOOM_STEP);
    byId("zoom-fit").onclick = () => zoom.set();
    this.dialog.onkeydown = (event) => this.#pressed(event);
  }

  async open(item, { view, region, play }) {
    if (this.#radios.some((radio) => radio.value === view)) this.view = view;
    if (!this.dialog.open) this.dialog.showModal();
    byId("unaligned").checked = false;
    this.stage.zoom.set();
    await this.#show(item);
    const shape = item.scene?.shapes?.[region];
    if (shape) this.stage.zoom.to(shape.outline);
    if (play) this.player?.toggle();
  }

  close() {
    this.player?.stop();
    this.blink.show(false);
    this.stage.clear();
    this.dialog.close();
    document.title = this.#title;
  }

  #show(item) {
    const { scene } = this.item = item;
    const { columns, settings } = this.table;
    const comparable = Boolean(scene?.reference || (scene?.aligned && scene.input));
    const view = comparable && (scene.aligned || this.view !== settings.view) ? this.view : "beside";
    const panes = panesOf(item, view, item.settings ?? settings, byId("unaligned").checked, this.#others(item));
    for (const radio of this.#radios) Object.assign(radio, { checked: radio.value === view, disabled: !comparable });
    byId("item-name").textContent = item.name;
    byId("legend").textContent = LEGENDS[view]?.(panes[0].layers.map(({ label }) => label)) ?? "";
    byId("split").hidden = view !== "slider";
    byId("marked").parentNode.hidden = !(scene?.shapes || scene?.tint);
    byId("unaligned").parentNode.hidden = !(scene?.aligned && scene.reference && scene.input) ||
      (view === "beside" && settings.beside.includes("input"));
    byId("previous").disabled = !this.#neighbour(-1);
    byId("next").disabled = !this.#neighbour(1);
    document.title = `${item.name} · ${this.#title}`;
    showDetails(item, columns, settings.states, (outline) => this.stage.zoom.to(outline));
    if (view !== this.stage.surface.dataset.view) this.blink.show(view === "blink");
    if (view !== "blink") this.blink.show(false);
    if (this.player) byId("player").hidden = !item.state;
    if (item.state) this.player?.mark(item);
    return this.stage.show(view, panes);
  }

  #others(item) {
    if (item.scene?.shapesOn !== "input") return [];
    const stem = item.name.replace(/\d+$/, "");
    const copies = this.table.rows.filter((row) => row !== item && row.name.startsWith(stem));
    return copies.flatMap((row) => row.scene?.shapes ?? []).map((shape) => ({ ...shape, other: true }));
  }

  #neighbour(direction) {
    const rows = this.table.listed.includes(this.item) ? this.table.listed : this.table.rows;
    return this.item.state && rows[rows.indexOf(this.item) + direction];
  }

  #step(direction) {
    const row = this.#neighbour(direction);
    if (!row) return;
    this.player?.stop();
    this.#show(row);
    this.#name();
  }

  #choose(view) {
    this.view = view;
    this.#show(this.item);
    this.#name();
  }

  /** Browsers limit how often the address may change, so it does not follow a sequence that is playing. */
  #name() {
    replaceAddress({ [this.item.state ? "item" : "figure"]: this.item.name, view: this.view });
  }

  #pressed(event) {
    const { key, target } = event;
    const arrow = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[key];
    const zoomButton = { "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", 0: "zoom-fit" }[key];
    const ownKey = arrow
      ? target.matches("[type=range], [type=radio]")
      : key === " " && target.matches("button, input");
    if (ownKey || event.ctrlKey || event.metaKey || event.altKey) return;
    if (arrow && event.shiftKey) this.stage.zoom.pan(...arrow.map((step) => -PAN_STEP * step));
    else if (arrow?.[0]) this.#step(arrow[0]);
    else if (zoomButton) byId(zoomButton).click();
    else if (/^[1-6]$/.test(key)) this.#choose(this.#radios[key - 1].value);
    else if (key === " ") (byId("blink-controls").hidden ? this.player : this.blink)?.toggle();
    else return;
    event.preventDefault();
  }
}
