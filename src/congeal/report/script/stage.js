// The large pictures. The browser moves each by its matrix, and the style sheet combines them.
import { byId, element } from "./dom.js";
import { drawShapes } from "./shapes.js";
import { frameOf, Zoom } from "./zoom.js";

const NO_PREVIEW = "This run has too many images to preview all of them. Open this file in an image viewer.";
const NOT_FOUND =
  "This picture is not part of the page. Open the report in its output folder, with the inputs in place.";

export class Stage {
  #panes = [];
  #turn = 0;
  surface = byId("stage");
  zoom = new Zoom(this.surface, (event) => this.#paneAt(event));

  constructor() {
    new ResizeObserver(() => this.lay()).observe(this.surface);
  }

  /** Each pane has a `size`, `shapes`, and `layers` with a `label`. All change at once, when they have loaded. */
  async show(view, panes) {
    const turn = ++this.#turn;
    const ready = await Promise.all(panes.map((pane) => builtPane(pane, view)));
    if (turn !== this.#turn) return;
    this.#panes = ready;
    this.surface.dataset.view = view;
    this.surface.replaceChildren(...ready.map((pane) => pane.node));
    this.lay();
  }

  #paneAt(event) {
    const panes = this.#panes.map(({ node, size }) => ({ box: node.getBoundingClientRect(), size }));
    const found = panes.find(({ box }) => event?.x <= box.right && event?.y <= box.bottom);
    return found ?? panes[0] ?? { box: this.surface.getBoundingClientRect(), size: [1, 1] };
  }

  lay() {
    for (const { node, size, middle, images, shapes } of this.#panes) {
      const box = node.getBoundingClientRect();
      const frame = frameOf({ box, size, middle });
      const margins = [frame.top, box.width - frame.right, box.height - frame.bottom, frame.left];
      for (const canvas of node.querySelectorAll(".canvas")) {
        canvas.style.clipPath = `inset(${margins.map((margin) => `${Math.max(margin, 0)}px`).join(" ")})`;
      }
      for (const { image, matrix } of images) placeImage(image, matrix, frame);
      drawShapes(node.querySelector("svg"), shapes, frame, box);
    }
  }
}

function placeImage(image, matrix, frame) {
  const placed = new DOMMatrix([frame.width, 0, 0, frame.height, frame.x, frame.y])
    .multiply(matrix)
    .scale(1 / image.naturalWidth, 1 / image.naturalHeight);
  image.style.transform = placed;
  image.style.imageRendering = Math.hypot(placed.a, placed.b) > 6 ? "pixelated" : "auto";
}

async function builtPane({ size, middle, layers, shapes }, view) {
  const built = await Promise.all(layers.map(builtLayer));
  const labels = layers.map(({ label }) => label);
  const tags = ["beside", "slider", "blink"].includes(view) ? labels : [labels.join(" and ")];
  const node = element(
    "div",
    { class: "pane" },
    ...built.map((layer) => layer.node),
    element("svg"),
    view === "slider" && element("div", { class: "divider" }),
    ...tags.map((tag) => element("span", { class: "tag" }, tag)),
  );
  return { node, size, middle, shapes, images: built.flatMap((layer) => layer.images) };
}

async function builtLayer({ label, url, matrix, tint, message }) {
  const [image, heat] = await Promise.all([loaded(url, label), loaded(tint?.url, "Marks")]);
  heat?.classList.add("tint");
  const content = image
    ? element("div", { class: "canvas" }, image, heat)
    : element("p", {}, message ?? (url ? NOT_FOUND : NO_PREVIEW));
  const images = [{ image, matrix }, { image: heat, matrix: tint?.matrix }].filter((each) => each.image);
  return { node: element("div", { class: "layer" }, content), images };
}

function loaded(url, alt) {
  const image = url && element("img", { src: url, alt });
  return url && new Promise((resolve) => {
    image.onload = () => image.decode().catch(() => {}).then(() => resolve(image));
    image.onerror = () => resolve(null);
  });
}
