// The list beside the graph: search results, problems, or operators ranked by a cost. It stays while they are visited.
const search = byId("search"), list = byId("list");
// `tab` shows while nothing is searched for. `scope` is the entry point whose operators are ranked.
const listing = { tab: "macs", measure: "macs", scope: null, query: "", entries: [], caption: "", visited: -1 };

function rankedEntries(measure) {
  const nodes = operatorsFrom(listing.scope).filter((node) => cost(node, measure) > 0);
  const total = nodes.reduce((sum, node) => sum + cost(node, measure), 0), most = peak(listing.scope, measure);
  const share = (node) => (MEASURES[measure].adds ? ` · ${percent(cost(node, measure) / total)}` : "");
  const entries = nodes.sort((a, b) => cost(b, measure) - cost(a, measure)).map((node) => ({
    ...nodePlace(node), text: clipFront(node.result?.short ?? "", 38),
    figure: node.costs[measure][1] + share(node), bar: cost(node, measure) / most,
  }));
  const isPart = reached(listing.scope).size < graphs.size;
  const from = isPart ? `, in ${graphLabel(listing.scope)}${reached(listing.scope).size > 1 ? " and what it calls" : ""}` : "";
  return [entries, MEASURES[measure].caption + from + (entries.length ? "" : ": none")];
}

function problemEntries() {
  const entries = model.problems.map(({ place, severity, message }) =>
    ({ ...(place ?? { graph: model.graphs[0], label: "the model" }), severity, text: message.split("\n")[0] }));
  const errors = entries.filter((entry) => entry.severity === "error").length;
  const warnings = entries.length - errors;
  const counts = [errors && plural(errors, "error"), warnings && plural(warnings, "warning")].filter(Boolean).join(" and ");
  return [entries, model.isChecked ? `tflrun check finds ${counts}` : `${counts}; tflrun check looks for more`];
}

function searchEntries() {
  const entries = findPlaces(listing.query, view.graph), exact = entries.filter((entry) => entry.isExact).length;
  if (exact && exact < entries.length) entries[exact].divider = "partial matches";
  const rest = entries.length - exact;
  const caption = exact && rest ? `${number(exact)} found, and ${number(rest)} in part` : `${number(entries.length)} found`;
  return [entries, caption];
}

// A long text is cut around what was searched for.
function excerpt(text) {
  const at = listing.query ? text.toLowerCase().indexOf(listing.query.toLowerCase()) : -1;
  if (at < 0) return clip(text, 140);
  const end = at + listing.query.length;
  const before = at > 36 ? "…" + text.slice(at - 30, at) : text.slice(0, at);
  return [before, html("mark", {}, clip(text.slice(at, end), 100)), clip(text.slice(end), 36)];
}

function listEntry(entry, position) {
  const text = entry.text || entry.node?.result?.brief || "";
  const needsGraph = hasSubgraphs && (entry.node || entry.tensor) && !(entry.bar && entry.graph === listing.scope);
  entry.element = html(
    "a",
    { class: `result ${entry.severity ?? ""}`, href: address(entry), tabindex: position ? -1 : 0,
      click: onPlainClick(() => visit(position, true)) },
    html("span", {}, html("b", {}, entry.label ?? placeLabel(entry)), html("span", {}, entry.figure ?? entry.severity)),
    html("small", {}, excerpt(text)),
    needsGraph && html("small", {}, `in ${graphLabel(entry.graph)}`),
  );
  if (entry.bar) entry.element.style.setProperty("--bar", `${100 * entry.bar}%`);
  if (entry.divider) entry.element.dataset.divider = entry.divider;
  return entry.element;
}

// Tab passes over the button for more, which would scroll the list away. The arrows go on past it.
const listFirst = (count) => replaceIn(list, paged(listing.entries, listEntry, count, -1));

function showList() {
  [listing.entries, listing.caption] =
    listing.query ? searchEntries() : listing.tab === "problems" ? problemEntries() : rankedEntries(listing.tab);
  listing.visited = -1;
  listFirst(50);
  list.scrollTop = 0;
  byId("count").textContent = listing.caption;
  for (const tab of byId("tabs").children) tab.setAttribute("aria-pressed", !listing.query && tab.value === listing.tab);
}

// Brings the list and the graph's colours up to date with the graph in view.
function paint() {
  if (!listing.scope || !reached(listing.scope).has(view.graph)) {
    const wasListed = listing.scope && (listing.query || listing.tab === "problems");
    listing.scope = entryPoint(view.graph);
    if (!wasListed) showList();
  }
  shade(listing.measure, listing.scope);
  const found = listing.query ? listing.entries : [];
  markMatches(found.filter((entry) => entry.isExact === found[0].isExact).map((entry) => entry.node));
}

function markVisited(position) {
  listing.entries[listing.visited]?.element.removeAttribute("aria-current");
  listing.visited = position;
  const entry = listing.entries[position];
  if (listing.query) {
    byId("count").textContent = entry ? `${number(position + 1)} of ${number(listing.entries.length)}` : listing.caption;
  }
  if (!entry) return;
  if (!entry.element) listFirst(position + 50);
  list.querySelectorAll("a[tabindex='0']").forEach((element) => (element.tabIndex = -1));
  fill(entry.element, { "aria-current": true, tabindex: 0 }, []).scrollIntoView({ block: "nearest" });
}

// Only the first of a run of steps gets an entry in the browser's history.
function visit(position, isNewEntry = listing.visited < 0) {
  go(listing.entries[position], isNewEntry);
  markVisited(position);
}

function step(by) {
  const count = listing.entries.length;
  if (count) visit(listing.visited < 0 && by < 0 ? count - 1 : (listing.visited + by + count) % count);
}

function choose({ tab = listing.tab, measure = tab in MEASURES ? tab : listing.measure, query = "" }) {
  Object.assign(listing, { tab, measure, query: query.trim() });
  if (search.value !== query) search.value = query;
  showList();
  paint();
  rememberSoon();
}

function searchFor(query) {
  choose({ query });
  search.focus();
}
