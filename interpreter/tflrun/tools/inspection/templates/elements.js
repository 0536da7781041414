// Builds elements. Strings become text nodes, never markup.
const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);
const replaceIn = (element, ...children) => element.replaceChildren(fill(new DocumentFragment(), {}, children));

const clip = (text, most) => (text.length > most ? text.slice(0, Math.max(0, most - 1)) + "…" : text);
// A path ends in what tells it apart.
const clipFront = (text, most) => (text.length > most ? "…" + text.slice(1 - most) : text);
const number = (value) => value.toLocaleString("en");
const percent = (part) => (part < 0.0005 ? "<0.1%" : `${(100 * part).toFixed(1)}%`);
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const highest = (items, valueOf) => items.reduce((most, item) => Math.max(most, valueOf(item)), 0);

// The first items, and a button that makes more of them. The focus goes on to what it made.
function paged(items, make, size, tabindex = 0, start = 0) {
  const end = start + size;
  const more = (event) => {
    const button = event.currentTarget, before = button.previousElementSibling;
    button.replaceWith(fill(new DocumentFragment(), {}, paged(items, make, Math.min(4 * size, 4000), tabindex, end)));
    before.nextElementSibling.tabIndex = 0;
    before.nextElementSibling.focus();
  };
  return [
    items.slice(start, end).map((item, position) => make(item, start + position)),
    end < items.length && html("button", { class: "more", tabindex, click: more }, `${number(items.length - end)} more`),
  ];
}

// Its content is made when it is first opened.
function disclosure(summary, make) {
  const element = html("details", {}, html("summary", {}, summary));
  element.addEventListener("toggle", () => fill(element, {}, [make()]), { once: true });
  return element;
}

// The start of a long text, or a `brief` form of it, and a button for the whole.
function folded(text, brief = clip(text, 200)) {
  if (brief === text) return text;
  const element = html("span", { tabindex: -1 }, brief);
  const unfold = () => {
    element.textContent = text;
    element.focus();
  };
  return fill(element, {}, [html("button", { class: "more", click: unfold }, "more")]);
}
