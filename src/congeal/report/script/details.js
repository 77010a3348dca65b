// The words under the pictures: the result, its numbers, what to try, and the regions.
import { byId, element, fixed } from "./dom.js";

export function showDetails(item, columns, states, zoomTo) {
  const numbers = columns.flatMap(({ title, digits }, index) => {
    const [name, unit = ""] = title.split(", ");
    return item.values?.[index] == null ? [] : `${name} ${fixed(item.values[index], digits)} ${unit}`.trim();
  });
  const state = item.state && element("b", { class: item.state }, states[item.state]);
  const regions = (item.scene?.shapes ?? []).map(({ outline, label, text }) => {
    const button = element("button", {}, `${label}: ${text}`);
    button.onclick = () => zoomTo(outline);
    return button;
  });
  byId("details").replaceChildren(
    ...[
      element("p", {}, state, item.reason ? `: ${item.reason}.` : ["", ...numbers].join(" · ")),
      item.remedy && element("p", {}, element("b", {}, "What to try: "), `${item.remedy}.`),
      item.note && element("p", { class: "quiet" }, item.state ? `Note: ${item.note}.` : item.note),
    ].filter(Boolean),
    ...regions,
  );
}
