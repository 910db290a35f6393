"""label.html in a real browser."""

import csv

import pytest

from orchestrator.adapt.images import read_images
from orchestrator.adapt.labels import AS_HELPFUL, AT_RANDOM, NO_CLASS, read_labels
from orchestrator.adapt.questions import write_questions
from orchestrator.storage.place import Place
from tests.support.browser import browser_page
from tests.support.datasets import picture, save
from widin.data import DataConfig

pytestmark = pytest.mark.slow
CLASSES = ["cat", "</script><img src=x onerror=alert(1)>", "=1+1", 'crane, "bird"', "猫"]


@pytest.fixture(scope="module")
def browser():
    with browser_page() as page:
        yield page


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for number in range(5):
        save(picture("cat", "shop", number), tmp_path / f'new/<b>"é{number}",.png')
    return read_images([tmp_path / "new"], None, lambda done, total: None)


def opened(page, images, folder, classes=CLASSES):
    picked = dict(enumerate([AT_RANDOM, *[AS_HELPFUL] * 4]))
    write_questions(Place.parse(folder), [], images, picked, [0] * 5, classes)
    page.goto((folder / "label.html").as_uri())
    page.evaluate("localStorage.clear()")
    page.reload()
    return page


def saved(page, file):
    with page.expect_download() as download:
        page.click("#save")
    assert download.value.suggested_filename == "to-label.csv"
    download.value.save_as(file)
    return file


def test_keys_clicks_skips_and_undoing_survive_a_reload_and_adapt_reads_what_is_saved(
    browser, images, tmp_path
):
    events = []
    browser.on("request", lambda request: events.append(request.url))
    browser.on("console", lambda message: events.append(message.text))
    browser.on("pageerror", lambda error: events.append(str(error)))
    page = opened(browser, images, tmp_path / "out")
    assert page.locator("#classes span").all_inner_texts() == CLASSES
    assert page.inner_text("#path") == images.path(0)
    assert page.evaluate("picture.decode().then(() => picture.naturalWidth)") == 32
    assert saved(page, tmp_path / "empty.csv").read_bytes() == (tmp_path / "out/to-label.csv").read_bytes()

    for key in ("3", "1", "ArrowLeft", "ArrowRight", "0"):
        page.keyboard.press(key)
    page.reload()
    assert page.inner_text("#count") == "2 of 5 labelled, 1 skipped"
    page.click("#undo")
    page.click("#none")
    for button in (3, 1):
        page.locator("#classes button").nth(button).click()
    assert page.is_visible("#done")

    file = saved(page, tmp_path / "filled.csv")
    assert next(csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines()))["label"] == "'=1+1"
    labels, digests = read_labels([file], images, CLASSES, CLASSES, DataConfig()), images.pictures.digests
    assert [*map(labels.given.get, digests)] == [CLASSES[2], None, NO_CLASS, CLASSES[3], CLASSES[1]]
    assert [*map(labels.picked.get, digests)] == [AT_RANDOM, *[AS_HELPFUL] * 4]
    page.click("#again")
    assert page.inner_text("#path") == images.path(1)
    assert set(events) == {(tmp_path / "out/label.html").as_uri()}


def test_many_classes_are_found_by_typing(browser, images, tmp_path):
    classes = ["tiger cat", *(f"bird {number}" for number in range(200)), "cat"]
    page = opened(browser, images, tmp_path / "out", classes)
    for typed in ("cat", "bird 120"):
        page.keyboard.type(typed)
        page.keyboard.press("Enter")
    page.keyboard.press("1")
    rows = csv.DictReader(saved(page, tmp_path / "filled.csv").read_text(encoding="utf-8-sig").splitlines())
    assert [row["label"] for row in rows] == ["cat", "bird 120", "tiger cat", "", ""]


def test_on_a_phone_the_picture_and_every_button_fit(browser, images, tmp_path):
    browser.set_viewport_size({"width": 360, "height": 740})
    page = opened(browser, images, tmp_path / "out")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    boxes = [button.bounding_box() for button in page.locator("button:visible").all()]
    assert len(boxes) == len(CLASSES) + 4
    assert all(box["height"] >= 44 and box["y"] + box["height"] <= 740 for box in boxes)
