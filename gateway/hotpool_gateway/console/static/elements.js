// Makes elements. Whatever they are given stays text.

export function add(parent, tag, className = "", textContent = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent }));
}

/** What stands in backticks becomes code. */
export function say(element, message) {
  element.replaceChildren();
  message.split(/`([^`\n]+)`/).forEach((part, place) => (place % 2 ? add(element, "code", "", part) : element.append(part)));
  return element;
}

/** A heading that begins with # is of numbers. */
export function addTable(parent, label, headings, rows) {
  const frame = Object.assign(add(parent, "div", "scroll"), { role: "region", ariaLabel: label, tabIndex: 0 });
  const table = add(frame, "table"), head = add(add(table, "thead"), "tr"), body = add(table, "tbody");
  const kinds = headings.map((heading) => (heading.startsWith("#") ? "num" : "wrap"));
  headings.forEach((heading, place) => (add(head, "th", kinds[place], heading.replace(/^#/, "")).scope = "col"));
  for (const row of rows) {
    const line = add(body, "tr");
    row.forEach((cell, place) => add(line, "td", kinds[place], cell));
  }
  return body;
}
