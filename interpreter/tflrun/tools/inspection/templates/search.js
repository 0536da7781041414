// Finds places. Each result is a place, with the `text` that matched and whether it `isExact`.
const OPERATOR_NUMBER = /^(?:(?:op|operator) ?)?(?:(\d+):)?(\d+)(?: \(.*\):?)?$/;
const OPERATOR_IN_SUBGRAPH = /^subgraph (\d+),? operator (\d+)(?: \(.*\):?)?$/;
const TENSOR_NUMBER = /^(?:tensor #?|#)(?:(\d+):)?(\d+)$/;
const plain = (text) => text.toLowerCase().replace(/[\s_]/g, "");

function byNumber(query, current) {
  // Without a subgraph, a number is looked for in all, starting with the one in view.
  const among = (index) => (index ? [graphs.get(+index)].filter(Boolean) : [...new Set([current, ...model.graphs])]);
  let match;
  if ((match = OPERATOR_NUMBER.exec(query) ?? OPERATOR_IN_SUBGRAPH.exec(query))) {
    return among(match[1]).map((graph) => graph.operators[+match[2]]).filter(Boolean).map(nodePlace);
  }
  if ((match = TENSOR_NUMBER.exec(query))) {
    return among(match[1]).flatMap((graph) => {
      const tensor = graph.tensors[+match[2]];
      if (!tensor) return [];
      const users = [...new Set([...tensor.writers, ...tensor.readers])];
      return (users.length ? users : [undefined]).map((node) => ({ graph, node, tensor, text: tensorLabel(tensor) }));
    });
  }
  return (match = /^subgraph (\d+)$/.exec(query)) ? among(match[1]).map((graph) => ({ graph })) : null;
}

// All that has words, by kind, in the order in which results are listed.
let vocabulary;
function gatherWords() {
  const types = [], names = [], others = [];
  const add = (list, place, words, text) => list.push({ place, text, words: words.map((x) => x.toLowerCase()) });
  for (const graph of model.graphs) {
    const keys = graph.signatures.map((key) => `signature ${key}`).join(", ");
    add(names, { graph }, [...graph.signatures, graph.name], keys);
    for (const node of graph.operators) {
      add(types, nodePlace(node), [node.type, node.title, node.title.replace(/^CUSTOM:/, "")].map(plain));
      if (node.activation) add(others, nodePlace(node), [node.activation], `fused ${node.activation}`);
      for (const [name, value] of node.options) add(others, nodePlace(node), [value], `${name} ${value}`);
    }
    for (const tensor of graph.tensors) {
      const place = tensorPlace(graph, tensor), ends = [...tensor.writers, ...tensor.readers];
      const end = { ...place, node: ends.find((node) => node.kind !== "operator") ?? place.node };
      for (const alias of tensor.aliases) add(names, end, [alias], `${alias}, in the signature`);
      add(names, place, [tensor.name], tensorLabel(tensor));
      add(others, place, [tensor.brief], `#${tensor.index} ${tensor.brief}`);
    }
  }
  return { types, names, others };
}

function findPlaces(typed, current) {
  const query = typed.trim().toLowerCase(), found = new Map();
  const keep = (place, text, isExact) => {
    const key = place.node ?? place.tensor ?? place.graph;
    if (!found.has(key)) found.set(key, { ...place, text, isExact });
  };
  const look = (entries, wanted, isExact) => {
    const fits = isExact ? (word) => word === wanted : (word) => word.includes(wanted);
    for (const { place, words, text } of wanted ? entries : []) if (words.some(fits)) keep(place, text, isExact);
  };
  const { types, names, others } = (vocabulary ??= gatherWords());
  const numbered = byNumber(query, current);
  numbered?.forEach((place) => keep(place, place.text, true));
  look(types, plain(query), true);
  look(names, query, true);
  if (!numbered || /^\d+$/.test(query)) {
    look(types, plain(query), false);
    look(names, query, false);
    look(others, query.replace(/(\d)\s*[,x×]\s*(?=\d)/g, "$1,"), false); // a shape, however it is written
    look(others, query, false);
  }
  return [...found.values()];
}
