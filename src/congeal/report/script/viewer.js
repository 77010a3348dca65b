// The dialog in which one item is shown large.
import { Blink, connectSlider } from "./blink.js";
import { markRegion, showDetails } from "./details.js";
import { byId, whenChanged } from "./dom.js";
import { LEGENDS, panesOf } from "./panes.js";
import { Player } from "./player.js";
import { Stage } from "./stage.js";
import { change, CLOSED, go, leave, state, WHOLE } from "./state.js";
import { zoomTo } from "./zoom.js";

const PAN_STEP = 60;
const ZOOM_STEP = 1.5;

export class Viewer {
  #title = document.title;
  #radios = [...document.querySelectorAll("#views input")];
  #dialog = byId("viewer");
  #stage = new Stage();
  #blink = new Blink(this.#stage.surface);
  #showBlink = whenChanged((shown) => this.#blink.show(shown));
  #showDetails = whenChanged((item) => {
    const choose = (region) => change(this.#zoomed({ region }));
    showDetails(item, this.table.columns, this.table.settings.states, choose);
  });
  #showPanes = whenChanged((item, view, unaligned, region) => {
    const panes = item ? this.#panes(item, { view, unaligned, region }) : [];
    byId("legend").textContent = LEGENDS[view]?.(panes[0].layers.map(({ label }) => label)) ?? "";
    return this.#stage.show(view, panes);
  });

  constructor(table, items) {
    Object.assign(this, { table, items, player: table.settings.played ? new Player(table.rows) : null });
    connectSlider(this.#stage.surface);
    for (const radio of this.#radios) radio.onchange = () => change(this.#zoomed({ view: radio.value }));
    // After a click on a view, the arrows should still go through the items, and not through the views.
    byId("views").onpointerup = () => setTimeout(() => this.#stage.surface.focus());
    byId("unaligned").onchange = (event) => change(this.#zoomed({ unaligned: event.target.checked }));
    byId("marked").onchange = (event) => change({ unmarked: !event.target.checked });
    byId("previous").onclick = () => this.#step(-1);
    byId("next").onclick = () => this.#step(1);
    byId("zoom-in").onclick = () => this.#stage.zoom.by(ZOOM_STEP);
    byId("zoom-out").onclick = () => this.#stage.zoom.by(1 / ZOOM_STEP);
    byId("zoom-fit").onclick = () => change(WHOLE);
    byId("close").onclick = leave;
    this.#dialog.onclose = () => items.named(state) && !this.#dialog.open && leave();
    addEventListener("keydown", (event) => this.#dialog.open && this.#pressed(event));
  }

  /** Opens what a link names. */
  open(parts) {
    go(this.#zoomed({ ...CLOSED, ...parts }));
  }

  draw(item, { unaligned, unmarked, region, zoom, play }) {
    const view = item ? this.#viewOf(item, state) : "beside";
    document.title = item ? `${item.name} · ${this.#title}` : this.#title;
    this.#showBlink(view === "blink");
    if (!item) this.#dialog.close();
    else {
      if (!this.#dialog.open) this.#dialog.showModal();
      this.#drawControls(item, view);
      this.#showDetails(item);
      markRegion(region);
      byId("unaligned").checked = unaligned;
      byId("marked").checked = !unmarked;
      byId("zoom-fit").textContent = zoom > 1 ? `Fit (now ${+zoom.toFixed(1)}×)` : "Fit";
      if (item.state) this.player?.draw(item, play);
      if (!this.#dialog.contains(document.activeElement)) this.#stage.surface.focus();
    }
    this.#stage.lay();
    return this.#showPanes(item, view, unaligned, region);
  }

  #drawControls(item, view) {
    const { scene } = item;
    const { title, stops, index } = this.items.around(state);
    const count = `${(index + 1).toLocaleString("en")} of ${stops.length.toLocaleString("en")}`;
    for (const radio of this.#radios) {
      Object.assign(radio, { checked: radio.value === view, disabled: !isComparable(scene) });
    }
    byId("item-name").textContent = item.name;
    byId("item-place").textContent = title && index >= 0 ? `${title}: ${count}` : "";
    byId("previous").ariaDisabled = index < 1; // Unlike a disabled button, it keeps the focus.
    byId("next").ariaDisabled = index < 0 || index === stops.length - 1;
    byId("split").hidden = view !== "slider";
    byId("marked").parentNode.hidden = !(scene?.shapes || scene?.tint);
    byId("unaligned").parentNode.hidden = !(scene?.aligned && scene.reference && scene.input) ||
      (view === "beside" && this.table.settings.beside.includes("input") && !state.unaligned);
    if (this.player) byId("player").hidden = !item.state;
  }

  #viewOf({ scene }, { view }) {
    if (!isComparable(scene)) return "beside";
    if (this.#radios.some((radio) => radio.value === view)) return view;
    return scene.aligned ? this.table.settings.view : "beside";
  }

  #panes(item, choices) {
    return panesOf(item, choices, item.settings ?? this.table.settings, this.items.besides(item));
  }

  /** Some changes, with the zoom that shows the chosen region after them. */
  #zoomed(changes) {
    const after = { ...state, ...changes };
    const item = this.items.named(after);
    for (const { shapes, size } of item ? this.#panes(item, { ...after, view: this.#viewOf(item, after) }) : []) {
      const chosen = shapes.find((shape) => shape.chosen);
      if (chosen) return { ...changes, ...zoomTo(chosen.outline, size) };
    }
    return after.region < 0 ? changes : { ...changes, ...WHOLE };
  }

  /** The frames of a sequence show one place, so a zoom that the user made stays. */
  #step(direction) {
    const { stops, index } = this.items.around(state);
    const stop = index >= 0 && stops[index + direction];
    const zoom = this.player && state.region < 0 ? {} : WHOLE;
    if (stop) change(this.#zoomed({ item: "", figure: "", region: -1, play: false, ...zoom, ...stop }));
  }

  #pressed(event) {
    const { key, target } = event;
    const arrow = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[key];
    const button = { "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", 0: "zoom-fit", Escape: "close" }[key];
    const ownKey = arrow
      ? target.matches("[type=range], [type=radio]")
      : key === " " && target.matches("button, input");
    if (ownKey || event.ctrlKey || event.metaKey || event.altKey) return;
    if (arrow && event.shiftKey) this.#stage.zoom.pan(...arrow.map((step) => -PAN_STEP * step));
    else if (arrow?.[0]) this.#step(arrow[0]);
    else if (button) byId(button).click();
    else if (/^[1-6]$/.test(key)) this.#radios[key - 1].click();
    else if (key === " ") (byId("blink-controls").hidden ? this.player : this.#blink)?.toggle();
    else return;
    event.preventDefault();
  }
}

const isComparable = (scene) => Boolean(scene?.reference || (scene?.aligned && scene.input));
