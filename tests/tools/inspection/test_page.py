import json
import pickle
import re

import numpy as np
import pytest

from tests.support.browser import browser  # noqa: F401
from tests.support.corpus import FIXTURES
from tflparse import Builder, ir, parse, serialize
from tflrun import check_model, inspect_model
from tflrun.cli import main
from tflrun.tools.inspection import wording
from tflrun.tools.inspection.grid import place

MARKUP = """</script><img src=x onerror="document.title='hacked'"><!--<script>'"&amp;{{7*7}}"""
DATA = 'type="application/json">(.*?)</script>'
IS_IN_VIEW = """(element) => {
  const a = element.getBoundingClientRect(), b = document.getElementById("canvas").getBoundingClientRect();
  return a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
}"""
WHERE = """() => {
  const one = (selector) => document.querySelector(selector);
  const shown = ["#subgraph :checked", ".node.selected title", "#details h2", "#zoom-reset", "title"];
  return [...shown.map((x) => one(x)?.textContent), one("#search").value, one("#canvas").scrollTop];
}"""


def page_of(model, **keywords):
    return inspect_model(model, **keywords).to_html()


def data_of(model, **keywords):
    """What the page's script is given."""
    return json.loads(re.search(DATA, page_of(model, **keywords))[1])


@pytest.fixture
def show(browser):  # noqa: F811
    yield lambda model, fragment="": browser.show(page_of(model), fragment)
    faults, browser.faults[:] = browser.faults[:], []
    assert not faults


def selected(page):
    return page.text_content(".node.selected title").partition(",")[0]


def focused(page):
    """The part of the page that has the focus."""
    return page.evaluate("document.activeElement.closest('[id]')?.id")


def listed(page):
    return page.locator("#list a b").all_text_contents()


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def nested():
    """Operator 0 is a WHILE, 1 an IF and 2 a composite. Twenty layers follow, and a single ADD."""
    b = Builder()
    condition, body, branch, scaled = (b.subgraph(name) for name in ("test", "step", "branch", "scaled"))
    count, _ = condition.input([], "INT32"), condition.input([1, 8])
    condition.output(condition.add("LESS", count, condition.constant(3), type="BOOL"))
    count, x = body.input([], "INT32"), body.input([1, 8])
    wide = body.add("FULLY_CONNECTED", x, np.ones((64, 8), "f"), name="wide")  # tensor 3
    narrow = body.add("FULLY_CONNECTED", wide, np.ones((8, 64), "f"), name="narrow")  # tensor 5
    body.output(body.add("ADD", count, body.constant(1)), body.add("NEG", narrow))
    branch.output(branch.add("NEG", branch.input([1, 8])))
    scaled.output(scaled.add("MUL", scaled.input([1, 8]), 2.0))

    start, flag, looped = b.input([1, 8]), b.input([], "BOOL"), [b.tensor([], "INT32"), b.tensor([1, 8])]
    b.operator("WHILE", [b.constant(0), start], looped, cond_subgraph_index=1, body_subgraph_index=2)
    x = b.add("IF", flag, looped[1], like=start, then_subgraph_index=3, else_subgraph_index=3)
    b.operator(
        "STABLEHLO_COMPOSITE", [x], [x := b.tensor([1, 8])], name="my.scale", decomposition_subgraph_index=4
    )
    for layer in range(20):
        x = b.add("RELU", x, name=f"layer{layer}/BiasAdd")
    b.output(x := b.add("ADD", x, x))
    b.signature("classify", {"features": start, "flag": flag}, {"answer": x})
    return b.build()


def test_the_keyboard_alone_is_enough(show):
    page = show(parse(FIXTURES / "digits_int8.tflite"))
    assert (page.locator(".node").count(), page.locator(".edge").count()) == (8, 7)
    assert all(text in page.inner_text("#details") for text in ("2,170", "labels.txt", "serving_default"))
    press(page, "/")
    stops = []
    for _ in range(6):
        press(page, "Tab")
        stops.append(focused(page))
    assert stops == ["tabs", "tabs", "tabs", "list", "graph", "details"]
    press(page, "Escape Enter")
    assert selected(page) == "input image"
    press(page, "ArrowDown ArrowDown ArrowRight ArrowUp")
    assert selected(page) == "1 DEPTHWISE_CONV_2D"
    press(page, "End ArrowLeft")
    assert selected(page) == "5 SOFTMAX"

    page.click(".node:has-text('MAX_POOL_2D')")
    page.evaluate(
        "taken = []; addEventListener('keydown', (event) => event.defaultPrevented && taken.push(event.key))"
    )
    press(page, "Control+c Control+a Meta+f Control+0 Alt+ArrowDown PageDown F7 Shift+Tab")
    assert (page.evaluate("taken"), focused(page)) == ([], "list")
    press(page, "ArrowDown ArrowDown")
    assert (selected(page), focused(page)) == ("4 FULLY_CONNECTED", "list")
    press(page, "Tab Tab Tab Enter")  # the first link of the details
    assert (selected(page), focused(page)) == ("3 RESHAPE", "graph")
    press(page, "Escape")
    assert "2,170" in page.inner_text("#details")
    press(page, "/ f - 0")
    assert page.input_value("#search") == "f-0"


