"use strict";
const WIDTH = 176, HEIGHT = 42, COLUMN = 196, ROW = 76, MARGIN = 24, MOST_LINKS = 200;
const byId = (id) => document.getElementById(id);
const model = JSON.parse(byId("model").textContent);
const canvas = byId("canvas"), svg = byId("graph"), details = byId("details"), search = byId("search");
let graph, selected, zoom = 1, matches = [], visited = -1;

// Strings become text nodes, never markup.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) element.append(child);
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) => fill(document.createElementNS(svg.namespaceURI, tag), attributes, children);

const clip = (text, most) => (text.length > most ? text.slice(0, most - 1) + "…" : text);
const label = (node) => ("index" in node ? `${node.index} ${node.title}` : node.title);
const centre = (node) => MARGIN + node.column * COLUMN + WIDTH / 2;
const upper = (node) => MARGIN + node.row * ROW;
const operands = (node) => [...node.outputs, ...node.inputs].filter((index) => index >= 0);

for (const each of model.graphs) {
  each.tensors.forEach((tensor) => (tensor.users = new Set()));
  for (const node of each.nodes) {
    node.graph = each;
    operands(node).forEach((index) => each.tensors[index].users.add(node));
    const tensors = operands(node).map((index) => `#${index} ${each.tensors[index].name}\n${each.tensors[index].brief}`);
    node.words = [label(node), ...tensors].map((text) => text.toLowerCase() + " ");
    node.tensors = tensors;
  }
}

function drawEdge(from, to) {
  const start = upper(from) + HEIGHT, end = upper(to), turn = end - (ROW - HEIGHT), middle = (turn + end) / 2;
  const d = `M${centre(from)} ${start}V${turn}C${centre(from)} ${middle + 8} ${centre(to)} ${middle - 8} ${centre(to)} ${end}`;
  const edge = shape("path", { class: "edge", d });
  from.edges.push(edge);
  to.edges.push(edge);
  return edge;
}

function drawNode(node) {
  const tensor = graph.tensors[node.kind === "output" ? node.inputs[0] : node.outputs[0]];
  const more = node.outputs.length > 1 ? ` +${node.outputs.length - 1}` : "";
  node.element = shape(
    "g",
    { class: `node ${node.kind}` + (node.problems?.length ? " faulty" : ""), tabindex: 0, role: "button",
      transform: `translate(${centre(node)} ${upper(node)})` },
    shape("title", {}, label(node)),
    shape("rect", { x: -WIDTH / 2, width: WIDTH, height: HEIGHT, rx: "index" in node ? 6 : HEIGHT / 2 }),
    shape("text", { y: 18 }, clip(node.title, 19)),
    shape("text", { y: 33 }, clip((tensor?.brief ?? "") + more, 28)),
  );
  node.element.onclick = () => select(node);
  node.element.onkeydown = (event) => event.key === "Enter" && select(node);
  return node.element;
}

function draw(chosen) {
  graph = chosen;
  selected = null;
  byId("subgraph").selectedIndex = model.graphs.indexOf(graph);
  graph.nodes.forEach((node) => (node.edges = []));
  const edges = graph.nodes.map((node) => node.parents.map((parent) => drawEdge(graph.nodes[parent], node)));
  svg.replaceChildren(shape("g", {}, edges), shape("g", {}, graph.nodes.map(drawNode)));
  graph.width = graph.nodes.reduce((most, node) => Math.max(most, centre(node)), 0) + WIDTH / 2 + MARGIN;
  graph.height = graph.nodes.reduce((most, node) => Math.max(most, upper(node)), 0) + HEIGHT + MARGIN;
  svg.setAttribute("viewBox", `0 0 ${graph.width} ${graph.height}`);
  setZoom(Math.max(0.7, widthZoom()));
  markMatches();
  if (graph.nodes.length) scrollToNode(graph.nodes[0]);
}

const widthZoom = () => Math.min(1, (canvas.clientWidth - 20) / graph.width);

// The point of the canvas at (x, y) stays where it is.
function setZoom(wanted, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const before = zoom, indent = svg.getBoundingClientRect().left - canvas.getBoundingClientRect().left;
  const down = canvas.scrollTop + y;
  zoom = Math.min(2, Math.max(0.02, wanted));
  svg.setAttribute("width", graph.width * zoom);
  svg.setAttribute("height", graph.height * zoom);
  canvas.scrollTo(((x - indent) * zoom) / before - x, (down * zoom) / before - y);
}

