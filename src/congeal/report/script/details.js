// The words beside the pictures: the result, its numbers, what to try, and the regions.
import { byId, element, fixed, prose } from "./dom.js";

/** `choose` is called with a region's index. */
export function showDetails(item, columns, states, choose) {
  const numbers = columns.flatMap(({ title, digits }, index) => {
    const [name, unit = ""] = title.split(", ");
    return item.values?.[index] == null ? [] : `${name} ${fixed(item.values[index], digits)} ${unit}`.trim();
  });
  const result = item.state && element("b", { class: item.state }, states[item.state]);
  const regions = (item.scene?.shapes ?? []).map(({ label, text }, index) => {
    const button = element("button", {}, `${label}: ${text}`);
    button.onclick = () => choose(index);
    return button;
  });
  byId("details").replaceChildren(
    ...[
      element("p", {}, result, ...prose(item.reason ? `: ${item.reason}.` : ["", ...numbers].join(" · "))),
      item.remedy && element("p", {}, element("b", {}, "What to try: "), ...prose(`${item.remedy}.`)),
      item.note && element("p", { class: "quiet" }, ...prose(item.state ? `Note: ${item.note}.` : item.note)),
    ].filter(Boolean),
    ...regions,
  );
}

export function markRegion(region) {
  byId("details").querySelectorAll("button").forEach((button, index) => button.ariaPressed = index === region);
}
