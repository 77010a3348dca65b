// Finding and making elements. Strings always become text, and never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, attributes = {}, ...children) {
  const drawn = ["svg", "g", "polygon", "text"].includes(tag);
  const made = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter(Boolean));
  return made;
}

/** The pieces of a text, in which no line breaks within a command's option. */
export const prose = (text = "") =>
  text.split(/(?<!\S)(--[a-z-]+)/).map((piece, index) => index % 2 ? element("code", {}, piece) : piece);

/** A function that calls `work` only if its arguments differ from the last ones, and gives the latest result. */
export function whenChanged(work) {
  let last = [], result;
  return (...values) => {
    if (values.some((value, index) => value !== last[index])) result = work(...last = values);
    return result;
  };
}

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export const fixed = (value, digits) =>
  (digits === null ? value?.toString() : value?.toFixed(digits).replace(/^-(?=[0.]+$)/, "")) ?? "";
