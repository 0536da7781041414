// Keys, pointer and buttons. A key is taken only where it does something, and never with Ctrl, Alt or Meta.
const ZOOM_STEP = 1.4;
const zoomIn = () => zoomTo(view.zoom * ZOOM_STEP), zoomOut = () => zoomTo(view.zoom / ZOOM_STEP);
const zoomReset = () => (view.selected ? lookAt(position(view.selected), 1) : zoomTo(1));

// `actionFor` gives what the key does there, if anything.
function onKey(element, actionFor) {
  element.addEventListener("keydown", (event) => {
    const action = !hasModifier(event) && !event.isComposing && !event.defaultPrevented && actionFor(event);
    if (!action) return;
    event.preventDefault();
    action();
  });
}

// Of a loop's two subgraphs, the body is the one to see.
function openCallee(node) {
  const [, body] = node.calls.find(([role]) => role === "body") ?? [];
  follow({ graph: graphs.get(body) ?? node.callees[0] });
}

onKey(canvas, ({ key, target }) => {
  const node = nodeAt(target);
  if (!node) return null;
  if (key === "Enter" || key === " ") {
    return () => (node === view.selected && node.callees.length ? openCallee(node) : go(nodePlace(node)));
  }
  const next = neighbour(node, key);
  return next && (() => {
    go(nodePlace(next), !view.selected);
    focusGraph();
  });
});

function focusEntry(position) {
  visit(position);
  listing.entries[position].element.focus();
}

onKey(list, ({ key, target }) => {
  const at = listing.entries.findIndex((entry) => entry.element === target);
  const next = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: listing.entries.length - 1 }[key];
  if (at === 0 && key === "ArrowUp") return () => search.focus();
  return at >= 0 && listing.entries[next] && (() => focusEntry(next));
});

onKey(search, ({ key, shiftKey }) => ({
  Enter: () => step(shiftKey ? -1 : 1),
  ArrowDown: listing.entries.length > 0 && (() => focusEntry(Math.max(0, listing.visited))),
  Escape: () => (search.value ? choose({}) : focusGraph()),
})[key]);

onKey(document, ({ key, target }) => {
  if (target.matches("input, select")) return null;
  if (key === "Escape") return target.closest("nav, aside, header") ? focusGraph : () => go({ graph: view.graph });
  const startSearch = () => {
    search.focus();
    search.select();
  };
  return { "/": startSearch, "+": zoomIn, "=": zoomIn, "-": zoomOut, 0: zoomReset, f: fit }[key];
});

let drag = null;
canvas.addEventListener("pointerdown", (event) => {
  drag = { x: event.clientX, y: event.clientY, left: canvas.scrollLeft, top: canvas.scrollTop, hasMoved: false };
  const isOnScrollBar = event.target === canvas && (event.offsetX >= canvas.clientWidth || event.offsetY >= canvas.clientHeight);
  if (event.pointerType !== "mouse" || event.button || isOnScrollBar) drag = null;
});
canvas.addEventListener("pointermove", (event) => {
  if (!drag || event.buttons !== 1) return;
  const across = event.clientX - drag.x, down = event.clientY - drag.y;
  if (!(drag.hasMoved ||= Math.hypot(across, down) > 4)) return;
  canvas.setPointerCapture(event.pointerId); // so the click that ends a drag is on no node
  canvas.scrollTo(drag.left - across, drag.top - down);
});
canvas.addEventListener("click", ({ target, detail }) => {
  const node = nodeAt(target);
  if (!node) return;
  follow(nodePlace(node));
  if (node.callees.length && (detail === 2 || target.matches(".open"))) openCallee(node);
});
canvas.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  const box = canvas.getBoundingClientRect();
  zoomTo(view.zoom * Math.exp(-event.deltaY / 400), { x: event.clientX - box.left, y: event.clientY - box.top });
}, { passive: false });
canvas.addEventListener("scroll", () => {
  markView();
  rememberSoon();
});
strip.addEventListener("pointerdown", (event) => {
  strip.setPointerCapture(event.pointerId);
  lookAtStrip(event);
});
strip.addEventListener("pointermove", (event) => strip.hasPointerCapture(event.pointerId) && lookAtStrip(event));

const tabs = Object.entries(MEASURES).map(([value, { tab }]) => [value, tab]);
if (model.problems.length) {
  tabs.push(["problems", `Problems ${number(model.problems.length)}`]);
  listing.tab = "problems";
}
replaceIn(byId("tabs"), tabs.map(([value, text]) => html("button", { value, click: () => choose({ tab: value }) }, text)));
search.addEventListener("input", () => choose({ query: search.value }));
for (const [id, click] of Object.entries({ "zoom-in": zoomIn, "zoom-out": zoomOut, "zoom-reset": zoomReset, fit })) {
  fill(byId(id), { click }, []);
}
fill(byId("home"), { click: () => go({ graph: model.graphs[0] }) }, [model.name]);
fill(byId("subgraph"), { change: ({ target }) => go({ graph: graphs.get(+target.value) }) },
  model.graphs.map((graph) => html("option", { value: graph.index }, graphLabel(graph))));
byId("subgraph").hidden = !hasSubgraphs;

history.scrollRestoration = "manual";
addEventListener("popstate", arrive);
addEventListener("beforeunload", () => store("replaceState"));
addEventListener("resize", markView);
arrive();
