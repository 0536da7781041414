import re
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest

from tests.support.oracle import random_values, rounds
from tflparse import UnsupportedError
from tflparse.c_array import c_source, identifier

DUMP = """
#include <stdint.h>
#include <stdio.h>
{declarations}
int main(void) {{ {writes} return 0; }}
"""


@pytest.mark.parametrize(
    ("name", "want"),
    [
        ("conv/weights:0", "conv_weights_0"),
        ("1st", "g_1st"),
        ("int", "g_int"),
        ("log", "g_log"),
        ("finite", "g_finite"),
        ("NAN", "g_NAN"),
        ("__x", "x"),
        ("", "array"),
        ('*/ "\n#define é', "define"),
    ],
)
def test_names_are_made_safe(name, want):
    assert identifier(name) == want


def test_strings_are_refused():
    with pytest.raises(UnsupportedError, match="object"):
        list(c_source([("text", np.array([b"a"], object))]))


@pytest.mark.parametrize("compiler", ["cc -std=c11 -x c", "c++ -std=c++11 -x c++"])
def test_a_compiler_reads_back_the_same_bytes(compiler, tmp_path):
    if not shutil.which(compiler.split()[0]):
        pytest.skip(f"no compiler {compiler.split()[0]}")
    rng = next(rounds("c"))
    types = ["INT8", "UINT8", "INT16", "INT32", "UINT32", "INT64", "UINT64", "BOOL", "FLOAT64", "COMPLEX64"]
    arrays = [("same", random_values(rng, (9, 21), type)) for type in types]
    arrays += [
        ("same_len", np.float32([0.1, -0.0, 1e-45, 3.4028235e38, 1e16, np.inf, -np.inf, np.nan])),
        ("class", np.int64([-(2**63)])),
        ("empty", np.zeros((0, 2), np.int8)),
        ("model", b"\x00\xffTFL3"),
    ]
    narrow = [("half", np.float16([0.1])), ("brain", np.array([0.1], ml_dtypes.bfloat16))]
    source = "".join(c_source(arrays + narrow))
    found = re.findall(r"\) const (\w+) (\w+)\[\] =", source)
    declarations = "".join(f"extern const {type} {n}[]; extern const unsigned {n}_len;" for type, n in found)
    writes = "".join(
        f"if ((uintptr_t){n} % 16) return 1; fwrite({n}, sizeof *{n}, {n}_len, stdout);" for _, n in found
    )
    (tmp_path / "data.c").write_text(source)
    (tmp_path / "dump.c").write_text(DUMP.format(declarations=declarations, writes=writes))
    for command in (f"{compiler} -Wall -Wextra -pedantic -Werror -c data.c", "cc dump.c data.o -o dump"):
        subprocess.run(command.split(), cwd=tmp_path, check=True)
    want = [data for _, data in arrays] + [values.astype(np.float32) for _, values in narrow]
    assert subprocess.check_output(tmp_path / "dump") == b"".join(bytes(memoryview(data)) for data in want)
