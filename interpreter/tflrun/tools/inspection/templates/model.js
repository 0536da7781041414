// The model, with its indices turned into references. A *place* is a graph, with perhaps a node and a tensor.
const model = JSON.parse(byId("model").textContent);
if (!model.graphs.length) model.graphs.push({ index: 0, name: "", facts: [], nodes: [], tensors: [] });
const graphs = new Map(model.graphs.map((graph) => [graph.index, graph]));
const hasSubgraphs = graphs.size > 1;
const MEASURES = {
  macs: { tab: "MACs", caption: "Multiply-accumulates", adds: true },
  memory: { tab: "Memory", caption: "Activations alive while each runs" },
  weights: { tab: "Weights", caption: "Bytes of constants that each reads" },
};

function connect(graph) {
  Object.assign(graph, { operators: [], callers: [], signatures: [] });
  graph.tensors.forEach((tensor, index) =>
    Object.assign(tensor, { index, writers: new Set(), readers: new Set(), aliases: [], problems: [] }));
  for (const node of graph.nodes) {
    Object.assign(node, { graph, children: [], problems: [], calls: node.calls ?? [] });
    node.parents = node.parents.map((position) => graph.nodes[position]);
    node.parents.forEach((parent) => parent.children.push(node));
    node.inputs.forEach((index) => graph.tensors[index]?.readers.add(node));
    node.outputs.forEach((index) => graph.tensors[index]?.writers.add(node));
    node.result = graph.tensors[node.kind === "output" ? node.inputs[0] : node.outputs[0]];
    node.callees = node.calls.map(([, index]) => graphs.get(index)).filter(Boolean);
    if (node.kind === "operator") graph.operators[node.index] = node;
  }
}

const nodePlace = (node) => ({ graph: node.graph, node });
const first = (set) => set.values().next().value;
// A tensor is shown at the node that writes it, or else at the first that reads it.
const tensorPlace = (graph, tensor) => ({ graph, node: first(tensor.writers) ?? first(tensor.readers), tensor });

model.graphs.forEach(connect);
for (const signature of model.signatures) {
  const graph = graphs.get(signature.subgraph);
  graph?.signatures.push(signature.key);
  for (const [alias, index] of [...signature.inputs, ...signature.outputs]) graph?.tensors[index]?.aliases.push(alias);
}
const allNodes = model.graphs.flatMap((graph) => graph.nodes);
for (const node of allNodes) {
  node.title ??= node.result.aliases[0] || clipFront(node.result.short, 29) || node.kind;
  new Set(node.callees).forEach((callee) => callee.callers.push(node));
}
model.problems.sort((a, b) => (b.severity === "error") - (a.severity === "error"));
for (const problem of model.problems) {
  const graph = graphs.get(problem.subgraph), tensor = graph?.tensors[problem.tensor];
  const node = graph?.operators[problem.operator];
  problem.place = node ? { graph, node, tensor } : tensor ? tensorPlace(graph, tensor) : graph && { graph };
  (problem.place?.node ?? tensor)?.problems.push(problem);
}

function graphLabel(graph) {
  const name = graph.signatures.join(", ") || graph.name.split("/").at(-1);
  return `subgraph ${graph.index} ${clipFront(name, 26)}`.trim();
}
const nodeLabel = (node) => `${node.kind === "operator" ? node.index : node.kind} ${clip(node.title, 80)}`;
const tensorLabel = (tensor) => `#${tensor.index} ${tensor.name}`;
const placeLabel = ({ graph, node, tensor }) =>
  node ? nodeLabel(node) : tensor ? `tensor #${tensor.index}` : graphLabel(graph);

// A set is walked to its end even as it grows, and so these two end on graphs that call each other.
function reached(graph) {
  if (graph.reached) return graph.reached;
  graph.reached = new Set([graph]);
  for (const each of graph.reached) each.nodes.forEach((node) => node.callees.forEach((x) => graph.reached.add(x)));
  return graph.reached;
}

function entryPoint(graph) {
  const above = new Set([graph]);
  for (const each of above) {
    if (!each.callers.length || each.signatures.length) return each;
    each.callers.forEach((node) => above.add(node.graph));
  }
  return graph;
}

const cost = (node, measure) => node.costs?.[measure][0] ?? 0;
const operatorsFrom = (graph) => [...reached(graph)].flatMap((each) => each.operators);
const peak = (graph, measure) =>
  ((graph.peaks ??= {})[measure] ??= highest(operatorsFrom(graph), (node) => cost(node, measure)));
