"""What firmware must set up for a model in TFLite Micro, as lines of C++."""

import json
from collections.abc import Iterator

from tflparse import ir
from tflrun.tools.checking.runtimes.micro_table import METHODS, TYPES
from tflrun.tools.checking.structure import is_compressed
from tflrun.tools.survey.survey import Survey

_NOTES = {
    "CUSTOM:ethos-u": "Build with CO_PROCESSOR=ethos_u, and start the NPU's driver before Invoke(). "
    "Without it AddEthosU() registers nothing.",
    "CUSTOM:Signal": "Build and link TFLite Micro's signal/ library.",
    "CUSTOM:TFLM_DECODE": "Weights are decoded into the arena, or into SetDecompressionMemory()'s regions.",
    "CUSTOM:CIRCULAR_BUFFER": "Invoke() returns kTfLiteAbort until a stride is complete; that is no failure.",
}


def resolver_lines(found: Survey) -> list[str]:
    """Registers every operator that can be."""
    calls = set()
    for op in found.operators:
        if op.name in TYPES:
            calls.add(f"Add{METHODS.get(op.name) or op.name.title().replace('_', '')}();")
        elif op.operator.name == "CUSTOM":
            calls.add(f"AddCustom({json.dumps(op.operator.custom_code)}, /* your TFLMRegistration */);")
    return [
        f"tflite::MicroMutableOpResolver<{len(calls)}> resolver;",
        *(f"resolver.{call}" for call in sorted(calls)),
    ]


def handles(model: ir.Model) -> dict[tuple[int, int], tuple[str, str]]:
    """The container and name of the variable behind each VAR_HANDLE's output, by subgraph and tensor."""
    return {
        (number, index): (op.options.get("container") or "", op.options.get("shared_name") or "")
        for number, subgraph in enumerate(model.subgraphs)
        for op in subgraph.operators
        if op.name == "VAR_HANDLE"
        for index in op.outputs[:1]
    }


def first_assignments(model: ir.Model) -> dict[tuple[str, str] | None, tuple[int, int]]:
    """The subgraph and operator that make room for each variable. A handle that was passed in is None."""
    names, found = handles(model), dict[tuple[str, str] | None, tuple[int, int]]()
    for number, subgraph in enumerate(model.subgraphs):
        for index, op in enumerate(subgraph.operators):
            if op.name == "ASSIGN_VARIABLE" and op.inputs:
                found.setdefault(names.get((number, op.inputs[0])), (number, index))
    return found


def setup_lines(found: Survey) -> Iterator[str]:
    """What it takes beyond a resolver, an arena and an interpreter."""
    variables = set(handles(found.model).values())
    if variables:
        yield "auto* allocator = tflite::MicroAllocator::Create(arena, arena_size);"
        yield f"auto* variables = tflite::MicroResourceVariables::Create(allocator, {len(variables)});"
        yield "tflite::MicroInterpreter interpreter(model, resolver, allocator, variables);"
    if variables or any(value.kind == "variable" for graph in found.graphs for value in graph.values):
        yield "// The model keeps state between calls of Invoke(): keep one interpreter for a whole stream."
    if is_compressed(found.model):
        yield "// The weights are compressed: build with -DUSE_TFLM_COMPRESSION, or they are misread."
    for prefix, note in _NOTES.items():
        if any(op.name.startswith(prefix) for op in found.operators):
            yield f"// {note}"
    if any(signature.subgraph for signature in found.model.signatures):
        yield "// Invoke() runs subgraph 0 only, whatever the signatures say."
