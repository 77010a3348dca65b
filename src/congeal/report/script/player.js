// Playing and scrubbing a sequence, with a cursor on its plots.
import { byId } from "./dom.js";
import { change, CLOSED, go, linkTo, state } from "./state.js";

const FRAME_MILLISECONDS = 80;

export class Player {
  #running = false;
  #place = 0;

  constructor(rows) {
    this.rows = rows;
    this.pictured = rows.filter((row) => row.scene?.input?.url);
    document.body.classList.add("played");
    byId("scrub").max = rows.length - 1;
    byId("scrub").oninput = () => this.seek(Number(byId("scrub").value));
    byId("playing").onclick = () => this.toggle();
    byId("start-playing").href = linkTo({ item: rows[0].name, play: true });
  }

  draw(row, playing) {
    this.#place = byId("scrub").value = row.place;
    byId("playing").textContent = playing ? "Pause" : "Play";
    for (const cursor of document.querySelectorAll(".cursor")) {
      cursor.setAttribute("transform", `translate(${1000 * (row.place + 0.5) / this.rows.length})`);
      cursor.removeAttribute("visibility");
    }
    if (playing && !this.#running) this.#run();
  }

  toggle() {
    change({ play: !state.play, among: "" });
  }

  open(place) {
    go({ ...CLOSED, item: this.#near(place).name });
  }

  seek(place) {
    const step = place - this.#place;
    change({ item: this.#near(place, Math.abs(step) === 1 ? step : 0).name, region: -1, play: false, among: "" });
  }

  async #run() {
    this.#running = true;
    const pause = () => new Promise((resolve) => setTimeout(resolve, FRAME_MILLISECONDS));
    await pause();
    while (state.play && state.item && this.pictured.length) {
      const next = this.pictured.find((row) => row.place > this.#place) ?? this.pictured[0];
      await Promise.all([change({ item: next.name, region: -1 }), pause()]);
    }
    this.#running = false;
  }

  /** A frame with a problem, or the nearest that has a picture: in the `direction` of a single step, if given. */
  #near(place, direction = 0) {
    if (this.rows[place].reason) return this.rows[place];
    const ahead = this.pictured.filter((row) => direction * (row.place - place) >= 0);
    const gap = (row) => Math.abs(row.place - place);
    return ahead.reduce((best, row) => gap(row) < gap(best) ? row : best, ahead[0]) ?? this.rows[place];
  }
}
