// Which of an item's pictures each view shows. Matrices lead from shares of one picture's size to another's.
import { zoomTo } from "./zoom.js";

export const LEGENDS = {
  checkerboard: () => "Edges run straight across the squares where the two agree.",
  overlay: ([first, second]) =>
    `Magenta: brighter in ${first}. Green: brighter in ${second}. So what is dark in ${first} alone is green.`,
  difference: () => "Black where the two are alike.",
};

export const matrixOf = ([a, b, c, d, e, f, g, h, i] = [1, 0, 0, 0, 1, 0, 0, 0, 1]) =>
  new DOMMatrix([a, d, 0, g, b, e, 0, h, 0, 0, 1, 0, c, f, 0, i]);

/** `others` are the shapes of the other items that lie on the same input. */
export function panesOf({ scene, reason }, { view, unaligned, region }, { labels, beside }, others) {
  if (!scene) return [{ size: [1, 1], layers: [{ label: "No picture", message: reason }], shapes: [] }];
  const moved = scene.aligned && !unaligned;
  const shapes = (scene.shapes ?? []).map((shape, index) => ({ ...shape, chosen: index === region }));
  const marked = scene.shapesOn === "input" ? "input" : moved ? "aligned" : scene.toInput && "input";
  const toMarked = matrixOf(moved ? undefined : scene.toInput);

  /** A pane of a `size` that shows some pictures from its top left corner. */
  const pane = (roles, size) => {
    const sizeOf = (role) => role === "input" ? scene.inputSize : scene.size;
    const toPane = (role) => new DOMMatrix().scale(...sizeOf(role).map((length, axis) => length / size[axis]));
    const placed = (own, matrix) => own && { url: own.url, matrix: matrix.multiply(matrixOf(own.matrix)) };
    const layers = roles.map((role) => ({
      ...placed(scene[role], toPane(role)) ?? { message: "Not aligned." },
      label: labels[role],
      tint: role === marked && placed(scene.tint, toPane(role).multiply(toMarked)),
    }));
    const own = roles.includes(marked) ? [...shapes, ...others] : [];
    return { size, layers, shapes: own.map((shape) => movedShape(shape, toPane(marked).multiply(toMarked))) };
  };

  if (view !== "beside") {
    const roles = [scene.reference ? "reference" : "input", moved ? "aligned" : "input"];
    const larger = scene.size.map((length, axis) => Math.max(length, scene.inputSize?.[axis] ?? 0));
    return [pane(roles, roles.includes("input") ? larger : scene.size)];
  }
  // While the input shows a region, a picture on the canvas shows that region's place there.
  const { x, y } = marked === "input" && shapes[region] ? zoomTo(shapes[region].outline, scene.size) : {};
  const middle = x && (scene.shapesOn === "input" ? [0.5, 0.5] : [x, y]);
  return beside.map((role) => role === "aligned" && !moved && !beside.includes("input") ? "input" : role)
    .filter((role) => scene[role] || role === "aligned")
    .map((role) => role === "input" ? pane([role], scene.inputSize) : { ...pane([role], scene.size), middle });
}

function movedShape(shape, matrix) {
  const corners = shape.outline.map(([x, y]) => matrix.transformPoint({ x, y }));
  return { ...shape, outline: corners.map(({ x, y, w }) => [x / w, y / w]) };
}
