import numpy as np
import pytest

from tests.support.browser import browser  # noqa: F401
from tests.support.corpus import FIXTURES
from tflparse import Builder, ir
from tflrun import inspect_model

MARKUP = """</script><img src=x onerror="document.title='hacked'"><!--<script>'"&amp;{{7*7}}"""


@pytest.fixture
def show(browser):  # noqa: F811
    return lambda model: browser.show(inspect_model(model).to_html())


def test_summary_and_details(show):
    page = show(FIXTURES / "digits_int8.tflite")
    assert (page.locator(".node").count(), page.locator(".edge").count()) == (8, 7)
    assert all(text in page.inner_text("#details") for text in ("2,170", "labels.txt", "serving_default"))
    page.locator(".node", has_text="DEPTHWISE").click()
    assert all(text in page.inner_text("#details") for text in ("12 along axis 3", "6,912", "stride_w"))
    page.click("#details >> text=2 MAX_POOL_2D")
    assert "MAX_POOL_2D" in page.text_content(".node.selected")


def test_markup_stays_text(show):
    b = Builder()
    x = b.input([2], name=MARKUP)
    b.output(b.add(f"CUSTOM:{MARKUP}", x, name=MARKUP, note=MARKUP))
    b.signature(MARKUP, {MARKUP: x}, {})
    other = b.subgraph(MARKUP)
    other.output(other.add("NEG", other.input([2])))
    model = b.build()
    model.description = model.path = MARKUP
    page = show(model)
    assert MARKUP in page.text_content("#details")
    page.fill("#search", MARKUP)
    assert page.inner_text("#count") == "3 found"
    page.locator(".node.faulty").click()
    assert page.text_content("#details").count(MARKUP) >= 4
    page.fill("#search", "neg")
    page.press("#search", "Enter")
    assert page.input_value("#subgraph").startswith("subgraph 1")
    assert page.locator("img").count() == 0 and page.title() != "hacked"


def test_a_thousand_operators(show):
    b = Builder()
    x = b.input([1, 8])
    for block in range(250):
        dense = b.add("FULLY_CONNECTED", x, np.ones((8, 8), "f"), name=f"block{block}/dense")
        x = b.add("ADD", b.add("MUL", b.add("RELU", x), dense), x)
    b.output(x)
    page = show(b.build())
    assert page.locator(".node").count() == 1002
    page.fill("#search", "BLOCK177")
    page.press("#search", "Enter")
    assert page.inner_text("#count") == "1 of 2"
    assert "operator 708" in page.inner_text("#details")
    box = page.locator(".node.selected").bounding_box()
    assert 0 < box["y"] < page.viewport_size["height"] and box["width"] > 150
    page.click("#zoom-out")
    smaller = page.locator(".node.selected").bounding_box()
    assert smaller["width"] < box["width"] and abs(smaller["y"] - box["y"]) < 30


def test_broken_graphs_are_drawn(show):
    b = Builder()
    first, second = b.tensor([1]), b.tensor([1])
    b.operator("ADD", [second, 99], [first])
    b.operator("NEG", [first], [second, -1])
    page = show(b.build())
    assert page.locator(".node.faulty").count() == 2
    page.locator(".node").first.click()
    assert "cycle" in page.inner_text("#details")
    assert show(ir.Model()).locator(".node").count() == 0
