// The controls of the slider view and the blink view.
import { byId } from "./dom.js";

const BLINK_MILLISECONDS = 600;

export function connectSlider(surface) {
  const split = byId("split");
  const moveTo = (percent) => {
    split.value = percent;
    surface.style.setProperty("--split", `${split.value}%`);
  };
  const drag = (event) => {
    const box = surface.getBoundingClientRect();
    moveTo(100 * (event.x - box.x) / box.width);
  };
  split.oninput = () => moveTo(split.value);
  addEventListener("pageshow", split.oninput); // A browser may restore the handle after Back.
  surface.addEventListener("pointerdown", (event) => {
    if (!event.target.matches(".divider")) return;
    event.stopImmediatePropagation();
    event.target.setPointerCapture(event.pointerId);
    event.target.onpointermove = (moved) => moved.buttons && drag(moved);
  }, { capture: true });
  moveTo(50);
}

export class Blink {
  #timer;
  #wanted = !matchMedia("(prefers-reduced-motion: reduce)").matches;

  constructor(surface) {
    this.swap = () => surface.classList.toggle("swapped");
    byId("blinking").onclick = () => this.toggle();
    byId("swap").onclick = () => {
      this.#wanted = false;
      this.show(true);
      this.swap();
    };
  }

  show(shown) {
    clearInterval(this.#timer);
    if (shown && this.#wanted) this.#timer = setInterval(this.swap, BLINK_MILLISECONDS);
    byId("blink-controls").hidden = !shown;
    byId("blinking").textContent = this.#wanted ? "Stop blinking" : "Start blinking";
  }

  toggle() {
    this.#wanted = !this.#wanted;
    this.show(true);
  }
}
