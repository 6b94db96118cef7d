// Builds elements. A string always becomes a text node, so nothing that a user or the server wrote is markup.

export const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

/** An HTML element. Children may be nested one array deep, and falsy ones are left out. */
export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** The same for SVG. */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export const note = (text) => html("p", { class: "note" }, text);
export const empty = (text) => html("p", { class: "empty" }, text);
export const percent = (fraction) => `${(fraction * 100).toFixed(1)}%`;

/** A labelled bar for each `[label, fraction]`, with the first of the longest marked. */
export function bars(entries) {
  const top = entries.findIndex(([, fraction]) => entries.every(([, other]) => other <= fraction));
  const rows = entries.map(([label, fraction], index) => {
    const bar = html("span", {});
    bar.style.width = percent(fraction);
    return html("li", index === top ? { class: "top" } : {},
      html("bdi", {}, label),
      html("span", { class: "track", "aria-hidden": "true" }, bar),
      html("span", { class: "number" }, percent(fraction)));
  });
  return html("ul", { class: "bars" }, rows);
}

/** A table with a row for each array of cells. */
export function table(headings, rows) {
  return html("table", {},
    html("thead", {}, html("tr", {}, headings.map((text) => html("th", { scope: "col" }, text)))),
    html("tbody", {}, rows.map((cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell))))));
}
