// Outlines over a picture. They are drawn in the screen's pixels, so lines and numbers keep their size.
import { clamp, element } from "./dom.js";

export function drawShapes(svg, shapes, frame, box) {
  svg.replaceChildren(...shapes.map((shape) => {
    const corners = shape.outline.map(([x, y]) => [frame.x + x * frame.width, frame.y + y * frame.height]);
    const seen = corners.filter(([x, y]) => x > -1 && y > -1 && x < box.width + 1 && y < box.height + 1);
    const [x, y] = seen.reduce((best, corner) => corner[0] > best[0] ? corner : best, seen[0]) ?? [];
    const place = { x: Math.min(x + 4, box.width - 4 - 11 * shape.label.length), y: clamp(y + 5, 16, box.height - 4) };
    const outline = (kind) => element("polygon", { points: corners.join(" "), class: kind });
    const kinds = ["other", "minor", "chosen"].filter((kind) => shape[kind]).join(" ");
    const label = seen.length && element("text", place, shape.label);
    return element("g", { class: kinds }, shape.chosen && outline("halo"), outline(""), label);
  }));
}
