import math

import numpy as np
import pytest

import tflparse
from tests.support.browser import browser  # noqa: F401
from tests.support.debugging import DIGIT, FLOAT, HOSTILE_NAMES, INT8, with_scale_times
from tflrun.cli import main
from tflrun.tools.comparison.page import render_page
from tflrun.tools.comparison.result import Comparison, Layer, Output
from tflrun.tools.differences import Difference, measure

EQUAL = measure(np.ones(2), np.ones(2))
INFINITE = measure(np.array([1, math.inf]), np.ones(2))


class _NotANumber(Difference):
    has_nan = True


NAN = _NotANumber(*INFINITE)


def off_by(error):
    return measure(np.ones(2) + error, np.ones(2))


def layer(number, total, own=None, **changes):
    """Tensors are numbered against the running order, as converters may do."""
    found = Layer(
        0, 9000 - number, f"t{number}", "ADD", number, None, number, "name", total, own or total, None
    )
    return found._replace(**changes)


def result(layers=(), worst=None, **changes):
    failed = {"passed": False, "outcome": "failed"} if worst and worst.differs else {}
    return Comparison(True, "all is well", None, worst, list(layers), [])._replace(**failed | changes)


@pytest.fixture
def show(browser):  # noqa: F811
    def show(comparison, inputs=(), title="a against b"):
        return browser.show(render_page(comparison, title, inputs))

    return show


def each(page, selector, expression):
    return page.eval_on_selector_all(selector, f"all => all.map(it => {expression})")


def texts(page, selector):
    return each(page, selector, "it.textContent.trim()")


def boxes(page, selector):
    return each(page, selector, "it.getBoundingClientRect().toJSON()")


def heights(page, figure):
    return [box["height"] for box in boxes(page, f"figure:nth-child({figure}) .bar")]


def colours(page, selector, property="color"):
    found = each(page, selector, f"getComputedStyle(it).{property}.match(/\\d+/g).map(Number)")
    return [tuple(colour[:3]) for colour in found]


def test_the_command_writes_a_page_that_leads_to_the_damage(browser, tmp_path):  # noqa: F811
    damaged, report = tmp_path / "damaged.tflite", tmp_path / "report.html"
    tflparse.save(with_scale_times(tflparse.parse(INT8), 4, 3), damaged)
    assert main(["compare", FLOAT, str(damaged), "--input", DIGIT, "--html", str(report)]) == 1
    page = browser.show(report.read_text(encoding="utf-8"))
    assert texts(page, "#outcome") == ["Failed"]
    assert "operator 1 (DEPTHWISE_CONV_2D), tensor #6" in texts(page, "#worst")[0]
    assert "3 times" in texts(page, "#faults + dd")[0]
    assert len(texts(page, "#layers tbody tr")) == 7
    assert texts(page, "figcaption")[1].startswith("Largest error, in steps")
    for figure, worst in enumerate(boxes(page, "svg .worst .bar"), 1):
        assert worst["height"] == max(heights(page, figure)) > 50
    assert len(boxes(page, "svg .differs")) > 0
    page.locator("svg .worst").first.click()
    assert "DEPTHWISE_CONV_2D" in texts(page, "tr:target")[0]


@pytest.mark.parametrize(
    ("changes", "word"),
    [
        ({}, "Passed"),
        ({"warnings": ["the input is clipped"]}, "Passed with warnings"),
        ({"passed": False, "outcome": "undecided"}, "Undecided"),
        ({"passed": False}, "Failed"),
    ],
)
def test_only_a_clean_pass_is_green(show, changes, word):
    page = show(result([layer(0, EQUAL)], **changes))
    assert (texts(page, "#outcome"), page.title()) == ([word], f"{word}: a against b")
    for red, green, _ in colours(page, "#outcome") + colours(page, "#verdict", "borderLeftColor"):
        assert (green > red) == (word == "Passed")
    text = page.inner_text("body")
    assert ("Every compared tensor is equal" in text) == word.startswith("Passed")
    assert ("equal" in text) == (word != "Undecided")