def test_costs_and_operands(show):
    page = show(parse(FIXTURES / "digits_int8.tflite"))

    def shades():
        return page.eval_on_selector_all(".operator rect", "all => all.map((x) => getComputedStyle(x).fill)")

    assert listed(page) == ["0 CONV_2D", "1 DEPTHWISE_CONV_2D", "4 FULLY_CONNECTED"]
    assert "6.9 k · 43.9%" in page.text_content("#list a")
    convolution, depthwise, pooling, reshape, dense, _ = shades()
    assert convolution == depthwise != dense != pooling == reshape
    page.click("#tabs >> text=Memory")
    assert listed(page)[:3] == ["1 DEPTHWISE_CONV_2D", "2 MAX_POOL_2D", "0 CONV_2D"]
    assert shades()[1] == depthwise and len(set(shades())) == 6

    page.click("#details >> text=operator 1")  # the peak
    assert re.search("1 DEPTHWISE_CONV_2D.*1.5 KiB.*[+]RELU", page.text_content(".node.selected"))
    assert page.locator(".tensor b").all_text_contents() == ["input", "weights", "bias", "output"]
    assert all(text in page.inner_text("#details") for text in ("12 along axis 3", "6,912", "stride_w"))
    page.click("#details summary")
    page.wait_for_selector(".channels")
    scales = inspect_model(FIXTURES / "digits_int8.tflite").subgraphs[0].tensors[4].quantization["scale"]
    rows = [row.split() for row in page.locator(".channels div").all_text_contents()]
    assert [(int(channel), np.float32(scale)) for channel, scale in rows] == list(enumerate(scales))
    page.click(".node:has-text('RESHAPE')")
    assert re.search(r"value \[-?1, 192\]", page.inner_text("#details"))

    light = shades()
    page.emulate_media(color_scheme="dark")
    dark = shades()
    page.emulate_media(color_scheme="light")
    assert not set(light) & set(dark)


def test_search(show):
    page = show(nested())

    def found(query):
        page.fill("#search", query)
        return listed(page)

    assert found("add")[:3] == ["23 ADD", "2 ADD", "3 RELU"]
    assert page.inner_text("#count") == "2 found, and 20 in part"
    assert page.locator(".node.match").count() == 1
    press(page, "Enter Enter")
    assert (selected(page), page.inner_text("#count"), len(listed(page))) == ("2 ADD", "2 of 22", 22)
    assert "in subgraph 2 step" in page.inner_text("#list [aria-current]")
    page.click("#list a >> nth=0")
    assert (selected(page), len(listed(page))) == ("23 ADD", 22)
    assert found("#2:5") == ["1 FULLY_CONNECTED", "3 NEG"]
    assert found("2:3") == found("subgraph 2, operator 3 (NEG)") == ["3 NEG"]
    assert found("Operator 4") == ["4 RELU"] == found("4")[:1]
    assert found("classify") == ["subgraph 0 classify"]
    assert found("answer") == ["output answer"]
    assert found("fully connected") == ["0 FULLY_CONNECTED", "1 FULLY_CONNECTED"]
    assert found("1x64") == ["0 FULLY_CONNECTED"]
    assert found("my.scale") == ["2 my.scale"]
    assert found("#9:9") == []
    press(page, "Escape")  # the ranking is back, and reaches into the loop
    assert listed(page) == ["0 FULLY_CONNECTED", "1 FULLY_CONNECTED"]


