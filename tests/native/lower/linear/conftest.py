import pytest

from tests.support.native import on_cpu
from tflrun.native import cpu as cpus
from tflrun.native.lower.program import Program
from tflrun.native.runtime import dispatch

AVAILABLE = cpus.available_cpus()


@pytest.fixture(params=cpus.CPUS, ids=lambda cpu: f"{cpu.architecture}-{cpu.name}")
def cpu(request):
    """A CPU that this host is not gets its own algorithms, in instructions that the host has."""
    if not AVAILABLE:
        pytest.skip("this host runs no compiled code")
    cpu, host = request.param, AVAILABLE[-1]
    if cpu not in AVAILABLE:
        like = host if cpu.architecture == host.architecture else AVAILABLE[0]
        cpu = cpu._replace(architecture=like.architecture, features=like.features, convention=like.convention)
    with on_cpu(cpu):
        yield cpu


@pytest.fixture
def calls(monkeypatch):
    """The kernels that are called: the name of each one's generator, and its spec."""
    made, call = [], Program.call

    def record(self, generator, spec, *buffers, **facts):
        if generator.__module__ != dispatch.__name__:
            made.append((generator.__name__, spec))
        call(self, generator, spec, *buffers, **facts)

    monkeypatch.setattr(Program, "call", record)
    return made
