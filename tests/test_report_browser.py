"""The report in a real browser, with every section present and every name an awkward one."""

import base64
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from orchestrator.report.exhibits import (
    Exhibits,
    ViewStrip,
    crop_example,
    embedding_plot,
    thumbnail,
    worst_classes,
)
from orchestrator.report.page import compare_sweeps, write_report
from orchestrator.report.verdicts import read_predictions, read_verdict
from orchestrator.storage.place import Place
from orchestrator.storage.results import Audit, AuditedTrial, Results, Spread
from tests.support.browser import browser_page
from tests.support.sweeps import AWKWARD, finished_sweep, make_trial

pytestmark = pytest.mark.slow
SCRIPT = AWKWARD[0]
NAMES = (*AWKWARD, '"><img src=x onerror=alert(1)>', "_bell\a")


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    trials = [make_trial(number) for number in range(12)] + [make_trial(12, "failed", error=SCRIPT)]
    for trial in trials:
        trial.params[AWKWARD[3]] = AWKWARD[trial.number % 4]
        trial.curves[f"{SCRIPT[:8]}/{AWKWARD[3]}"] = [(0, 1.0)]
    methods = {"best": (SCRIPT, 0.8, 3)} | {name: (name, 0.6, 1) for name in AWKWARD[1:]}
    storage = Place.parse(tmp_path_factory.mktemp("runs"))
    sweep = finished_sweep(
        storage, "<i>", trials, "oracle", methods=methods, targets=AWKWARD, classes=NAMES, notes=[SCRIPT]
    )
    results = Results.read(sweep / "results.json")
    results.methods["best"].by_object_size = [(0.2, 30, 60), (1, 200, 80)]
    results.methods["best"].details = {SCRIPT: {SCRIPT: Spread(mean=5, std=1)}}
    results.write(sweep / "results.json")

    image = Image.new("RGB", (400, 200), "teal")
    index = SimpleNamespace(classes=NAMES, source="photo", targets=AWKWARD, select=lambda *_: [image] * 200)
    vectors = np.random.default_rng(0).normal(size=(35, 8))
    ranking = [(name, 0.2) for name in NAMES]
    Exhibits(
        worst=worst_classes(index, read_predictions(sweep), count=len(NAMES)),
        embedding=embedding_plot({"image": vectors}, np.arange(35) % 7, AWKWARD * 7, vectors[:7], NAMES),
        views=[ViewStrip(family=SCRIPT, role=SCRIPT, images=[thumbnail([image], 0, 128)])],
        crops=[
            crop_example(image, SCRIPT, (100, 50, 200, 150), (80, 30, 240, 170), ranking, ranking),
            crop_example(image, NAMES[5], None, None, ranking, ranking),
        ],
    ).write(sweep / "exhibits.json")
    audited = [AuditedTrial(number=t.number, objective=t.objective, target=t.number) for t in trials[:12]]
    Audit(trials=audited, chosen=results.best_trial, spearman=0.1, regret=2).write(sweep / "audit.json")
    write_report(sweep)
    return sweep


@pytest.fixture(scope="module")
def browser():
    with browser_page() as page:
        yield page


def visit(page, file):
    """Opens the file, and fails if it asks for anything else, runs anything or logs an error."""
    events = []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
    page.goto(file.as_uri())
    assert events == [file.as_uri()]
    assert page.locator("script, i, [onerror]").count() == 0
    assert page.evaluate("[...document.images].filter(image => !image.naturalWidth).map(i => i.alt)") == []
    return page


@pytest.fixture
def page(browser, sweep):
    return visit(browser, (sweep / "report.html").local)


def test_it_opens_with_the_verdict_and_has_every_section(page, sweep):
    assert page.inner_text("#verdict") == read_verdict(sweep)
    assert "Oracle selection" in page.inner_text("header .warning")
    assert page.eval_on_selector_all("section", "all => all.map(section => section.id).join(' ')") == (
        "methods answers search parameters audit curves embeddings worst object-size crops views data"
    )
    assert page.locator("img.plot, .tiles").count() == 10
    assert page.locator("nav a").all_inner_texts() == page.locator("h2").all_inner_texts()


def test_names_stay_text(page):
    table = page.locator("#methods table").first
    assert page.inner_text("h1") == "<i>"
    assert table.locator("tbody th").all_inner_texts() == list(AWKWARD)
    assert table.locator("thead th").all_inner_texts()[2:7] == list(AWKWARD)
    for names in (".confusion thead span", ".confusion tbody th"):
        assert page.locator(names).all_text_contents() == list(NAMES)
    assert set(page.locator("#worst h3").all_text_contents()) == set(NAMES)
    drawing = base64.b64decode(page.get_attribute("#embeddings img", "src").partition(",")[2])
    assert {*AWKWARD[1:], "_bell "} <= set(ElementTree.fromstring(drawing).itertext())


@pytest.mark.parametrize("width", [360, 1400])
def test_the_page_fits_and_boxes_stay_on_their_object(page, width):
    page.set_viewport_size({"width": width, "height": 900})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    image, box = (page.locator(f"#crops {part}").first.bounding_box() for part in ("img", ".box.primary"))
    shares = [(box[at] - image[at]) / image[side] for at, side in (("x", "width"), ("y", "height"))]
    shares += [box[side] / image[side] for side in ("width", "height")]
    assert shares == pytest.approx([0.25, 0.25, 0.25, 0.5], abs=0.01)


def test_on_a_phone_every_table_and_the_plots_can_be_read(page):
    page.set_viewport_size({"width": 390, "height": 900})
    assert all(
        page.locator(".scroll").evaluate_all("all => all.map(box => box.scrollWidth <= box.clientWidth)")
    )
    page.wait_for_function(
        "[...document.querySelectorAll('.plot')].every(one => one.naturalWidth <= one.width)"
    )
    page.set_viewport_size({"width": 1400, "height": 900})


def test_the_comparison_of_sweeps(browser, sweep, tmp_path):
    other = finished_sweep(Place.parse(tmp_path), "=1+1", targets=AWKWARD, classes=NAMES)
    compare_sweeps([sweep, other], tmp_path / "both.html")
    rows = (
        visit(browser, tmp_path / "both.html")
        .locator("#overview table")
        .first.locator("tbody th")
        .all_inner_texts()
    )
    assert rows == [f"<i> (oracle): {SCRIPT}", "=1+1: best (widin)"]
