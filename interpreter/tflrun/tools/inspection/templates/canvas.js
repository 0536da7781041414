// Draws one graph, and the strip beside it that shows all of its length.
const WIDTH = 244, HEIGHT = 42, GAP = 16, LANE = 10, DROP = 30, ROW = HEIGHT + DROP, MARGIN = 24;
const LETTERS = 32, READABLE = 0.6; // to a line of a node; the least zoom at which they can be read
const canvas = byId("canvas"), svg = byId("graph"), strip = byId("strip");
const view = { graph: null, zoom: 1, selected: null, tabStop: null, matches: [] };
const nodeOfElement = new WeakMap();

const centre = (node) => node.graph.centres[node.column];
const upper = (node) => MARGIN + node.row * ROW;
const nodeAt = (element) => nodeOfElement.get(element.closest(".node"));

// Each column has room on its left for the lanes that it uses.
function spaceColumns(graph) {
  const lanes = [];
  for (const { column, lane } of graph.nodes) lanes[column] = Math.max(lanes[column] ?? 0, lane);
  let edge = MARGIN - GAP;
  graph.centres = Array.from(lanes, (count = 0) => (edge += GAP + count * LANE + WIDTH) - WIDTH / 2);
  graph.width = edge + MARGIN;
}

// From below one row to above the next.
const turn = (from, to, y) => `V${y}C${from} ${y + 0.75 * DROP} ${to} ${y + 0.25 * DROP} ${to} ${y + DROP}`;

function drawEdge(from, to) {
  const start = upper(from) + HEIGHT, lane = centre(from) - WIDTH / 2 - from.lane * LANE - 4;
  const d = `M${centre(from)} ${start}` + (to.row === from.row + 1
    ? turn(centre(from), centre(to), start)
    : turn(centre(from), lane, start) + turn(lane, centre(to), upper(to) - DROP));
  const edge = shape("path", { class: "edge", d });
  from.edges.push(edge);
  to.edges.push(edge);
  return edge;
}

function operatorTexts(node, brief) {
  const left = 9 - WIDTH / 2, right = -left, index = String(node.index);
  const note = node.activation ? `+${node.activation}` : node.callees.length ? "open ›" : "";
  node.figure = shape("text", { class: "figure", x: right, y: 17 });
  node.heading = shape("tspan", {}, clip(node.title, LETTERS - 2 - index.length));
  return [
    shape("text", { class: "title", x: left, y: 17 }, shape("tspan", { class: "number" }, index), " ", node.heading),
    node.figure,
    shape("text", { x: left, y: 33 }, clip(brief, LETTERS + 1 - note.length)),
    note && shape("text", { class: node.activation ? "note" : "note open", x: right, y: 33 }, note),
  ];
}

function drawNode(node) {
  const isOperator = node.kind === "operator", severity = node.problems[0]?.severity;
  const brief = (node.result?.brief ?? "") + (node.outputs.length > 1 ? ` +${node.outputs.length - 1}` : "");
  const label = [nodeLabel(node), node.activation, brief, severity].filter(Boolean).join(", ");
  node.element = shape(
    "g",
    { class: `node ${node.kind}` + (severity ? ` faulty ${severity}` : ""), tabindex: -1, role: "button",
      transform: `translate(${centre(node)} ${upper(node)})` },
    shape("title", {}, label),
    shape("rect", { x: -WIDTH / 2, width: WIDTH, height: HEIGHT, rx: isOperator ? 6 : HEIGHT / 2 }),
    isOperator ? operatorTexts(node, brief) : [
      shape("text", { class: "title", y: 17 }, clip(node.title, LETTERS - 3)),
      shape("text", { y: 33 }, clip(brief, LETTERS)),
    ],
    severity && [shape("circle", { cx: -WIDTH / 2, r: 8 }), shape("text", { class: "badge", x: -WIDTH / 2, y: 4 }, "!")],
  );
  nodeOfElement.set(node.element, node);
  return node.element;
}

function draw(graph) {
  if (!graph.layers) {
    spaceColumns(graph);
    graph.nodes.forEach((node) => (node.edges = []));
    const edges = graph.nodes.map((node) => node.parents.map((parent) => drawEdge(parent, node)));
    graph.layers = [shape("g", {}, edges), shape("g", {}, graph.nodes.map(drawNode))];
    graph.height = highest(graph.nodes, upper) + HEIGHT + MARGIN;
    graph.reading = [...graph.nodes].sort((a, b) => a.row - b.row || a.column - b.column);
  }
  view.graph = graph;
  svg.replaceChildren(...graph.layers);
  svg.setAttribute("viewBox", `0 0 ${graph.width} ${graph.height}`);
  strip.setAttribute("viewBox", `0 0 100 ${graph.height}`);
  for (const severity of ["error", "warning"]) {
    markStrip(`strip-${severity}s`, graph.nodes.filter((node) => node.problems[0]?.severity === severity), 0, () => 100);
  }
}

function markStrip(id, nodes, start, length) {
  const bars = nodes.map((node) => `M${start} ${upper(node)}h${length(node).toFixed(1)}v${HEIGHT}H${start}z`);
  byId(id).setAttribute("d", bars.join(""));
}

