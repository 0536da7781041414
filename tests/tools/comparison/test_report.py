import shutil

import pytest

import tflparse
from tests.support.debugging import DIGIT, FLOAT, HOSTILE_NAMES, INT8, with_scale_times
from tflrun.cli import main


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def damaged():
    model = with_scale_times(tflparse.parse(INT8), 4, 3)
    model.subgraphs[0].tensors[6].name = HOSTILE_NAMES[2]
    tflparse.save(model, "damaged.tflite")
    return "damaged.tflite"


def test_the_report_in_a_browser(tmp_path, damaged):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    assert main(["compare", FLOAT, damaged, "--input", DIGIT, "--html", "report.html"]) == 1
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        requests, messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto((tmp_path / "report.html").as_uri())
        assert "operator 1 (DEPTHWISE_CONV_2D), tensor #6 '<script>" in page.inner_text("#worst")
        assert page.locator("script").count() == 0
        assert page.locator("tbody tr").count() == 7
        for plot in page.locator("svg").all():
            heights = [bar.bounding_box()["height"] for bar in plot.locator(".bar").all()]
            assert plot.locator(".worst .bar").bounding_box()["height"] == max(heights) > 50
        page.locator("svg .worst .bar").first.click()
        assert "DEPTHWISE_CONV_2D" in page.inner_text("tr:target")
        assert (len(requests), messages) == (1, [])
