// Zooming and panning with a wheel, a mouse or fingers. Positions are fractions of a picture's width and height.
import { clamp } from "./dom.js";

const MOST_ZOOM = 200;

export class Zoom {
  #pointers = new Map();
  factor = 1;
  centre = [0.5, 0.5];

  /** `paneAt` gives the box and the picture's size for an event, or for the first pane. */
  constructor(surface, paneAt, changed) {
    Object.assign(this, { paneAt, changed });
    surface.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.by(Math.exp(-clamp(event.deltaY, -120, 120) / 300), event);
    }, { passive: false });
    surface.ondblclick = (event) => this.by(2, event);
    surface.onpointerdown = (event) => {
      surface.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, event);
    };
    surface.onpointermove = (event) => this.#dragged(event);
    surface.onlostpointercapture = (event) => this.#pointers.delete(event.pointerId);
  }

  /** Where in a pane a picture of that size lies. */
  frame({ box, size }) {
    const scale = this.factor * Math.min(box.width / size[0], box.height / size[1]);
    const [width, height] = size.map((length) => length * scale);
    return new DOMRect(box.width / 2 - this.centre[0] * width, box.height / 2 - this.centre[1] * height, width, height);
  }

  set(factor = 1, centre = [0.5, 0.5]) {
    this.factor = clamp(factor, 1, MOST_ZOOM);
    this.centre = centre.map((share) => clamp(share, 0.5 / this.factor ** 2, 1 - 0.5 / this.factor ** 2));
    this.changed();
  }

  /** Zooms by a factor, keeping the point under the pointer fixed. */
  by(times, event) {
    const pane = this.paneAt(event);
    const { box } = pane;
    const { width, height } = this.frame(pane);
    const kept = 1 - this.factor / clamp(this.factor * times, 1, MOST_ZOOM);
    const [x, y] = event ? [event.x - box.x - box.width / 2, event.y - box.y - box.height / 2] : [0, 0];
    this.set(this.factor * times, [this.centre[0] + kept * x / width, this.centre[1] + kept * y / height]);
  }

  pan(right, down, event) {
    const { width, height } = this.frame(this.paneAt(event));
    this.set(this.factor, [this.centre[0] - right / width, this.centre[1] - down / height]);
  }

  /** Zooms to an outline, so that it fills about a third of the view. */
  to(outline) {
    const ranges = [0, 1].map((axis) => outline.map((corner) => corner[axis]))
      .map((values) => [Math.min(...values), Math.max(...values)]);
    const extent = Math.max(...ranges.map(([low, high]) => high - low), 24 / Math.max(...this.paneAt().size));
    this.set(1 / (3 * extent), ranges.map(([low, high]) => (low + high) / 2));
  }

  #dragged(event) {
    const last = this.#pointers.get(event.pointerId);
    if (!last) return;
    const other = [...this.#pointers.values()].find((each) => each !== last);
    const gap = (from) => Math.hypot(from.x - other.x, from.y - other.y) || 1;
    this.#pointers.set(event.pointerId, event);
    if (other) this.by(gap(event) / gap(last), other);
    else this.pan(event.x - last.x, event.y - last.y, event);
  }
}
