// The panel that describes a node, a subgraph or the model.
const details = byId("details");
const KEYS = [
  ["/", "search; Enter steps through the results"],
  ["↑ ↓", "follow an edge, or move in the list"],
  ["← →", "the node before, and after"],
  ["Enter", "open the subgraph that a node calls"],
  ["Tab", "from the list to the graph, and on to this panel"],
  ["Esc", "back to the graph, and from there to the summary"],
  ["+ − 0 f", "zoom in, out, to actual size, and to fit"],
];

const heading = (title) => html("h3", {}, title);

function section(title, rows) {
  const row = ([name, value]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, typeof value === "string" ? folded(value) : value));
  return rows.length > 0 && [heading(title), html("dl", {}, paged(rows, row, 40))];
}

// Makes links of the operators that a text mentions.
function withLinks(text, graph) {
  return text.split(/((?:subgraph \d+,? )?operator \d+)/).map((part, position) => {
    const [operator, subgraph] = position % 2 ? part.match(/\d+/g).reverse() : [];
    const node = (subgraph ? graphs.get(+subgraph) : graph)?.operators[+operator];
    return node ? link(nodePlace(node), part) : part;
  });
}

const withPeakLink = (rows, graph) =>
  rows.map(([name, text]) => [name, name.startsWith("peak") ? withLinks(text, graph) : text]);

function problemNote({ severity, message, place }) {
  const about = place?.tensor && [" tensor ", link(place, `#${place.tensor.index}`), ":"];
  return html("p", { class: `problem ${severity}` }, html("b", {}, `${severity}:`), about, " ", withLinks(message, place?.graph));
}

function float32Text(value) {
  let digits = 1;
  while (digits < 9 && Math.fround(value.toPrecision(digits)) !== value) digits += 1;
  return String(Number(value.toPrecision(digits)));
}

function channelScales(tensor) {
  const bytes = Uint8Array.from(atob(model.scales[tensor.scales]), (letter) => letter.charCodeAt(0));
  const scales = Array.from(new Float32Array(bytes.buffer)), step = Math.ceil(scales.length / 256);
  const size = (scale) => (Number.isFinite(scale) ? Math.abs(scale) : 0), most = highest(scales, size) || 1;
  let bars = "";
  for (let at = 0; at < scales.length; at += step) {
    bars += `M${at} 1h${0.85 * step}V${1 - highest(scales.slice(at, at + step), size) / most}H${at}z`;
  }
  const row = (scale, channel) => html("div", {}, html("span", {}, String(channel)), " ", float32Text(scale),
    channel < tensor.zeroPoints?.length && `, zero point ${tensor.zeroPoints[channel]}`);
  return [
    shape("svg", { class: "bars", viewBox: `0 0 ${scales.length} 1`, preserveAspectRatio: "none", "aria-hidden": true },
      shape("path", { d: bars })),
    html("div", { class: "channels" }, paged(scales, row, 64)),
  ];
}

function tensorFacts(graph, tensor) {
  const tables = (tensor.tables ?? []).filter(([, index]) => graph.tensors[index]);
  return [
    html("div", { class: "name" }, folded(tensorLabel(tensor), `#${tensor.index} ${tensor.short}`)),
    tensor.aliases.length > 0 && html("small", {}, folded(`${tensor.aliases.join(", ")} in the signature`)),
    html("small", {}, folded(tensor.about)),
    tensor.quantization && html("small", {}, folded(tensor.quantization)),
    tables.map(([name, index]) => link(tensorPlace(graph, graph.tensors[index]), `${name} #${index}`, "across")),
    "scales" in tensor && disclosure("each channel's scale", () => channelScales(tensor)),
    tensor.value && html("code", {}, html("span", { class: "faint" }, "value "), folded(tensor.value)),
    tensor.dequantised && html("code", {}, html("span", { class: "faint" }, "dequantised "), folded(tensor.dequantised, clip(tensor.dequantised, 60))),
  ];
}

function operands({ graph, node, tensor: wanted }, side) {
  const entry = (index, position) => {
    const tensor = graph.tensors[index], role = node.roles && html("b", {}, node.roles[side][position]);
    if (!tensor) {
      return html("div", { class: "tensor faint" }, role, index === -1 ? " omitted" : ` #${index}, which does not exist`);
    }
    const across = [...(side === "inputs" ? tensor.writers : tensor.readers)], word = side === "inputs" ? "from" : "to";
    return html("div", { class: tensor === wanted ? "tensor wanted" : "tensor" }, role, tensorFacts(graph, tensor),
      paged(across, (other) => link(nodePlace(other), `${word} ${nodeLabel(other)}`, "across"), 8));
  };
  const shown = Math.max(64, node[side].indexOf(wanted?.index) + 1);
  return node[side].length > 0 && [node.roles && heading(side), html("div", {}, paged(node[side], entry, shown))];
}

