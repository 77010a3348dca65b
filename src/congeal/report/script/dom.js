// Finding and making elements. Strings always become text, and never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, attributes = {}, ...children) {
  const drawn = ["svg", "g", "polygon", "text"].includes(tag);
  const made = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter(Boolean));
  return made;
}

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export const fixed = (value, digits) => value?.toFixed(digits).replace(/^-(?=[0.]+$)/, "") ?? "";
