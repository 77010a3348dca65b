// Playing and scrubbing a sequence, with a cursor on its plots.
import { linkTo } from "./address.js";
import { byId, clamp } from "./dom.js";

const FRAME_MILLISECONDS = 80;

export class Player {
  #run = null;
  #place = 0;

  /** `show` resolves when a row's pictures are on the screen. `stopped` is called when playing ends. */
  constructor(rows, show, stopped) {
    Object.assign(this, { rows, show, stopped });
    this.pictured = rows.filter((row) => row.scene?.input?.url);
    document.body.classList.add("played");
    byId("scrub").max = rows.length - 1;
    byId("scrub").oninput = () => this.#seek(Number(byId("scrub").value));
    byId("scrub").onchange = stopped;
    byId("playing").onclick = () => this.toggle();
    byId("start-playing").href = linkTo({ item: rows[0].name, play: 1 });
    for (const plot of document.querySelectorAll(".plot svg")) this.#connect(plot);
  }

  get playing() {
    return this.#run !== null;
  }

  mark(row) {
    this.#place = byId("scrub").value = row.place;
    for (const cursor of document.querySelectorAll(".cursor")) {
      cursor.setAttribute("transform", `translate(${1000 * (row.place + 0.5) / this.rows.length})`);
      cursor.removeAttribute("visibility");
    }
  }

  stop() {
    this.#run = null;
    byId("playing").textContent = "Play";
  }

  async toggle() {
    if (this.playing) {
      this.stop();
      return this.stopped();
    }
    const run = this.#run = Symbol();
    byId("playing").textContent = "Pause";
    while (this.#run === run && this.pictured.length) {
      const next = this.pictured.find((row) => row.place > this.#place) ?? this.pictured[0];
      await Promise.all([this.show(next), new Promise((resolve) => setTimeout(resolve, FRAME_MILLISECONDS))]);
    }
  }

  /** The nearest frame that has a picture. While scrubbing, it lies on the side towards which the handle went. */
  #near(place, direction = 0) {
    const ahead = this.pictured.filter((row) => direction * (row.place - place) >= 0);
    const gap = (row) => Math.abs(row.place - place);
    return ahead.reduce((best, row) => gap(row) < gap(best) ? row : best, ahead[0]) ?? this.rows[place];
  }

  #seek(place) {
    this.stop();
    const step = place - this.#place;
    this.show(this.#near(place, Math.abs(step) === 1 ? step : 0));
  }

  #connect(plot) {
    const placeOf = (event) => {
      const box = plot.getBoundingClientRect();
      return clamp(Math.floor(this.rows.length * (event.x - box.x) / box.width), 0, this.rows.length - 1);
    };
    if (plot.closest("dialog")) {
      plot.onpointerdown = plot.onpointermove = (event) => event.buttons && this.#seek(placeOf(event));
      plot.onpointerup = this.stopped;
    } else {
      plot.onclick = (event) => location.assign(linkTo({ item: this.#near(placeOf(event)).name }));
    }
  }
}
