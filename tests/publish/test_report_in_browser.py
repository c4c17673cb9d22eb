"""The report and the notebook views in headless Chromium."""

import zlib

import numpy as np
import pytest
from playwright.sync_api import expect

from hf_dedup import Result, clean

MARKUP = "<img src=x onerror=alert(1)></div><script>alert(2)</script> {{ 7*7 }} &amp; 送餐很快"
ITEM = "<i>A</i> baker fills 14 trays with 9 rolls each and sells all but 17 of them. How many rolls did he sell?"
TRIP = "<b>我下个月要去{}出差三天，晚上有空，想尝尝当地的特色小吃，有什么推荐？"
LONG_NAME = "a_part_name_that_is_long_and_has_no_place_to_break_it_0123456789"
SECTIONS = ("inputs", "reasons", "outputs", "next", "leaks", "groups", "phrases", "sources", "scores", "drops")


def encode_by_hash(texts):
    return np.array([np.random.default_rng(zlib.crc32(text.encode())).standard_normal(64) for text in texts])


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    prompts = [MARKUP, MARKUP, f"{MARKUP}\n谢谢！", ITEM, *map(TRIP.format, ("成都", "西安", "广州", "兰州"))]
    rows = [{"prompt": prompt, "completion": "<u>Sure, here it is.", "source": MARKUP} for prompt in prompts]
    for index in range(12):
        rows.append({"prompt": "x" * 150 + "y" * (index % 3), "completion": f"Answer {index}.", "source": "web"})
    directory = tmp_path_factory.mktemp("report") / "out"
    clean({LONG_NAME: rows}, against={f"{LONG_NAME}_quiz": [ITEM]}, model=encode_by_hash).save(directory)
    return directory


def test_the_report_is_one_offline_file_that_shows_markup_as_text(page, out):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((out / "report.html").as_uri())
    assert requests == [page.url]
    for name, text in (("drops", MARKUP), ("clusters", MARKUP), ("leaked-items", ITEM), ("sources", "<img src=x")):
        expect(page.locator(f"#{name}")).to_contain_text(text)
    expect(page.locator("#families")).to_contain_text("<b>我下个月要去▁出差")
    expect(page.locator("#drops mark")).to_have_text("谢谢")
    assert page.locator("img, script, u").count() == 0


@pytest.mark.parametrize("width", [420, 1200])
def test_the_report_fits_the_window_with_every_chart_and_bar_visible(page, out, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((out / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    for name in SECTIONS:
        expect(page.locator(f"#{name}")).to_be_visible()
    for selector in (".bar .drop", "#scores rect", "#map .marker", "#coverage .curve", "#group-sizes .share", ".text"):
        boxes = [element.bounding_box() for element in page.locator(selector).all()]
        assert boxes, selector
        assert all(box["width"] >= 1 and 0 <= box["x"] <= width - box["width"] for box in boxes), selector
    assert min(element.bounding_box()["width"] for element in page.locator(".text").all()) > 150
    assert page.locator("#map .marker").count() == page.locator("#largest-groups .group-number").count()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_and_chart_labels_contrast_with_the_background(page, out, scheme):
    page.emulate_media(color_scheme=scheme)
    page.goto((out / "report.html").as_uri())

    def get_brightness(selector, style):
        colour = page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{style}")
        return np.mean([float(channel) for channel in colour.removeprefix("rgb(").removesuffix(")").split(",")])

    background = get_brightness("body", "backgroundColor")
    assert (background < 128) == (scheme == "dark")
    for selector, style in (("h1", "color"), ("#outputs a", "color"), ("#coverage text", "fill")):
        assert abs(get_brightness(selector, style) - background) > 120, selector


def test_a_notebook_shows_markup_as_text(page, out):
    page.set_content(Result.load(out).explain(2)._repr_html_())
    expect(page.locator(".text").filter(has_text="谢谢")).to_have_text(f"{MARKUP} 谢谢！")
    assert page.locator("img, script").count() == 0
