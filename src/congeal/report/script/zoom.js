// Zooming and panning with a wheel, a mouse or fingers. Positions are shares of a picture's width and height.
import { clamp } from "./dom.js";
import { change, state } from "./state.js";

const MOST_ZOOM = 200;

/** Where in a pane its picture lies. A pane with its own `middle` stays on that place. */
export function frameOf({ box, size, middle }) {
  const { zoom, x, y } = limited(state.zoom, middle ?? [state.x, state.y]);
  const scale = zoom * Math.min(box.width / size[0], box.height / size[1]);
  const [width, height] = size.map((length) => length * scale);
  return new DOMRect(box.width / 2 - x * width, box.height / 2 - y * height, width, height);
}

/** The zoom at which an outline fills about a third of the view. */
export function zoomTo(outline, size) {
  const ranges = [0, 1].map((axis) => outline.map((corner) => corner[axis]))
    .map((values) => [Math.min(...values), Math.max(...values)]);
  const extent = Math.max(...ranges.map(([low, high]) => high - low), 24 / Math.max(...size));
  return limited(1 / (3 * extent), ranges.map(([low, high]) => (low + high) / 2));
}

function limited(factor, middle) {
  const zoom = clamp(factor, 1, MOST_ZOOM);
  const [x, y] = middle.map((share) => clamp(share, 0.5 / zoom ** 2, 1 - 0.5 / zoom ** 2));
  return { zoom, x, y };
}

export class Zoom {
  #pointers = new Map();

  /** `paneAt` gives the box and the picture's size for an event, or for the first pane. */
  constructor(surface, paneAt) {
    this.paneAt = paneAt;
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

  /** Zooms by a factor, keeping the point under the pointer fixed. */
  by(times, event) {
    const pane = this.paneAt(event);
    const { box } = pane;
    const { width, height } = frameOf(pane);
    const kept = 1 - state.zoom / clamp(state.zoom * times, 1, MOST_ZOOM);
    const [x, y] = event ? [event.x - box.x - box.width / 2, event.y - box.y - box.height / 2] : [0, 0];
    change(limited(state.zoom * times, [state.x + kept * x / width, state.y + kept * y / height]));
  }

  pan(right, down, event) {
    const { width, height } = frameOf(this.paneAt(event));
    change(limited(state.zoom, [state.x - right / width, state.y - down / height]));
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