function scrollToNode(node) {
  node.element.scrollIntoView({ block: "center", inline: "center" });
}

function section(title, rows) {
  const pairs = rows.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]);
  return rows.length ? [html("h3", {}, title), html("dl", {}, pairs)] : [];
}

function link(node, kind = "link", ...more) {
  const button = html("button", { class: kind }, label(node), more);
  button.onclick = () => reveal(node);
  return button;
}

function tensorList(title, node, indices, isAcross) {
  const entries = indices.map((index) => {
    const tensor = graph.tensors[index];
    if (!tensor) return html("div", { class: "tensor" }, html("small", {}, "none"));
    const across = [...tensor.users].filter((other) => other !== node && isAcross(other).includes(index));
    return html("div", { class: "tensor" }, `#${index} ${tensor.name}`, html("small", {}, tensor.about),
      html("small", {}, tensor.quantization), across.slice(0, MOST_LINKS).map((other) => link(other)));
  });
  return entries.length ? [html("h3", {}, title), ...entries] : [];
}

function show(...children) {
  details.replaceChildren(html("div", {}, children));
  details.scrollTop = 0;
}

function highlight(node) {
  for (const [each, isOn] of [[selected, false], [node, true]]) {
    if (each) [each.element, ...each.edges].forEach((element) => element.classList.toggle("selected", isOn));
  }
  selected = node;
}

function select(node) {
  highlight(node);
  show(
    html("h2", {}, node.title),
    html("small", {}, "index" in node ? `operator ${node.index}` : node.kind),
    (node.problems ?? []).map((text) => html("p", { class: "problem" }, text)),
    tensorList("inputs", node, node.inputs, (other) => other.outputs),
    tensorList("outputs", node, node.outputs, (other) => other.inputs),
    section("options", node.options ?? []),
    section("facts", node.facts ?? []),
  );
}

function reveal(node) {
  if (node.graph !== graph) draw(node.graph);
  if (zoom < 0.5) setZoom(1);
  select(node);
  scrollToNode(node);
}

function showSummary() {
  highlight(null);
  show(model.sections.map(([title, rows]) => section(title, rows)));
}

function markMatches() {
  const found = new Set(matches);
  graph.nodes.forEach((node) => node.element.classList.toggle("match", found.has(node)));
}

search.oninput = () => {
  // The space after a number keeps "#1" from finding "#12".
  const query = search.value.trim().toLowerCase().replace(/^#\d+$/, "$& ");
  const hit = (node) => node.words.findIndex((text) => text.includes(query));
  matches = query ? model.graphs.flatMap((each) => each.nodes.filter((node) => hit(node) >= 0)) : [];
  visited = -1;
  markMatches();
  byId("count").textContent = query ? `${matches.length} found` : "";
  if (!query) return showSummary();
  const results = matches.slice(0, MOST_LINKS).map((node) =>
    link(node, "link result", html("small", {}, node.tensors[Math.max(0, hit(node) - 1)] ?? "")));
  show(html("h3", {}, matches.length ? "Enter steps through all matches" : "Nothing matches"), results);
};
search.onkeydown = (event) => {
  if (event.key !== "Enter" || !matches.length) return;
  visited = event.shiftKey ? (visited > 0 ? visited : matches.length) - 1 : (visited + 1) % matches.length;
  byId("count").textContent = `${visited + 1} of ${matches.length}`;
  reveal(matches[visited]);
};
document.onkeydown = (event) => {
  if (event.key === "Escape") showSummary();
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.select();
  }
};
canvas.onpointermove = (event) => {
  if (event.pointerType === "mouse" && event.buttons === 1) canvas.scrollBy(-event.movementX, -event.movementY);
};
canvas.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  setZoom(zoom * Math.exp(-event.deltaY / 400), event.clientX - canvas.offsetLeft, event.clientY - canvas.offsetTop);
}, { passive: false });
byId("zoom-in").onclick = () => setZoom(zoom * 1.4);
byId("zoom-out").onclick = () => setZoom(zoom / 1.4);
byId("fit").onclick = () => setZoom(widthZoom());
byId("home").onclick = showSummary;
byId("subgraph").onchange = (event) => {
  draw(model.graphs[event.target.selectedIndex]);
  showSummary();
};

document.title = byId("home").textContent = model.name;
fill(byId("subgraph"), {}, model.graphs.map((each, index) => html("option", {}, `subgraph ${index} ${each.name}`)));
byId("subgraph").hidden = model.graphs.length < 2;
draw(model.graphs[0] ?? { nodes: [], tensors: [] });
showSummary();