def test_the_page_says_all_that_the_result_holds(show):
    first, worst = layer(0, off_by(0.1), iteration=2), layer(1, off_by(1), fault="halved", differs=True)
    said = {"reasons": ["noise", "a lost output"], "warnings": [f"warning {n}" for n in range(12)]}
    unpaired = [f"#{n}" for n in range(500)]
    comparison = result(
        [first, worst], worst, first=first, blame="0 dB", cause="BGR", unpaired=unpaired, **said
    )
    page = show(comparison, ["x: cat.png, resized", "y: random"])
    for name, lines in (said | {"inputs": ["x: cat.png, resized", "y: random"]}).items():
        assert texts(page, f"#{name} + dd div") == lines
    assert texts(page, "#first, #worst a") == [str(first), str(worst)]
    assert texts(page, "#cause, #worst div, #faults + dd") == ["BGR", "0 dB", "#8999: halved"]
    assert "iteration 2" in texts(page, "#layer-0")[0]
    assert "#499" not in page.inner_text("#unpaired")
    page.locator("#unpaired summary").press("Enter")
    assert "#499" in page.inner_text("#unpaired")


def test_an_output_is_labelled_with_its_subgraph_and_has_no_cosine_of_nan(show):
    page = show(result(outputs=[Output("logits", 5, 6, NAN, True, (1, 0))]))
    assert texts(page, "#outputs td") == ["#1:5", "#6", "logits", "NaN", "-", "-inf", "-", "differs"]


def test_outputs_alone_with_the_worst_first(show):
    outputs = [Output(f"cache{n}", n, n, EQUAL) for n in range(20)]
    outputs += [Output("noisy", 30, 31, off_by(1), True), Output("lost", None, 7, None, True)]
    outputs += [Output("added", 8, None, None, True)]
    page = show(result(passed=False, outcome="failed", outputs=outputs))
    rows = each(page, ".outputs tbody tr", "[...it.cells].map(cell => cell.textContent)")
    assert rows[:3] == [
        ["-", "#7", "lost", "-", "-", "-", "-", "only in the reference"],
        ["#8", "-", "added", "-", "-", "-", "-", "not in the reference"],
        ["#30", "#31", "noisy", "1", "-", "0.0", "1.0000", "differs"],
    ]
    assert len(rows) == 23
    assert not texts(page, "figure, #layers, #worst, #first")


@pytest.mark.parametrize("wrong_by", [0, 500])
def test_an_integer_tensor_leaves_the_floats_their_plot(show, wrong_by):
    index = measure(np.int32([3 + wrong_by]), np.int32([3]))
    page = show(result([*(layer(n, off_by(10.0 ** (n - 7))) for n in range(3)), layer(3, index)]))
    assert texts(page, "figcaption")[1:] == ["Largest error taller is worse"]
    low, middle, high = heights(page, 2)[:3]
    assert 2 < low < middle - 5 < high - 10


def test_a_quantised_models_float_tensors_are_plotted_too(show):
    quantised = Difference(0.1, 2.0, 0.5, 30.0, 0.99, 0.0)
    page = show(result([layer(0, quantised), layer(1, quantised), layer(2, off_by(0.1))]))
    assert [len(heights(page, figure)) for figure in (1, 2, 3)] == [3, 2, 3]


def test_equal_infinite_and_nan_have_marks_of_their_own(show):
    differences = [EQUAL, off_by(0.01), INFINITE, NAN, off_by(0.1)]
    page = show(result(layer(n, difference) for n, difference in enumerate(differences)))
    marks = each(
        page, "figure a", "[...it.querySelectorAll('use, circle')].map(x => x.href?.baseVal ?? 'dot')"
    )
    assert marks == [["#equal"], ["dot"], ["#infinite"], ["#nan"], ["dot"]] * 2
    equal, infinite, nan = (box["y"] for box in boxes(page, "figure:first-child use"))
    assert all(nan < infinite < dot["y"] < equal for dot in boxes(page, "figure:first-child circle"))
    assert not any("L" in path for path in each(page, "figure .trail", "it.getAttribute('d')"))
    assert texts(page, "#legend li:has(use)") == ["equal", "infinite error, or no signal", "NaN on one side"]
    assert texts(page, "#layers td:nth-child(4)") == ["0", "0.01", "inf", "NaN", "0.1"]