function describeNode(place) {
  const { node, graph } = place, where = hasSubgraphs && [" of ", link({ graph }, graphLabel(graph))];
  const callee = (index) =>
    graphs.has(index) ? link({ graph: graphs.get(index) }) : `subgraph ${index}, which does not exist`;
  const [macs] = node.costs?.macs ?? [];
  return [
    html("h2", {}, folded(node.title), node.activation && html("span", { class: "faint" }, ` + ${node.activation}`)),
    html("p", { class: "faint" }, node.costs ? `operator ${node.index}` : node.kind, where,
      node.type && node.type !== node.title && `, a ${node.type}`),
    html("div", {}, paged(node.problems, problemNote, 20)),
    section("calls", node.calls.map(([role, index]) => [role, callee(index)])),
    node.costs && section("costs", [
      ["multiply-accumulates", macs === null ? "?" : number(macs)],
      ["activations alive", node.costs.memory[1]],
      ["parameters", node.parameters],
      ["constants", node.costs.weights[1]],
    ]),
    node.costs && section("options", [...node.options, ["operator version", String(node.version)]]),
    operands(place, "inputs"),
    operands(place, "outputs"),
  ];
}

function typeCounts(graph) {
  const counts = new Map();
  for (const { title } of graph.operators) counts.set(title, (counts.get(title) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]).map(([title, count]) =>
    [html("button", { class: "link", click: () => searchFor(title) }, clip(title, 80)), number(count)]);
}

function describeSignature({ key, subgraph, inputs, outputs }) {
  const graph = graphs.get(subgraph);
  const rows = (side, ends) => ends.map(([alias, index]) => {
    const tensor = graph?.tensors[index];
    return [`${side} ${alias}`, tensor ? link(tensorPlace(graph, tensor), `#${index} ${tensor.brief}`) : `#${index}`];
  });
  const all = [...rows("input", inputs), ...rows("output", outputs)];
  const runs = section(`signature ${key}`, [["runs", graph ? link({ graph }) : `subgraph ${subgraph}`], ...all.slice(0, 6)]);
  return html("div", {}, runs, all.length > 6 && disclosure(`${all.length - 6} more`, () => section("", all.slice(6))[1]));
}

function describeGraph(graph) {
  const isFirst = graph === model.graphs[0];
  const loose = model.problems.filter(({ place }) => (place ? place.graph === graph && !place.node : isFirst));
  const caller = (node) => [node.calls.find(([, index]) => index === graph.index)[0] + " of",
    link(nodePlace(node), `${nodeLabel(node)} in subgraph ${node.graph.index}`)];
  const end = (node) => [nodeLabel(node), link(nodePlace(node), `#${node.result.index} ${node.result.brief}`)];
  return [
    html("h2", {}, isFirst ? model.name : `subgraph ${graph.index}`),
    !isFirst && html("p", { class: "faint" }, folded(graph.name)),
    html("div", {}, paged(loose, problemNote, 5)),
    section("called as", graph.callers.map(caller)),
    isFirst && section("model", withPeakLink(model.overview, graph)),
    hasSubgraphs && section(isFirst ? graphLabel(graph) : "without what it calls", withPeakLink(graph.facts, graph)),
    !graph.signatures.length && section("inputs and outputs", graph.nodes.filter((node) => !node.costs).map(end)),
    section("operators by type", typeCounts(graph)),
    html("div", {}, paged(model.signatures.filter((each) => isFirst || each.subgraph === graph.index), describeSignature, 8)),
    isFirst && model.extras.map(([title, rows]) => section(title, rows)),
    html("div", { class: "keys" }, section("keys", KEYS)),
  ];
}

function describe(place) {
  const { graph, node, tensor } = place;
  replaceIn(details, node ? describeNode(place) : !tensor ? describeGraph(graph) : [
    html("h2", {}, placeLabel(place)),
    html("p", { class: "faint" }, "no operator has it as an operand"),
    paged(tensor.problems, problemNote, 20),
    tensorFacts(graph, tensor),
  ]);
  details.scrollTop = 0;
  if (!node?.problems.length) details.querySelector(".wanted")?.scrollIntoView({ block: "nearest" });
}
