"""Models are read back from C arrays, as people have them."""

import pytest

import tflparse
from tests.support.bundles import values, xxd
from tests.support.documents import dense_model
from tflparse import parse, serialize
from tflparse.c_array import c_source
from tflparse.formats.containers.bundles import open_bundle

# Every byte occurs, and so do the characters that mean something in C.
DATA = serialize(dense_model()) + bytes(range(256)) + b'/* */ // \\" \\\\" }; 7'
N, HEX, XXD = len(DATA), values(DATA), xxd(DATA)


def spelled(byte):
    text = {10: "\\n", 34: '\\"', 39: "\\'", 63: "\\?", 92: "\\\\"}.get(byte)
    return text or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")


STRINGS = "\n".join(f'"{"".join(map(spelled, DATA[at : at + 20]))}"' for at in range(0, N, 20))
ESCAPED = values(DATA, "\\x{:x}", "", '" // on\n"')
SOURCES = {
    "ours": "".join(c_source([("before", b"abcdefghijk"), ("model", DATA), ("after", b"")])),
    "xxd": XXD,
    "xxd from a pipe": f"  {HEX}\n",
    "xxd in capitals": XXD.upper().replace("UNSIGNED CHAR", "unsigned char"),
    "only braces": f"/* model */ {{{HEX}}}",
    "micro": f'#include <cstdint>\n#include "g.h"\nconst unsigned int g_size = {N};\n'
    f"alignas(16) const unsigned char g[] = {{{values(DATA, '{:#x}', ',', ',')}}};",
    "attributes": "#ifdef __has_attribute\n#define ALIGN __attribute__((aligned(4)))\n#endif\n"
    f'#error don\'t\nextern "C" {{ namespace n {{\n[[maybe_unused]] static const uint8_t g[{N}] ALIGN\n'
    f'__attribute__((section(".rodata"))) =\n{{\n{HEX},\n}};\nconst int g_len = sizeof(g);\n}} }}',
    "a macro for the length": f"#define G_LEN ({N}u)\nuint8_t g[G_LEN] PROGMEM = {{{HEX}}};",
    "a macro for the list": "#define G { \\\n" + HEX.replace("\n", "\\\n") + " \\ \n}\n",
    "std::array": f"constexpr std::array<std::uint8_t, {N}> g{{{{{HEX}}}}};",
    "comments": f"/* {{ \xa9 */\n// char old[] = {{{values(DATA[:12])}}};\nchar g[] = {{ // it's {{\n"
    + values(DATA, line_end=', /* 0x10, " */ // };\n')
    + "};",
    "octal": f"char g[] = {{{values(DATA, '0{:o}')}}};",
    "binary": f"char g[] = {{{values(DATA, '{:#b}U')}}};",
    "signed": f"signed char g[] = {{{values(memoryview(DATA).cast('b'), '{}')}}};",
    "casts": f"char g[] = {{{values(DATA, '(unsigned char) {:#x}')}}};",
    "characters": "char g[] = {" + ",".join(f"'{spelled(byte)}'" for byte in DATA) + "};",
    "strings": f"const char g[{N + 1}] =\n{STRINGS};\nint g_len = {N};",
    "escapes": f'const char g[] = {{"{ESCAPED}"}};',
}


@pytest.mark.parametrize("style", SOURCES)
@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("latin-1", "\r")]
)
def test_every_spelling_gives_the_same_bytes(style, encoding, line_end):
    source = SOURCES[style].replace("\n", line_end).encode(encoding)
    assert [member.read() for member in open_bundle(source).members] == [DATA]
    assert parse(source) == dense_model() and parse(source).source_bytes == N


def test_an_array_of_many_pieces():
    data = DATA * 200
    assert open_bundle(xxd(data).encode()).model(None).read() == data
    text = xxd(data).splitlines()
    text[-9] += " 1 2,"
    with pytest.raises(tflparse.ParseError, match=f"line {len(text) - 8:,}: '1 2' is not a byte"):
        parse("\n".join(text).encode())


def test_one_of_several_arrays_is_chosen_by_name():
    circle = dense_model("circle")
    text = f"{xxd(DATA, 'first')}#if A\n{xxd(DATA, 'second')}#else\n{xxd(serialize(circle), 'second')}#endif"
    with pytest.raises(tflparse.InputError, match=r"3 models: 'first', 'second', 'second\.2'"):
        parse(text.encode())
    assert parse(text.encode(), member="second") == dense_model()
    assert parse(text.encode(), member="second.2") == circle


def with_line(number, text):
    lines = XXD.split("\n")
    lines[number - 1] = text
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_line(5, ""), f"has {N - 12:,} bytes, but m_tflite_len says {N:,}"),
        (XXD.replace(f"= {N}", "= 100"), "m_tflite_len says 100"),
        (XXD.replace("[]", "[9000]"), "its declaration says 9,000"),
        (f"#define G_SIZE 0x10\nchar g[] = {{{HEX}}};", "G_SIZE says 16"),
        (XXD[:900], "truncated"),
        (f"char g[] = {STRINGS[:900]}", "truncated"),
        (XXD.replace("}", ""), "should end before this ';'"),
        (f"char g[] = {STRINGS} MORE;", "should end before this 'M'"),
        (with_line(5, "  ..."), r"line 5: '\.\.\."),
        (with_line(5, "0x100,"), "line 5: '0x100' is not a byte"),
        (with_line(5, "09,"), "line 5: '09'"),
        (with_line(5, "/*\n*/ 1,,"), "line 6: ''"),
        (with_line(5, "#if 0"), "line 5: '#if 0"),
        ("/* licence */\n#ifndef M_H\nextern const unsigned char g[];\n#endif", "only declares one"),
        (xxd(b"\x89PNG and so on"), "none of its arrays"),
        (xxd(DATA[:100]), "member 'm_tflite': truncated or damaged"),
    ],
    ids=lambda value: value[:24],
)
def test_what_is_wrong_is_named(text, message):
    with pytest.raises(tflparse.ParseError, match=message):
        parse(text.encode())


def test_padding_need_not_count_in_the_length():
    assert parse(XXD.replace("\n}", ", 0, 0}").encode()) == dense_model()


def test_json_that_quotes_an_array_stays_json():
    text = f'// char g[] = {{\n{{"version": 3, "description": "{{{values(DATA[:12])}}}"}}'
    assert parse(text.encode()).description.startswith("{0x")


def test_countless_arrays_are_refused():
    with pytest.raises(tflparse.LimitError, match="so many arrays"):
        parse(b"{0,0,0,0,84,70,76,51,}" * 1000, limits=tflparse.Limits(expanded_bytes=1000))
