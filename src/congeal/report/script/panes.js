// Which of an item's pictures each view shows.

export const LEGENDS = {
  checkerboard: () => "Edges run straight across the squares where the two agree.",
  overlay: ([first, second]) => `Magenta: ${first}. Green: ${second}. Grey: both alike.`,
  difference: () => "Black where the two are alike.",
};

/** `others` are the shapes of the other items that lie on the same input. */
export function panesOf({ scene, reason }, view, { labels, beside }, unaligned, others) {
  if (!scene) return [{ size: [1, 1], layers: [{ label: "No picture", message: reason }] }];
  const moved = scene.aligned && !unaligned;
  const layer = (role) => ({ ...scene[role], label: labels[role], tint: role === "aligned" && scene.tint });
  const onCanvas = (role) => {
    if (role !== "input") return layer(role);
    const [right, down] = scene.inputSize.map((length, axis) => length / scene.size[axis]);
    return { ...layer(role), matrix: [right, 0, 0, 0, down, 0, 0, 0, 1] };
  };
  const shapes = scene.shapes ?? [];
  const canvasShapes = scene.shapesOn === "canvas" && moved ? shapes : [];
  if (view !== "beside") {
    const roles = [scene.reference ? "reference" : "input", moved ? "aligned" : "input"];
    return [{ size: scene.size, layers: roles.map(onCanvas), shapes: canvasShapes }];
  }
  return beside.map((role) => role === "aligned" && !moved && !beside.includes("input") ? "input" : role)
    .filter((role) => scene[role] || role === "aligned")
    .map((role) => {
      if (role === "input") {
        const own = scene.shapesOn === "input" ? [...others, ...shapes] : [];
        return { size: scene.inputSize, layers: [layer(role)], shapes: own };
      }
      const shown = scene[role] ? layer(role) : { label: labels[role], message: "Not aligned." };
      return { size: scene.size, layers: [shown], shapes: role === "aligned" ? canvasShapes : [] };
    });
}
