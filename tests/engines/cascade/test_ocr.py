import pytest
from PIL import Image, ImageDraw, ImageFont

from omni_demo.conversation import Working
from omni_demo.engines.cascade.ocr import Ocr
from omni_demo.media import Reader
from omni_demo.profiles import load_profile
from tests.shared import SHARED, needs_shared

PROFILE = load_profile("cpu")
PRICES = {"Rye bread": "3.15", "Green tea": "4.80", "Walnuts": "7.25", "Soap": "1.99"}


@pytest.fixture(scope="module")
def ocr():
    return Ocr(threads=1)


@pytest.fixture
def picture(tmp_path):
    def picture(image):
        image.save(path := tmp_path / "picture.png", compress_level=0)
        return Reader(PROFILE.media, PROFILE.limits).read(path)

    return picture


def page(size, texts, font_size=20):
    image = Image.new("RGB", size, "white")
    for place, text in texts.items():
        ImageDraw.Draw(image).text(place, text, "black", ImageFont.load_default(font_size))
    return image


def receipt():
    rows = enumerate(PRICES.items())
    texts = {
        (x, 50 + 26 * n): text for n, row in rows for x, text in zip((20, 340), row, strict=True)
    }
    return page((420, 210), texts)


def finished(steps):
    """What the steps yielded, and what they returned."""
    news = []
    try:
        while True:
            news.append(next(steps))
    except StopIteration as end:
        return news, end.value


@pytest.mark.parametrize("degrees", [5, 93, 174])
def test_each_price_stays_with_its_item_however_the_receipt_lies(ocr, picture, degrees):
    turned = receipt().rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
    _, text = finished(ocr.read(picture(turned)))
    assert text.splitlines() == [f"{item} {price}" for item, price in PRICES.items()]


def test_round_things_are_no_text(ocr, picture):
    image = Image.new("RGB", (1200, 900), "white")
    for x, y in [(100, 100), (500, 300), (900, 600)]:
        ImageDraw.Draw(image).ellipse((x, y, x + 250, y + 250), "red")
    assert finished(ocr.read(picture(image)))[1] == ""


def test_a_picture_with_no_text_costs_one_glance(ocr, picture):
    sky = Image.linear_gradient("L").resize((2400, 1800))
    assert finished(ocr.read(picture(sky))) == ([None], "")


def test_a_read_goes_on_from_where_another_stopped_and_is_then_remembered(ocr, picture):
    first, second = (
        picture(page((300, 120), {(20, 20): "Gate", (x, 70): "B12"})) for x in (20, 22)
    )
    steps_in_all = len(finished(ocr.read(first))[0])
    head_start = ocr.read(second)
    next(head_start)
    head_start.close()
    assert finished(ocr.read(second)) == ([None] * (steps_in_all - 1), "Gate\nB12")
    assert finished(ocr.read(second)) == ([], "Gate\nB12")


@pytest.mark.slow
def test_a_long_screenshot_is_read_from_end_to_end(ocr, picture):
    texts = {(20, y): f"Parcel {y} has left" for y in (10, 1385, 1400 + 20, 7000, 13_960)}
    news, text = finished(ocr.read(picture(page((720, 14_000), texts, 22))))
    assert text.splitlines() == list(texts.values())
    assert any(isinstance(each, Working) for each in news)


@pytest.mark.slow
def test_print_that_is_too_small_for_the_models_picture_is_read(ocr, picture):
    texts = {(1500, 1200 + 30 * n): f"Serial number {n}: 48{n}7-KD{n}2" for n in range(2, 8)}
    _, text = finished(ocr.read(picture(page((4000, 3000), texts, 22))))
    assert text.splitlines() == list(texts.values())


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "row"),
    [
        ("quality/receipt.jpg", "Olive oil 750ml 11.37"),
        ("reports/white-on-clear.png", "MARKET"),
        ("samples/photos/coffee.png", ""),
    ],
)
def test_real_pictures_give_their_rows(ocr, file, row):
    _, text = finished(ocr.read(Reader(PROFILE.media, PROFILE.limits).read(SHARED / file)))
    assert row in text.split("\n")