// A caller is as dark as the costliest operator that it leads to.
function shade(measure, scope) {
  const most = peak(scope, measure) || 1, { graph } = view;
  if (graph.shading?.measure !== measure || graph.shading.most !== most) {
    graph.shading = { measure, most };
    for (const node of graph.operators) {
      node.heat = Math.max(cost(node, measure), highest(node.callees, (callee) => peak(callee, measure))) / most || 0;
      const figure = cost(node, measure) ? clip(node.costs[measure][1], 10) : "";
      node.element.style.setProperty("--heat", `${node.heat && Math.round(8 + 92 * node.heat)}%`);
      node.figure.textContent = figure;
      node.heading.textContent = clip(node.title, LETTERS - 2 - String(node.index).length - Math.round(0.85 * figure.length));
    }
  }
  markStrip("strip-costs", graph.operators.filter((node) => node.heat), 0, (node) => 100 * node.heat);
}

function markMatches(nodes) {
  view.matches.forEach((node) => node.element.classList.remove("match"));
  view.matches = nodes.filter((node) => node?.graph === view.graph);
  view.matches.forEach((node) => node.element.classList.add("match"));
  markStrip("strip-matches", view.matches, 60, () => 40);
}

// Tab stops at one node of the graph, and the next Tab leaves it.
function highlight(node) {
  for (const [each, isOn] of [[view.selected, false], [node, true]]) {
    if (each) [each.element, ...each.edges].forEach((element) => element.classList.toggle("selected", isOn));
    each?.element.setAttribute("aria-current", isOn);
  }
  view.selected = node;
  node?.edges.forEach((edge) => edge.parentNode.append(edge)); // above those that share its lane
  view.tabStop?.element.setAttribute("tabindex", -1);
  view.tabStop = node ?? (view.tabStop?.graph === view.graph ? view.tabStop : view.graph.reading[0]);
  view.tabStop?.element.setAttribute("tabindex", 0);
}

const focusGraph = () => (view.tabStop?.element ?? canvas).focus({ preventScroll: true });

function neighbour(node, key) {
  const { reading } = node.graph, position = reading.indexOf(node);
  const distance = (other) => Math.abs(other.row - node.row) + Math.abs(other.column - node.column) / 1e4;
  const nearest = (nodes) => [...nodes].sort((a, b) => distance(a) - distance(b))[0];
  return {
    ArrowUp: nearest(node.parents), ArrowDown: nearest(node.children), ArrowLeft: reading[position - 1],
    ArrowRight: reading[position + 1], Home: reading[0], End: reading.at(-1),
  }[key];
}

const middle = () => ({ x: canvas.clientWidth / 2, y: canvas.clientHeight / 2 });

// From a point of the canvas to the point of the graph that it shows.
function pointAt({ x, y }) {
  const outer = canvas.getBoundingClientRect(), inner = svg.getBoundingClientRect();
  return { x: (x + outer.left - inner.left) / view.zoom, y: (y + outer.top - inner.top) / view.zoom };
}

// Puts a point of the graph at a point of the canvas.
function lookAt(point, zoom = view.zoom, at = null) {
  view.zoom = Math.min(2, Math.max(Math.min(0.2, wholeZoom()), zoom));
  svg.setAttribute("width", view.graph.width * view.zoom);
  svg.setAttribute("height", view.graph.height * view.zoom);
  svg.classList.toggle("far", view.zoom < 0.25);
  at ??= middle();
  canvas.scrollTo(point.x * view.zoom - at.x, point.y * view.zoom - at.y);
  byId("zoom-reset").textContent = `${view.zoom < 0.095 ? (100 * view.zoom).toPrecision(1) : Math.round(100 * view.zoom)}%`;
  markView();
}

// The offset sizes ignore scroll bars, which fitting does away with.
const wholeZoom = () =>
  Math.min(1, Math.max(1, canvas.offsetWidth - 2) / view.graph.width, Math.max(1, canvas.offsetHeight - 2) / view.graph.height);
const zoomTo = (zoom, at = middle()) => lookAt(pointAt(at), zoom, at);
const fit = () => lookAt({ x: 0, y: 0 }, wholeZoom());
const position = (node) => ({ x: centre(node), y: upper(node) + HEIGHT / 2 });

function lookAtStart() {
  const { width, reading } = view.graph, zoom = Math.min(1, (canvas.offsetWidth - 18) / width);
  const start = reading.find((node) => node.kind === "input") ?? reading[0];
  lookAt(start ? position(start) : { x: 0, y: 0 }, zoom < 0.7 ? 0.85 : zoom);
}

function bringIntoView(node) {
  const from = pointAt({ x: 0, y: 0 }), to = pointAt({ x: canvas.clientWidth, y: canvas.clientHeight });
  const { x, y } = position(node), now = pointAt(middle());
  if (view.zoom < READABLE) return lookAt({ x, y }, 1);
  const isAcross = x - WIDTH / 2 >= from.x && x + WIDTH / 2 <= to.x, isDown = y - HEIGHT >= from.y && y + HEIGHT <= to.y;
  if (!isAcross || !isDown) lookAt({ x: isAcross ? now.x : x, y: isDown ? now.y : y });
}

function markView() {
  byId("strip-view").setAttribute("d", `M0 ${canvas.scrollTop / view.zoom}h100v${canvas.clientHeight / view.zoom}H0z`);
}

function lookAtStrip(event) {
  const box = strip.getBoundingClientRect(), y = ((event.clientY - box.top) / box.height) * view.graph.height;
  const away = (node) => Math.abs(position(node).y - y);
  const near = view.graph.reading.reduce((best, node) => (best && away(best) <= away(node) ? best : node), null);
  if (near) lookAt({ x: centre(near), y }, view.zoom < READABLE ? 1 : view.zoom);
}