def test_calls_and_history(show):
    page = show(nested(), "#subgraph=0&operator=1")

    def calls():
        return page.inner_text("#details dl").split("\n")

    assert calls() == ["then", "subgraph 3 branch", "else", "subgraph 3 branch"]
    press(page, "Escape")
    page.click(".node:has-text('my.scale')")
    assert calls() == ["decomposition", "subgraph 4 scaled"]
    press(page, "Enter")
    assert page.inner_text("#details h2") == "subgraph 4"
    page.click("text=called by 2 my.scale")
    press(page, "ArrowUp ArrowUp +")
    assert calls() == ["condition", "subgraph 1 test", "body", "subgraph 2 step"]

    page.eval_on_selector("#canvas", "canvas => canvas.scrollTop = 700")
    outside = page.evaluate(WHERE)
    page.click("#details >> text=subgraph 2 step")
    press(page, "-")
    page.fill("#search", "wide")
    inside = page.evaluate(WHERE)
    assert outside[0] == "subgraph 0 classify" and outside[-1] == 700 and inside[0] == "subgraph 2 step"
    page.go_back()
    assert page.evaluate(WHERE) == outside
    page.go_forward()
    assert page.evaluate(WHERE) == inside
    page.goto("about:blank")
    page.go_back()
    assert page.evaluate(WHERE) == inside
    page.select_option("#subgraph", "1")
    assert "LESS" in page.text_content("#graph")


def test_a_large_faulty_model(show):
    b = Builder()
    x = b.input([1, 8], "INT8", scale=1.0)
    for block in range(500):
        x = b.add("ADD", b.add("MUL", b.add("RELU", x, name=f"block{block}/relu"), x), x)
    b.output(b.add("LOGISTIC", x))
    model = b.build()
    model.subgraphs[0].tensors[1].quantization.zero_point = (3,)
    model.subgraphs[0].tensors[1201].quantization.zero_point = (300,)
    problems = check_model(model).problems
    page = show(model)
    assert page.locator(".node").count() == 1503
    assert selected(page) == "1200 RELU" and page.eval_on_selector(".node.selected.faulty", IS_IN_VIEW)
    assert next(each.message for each in problems if each.tensor == 1201) in page.inner_text("#details")
    assert len(listed(page)) == len(problems)
    page.click("#list >> text=1500 LOGISTIC")
    assert page.eval_on_selector(".node.selected.faulty", IS_IN_VIEW)

    press(page, "f")
    assert page.eval_on_selector("#graph", IS_IN_VIEW)
    page.fill("#search", "BLOCK177")
    press(page, "Enter")
    assert selected(page) == "531 RELU" and page.eval_on_selector(".node.selected", IS_IN_VIEW)
    assert page.inner_text("#zoom-reset") == "100%"
    page.fill("#search", "mul")
    press(page, "ArrowDown Tab")  # the list is longer than it shows
    assert focused(page) == "graph"
    press(page, "/")
    press(page, "Shift+Enter")
    assert "1498 MUL" in page.inner_text("#list [aria-current]")


def test_markup_stays_text(show):
    b = Builder()
    x = b.input([2], name=MARKUP)
    b.output(b.add(f"CUSTOM:{MARKUP}", x, b.constant([MARKUP], "STRING"), name=MARKUP, note=MARKUP))
    b.signature(MARKUP, {MARKUP: x, "__proto__": x}, {})
    b.subgraph(MARKUP)
    model = b.build()
    model.description = model.path = MARKUP
    page = show(model)
    assert page.text_content("#details").count(MARKUP) >= 4
    page.click("#home")
    assert MARKUP in page.text_content("#details")
    page.fill("#search", MARKUP)
    assert len(listed(page)) == 4
    press(page, "Enter Enter Enter Enter")
    assert page.locator("img").count() == 0 and page.title() != "hacked"


def test_broken_and_wide_graphs_are_drawn(show):
    b = Builder()
    first, second = b.tensor([1]), b.tensor([1])
    b.operator("ADD", [second, 99], [first])
    b.operator("NEG", [first], [second, -1])
    b.operator("WHILE", [], [], cond_subgraph_index=0, body_subgraph_index=7)
    x = b.input([1])
    b.output(*(b.add("NEG", x) for _ in range(20)))
    page = show(b.build())
    assert page.locator(".node.faulty").count() >= 2 and "cycle" in page.inner_text("#list")
    assert "#99, which does not exist" in page.inner_text("#details")
    page.click("#fit")
    assert page.eval_on_selector("#graph", IS_IN_VIEW)
    page.fill("#search", "while")
    press(page, "Enter")
    assert "subgraph 7, which does not exist" in page.inner_text("#details")
    assert show(ir.Model(), "#subgraph=5&operator=x").locator(".node").count() == 0


def test_binary_options_are_a_size():
    b = Builder()
    program = "\0\1é" * 50_000
    b.output(
        b.add("CUSTOM:npu", b.input([2]), program=program, pair=["name", program], blob=b"ab", many=[0] * 999)
    )
    options = dict(data_of(b.build())["graphs"][0]["nodes"][1]["options"])
    assert options.pop("many").endswith("0, ... (999 items)]")
    assert options == {"program": "<200,000 bytes>", "pair": '["name", <200,000 bytes>]', "blob": "<2 bytes>"}
    assert wording.bounded("a\u202eb" + "c" * 3000).startswith("a\\u202eb")


