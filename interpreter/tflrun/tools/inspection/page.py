"""An inspection as one HTML page. The model's text reaches it only as JSON, and is shown as text."""

from base64 import b64encode
from typing import Any

import numpy as np

from tflparse import ir
from tflparse.extras import require
from tflparse.names import shortened
from tflparse.references import TABLE_FIELDS, callee_options
from tflrun.engine.order import execution_order
from tflrun.tools.inspection import wording
from tflrun.tools.inspection.contents import Contents
from tflrun.tools.inspection.grid import place
from tflrun.tools.inspection.roles import input_roles, output_roles
from tflrun.tools.inspection.summary import ModelSummary, OperatorSummary, SubgraphSummary, TensorSummary
from tflrun.tools.inspection.wording import bounded
from tflrun.tools.survey.parts import Problem

Json = dict[str, Any]
_LONGEST_NAME = 2000


def render(inspection: ModelSummary, contents: Contents) -> str:
    jinja2 = require("jinja2", extra="html")
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    scales: dict[tuple[float, ...], int] = {}  # signatures share their weights
    graphs = [_graph(subgraph, contents, scales) for subgraph in inspection.subgraphs]
    model = {
        "name": bounded(inspection.name) or "model",
        "overview": _rows(wording.overview(inspection)),
        "extras": [
            (title, _rows(rows)) for title, rows in wording.extras(inspection._replace(signatures=[]))
        ],
        "signatures": [
            {
                "key": bounded(each["key"]),
                "subgraph": each["subgraph"],
                **{side: [(bounded(k), v) for k, v in each[side].items()] for side in ("inputs", "outputs")},
            }
            for each in inspection.signatures
        ],
        "isChecked": contents.findings is not None,
        "problems": [_problem(each) for each in _problems(inspection, contents)],
        "graphs": graphs,
        "scales": [_packed(each) for each in scales],
    }
    return environment.get_template("graph.html").render(model=model)


def _rows(rows: Any) -> list[tuple[str, str]]:
    return [(bounded(name), bounded(text)) for name, text in rows]


def _packed(scales: tuple[float, ...]) -> str:
    with np.errstate(over="ignore"):
        return b64encode(np.array(scales, "<f4").tobytes()).decode()


def _problems(inspection: ModelSummary, contents: Contents) -> list[Problem]:
    """`check` knows the declared shapes alone, so the inspection adds what fails with those it was given."""
    findings = contents.findings or []
    told = {(each.subgraph, each.operator) for each in findings if each.severity == "error"}
    worded = {(each.subgraph, each.operator, each.message) for each in findings}
    return findings + [
        each
        for each in inspection.problems
        if (each.subgraph, each.operator) not in told
        and (each.subgraph, each.operator, each.message) not in worded
    ]


def _problem(problem: Problem) -> Json:
    return {
        "severity": problem.severity,
        "message": "\n".join(map(bounded, problem.message.split("\n", 40))),
        "subgraph": problem.subgraph,
        "operator": problem.operator,
        "tensor": problem.tensor,
    }


def _graph(subgraph: SubgraphSummary, contents: Contents, scales: dict[tuple[float, ...], int]) -> Json:
    nodes = [
        *({"kind": "input", "inputs": [], "outputs": [tensor.index]} for tensor in subgraph.inputs),
        *(_operator(subgraph, operator, contents) for operator in _in_order(subgraph)),
        *({"kind": "output", "inputs": [tensor.index], "outputs": []} for tensor in subgraph.outputs),
    ]
    _connect(nodes, len(subgraph.inputs))
    return {
        "index": subgraph.index,
        "name": bounded(subgraph.name),
        "facts": [
            ("operators", f"{len(subgraph.operators):,}"),
            ("parameters", f"{subgraph.parameters:,}"),
            ("multiply-accumulates", f"{subgraph.macs:,}"),
            ("peak activation memory", wording.memory_text(subgraph.memory)),
        ],
        "nodes": nodes,
        "tensors": [
            _tensor(tensor, scales) | contents.values.get((subgraph.index, tensor.index), {})
            for tensor in subgraph.tensors
        ],
    }


