// Outlines over a picture. They are drawn in the screen's pixels, so lines and numbers keep their size.
import { element } from "./dom.js";

export function drawShapes(svg, shapes, frame) {
  svg.replaceChildren(...shapes.map(({ outline, label, other, minor }) => {
    const corners = outline.map(([x, y]) => [frame.x + x * frame.width, frame.y + y * frame.height]);
    const [x, y] = corners.reduce((best, corner) => corner[0] > best[0] ? corner : best);
    const polygon = element("polygon", { points: corners.join(" ") });
    const kinds = [other && "other", minor && "minor"].filter(Boolean).join(" ");
    return element("g", { class: kinds }, polygon, element("text", { x: x + 4, y: y + 5 }, label));
  }));
}