def test_a_figure_beyond_the_axis_is_said_to_be(show):
    page = show(result(layer(n, off_by(error)) for n, error in enumerate([1e-15, 0.1, 0.1, 0.2, 1e38])))
    noise, error = (texts(page, f"figure:nth-child({figure}) .level") for figure in (1, 2))
    assert (noise[0][0], noise[-1][0], error[0][0], error[-1][0]) == tuple("≥≤≤≥")


def test_model_text_stays_text(show):
    text = '"></title></style><img src=x>' + "".join(HOSTILE_NAMES) + "\u202e" + "w" * 5000
    shown = '"></title></style><img src=x>'
    hostile = layer(0, off_by(1), name=text, operator=text[:40], fault=text, differs=True)
    fields = dict.fromkeys(["criterion", "blame", "cause"], text)
    fields |= {name: [text] for name in ("reasons", "warnings", "unpaired")}
    outputs = [Output(text, 0, 0, EQUAL)]
    page = show(result([hostile], hostile, first=hostile, outputs=outputs, **fields), [text], text)
    assert not texts(page, "script, img")
    assert all(
        shown in each for each in texts(page, "h1, dd, figure title") + each(page, ".name", "it.title")
    )
    assert not set(page.content()) & set("\x1b\u202e")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_text_is_legible_in_light_and_dark(show):
    def luminance(colour):
        return np.dot((np.array(colour) / 255) ** 2.2, [0.2126, 0.7152, 0.0722]) + 0.05

    worst = layer(0, off_by(1), differs=True)
    page, papers = show(result([worst], worst, warnings=["clipped"])), []
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        papers += map(luminance, colours(page, "body", "backgroundColor"))
        for ink in map(luminance, colours(page, "dt, a, th, td, .note") + colours(page, "text", "fill")):
            assert max(ink / papers[-1], papers[-1] / ink) > 4.5
    assert papers[0] < 0.1 < 0.9 < papers[1]


def test_a_large_model(browser):  # noqa: F811
    mild, name = off_by(0.001), "model.Decoder/" * 20
    layers = [layer(n, mild, name=f"{name}{n}") for n in range(1500)]
    layers[700], layers[701] = (layer(n, off_by(error), differs=True) for n, error in [(700, 1), (701, 0.5)])
    layers[1000] = layer(1000, off_by(0.25), off_by(0.0001))  # inherited, and hidden among its neighbours
    html = render_page(result(layers, layers[700]), "large")
    assert len(html.encode()) < 1_000_000
    page = browser.show(html)

    assert texts(page, "#ranking a")[:2] == ["#8300", "#8299"]
    assert len(texts(page, "#ranking a")) == 10
    assert texts(page, "#types td") == ["ADD", "1500", "2", "0.0", "0.0"]
    numbers = [int(number) for number in texts(page, "figure:first-child .number")]
    assert numbers == sorted(numbers) and numbers[0] == 0 and numbers[-1] > 1300
    assert "operator number, in running order" in texts(page, "figure")[0]
    assert min(box["width"] for box in boxes(page, ".slot")) >= 8
    assert len({*colours(page, ".worst .bar"), *colours(page, "a:not(.ranked) .bar")}) == 2
    assert "own: error 1, SNR 0.0 dB" in texts(page, ".worst title")[0]
    assert any("#8000 't1000'\naccumulated: error 0.25" in text for text in texts(page, "figure title"))

    for number in (700, 701):
        page.locator(f"figure a[href='#layer-{number}']").first.click()
        [row], header = boxes(page, "tr:target"), boxes(page, "#layers th")[0]
        assert texts(page, "tr:target td")[1] == f"{number} ADD"
        assert header["top"] == 0 and header["bottom"] <= row["top"] < page.viewport_size["height"] / 2

    stops = each(page, "a, summary", "it.tabIndex").count(0)
    assert stops < 40
    page.locator("#worst a").focus()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    page.wait_for_selector("#layer-700:target")