def _connect(nodes: list[Any], input_count: int) -> None:
    """Gives each node its parents and its cell."""
    producers: dict[int, int] = {}
    for position, node in enumerate(nodes):
        node["parents"] = sorted({producers[index] for index in node["inputs"] if index in producers})
        producers.update((index, position) for index in node["outputs"] if index != -1)
    cells = place([node["parents"] for node in nodes], range(input_count))
    for node, cell in zip(nodes, cells, strict=True):
        node.update(cell._asdict())


def _operator(subgraph: SubgraphSummary, operator: OperatorSummary, contents: Contents) -> Json:
    options = dict(operator.options)
    builtin = {} if operator.name.startswith("CUSTOM") else operator.options
    calls = callee_options(ir.Operator(operator.name, options=builtin))
    if (attributes := contents.attributes.get((subgraph.index, operator.index))) is not None:
        options = {name: value for name, value in options.items() if not name.startswith("composite_attr")}
        options |= {f"attributes.{name}": value for name, value in attributes.items()}
    stored = [subgraph.tensors[index] for index in set(operator.inputs) if 0 <= index < len(subgraph.tensors)]
    weights = sum(tensor.bytes or 0 for tensor in stored if tensor.kind == "constant")
    activation = builtin.get("fused_activation_function", "NONE")
    return {
        "kind": "operator",
        "index": operator.index,
        "type": bounded(operator.name),
        "title": bounded((operator.name == "STABLEHLO_COMPOSITE" and options.get("name")) or operator.name),
        "activation": "" if activation == "NONE" else str(activation),
        "inputs": operator.inputs,
        "outputs": operator.outputs,
        "roles": {"inputs": input_roles(operator), "outputs": output_roles(operator)},
        "calls": list(wording.calls(calls)),
        "options": [
            (bounded(name), wording.option_text(value))
            for name, value in options.items()
            if name not in calls
        ],
        "version": operator.version,
        "parameters": f"{operator.parameters:,}",
        "costs": {
            "macs": (operator.macs, wording.count_text(operator.macs)),
            "memory": (operator.live_bytes, wording.size_text(operator.live_bytes)),
            "weights": (weights, wording.size_text(weights)),
        },
    }


def _tensor(tensor: TensorSummary, scales: dict[tuple[float, ...], int]) -> Json:
    described: Json = {
        "name": bounded(tensor.name),
        "short": bounded(shortened(tensor.name[:_LONGEST_NAME])),
        "brief": f"{tensor.type.lower()} {wording.shape_text(tensor.shape)}",
        "about": bounded(f"{wording.type_text(tensor)}, {tensor.kind}, {wording.size_text(tensor.bytes)}"),
    }
    if quantization := tensor.quantization:
        described["quantization"] = bounded(wording.quantization_text(tensor))
        if len(channels := tuple(quantization.get("scale", ()))) > 1:
            described["scales"] = scales.setdefault(channels, len(scales))
            if len(set(quantization["zero_point"])) > 1:
                described["zeroPoints"] = quantization["zero_point"]
        described["tables"] = [
            (name.replace("_", " "), details[name])
            for details in quantization.values()
            for name in TABLE_FIELDS
            if isinstance(details, dict) and details.get(name, -1) >= 0
        ]
    return described


def _in_order(subgraph: SubgraphSummary) -> list[OperatorSummary]:
    outline = ir.Subgraph(
        [ir.Tensor(is_variable=tensor.kind == "variable") for tensor in subgraph.tensors],
        [ir.Operator(each.name, each.inputs, each.outputs) for each in subgraph.operators],
    )
    return [subgraph.operators[index] for index in execution_order(outline)]
