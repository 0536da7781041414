"""A forked child can compile and run, whatever other threads were doing."""

import subprocess
import sys

import pytest

from tests.support.platforms import windows_has_no

pytestmark = windows_has_no("fork")

# A thread stops at `pause()` until the fork has begun, and would need the GIL back to get any further.
SCRIPT = """
import faulthandler, os, sys, threading, warnings
import numpy as np, tflparse, tflrun
from tflrun.native.codegen import code

warnings.simplefilter("ignore", DeprecationWarning)
sys.setswitchinterval(100)
os.cpu_count = lambda: 2
paused, forking, parent = threading.Event(), threading.Event(), os.getpid()
os.register_at_fork(before=forking.set)

def pause(*_):
    if os.getpid() == parent:
        paused.set(), forking.wait()

def on(event, is_wanted):
    sys.addaudithook(lambda name, arguments: name == event and is_wanted(arguments[0]) and pause())

def dense(size, **options):
    b = tflparse.Builder()
    b.output(b.add("FULLY_CONNECTED", b.input([size, size]), np.ones((size, size), "f"), None))
    model = tflrun.load_model(b.build(), backend="native", **options)
    return lambda: (model.invoke(np.ones((size, size), "f"))[0] == size).all()

work, check = dense(5), dense(6)
{}
threading.Thread(target=work, daemon=True).start()
assert paused.wait(60)
if not (child := os.fork()):
    faulthandler.dump_traceback_later(30, exit=True)
    results = []
    thread = threading.Thread(target=lambda: results.append(check()))
    thread.start(), thread.join()
    os._exit(results != [True] or not check())
os._exit(os.waitpid(child, 0)[1] != 0 or not dense(7)())
"""

MOMENTS = {
    "importing a lowering": "on('import', lambda name: name.endswith('linear.gemm'))",
    "importing an operator": """
def work():
    b = tflparse.Builder()
    b.output(b.add("NEG", b.input([1])))
    return tflrun.load_model(b.build()).invoke([1.0])[0] == -1
check = work
on('import', lambda name: name.endswith('ops.common.elementwise'))
""",
    "importing a reader": """
work = check = lambda: bool(tflparse.parse(b'{"version": 3, "subgraphs": [{}]}').subgraphs)
on('import', lambda name: name == 'json' or name.endswith('json.reader'))
""",
    "importing the drop-in": """
work = check = lambda: bool(tflrun.Interpreter)
on('import', lambda name: name.endswith('interpreter._subgraph'))
""",
    "computing an attribute": """
import tflrun.entry
names = tflrun.entry.TensorNames
tflrun.entry.TensorNames = lambda *arguments: pause() or names(*arguments)
b = tflparse.Builder()
b.output(b.input([1]))
work, check = (lambda model=tflrun.load_model(b.build()): bool(model.names) for _ in "12")
""",
    "importing llvmlite": "on('import', lambda name: name == 'llvmlite.binding.targets')",
    "in LLVM": "import llvmlite.binding as llvm; llvm.ffi.register_lock_callback(pause, lambda: None)",
    "in LLVM for another package": """
import llvmlite.binding as llvm
llvm.ffi.register_lock_callback(pause, lambda: None)
work = llvm.get_process_triple
""",
    "starting the child compiler": """
code._OFFLOADED_FROM = 1
on('subprocess.Popen', bool)
def check():
    import gc, socket
    return all(x.fileno() < 0 for x in gc.get_objects() if isinstance(x, socket.socket)) and dense(6)()
""",
    "running on two threads": """
run = dense(400, threads=2)
def work():
    while run():
        paused.set()
def check():
    return run() and [x.name for x in threading.enumerate()].count("tflrun worker") == 1
""",
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_fork_while_another_thread_is(moment, folder):
    subprocess.run([sys.executable, "-c", SCRIPT.format(MOMENTS[moment])], check=True, timeout=120)
