"""An inspection as one HTML page. The model's text reaches it only as JSON, and is shown as text."""

from collections.abc import Iterable
from typing import Any

from tflparse import ir
from tflparse.extras import require
from tflrun.engine.order import execution_order
from tflrun.tools.inspection import wording
from tflrun.tools.inspection.layout import place
from tflrun.tools.inspection.summary import ModelSummary, OperatorSummary, SubgraphSummary
from tflrun.tools.survey.parts import value_text


def render(inspection: ModelSummary) -> str:
    jinja2 = require("jinja2", extra="html")
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    faults: dict[tuple[int | None, int | None], list[str]] = {}
    for problem in inspection.problems:
        faults.setdefault((problem.subgraph, problem.operator), []).append(problem.message)
    sections = [("model", list(wording.overview(inspection))), *wording.extras(inspection)]
    if inspection.problems:
        sections.insert(1, ("problems", [("", str(problem)) for problem in inspection.problems]))
    model = {
        "name": inspection.name or "model",
        "sections": sections,
        "graphs": [_graph(subgraph, faults) for subgraph in inspection.subgraphs],
    }
    return environment.get_template("graph.html").render(model=model)


def _graph(
    subgraph: SubgraphSummary, faults: dict[tuple[int | None, int | None], list[str]]
) -> dict[str, Any]:
    def existing(indices: Iterable[int]) -> list[int]:
        return [index if 0 <= index < len(subgraph.tensors) else -1 for index in indices]

    nodes = [_terminal("input", tensor.name, [], [tensor.index]) for tensor in subgraph.inputs]
    for operator in _in_order(subgraph):
        facts = [
            ("version", str(operator.version)),
            ("parameters", f"{operator.parameters:,}"),
            ("multiply-accumulates", "?" if operator.macs is None else f"{operator.macs:,}"),
            ("activations alive", wording.size_text(operator.live_bytes)),
        ]
        nodes.append(
            {
                "kind": "layer" if operator.macs else "operator",
                "title": operator.name,
                "index": operator.index,
                "inputs": existing(operator.inputs),
                "outputs": existing(operator.outputs),
                "facts": facts,
                "options": [(name, value_text(value)) for name, value in operator.options.items()],
                "problems": faults.get((subgraph.index, operator.index), []),
            }
        )
    nodes += [_terminal("output", tensor.name, [tensor.index], []) for tensor in subgraph.outputs]

    producers: dict[int, int] = {}
    for position, node in enumerate(nodes):
        node["parents"] = sorted({producers[index] for index in node["inputs"] if index in producers})
        producers.update((index, position) for index in node["outputs"] if index != -1)
    cells = place([node["parents"] for node in nodes], range(len(subgraph.inputs)))
    for node, cell in zip(nodes, cells, strict=True):
        node["row"], node["column"] = cell
    tensors = [
        {
            "name": tensor.name,
            "brief": f"{tensor.type.lower()} {wording.shape_text(tensor.shape)}",
            "about": f"{wording.type_text(tensor)}, {tensor.kind}, {wording.size_text(tensor.bytes)}",
            "quantization": wording.quantization_text(tensor),
        }
        for tensor in subgraph.tensors
    ]
    return {"name": subgraph.name, "nodes": nodes, "tensors": tensors}


def _terminal(kind: str, name: str, inputs: list[int], outputs: list[int]) -> dict[str, Any]:
    return {"kind": kind, "title": name or kind, "inputs": inputs, "outputs": outputs}


def _in_order(subgraph: SubgraphSummary) -> list[OperatorSummary]:
    outline = ir.Subgraph(
        [ir.Tensor(is_variable=tensor.kind == "variable") for tensor in subgraph.tensors],
        [ir.Operator(each.name, each.inputs, each.outputs) for each in subgraph.operators],
    )
    return [subgraph.operators[index] for index in execution_order(outline)]
