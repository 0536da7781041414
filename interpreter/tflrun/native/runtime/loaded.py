"""A lowered program with its code mapped and its arena laid out."""

from collections.abc import Hashable, Iterable

from tflrun.native.codegen.code import CodeSource
from tflrun.native.codegen.emit import Generator
from tflrun.native.codegen.linker import CODE_ALIGNMENT
from tflrun.native.lower.program import Buffer, Program
from tflrun.native.runtime import dispatch, doorway
from tflrun.native.runtime.arena import Arena
from tflrun.native.runtime.memory import Executable
from tflrun.prepare import Operand

Ends = Iterable[tuple[Buffer, Operand]]

# Rough cycles below which sharing does not pay: threads meet after each call, and must be woken for each run.
_SHARED_CALL = 20_000
_SHARED_RUN = 500_000


class LoadedProgram:
    def __init__(self, program: Program, inputs: Ends, outputs: Ends, code: CodeSource) -> None:
        program.call(dispatch.finish, None, program.status)
        program.call(dispatch.halt, None, program.status)  # only to stand in for others
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.calls, self.status, self.jumps = program.calls, program.status, program.jumps
        self.arena = Arena(self.calls, [self.status, *dict(self.inputs)], [*dict(self.outputs)])
        self.shared_calls = {
            position: call.cycles
            for position, call in enumerate(self.calls)
            if call.parts > 1 and call.cycles >= _SHARED_CALL
        }
        self.threads = program.threads if sum(self.shared_calls.values()) >= _SHARED_RUN else 1
        self.scratch = max(call.scratch for call in self.calls)
        self.shared = [buffer for buffer in self.arena.constants if buffer.is_shared]
        tables = sum(buffer.size for buffer in self.arena.constants if not buffer.is_shared)
        self.bytes = self.arena.size + tables + self.scratch * self.threads  # what it holds alone

        loops: list[tuple[Generator, Hashable]] = [(dispatch.lead, self.threads > 1)]
        if self.threads == 1:
            loops.append((doorway.doorway, doorway.HEAD))
        else:
            from tflrun.native.runtime.workers import offer  # now, while forks wait

            self.offer = offer
            loops.append((dispatch.follow, None))
        codes = code.codes([*loops, *((call.generator, call.spec) for call in self.calls)])
        self.dispatchers, self.functions = codes[: len(loops)], codes[len(loops) :]
        distinct = list(dict.fromkeys(codes))
        self.executable = Executable(distinct, CODE_ALIGNMENT[code.cpu.architecture])
        self.addresses = dict(zip(distinct, self.executable.addresses, strict=True))