def test_values_of_small_constants():
    b = Builder()
    b.constant([[0.1, np.inf]])
    b.constant(np.int8([[3, 5], [1, 2]]), scale=[0.5, 2], zero_point=[1, 0])
    b.constant(["yes", "\0\0"], "STRING")
    b.constant(np.zeros(65))
    b.tensor([4], data=b"short")
    tensors = data_of(b.build())["graphs"][0]["tensors"]
    values = ["[[0.1, inf]]", "[[3, 5], [1, 2]]", '["yes", <2 bytes>]', None, None]
    assert [tensor.get("value") for tensor in tensors] == values
    assert (tensors[1]["dequantised"], tensors[1]["zeroPoints"]) == ("[[1.0, 2.0], [2.0, 4.0]]", [1, 0])


def test_blockwise_scales_are_told_in_words():
    b = Builder()
    weights = b.constant(np.zeros((2, 32), np.int8))
    details = {"scales": b.constant(np.ones((2, 1), np.float16)), "zero_points": -1, "block_size": 32}
    model = b.build()
    model.subgraphs[0].tensors[weights].quantization = ir.Quantization(
        details_type="BlockwiseQuantization", details=details
    )
    shown = data_of(model)["graphs"][0]["tensors"][weights]
    assert shown["quantization"] == "blockwise, scales #1, block size 32"
    assert shown["tables"] == [["scales", 1]]


@pytest.mark.parametrize(
    ("name", "count", "roles"),
    [
        ("TRANSPOSE_CONV", 4, {0: "output shape", 2: "input", 3: "bias"}),
        ("CONCATENATION", 3, {0: "input 0", 2: "input 2"}),
        ("LSTM", 24, {2: "forget gate's weights", 11: "output gate's peephole", 19: "cell state"}),
        ("BIDIRECTIONAL_SEQUENCE_LSTM", 48, {37: "backward output state", 39: "auxiliary input"}),
        ("CUSTOM:unknown", 1, {0: "input"}),
    ],
)
def test_roles(name, count, roles):
    b = Builder()
    b.operator(name, [None] * count, [])
    found = data_of(b.build())["graphs"][0]["nodes"][0]["roles"]["inputs"]
    assert len(found) == count and {position: found[position] for position in roles} == roles


def test_the_command_puts_checks_findings_on_the_page(tmp_path):
    model = parse(FIXTURES / "digits_int8.tflite")
    model.subgraphs[0].tensors[13].quantization.scale = (0.5,)  # which SOFTMAX fixes
    (path := tmp_path / "model.tflite").write_bytes(serialize(model))
    page = tmp_path / "page.html"
    assert main(["inspect", str(path), "--html", str(page)]) == 0
    shown = json.loads(re.search(DATA, page.read_text(encoding="utf-8"))[1])
    assert shown["isChecked"] and shown["problems"]
    assert [x["message"] for x in shown["problems"]] == [x.message for x in check_model(path).problems]


def test_the_page_shows_the_model_as_it_was_inspected():
    model = parse(FIXTURES / "digits_int8.tflite")
    page, found = page_of(model), inspect_model(model)
    model.subgraphs[0].tensors[13].quantization.scale = (0.5,)
    for each in found, pickle.loads(pickle.dumps(found)), found._replace(name=found.name):
        assert each.to_html() == page != page_of(model)


def test_what_fails_at_other_shapes_is_a_problem():
    model = parse(FIXTURES / "digits_int8.tflite")
    assert not data_of(model)["problems"]
    assert data_of(model, shapes={"image": (1, 8, 8, 5)})["problems"][0]["operator"] == 0


@pytest.mark.parametrize("seed", range(5))
def test_no_nodes_or_lanes_overlap(seed):
    random = np.random.default_rng(seed)
    parents = [
        set(random.integers(node, size=random.integers(3))) if node > 2 else set() for node in range(60)
    ]
    cells = place(parents, range(3))
    assert len({cell[:2] for cell in cells}) == len(cells)
    owners = {}
    for node, sources in enumerate(parents):
        for source in sources:
            top, column, lane = cells[source]
            assert top < cells[node].row
            for row in range(top + 1, cells[node].row):
                assert lane and owners.setdefault((row, column, lane), source) == source


def test_an_input_sits_where_it_is_used():
    cells = place([[], [], [1], [2], [3, 0]], [0, 1])
    assert [cell[:2] for cell in cells] == [(2, 1), (0, 0), (1, 0), (2, 0), (3, 0)]
