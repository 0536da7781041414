// Goes from place to place. The address names the place, and each entry of the history keeps how it was seen.
let here = null, entryId = null, pendingSave = 0;
const leftEntries = new Map(); // how each was left, which Back comes too suddenly to store in the history

function address({ graph, node, tensor }) {
  const end = node && node.kind !== "operator" ? `&${node.kind}=${node.result.index}` : "";
  return `#subgraph=${graph.index}` + (node?.costs ? `&operator=${node.index}` : end) + (tensor ? `&tensor=${tensor.index}` : "");
}

function placeAt(fragment) {
  const fields = new URLSearchParams(fragment.slice(1)), index = (name) => parseInt(fields.get(name));
  const graph = fragment && graphs.get(index("subgraph") || 0);
  if (!graph) return null;
  const tensor = graph.tensors[index("tensor")];
  const node = graph.operators[index("operator")] ??
    graph.nodes.find((each) => each.kind !== "operator" && each.result.index === index(each.kind));
  return tensor && !node ? tensorPlace(graph, tensor) : { graph, node, tensor };
}

// A click with a modifier is the browser's: it opens the link elsewhere.
const hasModifier = (event) => event.ctrlKey || event.metaKey || event.altKey;
const onPlainClick = (action) => (event) => {
  if (hasModifier(event) || event.shiftKey) return;
  event.preventDefault();
  action();
};

function link(place, text = placeLabel(place), kind = "") {
  return html("a", { class: kind, href: address(place), click: onPlainClick(() => follow(place)) }, text);
}

const sight = () => ({ point: pointAt(middle()), zoom: view.zoom });

function show(place) {
  const { graph, node } = (here = place), isOther = graph !== view.graph;
  if (isOther) {
    if (view.graph) view.graph.sight = sight();
    draw(graph);
    paint();
    if (graph.sight) lookAt(graph.sight.point, graph.sight.zoom);
    else lookAtStart();
  }
  highlight(node);
  if (node) bringIntoView(node);
  describe(place);
  const [caller] = graph.callers;
  replaceIn(byId("caller"), caller && (graph.callers.length > 1
    ? link({ graph }, plural(graph.callers.length, "caller"))
    : link(nodePlace(caller), `called by ${nodeLabel(caller)}`)));
  byId("subgraph").value = graph.index;
  document.title = [node && nodeLabel(node), hasSubgraphs && graphLabel(graph), model.name].filter(Boolean).join(" · ");
}

function snapshot() {
  const { tab, measure, visited } = listing;
  return { id: entryId, ...sight(), tab, measure, visited, query: search.value, scroll: details.scrollTop };
}

// A page in a frame may be refused a history, and works without one.
function store(method) {
  clearTimeout(pendingSave);
  try {
    history[method](snapshot(), "", address(here));
  } catch {}
}

function rememberSoon() {
  clearTimeout(pendingSave);
  pendingSave = setTimeout(store, 400, "replaceState");
}

function go(place, isNewEntry = true) {
  isNewEntry &&= address(place) !== address(here);
  if (isNewEntry) {
    store("replaceState");
    leftEntries.delete(entryId);
    entryId = Math.random();
  }
  show(place);
  store(isNewEntry ? "pushState" : "replaceState");
}

// The link that had the focus is gone afterwards.
function follow(place) {
  go(place);
  focusGraph();
}

// Shows what the address names. Without one, that is the first problem, or else the start.
function arrive() {
  clearTimeout(pendingSave);
  const hadFocus = document.activeElement.closest("#canvas, #details, #list, #caller");
  if (here) leftEntries.set(entryId, snapshot());
  const saved = leftEntries.get(history.state?.id) ?? history.state;
  entryId = saved?.id ?? Math.random();
  const faulty = model.problems.findIndex((problem) => problem.place?.node);
  const named = placeAt(location.hash), fault = !named && model.problems[faulty]?.place;
  show(named || fault || { graph: model.graphs[0] });
  if (saved) {
    choose(saved);
    lookAt(saved.point, saved.zoom);
    details.scrollTop = saved.scroll;
  }
  if (saved || fault) markVisited(saved?.visited ?? faulty);
  if (hadFocus) focusGraph();
  store("replaceState");
}
